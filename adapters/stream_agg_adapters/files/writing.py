"""Tables to files, whole or not at all."""

import gzip
import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import polars as pl

from stream_agg.errors import InputError
from stream_agg_adapters.files.formulas import escaped

_TEXT = ("csv", "tsv", "jsonl", "json")
_XLSX_ROWS = 1_048_575  # below the header
_XLSX_CHARACTERS = 32_767  # in a cell


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str] | None = None) -> None:
    """Write in the format that the extension names, or CSV to standard output for None or "-"."""
    if path is None or path == "-":
        buffer = io.BytesIO()
        _write_text(frame, "csv", buffer)
        sys.stdout.flush()
        sys.stdout.buffer.write(buffer.getbuffer())
        sys.stdout.buffer.flush()
        return
    kind = _kind(Path(path))
    with atomic(path) as temporary, temporary.open("wb") as file:
        if kind == "parquet":
            frame.write_parquet(file)
        elif kind == "xlsx":
            _write_workbook(_flat(frame), path, file)
        elif Path(path).suffix.lower() == ".gz":
            buffer = io.BytesIO()
            _write_text(frame, kind, buffer)
            file.write(gzip.compress(buffer.getbuffer(), compresslevel=4, mtime=0))
        else:
            _write_text(frame, kind, file)


def check_writable(path: str | os.PathLike[str] | None, *, table: bool = True) -> None:
    """Refuse a bad path before any work is done. Any extension passes if it is not for a `table`."""
    if path is None or path == "-":
        return
    target = Path(os.path.realpath(path))
    if table:
        _kind(Path(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    if target.exists() and not target.is_file():
        raise InputError(
            f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a plain file'}"
        )
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to. It replaces `path` if the block ends well, and is removed if not."""
    check_writable(path, table=False)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        temporary.unlink(missing_ok=True)


def as_json(column: pl.Series) -> pl.Series:
    """A nested column as JSON text."""
    wrapped = column.to_frame("v").to_struct(column.name).struct.json_encode()
    return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").set(column.is_null(), None)


def _kind(path: Path) -> str:
    name = path.name.lower()
    kind = Path(name.removesuffix(".gz")).suffix[1:].replace("ndjson", "jsonl")
    if kind in _TEXT or (kind in ("parquet", "xlsx") and not name.endswith(".gz")):
        return kind
    raise InputError(
        f"cannot write {path}: end its name with .csv, .tsv, .jsonl or .json (and .gz, if wanted), "
        "or with .parquet or .xlsx"
    )


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    frame = frame.with_columns(as_json(column) for column in frame if column.dtype.is_nested())
    return frame.cast(
        {name: pl.String for name, kind in frame.schema.items() if kind in (pl.Categorical, pl.Enum)}
    )


def _write_text(frame: pl.DataFrame, kind: str, file: IO[bytes]) -> None:
    if kind == "jsonl":
        frame.write_ndjson(file)
    elif kind == "json":
        frame.write_json(cast(io.IOBase, file))
    else:
        frame = _flat(frame).with_columns(escaped(pl.col(pl.String)))
        names = pl.Series("name", frame.columns, pl.String).to_frame().select(escaped(pl.col("name")))
        frame.columns = names.to_series().to_list()
        frame.write_csv(file, separator="\t" if kind == "tsv" else ",")


def _write_workbook(frame: pl.DataFrame, path: str | os.PathLike[str], file: IO[bytes]) -> None:
    import xlsxwriter

    if len(frame) > _XLSX_ROWS:
        raise InputError(
            f"cannot write {path}: a sheet holds {_XLSX_ROWS:,} rows, not {len(frame):,}; "
            "use .csv or .parquet"
        )
    for column in frame.select(pl.col(pl.String)):
        if (column.str.len_chars() > _XLSX_CHARACTERS).any():
            raise InputError(
                f"cannot write {path}: a cell holds {_XLSX_CHARACTERS:,} characters, and {column.name!r} "
                "needs more; use .csv or .parquet"
            )
    frame = frame.with_columns(pl.selectors.float().fill_nan(None), pl.selectors.temporal().cast(pl.String))
    with xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # never a formula or a link
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for number, row in enumerate(frame.iter_rows(), 1):
            sheet.write_row(number, 0, row)
