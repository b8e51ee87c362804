"""From a path to a table: standard input, gzip, and telling one kind of file from another."""

import codecs
import gzip
import re
import sys
import zlib
from pathlib import Path

from stream_agg.errors import InputError
from stream_agg_adapters.files.binary import read_parquet, read_workbook
from stream_agg_adapters.files.delimited import read_delimited
from stream_agg_adapters.files.documents import read_json, read_json_lines
from stream_agg_adapters.files.options import CONTAINERS, ReadOptions
from stream_agg_adapters.files.table import Table

_HEAD_BYTES = 256 * 1024
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}


def read_table(path: str, options: ReadOptions) -> Table:
    name = "standard input" if path == "-" else path
    data = _bytes(name, path)
    kind = options.format if options.format in CONTAINERS else _kind(path, data)
    if kind == "parquet":
        return read_parquet(name, data)
    if kind == "xlsx":
        return read_workbook(name, data, options)
    data = _with_newlines(data)
    _check_utf8(name, data)

    # Finding a row's line takes the bytes again. A pipe's must be kept; a file's need not take up memory.
    held = [data]

    def load() -> bytes:
        return held[0] if held else _with_newlines(_bytes(name, path))

    if kind == "jsonl":
        table = read_json_lines(name, load)
    else:
        table = read_json(name, load) if kind == "json" else read_delimited(name, load, options)
    if path != "-" and Path(path).is_file():
        held.clear()
    return table


def _bytes(name: str, path: str) -> bytes:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{name}: the gzip data is damaged or cut short") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    return data.removeprefix(codecs.BOM_UTF8)


def _kind(path: str, data: bytes) -> str:
    if kind := _MAGIC.get(data[:4]):
        return kind
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in (".jsonl", ".ndjson"):
        return "json" if re.match(rb"\s*\[\s*\{", data) else "jsonl"
    return "json" if suffix == ".json" or re.match(rb'\s*(\{\s*"|\[\s*[{\]])', data) else "csv"


def _with_newlines(data: bytes) -> bytes:
    """Old Macs end lines with CR, and Windows scripts that write text twice over with CR CR LF."""
    head = data[:_HEAD_BYTES]
    if b"\r\r\n" in head:
        return data.replace(b"\r\r\n", b"\n")
    return data.replace(b"\r", b"\n") if head.count(b"\r") > 2 * head.count(b"\n") else data


def _check_utf8(name: str, data: bytes) -> None:
    try:
        if not data.isascii():
            data.decode()
        position, cause = data.find(b"\0"), "a zero byte, so it is UTF-16, damaged or not text"
    except UnicodeDecodeError as error:
        position, cause = error.start, f"the byte 0x{data[error.start]:02x}, so it is not UTF-8"
    if position >= 0:
        line = data.count(b"\n", 0, position) + 1
        raise InputError(
            f'{name}, line {line}: the file has {cause}; save it as UTF-8 ("CSV UTF-8" in Excel)'
        )
