"""Honeypot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, grown
from stream_agg.errors import InputError
from stream_agg.ledger import Ledger, Votes
from stream_agg.methods.contract import Params, Tracker
from stream_agg.methods.md import VoteCounter
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import gold_record, shares


@dataclass(frozen=True)
class Honeypot(RoundMethod):
    """Majority Decision over the workers who have not failed the gold items (Nguyen et al. 2013, 2.1).

    A worker fails with `min_gold` or more gold answers of which a share below `threshold` is right.
    All of their votes leave when they fail, and return when they recover; that costs as much as they
    have votes, and any other answer constant time. An item with only failed voters has no label.
    """

    name = "hp"
    needs_gold = True
    max_iter: int = 1
    threshold: float = 0.6
    min_gold: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.threshold <= 1 or self.min_gold < 1:
            raise InputError("hp: threshold must be from 0 to 1, and min_gold 1 or more")

    def failed(self, record: Floats) -> Flags:
        answered = record.sum(axis=1)
        failed: Flags = (answered >= self.min_gold) & (
            record[:, 1] / np.maximum(answered, 1) < self.threshold
        )
        return failed

    def blank(self, n_workers: int, n_labels: int) -> Params:
        return Params(np.zeros((n_workers, 2)), np.zeros(0))

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        return Sweep(Params(gold_record(votes), np.zeros(0)), np.zeros((0, 0)))

    def score(self, votes: Votes, params: Params) -> Floats:
        return shares(votes, np.where(self.failed(params.workers), 0.0, 1.0)[votes.workers])

    def tracker(self, ledger: Ledger) -> Tracker:
        return _TrustedVoteCounter(ledger, self)


class _TrustedVoteCounter(VoteCounter):
    def __init__(self, ledger: Ledger, method: Honeypot) -> None:
        super().__init__(ledger)
        self._method = method
        self._record = np.zeros((0, 2))

    def apply(self, changes: Ints) -> None:
        super().apply(changes)
        tables = self._ledger.tables
        rows = tables.rows.take(np.abs(changes))
        gold = tables.items["gold"][rows["item"]]
        tested = gold >= 0
        if not tested.any():
            return
        self._record = grown(self._record, len(self._ledger.workers))
        workers, right = rows["worker"][tested], (rows["label"] == gold)[tested]
        np.add.at(self._record, (workers, right.astype(np.intp)), np.sign(changes[tested]))
        failed = self._method.failed(self._record[workers])
        leaving, returning = (
            workers[failed & ~self._excluded[workers]],
            workers[~failed & self._excluded[workers]],
        )
        self._excluded[returning] = False
        self._recount(returning, 1)
        self._recount(leaving, -1)
        self._excluded[leaving] = True

    def _recount(self, workers: Ints, sign: int) -> None:
        if len(workers):
            tables, rows = self._ledger.tables, self._ledger.rows_by(workers)
            rows = rows[tables.live[rows]]
            super().apply(rows * np.int32(sign))
            tables.unsettled[tables.rows["item"][rows]] = True

    def state(self) -> dict[str, Any]:
        return super().state() | {"record": self._record.copy()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._record = state["record"]
