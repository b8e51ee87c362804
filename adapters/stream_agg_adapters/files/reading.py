"""Several files, of any layout, as one log."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT
from stream_agg_adapters.files import long, wide
from stream_agg_adapters.files.exports import read_exports
from stream_agg_adapters.files.free_text import SAMPLE, why_not_labels
from stream_agg_adapters.files.log import FILE, Log, log_of
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.recognise import platform_of
from stream_agg_adapters.files.sources import read_table
from stream_agg_adapters.files.table import ROW, Table, listed

Path = str | os.PathLike[str]
_NO_OPTIONS = ReadOptions()


def read(paths: Path | Iterable[Path], **options: Any) -> pl.DataFrame:
    """Answers from one file or several, ready for `stream_agg.aggregate`. Keywords are `ReadOptions`."""
    return read_log(paths, ReadOptions(**options)).frame


def read_log(paths: Path | Iterable[Path], options: ReadOptions = _NO_OPTIONS) -> Log:
    """The events of these files, in order. "-" is standard input."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise InputError("no file was given")
    check_worker_files(names, options)
    tables = [read_table(name, options) for name in names]
    left_out = Counter({"title above the header": sum(table.titles for table in tables)})
    parts: dict[int, pl.DataFrame] = {}
    platforms = [platform_of(table, options) for table in tables]
    for file, platform in enumerate(platforms):
        if platform is None:
            parts[file] = plain_events(tables[file], options, left_out)
        elif file not in parts:
            alike = {other: table for other, table in enumerate(tables) if platforms[other] is platform}
            parts |= read_exports(platform, alike, options, left_out)
    events = _with_own_ids(joined([parts[file] for file in range(len(tables))], options))
    if options.project and len(events) and not (events["project"] == options.project).any():
        projects = events["project"].unique().sort().to_list()
        raise InputError(
            f"{', '.join(names)}: --project {options.project!r} is not one of {listed(projects)}"
        )
    return log_of(selected(events, options, left_out), [table.place for table in tables], left_out)


def check_worker_files(names: list[str], options: ReadOptions) -> None:
    if options.worker_per_file and len(set(map(long.worker_of, names))) < len(names):
        raise InputError("--worker-per-file names each worker after their file, so the names must differ")


def read_labels(path: Path, options: ReadOptions = _NO_OPTIONS) -> Log:
    """Known labels, as events with the op `gold`. `options` may be those of the answers."""
    options = ReadOptions(item=options.item, label=options.label, project=options.project)
    table = read_table(os.fspath(path), options)
    left_out = Counter({"title above the header": table.titles})
    events = selected(joined([long.gold_labels(table, options, left_out)], options), options, left_out)
    subject = [column for column in ("project", "item") if column in events]
    distinct = events.unique([*subject, "label"], keep="first", maintain_order=True)
    left_out["repeated row"] += len(events) - len(distinct)
    if len(conflicts := distinct.filter(pl.struct(subject).is_duplicated())):
        same_item = conflicts.join(conflicts.head(1), on=subject, how="semi", maintain_order="left")
        (row, item, label), (later, _, other) = same_item.select(ROW, "item", "label").head(2).rows()
        raise table.error(later, f"item {item!r} is {other!r} here, but {label!r} at {table.place(row)}")
    return log_of(distinct, [table.place], left_out)


def plain_events(table: Table, options: ReadOptions, left_out: Counter[str]) -> pl.DataFrame:
    roles = long.find_roles(table, options)
    guess = options.format != "long" and not options.worker_per_file
    if table.columns and (options.format == "wide" or (guess and wide.is_matrix(table, roles))):
        events, subject = wide.answers(table, roles, options, left_out), "what the cells hold"
    else:
        events, subject = long.answers(table, roles, options, left_out), f"column {roles.get('label')!r}"
    sample = events.head(SAMPLE)
    if "project" in sample and len(sample):
        sample = sample.filter(pl.col("project").eq_missing(options.project or sample["project"][0]))
    if not options.labels and (cause := why_not_labels(sample["label"])):
        raise InputError(f"{table.name}: {subject} is {cause}. Name the column of labels with --label")
    return events


def joined(parts: list[pl.DataFrame], options: ReadOptions) -> pl.DataFrame:
    for file, part in enumerate(parts):
        parts[file] = part = part.with_columns(pl.lit(file, pl.UInt32).alias(FILE))
        if options.project and "project" not in part:
            parts[file] = part.with_columns(project=pl.lit(options.project))
        elif options.project and not (part["project"] == options.project).any():
            # Where a file names the project itself, its unnamed rows are another one: the default.
            parts[file] = part.with_columns(pl.col("project").fill_null(options.project))
    events = pl.concat(parts, how="diagonal")
    unnamed = {"op": "answer", "project": DEFAULT_PROJECT}
    return events.with_columns(pl.col(c).fill_null(value) for c, value in unnamed.items() if c in events)


def _with_own_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Where files use the same ids for different answers, each file's ids count within that file alone."""
    if "id" in events and events[FILE].max() and long.ids_clash(events):
        return events.with_columns(id=pl.format("{}:{}", pl.col(FILE) + 1, "id"))
    return events


def selected(events: pl.DataFrame, options: ReadOptions, left_out: Counter[str]) -> pl.DataFrame:
    if not options.project:
        return events
    chosen = events.filter(pl.col("project") == options.project)
    left_out["in another project"] += len(events) - len(chosen)
    return chosen
