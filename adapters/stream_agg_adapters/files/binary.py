"""Parquet and xlsx."""

import io

import polars as pl

from stream_agg.errors import InputError
from stream_agg_adapters.files.columns import find_header
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import Table, distinct_names, listed, tidy
from stream_agg_adapters.files.writing import as_json

_HEAD_ROWS = 100


def read_parquet(name: str, data: bytes) -> Table:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
        frame.columns = distinct_names(frame.columns)
        nested = {
            column.name: column.is_not_null().arg_max() or 0 for column in frame if column.dtype.is_nested()
        }
        frame = pl.DataFrame([_as_text(column) for column in frame])
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{name}: not a readable Parquet file ({str(error).splitlines()[0]})") from None
    return Table(name, tidy(frame), lambda row: f"row {row + 1}", nested)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return as_json(column)
    if column.dtype.is_float() or column.dtype.is_decimal():
        spelled = column.cast(pl.String).str.replace(r"\.0+$", "")
        return spelled.set(spelled.is_in(["NaN", "inf", "-inf"]), None)
    if column.dtype == pl.Duration:
        return (column.dt.total_microseconds() / 1e6).cast(pl.String)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.cast(pl.String)


def read_workbook(name: str, data: bytes, options: ReadOptions) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(f"{name}: --sheet {options.sheet!r} is not one of {listed(book.sheet_names)}")
        sheets = {
            title: pl.DataFrame(book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string"))
            for title in ([options.sheet] if options.sheet else book.sheet_names)
        }
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name}: not a readable workbook ({str(error).splitlines()[0]})") from None
    headers = {
        t: find_header(cells.head(_HEAD_ROWS).rows(), options) for t, cells in sheets.items() if len(cells)
    }
    if not headers:
        raise InputError(f"{name} is empty")
    # A sheet of notes is no rival to one with a header of usual names.
    titles = [title for title, (_, (names, _)) in headers.items() if names >= 2] or list(headers)
    if len(titles) > 1:
        raise InputError(f"{name}: the table could be on sheet {listed(titles)}; choose with --sheet")
    cells, position = sheets[titles[0]], headers[titles[0]][0]
    frame = cells.slice(position + 1)
    frame.columns = distinct_names(cells.row(position))
    return Table(
        name,
        tidy(frame),
        lambda row: f"sheet {titles[0]!r}, row {position + row + 2}",
        titles=len(tidy(cells.head(position))),
    )
