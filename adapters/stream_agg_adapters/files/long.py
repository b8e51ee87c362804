"""Tables with a row for each event: plain answer logs, lines of the socket protocol, and gold."""

from collections import Counter
from pathlib import Path

import polars as pl

from stream_agg.errors import InputError
from stream_agg.events import REQUIRED
from stream_agg_adapters.files.columns import given, key, named, usual
from stream_agg_adapters.files.log import COLUMNS
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import ROW, Table, listed
from stream_agg_adapters.files.times import seconds_of

_REQUESTS = ["sync", "get", "refit", "stats", "explain", "worker", "workers", "next", "export", "watch"]
_QUESTIONS = ("question", "questionid", "attribute", "aspect", "criterion")


def find_roles(table: Table, options: ReadOptions, *, gold: bool = False) -> dict[str, str]:
    """The column for each of item, worker and label, where there is one."""
    wanted = ["item", "label"] if gold or options.worker_per_file else ["item", "worker", "label"]
    roles = {}
    for role in wanted:
        # Column options describe the answers, so a gold file beside them need not have those names.
        if (name := getattr(options, role)) and (not gold or named(table.columns, [key(name)])):
            roles[role] = given(table, role, name)
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{table.name}: --item, --worker and --label must name different columns")
    for role in wanted:
        free = [column for column in table.columns if column not in roles.values()]
        if role not in roles and (found := usual(table, "truth" if gold and role == "label" else role, free)):
            roles[role] = found
    return roles


def answers(
    table: Table, roles: dict[str, str], options: ReadOptions, left_out: Counter[str]
) -> pl.DataFrame:
    drop_repeated_headers(table, list(roles.values()), left_out)
    roles = roles | _op_role(table, roles)
    needed = ["item", "label"] if options.worker_per_file else ["item", "worker", "label"]
    if "op" not in roles and table.columns:
        _require(table, roles, needed, "; a table with a column for each worker needs --format wide")
        if not options.item:
            _refuse_row_numbers(table, roles)
    roles |= _project_role(table, roles)
    roles |= _protocol_roles(table, roles)
    events = _select(table, roles)
    if options.worker_per_file:
        events = events.with_columns(worker=pl.lit(worker_of(table.name)))
    if column := time_column(table, options, [c for c in table.columns if c not in roles.values()]):
        if (date := _free(table, roles, "date")) and table.frame[column].str.contains(r"^\d\d?:").all():
            table.frame = table.frame.with_columns(
                (table.frame[date] + " " + table.frame[column]).alias(column)
            )
        events = events.with_columns(time=seconds_of(table, column, options.date_order))
    if "received" in roles:
        events = events.with_columns(received=seconds_of(table, roles["received"], options.date_order))
    if "op" in roles:
        return _checked_ops(table, events, left_out)
    _refuse_missing(table, events, {field: pl.lit(True) for field in ("item", "worker", "label")})
    return events


def gold_labels(table: Table, options: ReadOptions, left_out: Counter[str]) -> pl.DataFrame:
    roles = find_roles(table, options, gold=True)
    others = [column for column in table.columns if column not in roles.values()]
    if list(roles) == ["item"] and len(others) == 1:
        roles["label"] = others[0]
    elif "label" in roles and (label := _free(table, roles, "label")):
        # Beside `label`, a `gold` of true and false may only mark the rows that are gold.
        truth, flags = roles["label"], ["true", "false"]
        is_flag = {c: table.frame[c].str.to_lowercase().is_in(flags).all() for c in (truth, label)}
        if is_flag[truth] and not is_flag[label]:
            raise InputError(
                f"{table.name}: the label could be {listed([truth, label])}; keep only one of them"
            )
    if table.columns:
        _require(table, roles, ["item", "label"])
    drop_repeated_headers(table, list(roles.values()), left_out)
    roles |= _project_role(table, roles)
    events = _select(table, roles).with_columns(op=pl.lit("gold"))
    _refuse_missing(table, events, {"item": pl.lit(True), "label": pl.lit(True)})
    return events


def worker_of(path: str) -> str:
    return Path(path.removesuffix(".gz")).stem


def time_column(table: Table, options: ReadOptions, free: list[str]) -> str | None:
    if options.time is None:
        return usual(table, "time", free)
    return None if options.time.lower() in ("none", "") else given(table, "time", options.time)


def _require(table: Table, roles: dict[str, str], needed: list[str], hint: str = "") -> None:
    if missing := [role for role in needed if role not in roles]:
        free = [column for column in table.columns if column not in roles.values()]
        flags = ", ".join(f"--{role}" for role in missing)
        raise InputError(
            f"{table.name}: no column is named like {' or '.join(missing)}. "
            + (
                f"Choose with {flags} among {listed(free)}"
                if free
                else f"It has only {listed(table.columns)}"
            )
            + (", or add a header row if there is none" if len(missing) == len(needed) else "")
            + (hint if {"worker", "label"} <= set(missing) else "")
        )


