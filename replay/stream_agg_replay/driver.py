"""Drives the engine through one project's events on stream time, where a refit takes as long as it costs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, process_time, thread_time
from typing import Any, NamedTuple

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints
from stream_agg.engine import Engine, RefitJob, Settings
from stream_agg.events import Batch
from stream_agg.ledger import Coded
from stream_agg.results import DONE
from stream_agg_replay.scoring import Key, Scoreboard
from stream_agg_replay.timeline import Stream

_MOST_CUTS = 20


class Checkpoints(NamedTuple):
    """Where labels are scored: after this many events of the timeline, which is at this time."""

    events: Ints
    times: Floats


class _InFlight(NamedTuple):
    job: RefitJob
    result: Any
    ready_at: float
    covers: int  # events of the stream


class Driver:
    """The engine's state does not depend on how events are batched, so they are applied in steps that end
    only where something happens: a refit starts or lands, or labels are scored.

    With a fixed `refit_cost`, nothing else takes stream time, so that a run can be repeated exactly.
    """

    def __init__(
        self, stream: Stream, key: Key, settings: Settings, stops: bool, refit_cost: float | None
    ) -> None:
        self._stream, self._stops, self._refit_cost = stream, stops, refit_cost
        self._engine = Engine(settings)
        self._project = self._engine.add(stream.project)
        self._schedule = self._project.schedules.get(self._project.default)
        self._flight: _InFlight | None = None
        self._starts = np.cumsum([0, *map(len, stream.batches)])
        self._position = self._covered = 0
        self._free_at = 0.0  # when the engine has worked off what it was given
        self._busy = 0.0  # stream seconds that the present piece of work has taken
        self._alone = 0.0  # the same for the last answer that was applied alone and read back
        self._bought: Flags = np.zeros(len(stream.rows), np.bool_)
        self._reflected_at, self._fitted_at = np.zeros((2, len(stream.rows)))
        self.board = Scoreboard(self._project, key)
        self.processor_seconds = 0.0

    @property
    def refits(self) -> int:
        return self._schedule.fits if self._schedule else 0

    def latencies(self) -> tuple[Floats, Floats]:
        """Of each answer that was bought: until the estimate reflects it, and until a fit covers it."""
        reflected = self._reflected_at - self._stream.arrivals
        fitted = np.maximum(self._fitted_at - self._stream.arrivals, reflected)
        return reflected[self._bought], fitted[self._bought]

    def run(self, checkpoints: Checkpoints) -> Iterator[tuple[int, int]]:
        """Yields how many items are right and seen at each checkpoint. Ends with a fit of everything."""
        arrivals = self._stream.arrivals
        for batch in self._stream.gold:
            self._engine.apply(batch, float(arrivals[0]))
        stops = np.searchsorted(self._stream.rows, checkpoints.events).tolist()
        for stop, now in zip(stops, checkpoints.times.tolist(), strict=True):
            before = self._position
            while self._position < stop:
                self._advance(max(arrivals[self._position], self._free_at))
                self._step(stop)
            self._advance(now)
            if self._position > before:
                self.board.look(now)
            yield self.board.right, self.board.seen
        self._finish()

    def _finish(self) -> None:
        self._advance(math.inf)
        if self._schedule and self._schedule.covered < self._project.events:
            now = max(self._free_at, self._stream.arrivals[-1])
            with self._working():
                job = self._project.start_refit(self._project.default, now)
            self._launch(job, now)
            self._advance(math.inf)
        self._project.ledger.tables.unsettled[: len(self._project.ledger.items)] = True
        self.board.look(max(self._free_at, self._stream.arrivals[-1]))

    def _horizon(self) -> float:
        """When the refit in flight lands, or the next falls due by the clock."""
        if self._flight:
            return self._flight.ready_at
        return self._schedule.due_at() if self._schedule else math.inf

    def _advance(self, until: float) -> None:
        while self._schedule and (now := self._horizon()) <= until and now < math.inf:
            if self._flight:
                self._land(self._flight)
            elif self._project.events == self._schedule.started:
                return
            self._start_due(now)

    def _start_due(self, now: float) -> None:
        if self._schedule and self._schedule.is_due(self._project.events, now):
            with self._working():
                job = self._project.start_refit(self._project.default, now)
            self._launch(job, now)

    def _launch(self, job: RefitJob, now: float) -> None:
        self._occupy(now)
        with self._working(perf_counter):  # it may use several threads
            result = job.run()
        cost, self._busy = self._busy if self._refit_cost is None else self._refit_cost, 0
        self._flight = _InFlight(job, result, self._free_at + cost, self._position)

    def _land(self, flight: _InFlight) -> None:
        self.board.look(flight.ready_at)
        with self._working():
            self._engine.complete(flight.job, flight.result)
        self._occupy(flight.ready_at)
        self._fitted_at[self._covered : flight.covers] = self._free_at
        self._flight, self._covered = None, flight.covers
        self.board.look(self._free_at, after_refit=True)

    def _step(self, stop: int) -> None:
        arrivals, first = self._stream.arrivals, self._position
        index = int(np.searchsorted(self._starts, first, "right")) - 1
        batch, offset = self._stream.batches[index], int(self._starts[index])
        room: float = min(stop, offset + len(batch), int(np.searchsorted(arrivals, self._horizon()))) - first
        if self._schedule and not self._flight:
            room = min(room, self._schedule.events_until_due(self._project.events)) if first else 1
        self._position = first + max(1, int(room))
        rows = np.arange(first, self._position, dtype=np.int32)
        if batch.op == "answer":
            for group in self._rounds(batch, rows[:-1], offset):
                self._buy(batch, group, offset)
            together, self._busy = self._busy, 0
            if self._buy(batch, rows[-1:], offset):  # alone, to time the way of a single answer
                with self._working(counted=False):
                    self._project.estimate(batch.items[rows[-1] - offset], None, 0)
                self._alone, self._busy = self._busy, 0
            self._queue(rows[self._bought[rows]], together)
        else:
            self._apply(batch, rows, offset)
            self._occupy(arrivals[rows[-1]])
        self._start_due(arrivals[rows[-1]])

    def _rounds(self, batch: Batch, rows: Ints, offset: int) -> list[Ints]:
        """Under a stopping rule, an item's next answer is not bought before its last one has counted."""
        if not self._stops or len(rows) < 2:
            return [rows]
        items = batch.items.codes[rows - offset]  # type: ignore[attr-defined]
        if (cuts := _repeats(items)) is not None:
            return np.split(rows, cuts)
        # Too many cuts: every item's first answer goes first, then every second one, and so on.
        by_item = np.argsort(items, kind="stable")
        turns = np.empty(len(rows), np.int32)
        turns[by_item] = np.arange(len(rows)) - np.searchsorted(items[by_item], items[by_item])
        return np.split(rows[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1])

    def _buy(self, batch: Batch, rows: Ints, offset: int) -> bool:
        if self._stops and len(rows):
            rows = rows[~self._closed(_column(batch.items, rows - offset))]
        if len(rows):
            first_row = self._project.ledger.n_rows
            self._apply(batch, rows, offset)
            self._bought[rows] = True
            self.board.note_answers(first_row, self._stream.arrivals[rows])
        return bool(len(rows))

    def _closed(self, items: list[str]) -> Flags:
        project = self._project
        codes = project.ledger.items.find_all(items)
        closed: Flags = codes >= 0
        decisions = project.decide(codes[closed])[0]
        full = decisions["answers"] >= (project.settings.max_answers or math.inf)
        gold = project.ledger.tables.items["gold"][codes[closed]] >= 0  # its answers test the workers
        closed[closed] = (decisions["status"] == DONE) | (full & ~gold)
        return closed

    def _apply(self, batch: Batch, rows: Ints, offset: int) -> None:
        columns = (batch.items, batch.workers, batch.labels, batch.times, batch.ids)
        part = Batch(batch.op, batch.project, *(_column(column, rows - offset) for column in columns))
        moments = self._stream.arrivals[rows]
        with self._working():
            self._engine.apply(part, moments)

    def _queue(self, rows: Ints, together: float) -> None:
        """Each answer waits for the work ahead of it, and then takes as long as one answer alone."""
        if len(rows):
            each = together / max(len(rows) - 1, 1)
            ahead = np.arange(len(rows)) * each
            turns = np.maximum.accumulate(np.maximum(self._stream.arrivals[rows] - ahead, self._free_at))
            self._reflected_at[rows] = turns + ahead + self._alone
            self._free_at = float(turns[-1] + ahead[-1] + each)

    def _occupy(self, now: float) -> None:
        self._free_at, self._busy = max(self._free_at, float(now)) + self._busy, 0

    @contextmanager
    def _working(self, clock: Callable[[], float] = thread_time, counted: bool = True) -> Iterator[None]:
        """The thread's own clock stands still while other programs have the processor."""
        processor, started = process_time(), clock()
        yield
        self._busy += (clock() - started) * (self._refit_cost is None)
        self.processor_seconds += (process_time() - processor) * counted


def _repeats(items: Ints) -> list[int] | None:
    """Cuts that leave no item twice in a piece, or None if that takes too many."""
    cuts: list[int] = []
    seen: set[int] = set()
    for place, item in enumerate(items.tolist()):
        if item in seen:
            if len(cuts) == _MOST_CUTS:
                return None
            cuts.append(place)
            seen.clear()
        seen.add(item)
    return cuts


def _column(column: Any, rows: Ints) -> Any:
    """Text comes out as plain strings, as a server gets it."""
    if isinstance(column, Coded):
        return list(Coded(column.codes[rows], column.names))
    return column[rows] if len(column) else ()
