"""Turns a pandas or polars frame into batches, hashing each text column once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast, get_args

import narwhals as nw
import numpy as np
import polars as pl

from stream_agg.arrays import Ints
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, REQUIRED, Batch, Op, seconds, text, tidied
from stream_agg.ledger import Coded

_COLUMNS = ("op", "project", "item", "worker", "label", "time", "id")
_ROWS_FOR_THREADS = 100_000


class Part(NamedTuple):
    batch: Batch
    rows: Ints  # where its events stand in the frame


def batches(frame: Any, project: str = DEFAULT_PROJECT) -> Iterator[Part]:
    """The events of a pandas or polars frame. Each project's stay in order."""
    table = nw.from_native(frame, eager_only=True)
    names = _column_names(table.columns)
    columns = {field: table[name] for field, name in names.items() if field != "time"}
    with ThreadPoolExecutor() as pool:  # hashing releases the GIL
        each = pool.map if len(table) > _ROWS_FOR_THREADS else map
        text_columns = dict(zip(columns, each(_factorised, columns.values()), strict=True))
    times = _times(table[names["time"]]) if "time" in names else None
    for op, name, rows in _runs(text_columns.get("op"), text_columns.get("project"), len(table)):
        batch = Batch(op, name or project)
        for field in REQUIRED[op]:
            if field not in text_columns:
                raise InputError(
                    f"the frame has no column {field!r}; it has: {', '.join(map(str, table.columns))}"
                )
            column = _take(text_columns[field], rows)
            if not all(column.names):
                raise InputError(
                    f"row {rows[np.argmax(np.equal(column.names, '')[column.codes])]}: {field} is missing"
                )
            setattr(batch, field + "s", column)
        if "op" in text_columns and "id" in text_columns:  # elsewhere `id` may be any row number
            batch.ids = _take(text_columns["id"], rows)
        if times is not None:
            batch.times = times[rows]
        yield Part(batch, rows)


def _column_names(columns: Sequence[object]) -> dict[str, str]:
    found = {str(name).strip().lower(): cast(str, name) for name in reversed(columns)}
    found |= {name: name for name in _COLUMNS if name in columns}
    if "item" not in found and "task" in found:  # crowd-kit's name
        found["item"] = found["task"]
    return {field: found[field] for field in _COLUMNS if field in found}


def _factorised(column: "nw.Series[Any]") -> Coded:
    """Names are clean text in order of appearance, with "" for what is missing."""
    native = column.to_native()
    if isinstance(native, pl.Series):
        if native.dtype == pl.Object or native.dtype.is_nested():
            raise InputError(f"column {column.name!r} must hold text or numbers, not {native.dtype}")
        codes, values = _factorised_polars(native)
    elif hasattr(native, "factorize"):
        try:
            codes, values = _factorised_pandas(native)
        except TypeError as error:
            raise InputError(f"column {column.name!r} must hold text or numbers: {error}") from None
    else:
        return _factorised(nw.from_native(column.to_polars(), series_only=True))
    try:
        names = tidied(values)
    except TypeError:
        names = [_text_or_blank(value, column.name) for value in values]
    return Coded(codes.astype(np.int32), names)


def _factorised_pandas(column: Any) -> tuple[Any, list[Any]]:
    codes, distinct = column.factorize()
    if column.dtype == object and distinct.inferred_type != "string":  # among objects, True equals 1
        codes, distinct = column.map(lambda value: _text_or_blank(value, column.name), "ignore").factorize()
    if codes.min(initial=0) < 0:  # what is missing
        return np.where(codes < 0, len(distinct), codes), [*distinct.tolist(), ""]
    return codes, distinct.tolist()


def _factorised_polars(column: pl.Series) -> tuple[Any, list[Any]]:
    if column.dtype != pl.String:
        distinct = column.unique(maintain_order=True)
        return column.replace_strict(
            distinct, pl.int_range(len(distinct), eager=True)
        ).to_numpy(), distinct.to_list()
    categories = pl.Categories.random()
    coded = column.fill_null("").cast(pl.Categorical(categories))  # the categories last as long as this
    return coded.to_physical().to_numpy(), categories.to_series().to_list()


def _text_or_blank(value: object, field: str) -> str:
    blank = value is None or value != value or (isinstance(value, str) and not value.strip())
    return "" if blank else text(value, field)


def _take(column: Coded, rows: Ints) -> Coded:
    if len(rows) == len(column):
        return column
    used, first, codes = np.unique(column.codes[rows], return_index=True, return_inverse=True)
    order = np.argsort(first)
    return Coded(
        np.argsort(order).astype(np.int32)[codes], [column.names[code] for code in used[order].tolist()]
    )


def _times(column: "nw.Series[Any]") -> Any:
    if column.dtype == nw.Date:
        column = column.cast(nw.Datetime)
    if column.dtype == nw.Datetime:
        column = column.dt.timestamp("us") / 1e6
    if column.dtype.is_numeric():
        return column.cast(nw.Float64).to_numpy()
    times = np.full(len(column), np.nan)
    for row, (value, missing) in enumerate(zip(column.to_list(), column.is_null().to_list(), strict=True)):
        try:
            times[row] = np.nan if missing or value == "" else seconds(value)
        except InputError as error:
            raise InputError(f"row {row}: {error}") from None
    return times


def _runs(ops: Coded | None, projects: Coded | None, size: int) -> Iterator[tuple[Op, str, Ints]]:
    rows = np.arange(size, dtype=np.int32)
    if not size or not (ops or projects):
        if size:
            yield "answer", "", rows
        return
    ops, projects = (column or Coded(np.zeros(size, np.int32), [""]) for column in (ops, projects))
    merged = np.unique(projects.names, return_inverse=True)[1][projects.codes]
    rows = np.argsort(merged, kind="stable").astype(np.int32)
    cuts = np.flatnonzero(np.diff(merged[rows]) | np.diff(ops.codes[rows])) + 1
    for run in np.split(rows, cuts):
        op = ops[run[0]] or "answer"
        if op not in get_args(Op):
            raise InputError(f"row {run[0]}: op {op!r} is not one of {', '.join(get_args(Op))}")
        yield cast(Op, op), projects[run[0]], run