def _refuse_row_numbers(table: Table, roles: dict[str, str]) -> None:
    """An `id` that never repeats may number the answers, while another column holds the item."""
    ids = table.frame[roles["item"]]
    if key(ids.name) == "id" and len(ids) > 1 and ids.is_unique().all():
        free = [c for c in table.columns if c not in roles.values() and key(c) not in (*COLUMNS, "timestamp")]
        if free:
            raise InputError(
                f"{table.name}: {ids.name!r} differs in every row, so it may not be the item; "
                f"choose with --item among {listed([ids.name, *free])}"
            )


def drop_repeated_headers(table: Table, columns: list[str], left_out: Counter[str]) -> None:
    """Files joined end to end carry their headers with them."""
    if len(columns) > 1 and (table.frame[columns[-1]] == columns[-1]).any():
        cells = (table.frame[name].str.strip_prefix("\ufeff").eq_missing(name) for name in columns)
        repeated = table.frame.select(pl.all_horizontal(cells)).to_series()
        left_out["repeated header"] += int(repeated.sum())
        table.frame = table.frame.filter(~repeated)


def _free(table: Table, roles: dict[str, str], *names: str) -> str | None:
    return next((column for column in named(table.columns, names) if column not in roles.values()), None)


def _op_role(table: Table, roles: dict[str, str]) -> dict[str, str]:
    """Elsewhere `op` is an operator or an original poster, and then it is filled in every row."""
    if column := _free(table, roles, "op"):
        ops = table.frame[column]
        if ops.has_nulls() or ops.str.to_lowercase().is_in([*REQUIRED, *_REQUESTS]).any():
            return {"op": column}
    return {}


def _project_role(table: Table, roles: dict[str, str]) -> dict[str, str]:
    if column := _free(table, roles, "project"):
        return {"project": column}
    # Answers to two questions about one item must not be counted as one worker changing their mind.
    if "item" in roles and (column := _free(table, roles, *_QUESTIONS)):
        pairs = pl.DataFrame([table.frame[roles["item"]], table.frame[column]]).unique()
        if pairs[roles["item"]].is_duplicated().any():
            return {"project": column}
    return {}


def _protocol_roles(table: Table, roles: dict[str, str]) -> dict[str, str]:
    """`id` and `received` mean what they do in the protocol only in a file that speaks it."""
    if "op" not in roles and not {key(column) for column in table.columns} <= set(COLUMNS):
        return {}
    found = {role: column for role in ("id", "received") if (column := _free(table, roles, role))}
    if "id" in found and "op" not in roles and "received" not in found:
        # The engine drops an event whose id it has seen, so row numbers and batch numbers must not be ids.
        ids = table.frame[found["id"]]
        numbers = ids.cast(pl.Int64, strict=False)
        if not numbers.has_nulls() and (numbers.diff() == 1).all():
            return {}
        if ids_clash(_select(table, roles | found)):
            return {}
    return found


def ids_clash(events: pl.DataFrame) -> bool:
    """Whether one id is on the answers of different items or workers."""
    scope = [column for column in ("project", "id") if column in events]
    named_answers = events.select(*scope, "item", "worker").drop_nulls(["id", "item", "worker"])
    return named_answers.n_unique() > named_answers.n_unique(scope)


def _select(table: Table, roles: dict[str, str]) -> pl.DataFrame:
    for column in roles.values():
        if column in table.nested:
            raise table.error(
                table.nested[column], f"{column} must be text or a number, not a list or object"
            )
    events = pl.DataFrame({role: table.frame[column] for role, column in (roles | {ROW: ROW}).items()})
    absent = [field for field in ("item", "worker", "label") if field not in roles]
    return events.with_columns(pl.lit(None, pl.String).alias(field) for field in absent)


def _checked_ops(table: Table, events: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
    op = pl.col("op")
    events = events.with_columns(op.str.to_lowercase().fill_null("answer"))
    left_out["request to a server, not an event"] += int(events["op"].is_in(_REQUESTS).sum())
    events = events.filter(~op.is_in(_REQUESTS))
    for row, name in events.filter(~op.is_in(list(REQUIRED))).select(ROW, "op").head(1).rows():
        raise table.error(row, f"op {name[:40]!r} is not one of {', '.join(REQUIRED)}")
    if "id" not in events:
        events = events.with_columns(id=pl.lit(None, pl.String))
    needs = {
        field: op.is_in([name for name, fields in REQUIRED.items() if field in fields])
        for field in ("item", "worker", "label", "id")
    }
    _refuse_missing(table, events, needs)
    return events.with_columns(pl.when(needs[field]).then(field) for field in ("item", "worker", "label"))


def _refuse_missing(table: Table, events: pl.DataFrame, needs: dict[str, pl.Expr]) -> None:
    faults = []
    for field, needed in needs.items():
        if events[field].has_nulls() and len(rows := events.filter(needed & pl.col(field).is_null())):
            faults.append((rows[ROW][0], field))
    if faults:
        row, field = min(faults, key=lambda fault: fault[0])
        cells = table.frame.filter(pl.col(ROW) == row).drop(ROW).row(0)
        filled = [cell for cell in cells if cell is not None]
        only = (
            f"; the row has only {listed(filled)}" if len(filled) == 1 else ""
        )  # a footer, or another separator
        raise table.error(row, f"{field} is missing{only}")
