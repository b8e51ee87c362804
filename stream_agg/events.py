"""What can happen in a project, one event at a time and in columns."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

from msgspec import Struct

from stream_agg.errors import InputError

DEFAULT_PROJECT = "default"

Op = Literal["answer", "retract", "withdraw", "gold", "ungold", "ban", "unban"]
Repeats = Literal["last", "first", "all"]  # which of a worker's answers on one item count

REQUIRED: dict[Op, tuple[str, ...]] = {
    "answer": ("item", "worker", "label"),
    "retract": ("item", "worker"),  # every answer of this worker on this item
    "withdraw": ("id",),  # the one answer that carried this id
    "gold": ("item", "label"),
    "ungold": ("item",),
    "ban": ("worker",),
    "unban": ("worker",),
}


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    """One event, with clean text (see `text`). Encoded as JSON, it is a line of the protocol."""

    op: Op = "answer"
    project: str = DEFAULT_PROJECT
    item: str = ""
    worker: str = ""
    label: str = ""
    time: float | None = None
    id: str = ""


class Batch(Struct, array_like=True, gc=False):
    """Events of one kind in one project, as columns. A column that no event fills is empty."""

    op: Op
    project: str
    items: Sequence[str] = ()
    workers: Sequence[str] = ()
    labels: Sequence[str] = ()
    times: Sequence[float] = ()  # Unix seconds; NaN where an event has none
    ids: Sequence[str] = ()  # "" where an event has none

    def __len__(self) -> int:
        return len(self.items) or len(self.workers) or len(self.ids)

    def _columns(self) -> tuple[Sequence[Any], ...]:
        return self.items, self.workers, self.labels, self.times, self.ids

    def slice(self, start: int, stop: int) -> "Batch":
        return Batch(self.op, self.project, *(column[start:stop] for column in self._columns()))

    def take(self, rows: Sequence[int]) -> "Batch":
        columns = ([column[row] for row in rows] if len(column) else () for column in self._columns())
        return Batch(self.op, self.project, *columns)

    def events(self) -> list[Event]:
        blank: Sequence[Any] = [""] * len(self)
        items, workers, labels, times, ids = (column if len(column) else blank for column in self._columns())
        moments = (None if time == "" or math.isnan(time) else time for time in times)
        rows = zip(items, workers, labels, moments, ids, strict=True)
        return [Event(self.op, self.project, *row) for row in rows]


class Rejection(NamedTuple):
    """An event that was refused. `position` counts from 0 in whatever was handed over."""

    position: int
    reason: str


def batch_of(events: Sequence[Event]) -> Batch:
    """Columns from events that share their `op` and `project`."""
    batch = Batch(events[0].op, events[0].project)
    for field in {*REQUIRED[batch.op], "id"}:
        column = list(map(attrgetter(field), events))
        if any(column):
            setattr(batch, field + "s", column)
    if any(event.time is not None for event in events):
        batch.times = [math.nan if event.time is None else event.time for event in events]
    return batch


def runs(events: Sequence[Any]) -> Iterable[Sequence[int]]:
    """Positions that can share a batch. Projects are independent, so only order within each is kept."""
    by_project: dict[str, list[int]] = {}
    for position, event in enumerate(events):
        by_project.setdefault(event.project, []).append(position)
    ops = [event.op for event in events]
    for positions in by_project.values():
        for _, run in groupby(positions, ops.__getitem__):
            yield list(run)


def text(value: object, field: str) -> str:
    """Ids and labels are text: 1, 1.0 and " 1 " are "1", true is "true", and accents are composed."""
    if isinstance(value, str):
        if stripped := value.strip():
            return stripped if stripped.isascii() else normalize("NFC", stripped)
        raise InputError(f"{field} is empty")
    if hasattr(value, "dtype") and hasattr(value, "item"):  # a numpy scalar
        return text(value.item(), field)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() else repr(value)
    if value is None or isinstance(value, float):
        raise InputError(f"{field} is missing")
    raise InputError(f"{field} must be text or a number, not {type(value).__name__}")


def tidied(strings: Iterable[str]) -> list[str]:
    """`text` for strings, in C loops. An empty one stays empty, and anything else raises `TypeError`."""
    stripped = list(map(str.strip, strings))
    return stripped if "".join(stripped).isascii() else list(map(partial(normalize, "NFC"), stripped))


def texts(values: Sequence[Any], field: str) -> list[str]:
    """`text` for a column."""
    try:
        if all(stripped := tidied(values)):
            return stripped
    except TypeError:
        pass
    if set(map(type, values)) == {int}:
        return list(map(str, values))
    stripped = []
    try:
        for value in values:
            stripped.append(text(value, field))
    except InputError as error:
        raise InputError(f"row {len(stripped)}: {error}") from None
    return stripped


def seconds(value: object) -> float:
    """Unix seconds from a number, a datetime or ISO 8601 text. A time without a zone is UTC."""
    try:
        if isinstance(value, str):
            value = value.strip()
            value = float(value) if value.replace(".", "", 1).isdigit() else datetime.fromisoformat(value)
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        if not isinstance(value, bool) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(f"time {str(value)[:40]!r} is neither Unix seconds nor ISO 8601")
