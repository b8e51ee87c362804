"""Expert Label Injected Crowd Estimation."""

from dataclasses import dataclass

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Params
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import gold_record, shares, weighted_votes

_LEVEL = 1e-9  # sums of abilities this close are equal, whatever order they were added in


@dataclass(frozen=True)
class Elice(RoundMethod):
    """Khattak and Salleb-Aouissi 2011.

    A worker's ability is (right - wrong) / gold items answered. The ability-weighted vote gives a first
    label, and the item's ease is the share of its votes for that label. Each vote then weighs
    sigmoid(ability x ease). One pass over the votes.

    Departures: any number of labels; a worker with no gold answers has ability 0, or keeps the last one
    when their gold answers have left the window; a level first vote goes to the label with more votes.
    """

    name = "elice"
    needs_gold = True
    max_iter: int = 1

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        return Sweep(Params(gold_record(votes), np.zeros(0)), np.zeros((0, 0)))

    def update(self, sums: Params, params: Params | None) -> Params:
        wrong, right = sums.workers.T
        ability = (right - wrong) / np.maximum(right + wrong, 1)
        return Params(np.where(right + wrong > 0, ability, params.workers if params else 0.0), sums.shared)

    def score(self, votes: Votes, params: Params) -> Floats:
        ability = params.workers[votes.workers]
        logits = ability.copy()
        _scale_by_ease(votes.starts, weighted_votes(votes, ability), weighted_votes(votes), logits)
        return shares(votes, 1 / (1 + np.exp(-logits)))


@kernel
def _scale_by_ease(starts: Ints, first_vote: Floats, counts: Floats, logits: Floats) -> None:
    for item in range(len(counts)):
        top, agreeing = -np.inf, 0.0
        for label in range(counts.shape[1]):
            top = max(top, first_vote[item, label])
        for label in range(counts.shape[1]):
            if first_vote[item, label] >= top - _LEVEL:
                agreeing = max(agreeing, counts[item, label])
        for vote in range(starts[item], starts[item + 1]):
            logits[vote] *= agreeing / (starts[item + 1] - starts[item])
