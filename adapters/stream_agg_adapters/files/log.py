"""Events read from files, and the way back from each to its line."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from stream_agg_adapters.files.table import ROW

FILE = "\0file"  # the position of a row's file among those read
COLUMNS = ("op", "project", "item", "worker", "label", "time", "id", "received")
_ALWAYS = ("item", "worker", "label")


@dataclass(frozen=True)
class Log:
    """Events in file order.

    `frame` always has the text columns `item`, `worker` and `label`, null where an op has no such field.
    It has `op`, `project`, `time`, `id` and `received` only where the input does.
    """

    frame: pl.DataFrame
    left_out: Counter[str]  # by reason
    place: Callable[[int], str]  # from a row of `frame` to "answers.csv, line 17"; may be slow


def log_of(events: pl.DataFrame, places: Sequence[Callable[[int], str]], left_out: Counter[str]) -> Log:
    """`events` has FILE and ROW beside its columns, and `places` names a ROW of each file."""
    files, rows = events[FILE], events[ROW]
    if "id" in events and "op" not in events:  # a frame's `id` counts only beside an `op`
        events = events.with_columns(op=pl.when(pl.col("id").is_not_null().any()).then(pl.lit("answer")))
    filled = [c for c in COLUMNS if c in _ALWAYS or (c in events and events[c].null_count() < len(events))]
    return Log(events.select(filled), +left_out, lambda row: places[files[row]](rows[row]))
