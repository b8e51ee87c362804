"""One question: its ledger, and each method's estimates of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_agg.arrays import Floats, Ints, grown
from stream_agg.engine.decisions import Judge
from stream_agg.engine.refits import RefitJob, Schedule
from stream_agg.engine.settings import Settings
from stream_agg.engine.windowed import WindowedTracker
from stream_agg.errors import InputError
from stream_agg.events import Batch
from stream_agg.ledger import Ledger
from stream_agg.ledger.columns import distinct, values
from stream_agg.ledger.rows import Records
from stream_agg.methods.contract import Tracker
from stream_agg.results import NO_LABEL, STATUSES, Decided, Estimate, Explanation, Vote

Moments = float | Floats  # stream time: of a whole batch, or of each of its events

_SCHEDULE_STATE = ("covered", "started", "started_at", "fitted", "fits")


class Project:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.ledger = Ledger(settings.labels_of(name), settings.repeats, self._hear)
        self.trackers: dict[str, Tracker] = {
            method.name: method.tracker(self.ledger) or WindowedTracker(self.ledger, method)
            for method in settings.methods
        }
        self.schedules = {
            method.name: Schedule(method, settings.refit_every, settings.window)
            for method in settings.methods
            if self.trackers[method.name].refits
        }
        self.default = settings.methods[0].name
        self.decider = next((method.name for method in settings.methods if method.decides), None)
        self.events = 0  # a ban or a gold label counts once for every vote that it moves
        self.now = -math.inf
        self._arrivals: Floats = np.zeros(0)  # per row, under a window of time
        self._judge = Judge(self.ledger, settings)
        self._moved = 0

    def apply(self, batch: Batch, moments: Moments) -> None:
        """`moments` never go back. The result is the same however events are cut into batches."""
        first_row, self._moved = self.ledger.n_rows, 0
        for part in self._parts(batch):
            self.ledger.apply(part)
        self.events += len(batch) if batch.op == "answer" else max(len(batch), self._moved)
        if self.now == -math.inf:
            for schedule in self.schedules.values():
                schedule.started_at = float(np.min(moments))
        self.now = float(moments[-1] if isinstance(moments, np.ndarray) else moments)
        if self.settings.window.timed:
            rows = self.ledger.n_rows
            self._arrivals = grown(self._arrivals, rows)
            self._arrivals[first_row:rows] = moments if np.size(moments) == rows - first_row else self.now

    def _parts(self, batch: Batch) -> Sequence[Batch]:
        """Cut before each new label, so that no answer is weighed against a label from its future."""
        known = self.ledger.labels.codes
        if len(batch.labels) < 2 or known.keys() >= values(batch.labels):
            return (batch,)
        labels, cuts = list(batch.labels), [0]
        for label in distinct(labels):
            if label not in known and (cut := labels.index(label, cuts[-1])):
                cuts.append(cut)
        return list(map(batch.slice, cuts, [*cuts[1:], len(batch)]))

    def _hear(self, changes: Ints) -> None:
        self._moved += len(changes)
        for tracker in self.trackers.values():
            tracker.apply(changes)

    def start_refit(self, method: str, now: float) -> RefitJob:
        """Freezes the window. One of time ends at the project's last event, so a pause empties nothing."""
        rows, window, schedule = self.ledger.n_rows, self.settings.window, self.schedules[method]
        if window.timed:
            first_row = 1 + int(np.searchsorted(self._arrivals[1:rows], self.now - window.amount))
        else:
            first_row = max(1, rows - int(window.amount))
        schedule.in_flight, schedule.started, schedule.started_at = True, self.events, now
        schedule.fitted = rows - first_row
        work = self.trackers[method].prepare(self.ledger.freeze(first_row))
        return RefitJob(self.name, method, schedule.fitted, work)

    def decide(self, items: Ints, method: str | None = None) -> tuple[Records, Floats]:
        """Decisions and probabilities of `method`, with the status of the method that decides."""
        name = method or self.default
        if name not in self.trackers:
            raise InputError(f"method {name!r} is not running; these are: {', '.join(self.trackers)}")
        probabilities = self.trackers[name].probabilities(items)
        decisions = self._judge.decide(items, probabilities, name == self.decider)
        if self.decider and name != self.decider:
            decisions["status"] = self.decide(items, self.decider)[0]["status"]
        return decisions, probabilities

    def decided(self, method: str | None = None) -> Decided:
        """Every item that was ever answered."""
        items = self.ledger.answered_items()
        decisions = self.decide(items, method)[0]
        return Decided(self.name, self.ledger.items.decode(items), self.ledger.labels.names.copy(), decisions)

    def estimate(self, item: str, method: str | None, seq: int) -> Estimate:
        """An unseen item has no label and no answers."""
        codes, name = self.ledger.items.find_all((item,)), method or self.default
        seen = codes.item() >= 0
        decisions, probabilities = self.decide(codes if seen else codes[:0], name)
        if not seen:
            return Estimate(item, None, None, {}, 0, "open" if self.decider else None, False, name, seq)
        confidence, answers, label, status, tied = decisions.item(0)
        if label == NO_LABEL:
            return Estimate(item, None, None, {}, answers, STATUSES[status], False, name, seq)
        labels = self.ledger.labels.names
        by_label = dict(zip(labels, probabilities.tolist()[0], strict=False))
        return Estimate(item, labels[label], confidence, by_label, answers, STATUSES[status], tied, name, seq)

    def explain(self, item: str, method: str | None, seq: int) -> Explanation:
        estimate, listed = self.estimate(item, method, seq), []
        if estimate.answers:
            votes = self.ledger.votes(self.ledger.items.find_all((item,)))
            workers = self.ledger.workers.decode(votes.worker_codes[votes.workers])
            labels = [self.ledger.labels.names[label] for label in votes.labels]
            listed = list(map(Vote, workers, labels, self.trackers[estimate.method].weights(votes).tolist()))
        return Explanation(
            **{field: getattr(estimate, field) for field in estimate.__struct_fields__}, votes=listed
        )

    def state(self) -> dict[str, Any]:
        schedules = {
            name: {key: getattr(s, key) for key in _SCHEDULE_STATE} for name, s in self.schedules.items()
        }
        for saved in schedules.values():
            saved["started"] = saved["covered"]  # a job in flight is not saved, so it is due again
        return {
            "ledger": self.ledger.state(),
            "trackers": {name: tracker.state() for name, tracker in self.trackers.items()},
            "schedules": schedules,
            "events": self.events,
            "now": self.now,
            "arrivals": self._arrivals[: self.ledger.n_rows].copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger.restore(state["ledger"])
        for name, tracker in self.trackers.items():
            tracker.restore(state["trackers"][name])
        for name, schedule in self.schedules.items():
            vars(schedule).update(state["schedules"][name])
        self.events, self.now, self._arrivals = state["events"], state["now"], state["arrivals"]
