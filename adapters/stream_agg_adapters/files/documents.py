"""JSON and JSON Lines."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
import polars as pl

from stream_agg.errors import InputError
from stream_agg.events import text
from stream_agg_adapters.files.log import COLUMNS
from stream_agg_adapters.files.table import Table, distinct_names, tidy

_HEAD_LINES = 200


def read_json(name: str, load: Callable[[], bytes]) -> Table:
    """A list of objects, bare or under one key. Many a `.json` file is really JSON Lines."""
    data = load()
    if re.match(rb"\s*(\{[^\n]*\}\s*\n\s*\{|$)", data):
        return read_json_lines(name, load)
    document = _decode(name, data, 1)
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        lists = [value for value in lists if value and isinstance(value[0], dict)] or lists
        is_record = len(lists) != 1 or "annotations" in document or "item" in document
        document = [document] if is_record else lists[0]
    if not isinstance(document, list):
        raise InputError(f"{name}: expected a list of objects, one for each answer")
    return _table(name, document, lambda row: f"record {row + 1}")


def read_json_lines(name: str, load: Callable[[], bytes]) -> Table:
    def locate(row: int) -> str:
        return f"line {next(islice(_lines(load()), row, None))[0]}"

    data = load()
    records = (_decode(name, line, number) for number, line in _lines(data))
    head = _table(name, islice(records, _HEAD_LINES), locate)
    keys = {key: None for _, line in islice(_lines(data), _HEAD_LINES) for key in msgspec.json.decode(line)}
    try:
        # Asked for text, polars spells numbers and booleans as `text` does.
        frame = pl.read_ndjson(data, schema=dict.fromkeys([*keys, *COLUMNS], pl.String))
        frame = frame.drop(key for key in COLUMNS if key not in keys and frame[key].is_null().all())
        frame.columns = distinct_names(frame.columns)
        flat = frame.drop(head.nested)
        if not any(column.str.starts_with(mark).any() for column in flat for mark in "[{"):
            return Table(name, tidy(frame), locate, head.nested)
    except pl.exceptions.PolarsError:
        pass
    # Line by line, to name a bad one, or to tell a list from text that starts with a bracket.
    return _table(name, (_decode(name, line, number) for number, line in _lines(data)), locate)


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(data), 1) if line.strip())


def _decode(name: str, data: bytes, line: int) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r" \(byte (\d+)\)", str(error))
        line += data.rstrip().count(b"\n", 0, int(byte[1]) if byte else None)
        cause = re.sub(r"JSON is malformed: | \(byte \d+\)", "", str(error))
        if byte and (word := re.match(rb"[^\s,:}]{1,12}", data[int(byte[1]) : int(byte[1]) + 12])):
            cause += f" at {word[0].decode(errors='ignore')!r}"
        raise InputError(f"{name}, line {line}: not valid JSON ({cause})") from None


def _table(name: str, records: Iterable[Any], locate: Callable[[int], str]) -> Table:
    columns: dict[str, list[str | None]] = {}
    nested: dict[str, int] = {}
    row = -1
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f'{name}, {locate(row)}: expected an object such as {{"item": ...}}')
        for key, value in record.items():
            if isinstance(value, list | dict):
                nested.setdefault(key.strip(), row)
                value = msgspec.json.encode(value).decode()
            elif not (value is None or isinstance(value, str)):
                value = text(value, key)
            column = columns.setdefault(key, [])
            column.extend([None] * (row - len(column)))
            column.append(value)
    filled = [column + [None] * (row + 1 - len(column)) for column in columns.values()]
    schema = dict.fromkeys(distinct_names(list(columns)), pl.String)
    return Table(name, tidy(pl.DataFrame(filled, schema=schema, orient="col")), locate, nested)
