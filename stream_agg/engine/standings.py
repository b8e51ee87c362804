"""Every item's current decision, kept up to date at the cost of what changed."""

from typing import NamedTuple

import numpy as np

from stream_agg.arrays import Floats, Ints, padded
from stream_agg.engine.decisions import DECISION
from stream_agg.engine.project import Project
from stream_agg.errors import InputError
from stream_agg.ledger.rows import Records
from stream_agg.results import NO_STATUS, OPEN, STATUSES

_ITEMS_AT_ONCE = 1 << 16  # bounds the probabilities held while many items are decided


class Moved(NamedTuple):
    items: Ints
    decisions: Records


class Standings:
    """Of a project's default method. A project has at most one, since `refresh` clears its marks."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._decisions: Records = np.zeros(0, DECISION)
        self._waiting: Ints = np.zeros(0, np.int32)
        self._need: Floats = np.zeros(0)  # how much another answer would help; 0 unless open

    def refresh(self, most: int | None = None) -> Moved:
        """Decides again the items that may have moved, or the `most` newest of them."""
        project, tables = self._project, self._project.ledger.tables
        if most is None or len(self._waiting) < most:  # one search serves a whole backlog
            self._waiting = np.flatnonzero(tables.unsettled).astype(np.int32)
        self._waiting, items = np.split(self._waiting, [-(most or 0)])
        tables.unsettled[items] = False
        self._decisions = padded(self._decisions, tables.items.shape)
        self._need = padded(self._need, tables.items.shape)
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            some = items[start : start + _ITEMS_AT_ONCE]
            decisions = project.decide(some)[0]
            self._decisions.put(some, decisions)
            if project.decider and project.decider != project.default:
                decisions = project.decide(some, project.decider)[0]
            self._need[some] = need(decisions) * (decisions["status"] <= OPEN)
        return Moved(items, self._decisions.take(items))

    def by_status(self) -> dict[str, int]:
        counts = np.bincount(self._decisions["status"], minlength=len(STATUSES)).tolist()
        return {status: count for status, count in zip(STATUSES, counts, strict=True) if status}

    def least_certain(self, count: int) -> list[str]:
        decisions = self._decisions
        return self._top((2 - decisions["confidence"]) * (decisions["answers"] > 0), count)

    def next_for(self, worker: str, count: int) -> list[str]:
        """The open items, not yet answered by the worker, where another answer helps most."""
        if self._project.decider is None:
            raise InputError("next needs the method adaptive, which is not running")
        if count < 1:
            raise InputError(f"count must be 1 or more, not {count}")
        ledger, wanted = self._project.ledger, self._need * (self._decisions["status"] != NO_STATUS)
        if (code := ledger.workers.find(worker)) is not None:
            if ledger.tables.workers["banned"][code]:
                return []
            answered = ledger.tables.rows["item"][ledger.rows_by(np.array([code], np.int32))]
            wanted[answered[answered < len(wanted)]] = 0
        return self._top(wanted, count)

    def _top(self, scores: Floats, count: int) -> list[str]:
        best = np.flatnonzero(scores)
        if len(best) > count:
            best = best[np.argpartition(-scores[best], count - 1)[:count]]
        return self._project.ledger.items.decode(best[np.lexsort((best, -scores[best]))].astype(np.int32))


def need(decisions: Records) -> Floats:
    """Doubt, discounted where many answers have not settled it. Always above 0."""
    doubt: Floats = (1 + 1e-9 - decisions["confidence"]) / (1 + decisions["answers"])
    return doubt
