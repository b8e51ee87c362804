"""CSV and its kin. Polars reads what is regular; the csv module reads the rest, and knows the lines."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

import polars as pl

from stream_agg.errors import InputError
from stream_agg_adapters.files.columns import find_header
from stream_agg_adapters.files.formulas import unescaped
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import Table, distinct_names, tidy

_SEPARATORS = ",\t;|"
_HEAD_BYTES = 256 * 1024
_HEAD_ROWS = 40

csv.field_size_limit(2**31 - 1)  # Zooniverse keeps whole JSON documents in cells


def read_delimited(name: str, load: Callable[[], bytes], options: ReadOptions) -> Table:
    data = load()
    head = data[:_HEAD_BYTES].decode(errors="ignore")  # it may end inside a character
    if hint := re.match(r'"?sep=(.)"?\r?\n', head):  # Excel's way to name the separator
        separators, head = hint[1], "\n" + head[hint.end() :]
    else:
        separators = "\t" + _SEPARATORS if options.format == "tsv" else _SEPARATORS
    readings = {separator: _first_rows(head, separator) for separator in separators}
    headers = {separator: find_header([r for _, r in rows], options) for separator, rows in readings.items()}
    separator = max(separators, key=lambda separator: headers[separator][1])
    rows, position = readings[separator], headers[separator][0]
    if not any(any(row) for _, row in rows):
        raise InputError(f"{name} is empty")
    above, header = rows[position]
    names = distinct_names(
        pl.DataFrame({"name": header}).select(unescaped(pl.col("name"))).to_series().to_list()
    )

    def records() -> Iterator[tuple[int, list[str]]]:
        return _records(name, load(), separator, above)

    # Polars ends a line at LF only.
    ends_with_cr = any(line.endswith("\r") for line in islice(io.StringIO(head, newline=""), above + 1))
    frame = None if ends_with_cr else _read_regular(data, separator, above, names)
    if frame is None:
        frame = tidy(_read_irregular(name, records(), names))
    else:
        frame = tidy(frame, strip=_may_be_padded(data, separator))
    if b"'" in data:
        frame = frame.with_columns(unescaped(pl.col(pl.String)))
    titles = sum(any(row) for _, row in rows[:position])
    return Table(name, frame, lambda row: f"line {next(islice(records(), row, None))[0]}", titles=titles)


def _first_rows(head: str, separator: str) -> list[tuple[int, list[str]]]:
    """Each row with the number of lines above it."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    rows, above, filled = [], 0, 0
    for row in reader:
        rows.append((above, [cell.strip() for cell in row]))
        above = reader.line_num
        filled += any(row)
        if filled == _HEAD_ROWS:
            break
    return rows


def _may_be_padded(data: bytes, separator: str) -> bool:
    """Searching the bytes costs a tenth of stripping the cells."""
    if not data.isascii() or any(byte in data for byte in b' "\t\v\f'.replace(separator.encode(), b"")):
        return True
    return b"\r" in data and data.count(b"\r") != data.count(b"\r\n")


def _read_regular(data: bytes, separator: str, above: int, names: list[str]) -> pl.DataFrame | None:
    try:
        frame = pl.read_csv(data, separator=separator, skip_lines=above, infer_schema=False)
        frame.columns = names
    except pl.exceptions.PolarsError:
        return None
    # Polars keeps as text a quote that follows a space.
    if b'"' in data and any(column.str.contains('^ +"').any() for column in frame):
        return None
    return frame


def _records(name: str, data: bytes, separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, each with the line on which it starts."""
    lines = islice(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline=""), above, None)
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|\r?$)')  # after a closing quote
    unpadded = (padding.sub("", line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        next(reader)
        line = above + reader.line_num + 1
        for row in reader:
            yield line, row
            line = above + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f'{name}, line {line}: a quote (") opens a cell and does not close it; '
            'close it, and write a quote inside a quoted cell as ""'
        ) from None


def _read_irregular(name: str, records: Iterator[tuple[int, list[str]]], names: list[str]) -> pl.DataFrame:
    width = len(names)
    columns: list[list[str]] = [[] for _ in names]
    for line, row in records:
        if len(row) != width:
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{name}, line {line}: {len(row)} cells, but the header has {width}; "
                    "put quotes around a cell that holds the separator"
                )
            row = (row + [""] * width)[:width]
        for column, cell in zip(columns, row, strict=True):
            column.append(cell)
    return pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String), orient="col")
