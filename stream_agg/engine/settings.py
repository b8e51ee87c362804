"""What users choose, checked once."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, cast, get_args

from stream_agg.errors import InputError
from stream_agg.events import Repeats, text
from stream_agg.limits import MAX_LABELS
from stream_agg.methods import DEFAULT_METHOD, Method, create

DEFAULT_WINDOW = 1_000_000
DEFAULT_DONE_AT = 0.95

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}

SpanLike = int | str | timedelta
DoneAt = float | str | Mapping[str, float]
LabelList = str | Iterable[object]


class Span(NamedTuple):
    """A number of answers, or of seconds of stream time."""

    amount: float
    timed: bool = False

    @classmethod
    def parse(cls, value: "SpanLike | Span", option: str) -> "Span":
        if isinstance(value, Span):
            return value
        written = f"{value.total_seconds():f}s" if isinstance(value, timedelta) else str(value)
        match = re.fullmatch(
            r"(\d{1,15})|(\d{1,15}(?:\.\d+)?) ?(d|h|m|s|ms)", re.sub(r"[_,](?=\d{3})", "", written.strip())
        )
        if not match or not float(match[1] or match[2]):
            raise InputError(
                f"{option} {written!r} is neither a count such as 50000 nor a time such as 5s, 15m or 2h"
            )
        return cls(int(match[1])) if match[1] else cls(float(match[2]) * _SECONDS[match[3]], timed=True)

    def __str__(self) -> str:
        if not self.timed:
            return str(int(self.amount))
        unit = next((unit for unit, size in _SECONDS.items() if size >= 1 and self.amount % size == 0), "s")
        return f"{self.amount / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit


@dataclass(frozen=True)
class Settings:
    methods: tuple[Method, ...]
    labels: tuple[str, ...]
    project_labels: dict[str, tuple[str, ...]]  # in place of `labels`
    repeats: Repeats
    window: Span
    refit_every: Span | None  # None leaves it to each method
    done_at: float
    done_at_by_label: dict[str, float]
    max_answers: int | None

    @classmethod
    def of(
        cls,
        method: str | Method | Sequence[str | Method] | None = None,
        *,
        labels: LabelList | None = None,
        project_labels: Mapping[str, LabelList] | None = None,
        repeats: str = "last",
        window: SpanLike | Span = DEFAULT_WINDOW,
        refit_every: SpanLike | Span | None = None,
        done_at: DoneAt = DEFAULT_DONE_AT,
        max_answers: int | None = None,
        **options: Any,
    ) -> "Settings":
        """From values as users write them. Further `options` go to the first method."""
        first, *others = [method] if isinstance(method, str | Method) else method or [DEFAULT_METHOD]
        methods = (create(first, **options), *map(create, others))
        if len({method.name for method in methods}) < len(methods):
            raise InputError("--method names the same method twice")
        if repeats.lower() not in get_args(Repeats):
            raise InputError(f"--repeats must be last, first or all, not {repeats!r}")
        if max_answers is not None and max_answers < 1:
            raise InputError(f"--max-answers must be 1 or more, not {max_answers}")
        declared, thresholds = declared_labels(labels), _thresholds(done_at)
        by_project = {name: declared_labels(listed) for name, listed in (project_labels or {}).items()}
        known = {label.casefold() for listed in (declared, *by_project.values()) for label in listed}
        if declared and (
            unknown := [name for name in thresholds if name != "*" and name.casefold() not in known]
        ):
            raise InputError(f"--done-at names {unknown[0]!r}, which is not among --labels")
        return cls(
            methods=methods,
            labels=declared,
            project_labels=by_project,
            repeats=cast(Repeats, repeats.lower()),
            window=Span.parse(window, "--window"),
            refit_every=None if refit_every is None else Span.parse(refit_every, "--refit-every"),
            done_at=thresholds.pop("*", DEFAULT_DONE_AT),
            done_at_by_label=thresholds,
            max_answers=max_answers,
        )

    def labels_of(self, project: str) -> tuple[str, ...]:
        return self.project_labels.get(project, self.labels)

    def threshold(self, label: str) -> float:
        folded = {name.casefold(): value for name, value in self.done_at_by_label.items()}
        return self.done_at_by_label.get(label, folded.get(label.casefold(), self.done_at))


def declared_labels(labels: LabelList | None) -> tuple[str, ...]:
    listed = labels.split(",") if isinstance(labels, str) else () if labels is None else labels
    declared = tuple(dict.fromkeys(text(label, "a label in --labels") for label in listed))
    if len(declared) > MAX_LABELS:
        raise InputError(f"--labels is past the limit of {MAX_LABELS:,} labels in a project")
    return declared


def _thresholds(done_at: DoneAt) -> dict[str, float]:
    """From 0.9, "0.9,cat=0.99" or {"cat": 0.99}; "*" stands for every other label."""
    pairs: Iterable[tuple[object, Any]]
    if isinstance(done_at, Mapping):
        pairs = done_at.items()
    else:
        pairs = [
            (label or "*", value) for label, _, value in (p.rpartition("=") for p in str(done_at).split(","))
        ]
    thresholds = {}
    for label, value in pairs:
        try:
            threshold = float(value)
        except (TypeError, ValueError):
            threshold = 0
        if not 0 < threshold <= 1:
            raise InputError(
                f"--done-at must be a confidence above 0 and at most 1, such as 0.95, not {value!r}"
            )
        thresholds[text(label, "a label in --done-at")] = threshold
    return thresholds
