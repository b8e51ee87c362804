"""What queries return, in Python and as JSON."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct

Status = Literal["open", "done", "unresolved", "gold"]
WorkerType = Literal["expert", "normal", "sloppy", "uniform_spammer", "random_spammer", "unknown"]

# The same as codes, in arrays of decisions.
STATUSES: tuple[Status | None, ...] = (None, *get_args(Status))
NO_STATUS, OPEN, DONE, UNRESOLVED, GOLD = range(5)
NO_LABEL = -1


class Decided(NamedTuple):
    """Some items of one project, with a record of `engine.decisions.DECISION` for each."""

    project: str
    items: Sequence[str]
    labels: Sequence[str]
    decisions: Any
    probabilities: Any = None  # items x labels, where they were asked for


class Estimate(Struct, gc=False):
    item: str
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    answers: int
    status: Status | None  # None where `adaptive` is not running
    tied: bool
    method: str
    seq: int  # the events that it covers


class Vote(Struct):
    worker: str
    label: str
    weight: float  # from -1 (evidence against its own label) over 0 (ignored) to 1 (decisive alone)


class Explanation(Estimate):
    votes: list[Vote]


class WorkerReport(Struct):
    worker: str
    answers: int
    accuracy: float | None  # judged without the worker's own votes; None if nobody checked them
    accuracy_low: float | None
    accuracy_high: float | None
    checked: int  # answers on items that others answered too, gold items apart
    agreement: float | None  # the share of those that match the others' label
    gold_answers: int
    gold_accuracy: float | None
    type: WorkerType
    banned: bool
    labels: dict[str, int]  # how often they gave each label
    confusion: dict[str, dict[str, float]]  # true label -> given label -> share


class Notice(Struct, omit_defaults=True):
    """A pushed change. Its `id` is the same for every watcher, and after a restart."""

    id: int
    event: Literal["label", "status", "drift"]
    project: str
    item: str | None = None
    label: str | None = None
    confidence: float | None = None
    status: Status | None = None
    repeat: bool = False  # the item was `done` with this label before, and reopened in between
    worker: str | None = None
    before: float | None = None  # the worker's agreement with others, before and after a drift
    after: float | None = None


class Refusal(Struct):
    """A line that was refused, counted from 1 on its connection or in its message."""

    error: str
    line: int
