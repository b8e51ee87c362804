"""Majority Decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, grown, kernel, padded
from stream_agg.ledger import Ledger, Votes
from stream_agg.ledger.rows import Records
from stream_agg.methods.contract import Params, Tracker
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import normalised, shares


@dataclass(frozen=True)
class MajorityDecision(RoundMethod):
    """A label's probability is its share of the item's votes. Constant time per answer."""

    name = "md"
    max_iter: int = 1

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        return Sweep(self.blank(votes.n_workers, votes.n_labels), np.zeros((0, 0)))

    def score(self, votes: Votes, params: Params) -> Floats:
        return shares(votes)

    def tracker(self, ledger: Ledger) -> Tracker:
        return VoteCounter(ledger)


class VoteCounter(Tracker):
    """Counts the votes of every worker who is not excluded."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._counts = np.zeros((0, 0), np.int32)
        self._excluded = np.zeros(0, np.bool_)

    def apply(self, changes: Ints) -> None:
        self._make_room()
        _count(changes, self._ledger.tables.rows, self._excluded, self._counts)

    def probabilities(self, items: Ints) -> Floats:
        self._make_room()
        return normalised(
            self._counts.take(items, 0).astype(np.float64), self._ledger.tables.items["gold"][items]
        )

    def weights(self, votes: Votes) -> Floats:
        return np.where(self._excluded[votes.worker_codes[votes.workers]], 0.0, 1.0)

    def state(self) -> dict[str, Any]:
        return {"counts": self._counts[: len(self._ledger.items)].copy(), "excluded": self._excluded.copy()}

    def restore(self, state: dict[str, Any]) -> None:
        self._counts, self._excluded = state["counts"], state["excluded"]

    def _make_room(self) -> None:
        counts = grown(self._counts, len(self._ledger.items))
        self._counts = padded(counts, (len(counts), len(self._ledger.labels)))
        self._excluded = grown(self._excluded, len(self._ledger.workers))


@kernel
def _count(changes: Ints, rows: Records, excluded: Flags, counts: Ints) -> None:
    for change in changes:
        row = rows[abs(change)]
        if not excluded[row["worker"]]:
            counts[row["item"], row["label"]] += 1 if change > 0 else -1
