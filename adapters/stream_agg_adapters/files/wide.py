"""Answer matrices: a row for each item and a column for each worker, or the other way round."""

from collections import Counter

import polars as pl

from stream_agg.errors import InputError
from stream_agg_adapters.files.columns import TRUTH, USUAL, as_in_header, named
from stream_agg_adapters.files.long import drop_repeated_headers
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import ROW, Table

_NOT_PEOPLE = TRUTH.union(*USUAL["item"], *USUAL["time"]) | {
    *("majority", "consensus", "agreement", "final", "total", "note", "notes", "comments", "project")
}
_MAYBE_EMPTY = ["na", "n/a", "#n/a", "nan", "null", "-", ".", "?"]


def is_matrix(table: Table, roles: dict[str, str]) -> bool:
    """Whether a table plainly is one: rows that each have their own name, columns that share their values."""
    if "label" in roles or len(roles) > 1 or len(table.columns) < 3 or table.nested:
        return False
    side, columns = _layout(table, roles)
    values = [set(table.frame[column].drop_nulls().head(1000).str.strip_suffix(".0")) for column in columns]
    values = [column for column in values if column]
    users = Counter(value for column in values for value in column)
    return (
        len(values) > 1
        and table.frame[side].is_unique().all()
        and not any(column in users for column in columns)  # then the first row is data, not a header
        and all(2 * sum(users[value] > 1 for value in column) >= len(column) for column in values)
    )


def answers(
    table: Table, roles: dict[str, str], options: ReadOptions, left_out: Counter[str]
) -> pl.DataFrame:
    side, columns = _layout(table, roles)
    if not columns:
        raise InputError(f"{table.name}: --format wide needs a column for each worker beside {side!r}")
    for column in table.columns:
        filled = table.frame.filter(table.frame[column].is_not_null())[ROW]
        if column in table.nested and column in (side, *columns):
            raise table.error(
                table.nested[column], f"{column} must be text or a number, not a list or object"
            )
        if column.startswith("(column ") and column in columns and len(filled):
            raise table.error(filled[0], f"{column[1:-1]} has an answer but no name in the header")
        if column not in (side, *columns):
            left_out[f"column {column!r} is not a worker"] += len(filled)
    drop_repeated_headers(table, [side, *columns], left_out)
    if table.frame[side].has_nulls():
        raise table.error(table.frame.filter(table.frame[side].is_null())[ROW][0], f"{side} is missing")

    down, across = ("worker", "item") if list(roles) == ["worker"] else ("item", "worker")
    fixed = {ROW: table.frame[ROW], down: table.frame[side]}
    projects = named(table.columns, ["project"])
    if projects:
        fixed["project"] = table.frame[projects[0]]
    events = pl.concat(
        pl.DataFrame(fixed | {"label": table.frame[column]})
        .drop_nulls("label")
        .with_columns(**{across: pl.lit(as_in_header(column, columns))})
        for column in columns
    ).sort(ROW, maintain_order=True)
    if not options.labels or not any(name.endswith(".0") for name in options.labels):
        # pandas writes 1 as 1.0 in each column that has a gap.
        events = events.with_columns(pl.col("label").str.replace(r"^(-?[0-9]+)\.0$", "$1"))
    return _without_placeholders(
        table, events, options, has_blanks=len(events) < len(table.frame) * len(columns)
    )


def _layout(table: Table, roles: dict[str, str]) -> tuple[str, list[str]]:
    side = roles.get("item") or roles.get("worker") or table.columns[0]
    columns = [column for column in table.columns if column != side]
    if columns and columns[0] == "(column 1)":  # row numbers, as R and pandas write them
        del columns[0]
    others = set(named(columns, _NOT_PEOPLE))
    return side, [column for column in columns if column not in others]


def _without_placeholders(
    table: Table, events: pl.DataFrame, options: ReadOptions, *, has_blanks: bool
) -> pl.DataFrame:
    """R fills a matrix's gaps with `NA`, which can also be a label. Only declared labels can tell."""
    label = pl.col("label").str.to_lowercase()
    if options.labels:
        declared = {name.lower() for name in options.labels}
        return events.filter(~label.is_in([mark for mark in _MAYBE_EMPTY if mark not in declared]))
    if not has_blanks:
        for row, mark in events.filter(label.is_in(_MAYBE_EMPTY)).select(ROW, "label").head(1).rows():
            raise table.error(
                row,
                f"{mark!r} may be a label or mean no answer; list the real labels with --labels",
            )
    return events
