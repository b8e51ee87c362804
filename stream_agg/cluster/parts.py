"""The files of a partitioned log, each read by one task with the ordinary readers."""

import glob
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import polars as pl

import stream_agg
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, REQUIRED
from stream_agg.limits import MAX_LABELS
from stream_agg_adapters.files import ReadOptions, reading
from stream_agg_adapters.files.recognise import platform_of
from stream_agg_adapters.files.sources import read_table
from stream_agg_adapters.files.table import ROW, Table

_ITEM_OPS = [op for op, fields in REQUIRED.items() if "item" in fields]
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_ALONE = "run it without --scheduler"


class Part(NamedTuple):
    path: str
    stamp: tuple[int, int]  # size and time of change
    versions: str


class Survey(NamedTuple):
    """What the command needs to know of a part. It does not grow with the part's answers."""

    firsts: pl.DataFrame  # the first event of each project and label
    sizes: dict[str, int]  # events by project
    projects: list[str]  # those that --project could choose
    columns: set[str]
    left_out: Counter[str]


def find_parts(names: Iterable[str]) -> list[Part]:
    """In the order given; within a folder or a pattern, in order of name."""
    parts = []
    for name in names:
        if name == "-":
            raise InputError("a cluster cannot read standard input: give files that its workers can read")
        matches = [name] if Path(name).exists() else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
        paths = dict.fromkeys(path for match in matches for path in _files(Path(match).absolute()))
        if not paths:
            raise InputError(f"{name}: {'it holds no files' if matches else 'no such file or folder'}")
        parts += [Part(str(path), _stamp(path), _versions()) for path in paths]
    return parts


def survey(part: Part, options: ReadOptions) -> Survey | InputError:
    """An error is returned, not raised, or the worker would log it as a fault of its own."""
    try:
        table, left_out = _table(part, options), Counter[str]()
        events = _events(table, options, left_out)
    except InputError as error:
        return error
    projects = events["project"].unique().to_list() if options.project else []
    events = reading.selected(events, options, left_out)
    columns, events = set(events.columns), with_project(events)
    firsts = events.unique(["project", "label"], keep="first", maintain_order=True).filter(
        pl.int_range(pl.len()).over("project") < 2 * MAX_LABELS  # enough to be refused for
    )
    sizes = dict(events["project"].value_counts().rows())
    return Survey(firsts.drop("id", strict=False), sizes, projects, columns, left_out)


def with_project(events: pl.DataFrame, unnamed: str = DEFAULT_PROJECT) -> pl.DataFrame:
    return events.with_columns(project=as_ledger_text("project") if "project" in events else pl.lit(unnamed))


def as_ledger_text(column: str) -> pl.Expr:
    """`events.text`, for a column. Two spellings of one name must meet in one shard."""
    return pl.col(column).str.strip_chars(_SPACES).str.normalize("NFC")


def read_part(part: Part, options: ReadOptions) -> pl.DataFrame:
    return reading.selected(_events(_table(part, options), options, Counter()), options, Counter())


def place(part: Part, row: int, options: ReadOptions) -> str:
    return _table(part, options).place(row)


def _events(table: Table, options: ReadOptions, left_out: Counter[str]) -> pl.DataFrame:
    if platform := platform_of(table, options):
        raise InputError(
            f"{table.name}: a cluster reads plain answers, not a {platform.name} export; {_ALONE}"
        )
    left_out["title above the header"] += table.titles
    events = reading.plain_events(table, options, left_out)
    if "project" not in events and any(f.lower().startswith("project=") for f in Path(table.name).parts):
        raise InputError(f"{table.name}: only its folder names its project; give the file a project column")
    if "op" in events:
        for row, op in events.filter(~pl.col("op").is_in(_ITEM_OPS)).select(ROW, "op").head(1).rows():
            raise table.error(row, f"a cluster applies {', '.join(_ITEM_OPS)}, but not {op}; {_ALONE}")
    if "id" in events and events["id"].is_null().all():
        events = events.drop("id")
    events = reading.joined([events], options)
    if "id" in events and "op" in events:
        named = with_project(events).drop_nulls("id")
        moves = pl.col("worker").is_null() | (pl.col("item").n_unique().over("project", "op", "id") > 1)
        for row, name in named.filter(moves).select(ROW, "id").head(1).rows():
            raise table.error(
                row, f"a cluster cannot follow the id {name!r}, which is on gold or on two items; {_ALONE}"
            )
    return events


def _table(part: Part, options: ReadOptions) -> Table:
    if part.versions != _versions():  # another release may hash an item to another shard
        raise InputError(f"a worker has {_versions()}, but this command has {part.versions}")
    if not os.access(part.path, os.R_OK):
        raise InputError(
            f"{part.path}: a worker cannot read it; all must see the same files at the same path"
        )
    table = read_table(part.path, options)
    if _stamp(Path(part.path)) != part.stamp:
        raise InputError(f"{part.path} changed during the run, or differs between machines")
    return table


def _files(path: Path) -> list[Path]:
    """Writers of partitioned data keep their own notes in names such as `_SUCCESS` and `.part.crc`."""
    if not path.is_dir():
        return [path]
    try:
        inside = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "_")))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return [file for entry in inside for file in _files(entry)]


def _stamp(path: Path) -> tuple[int, int]:
    if not path.is_file():
        raise InputError(f"{path}: not a plain file, which a cluster must be able to read more than once")
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _versions() -> str:
    return f"stream-agg {stream_agg.__version__} and polars {pl.__version__}"
