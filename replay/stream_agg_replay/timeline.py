"""A log in order of arrival, cut into the batches that the engine takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from stream_agg.arrays import Floats, Ints, Longs
from stream_agg.batch import Place, gold_batches, screened
from stream_agg.engine.screening import Screen
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, Batch
from stream_agg.frames import Part, batches

DEFAULT_RATE = 100.0  # events per second, for a log without times

Clock = Literal["time", "received", "rate"]


class Source(NamedTuple):
    """A frame, and how an error names one of its rows."""

    frame: pl.DataFrame
    place: Place = "row {}".format


@dataclass(frozen=True)
class Timeline:
    events: pl.DataFrame  # in order of arrival
    arrivals: Floats  # seconds after the first event
    clock: Clock  # where the arrivals come from
    place: Place

    @classmethod
    def of(cls, log: Source, rate: float | None = None, shuffle: int | None = None) -> "Timeline":
        """`rate` replaces the log's own times. `shuffle` deals the answers out anew over the same moments."""
        frame = log.frame
        if rate is not None and not 1e-6 <= rate < math.inf:
            raise InputError(f"--rate must be a number of answers per second above 0, not {rate}")
        if shuffle is not None and shuffle < 0:
            raise InputError(f"--shuffle must be 0 or more, not {shuffle}")
        clock, moments = _moments(frame)
        order = np.argsort(moments, kind="stable")
        arrivals = moments[order] - moments[order[:1]]
        if not _is(frame, "answer").all():
            order = _histories_kept(frame, order)
        if rate or clock == "rate":
            clock, arrivals = "rate", np.arange(len(frame)) / (rate or DEFAULT_RATE)
        if shuffle is not None:
            order = order[_shuffled(frame[order], shuffle)]
        return cls(frame[order], arrivals, clock, lambda row: log.place(int(order[row])))

    @property
    def duration(self) -> float:
        return float(self.arrivals.max(initial=0))


class Stream(NamedTuple):
    """One project's share of a timeline."""

    project: str
    gold: list[Batch]  # known before the first event
    batches: list[Batch]
    rows: Ints  # of each event, in the timeline
    arrivals: Floats

    def items(self, op: str) -> set[str]:
        found: set[str] = set()
        for batch in (*self.gold, *self.batches):
            if batch.op == op:
                found.update(batch.items.names)  # type: ignore[attr-defined]
        return found


def streams(timeline: Timeline, gold: Source | None, screen: Screen) -> dict[str, Stream]:
    parts: dict[str, list[Part]] = {}
    for part in batches(timeline.events):
        parts.setdefault(screened(part, timeline.place, screen).project, []).append(part)
    found = {}
    for project, own in parts.items():
        rows = np.concatenate([part.rows for part in own])
        found[project] = Stream(project, [], [part.batch for part in own], rows, timeline.arrivals[rows])
    for batch in known_labels(gold, "--gold", list(found), screen) if gold else ():
        found[batch.project].gold.append(batch)
    return found


def home_of(known: Source, option: str, projects: list[str]) -> str:
    """Gold or truth that names no project belongs to the only one."""
    only = projects[0] if len(projects) == 1 else DEFAULT_PROJECT
    if "project" not in known.frame and only not in projects:
        raise InputError(f"the log has several projects: give {option} a project column, or use --project")
    return only


def known_labels(known: Source, option: str, projects: list[str], screen: Screen) -> Iterator[Batch]:
    """The gold or truth of these projects."""
    only = home_of(known, option, projects)
    wanted = set(projects)
    parts = (part for part in gold_batches(known.frame, only) if part.batch.project in wanted)
    return (screened(part, known.place, screen) for part in parts)


def _is(frame: pl.DataFrame, *ops: str) -> pl.Series:
    return frame["op"].is_in(ops) if "op" in frame else pl.repeat("answer" in ops, len(frame), eager=True)


def _moments(frame: pl.DataFrame) -> tuple[Clock, Floats]:
    """One clock for the whole log, since two may be years apart."""
    answers = _is(frame, "answer")
    clocks: list[Clock] = ["time", "received"]
    timed = {name: frame[name].filter(answers).count() for name in clocks if name in frame}
    if not any(timed.values()):
        return "rate", np.zeros(len(frame))
    clock = max(timed, key=timed.__getitem__)
    moments = frame[clock].cast(pl.Float64)
    # An event without a time comes after everything that stands above it in the file.
    latest = moments.cum_max().fill_null(strategy="forward").fill_null(moments.min())
    return clock, moments.fill_null(latest).to_numpy()


def _shuffled(frame: pl.DataFrame, seed: int) -> Longs:
    """Gold and bans stay in place."""
    order, moving = np.arange(len(frame)), _is(frame, "answer", "retract", "withdraw").to_numpy()
    order[moving] = np.random.default_rng(seed).permutation(order[moving])
    return _histories_kept(frame, order)


def _histories_kept(frame: pl.DataFrame, order: Longs) -> Longs:
    """`order`, but the events about one vote, gold item or ban keep their order, and so their outcome."""
    project = ["project"] if "project" in frame else []
    if _is(frame, "withdraw").any():  # it names its answer by id alone
        named = pl.col("item", "worker").forward_fill().over([*project, "id"])
        frame = frame.with_columns(
            pl.when(_is(frame, "withdraw")).then(named).otherwise(pl.col("item", "worker"))
        )
    slots, subject = np.argsort(order), [*project, "item", "worker"]
    repeated = frame.select(subject).is_duplicated()
    in_turn = frame.with_columns(slot=slots).filter(repeated).select(pl.col("slot").sort().over(subject))
    slots[repeated.to_numpy()] = in_turn["slot"].to_numpy()
    return np.argsort(slots)
