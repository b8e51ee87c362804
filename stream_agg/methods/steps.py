"""Steps that several methods share."""

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.ledger import Votes


def shares(votes: Votes, weights: Floats | None = None) -> Floats:
    """Each label's share of each item's votes, given a weight per vote. Gold overrides them."""
    return normalised(weighted_votes(votes, weights), votes.gold)


def weighted_votes(votes: Votes, weights: Floats | None = None) -> Floats:
    sums = np.zeros((votes.n_items, votes.n_labels))
    _add_votes(votes.starts, votes.labels, np.empty(0) if weights is None else weights, sums)
    return sums


def posterior(log_scores: Floats, gold: Ints) -> Floats:
    """Softmax in place. Gold overrides it."""
    _subtract_row_maxima(log_scores)
    return normalised(np.exp(log_scores, out=log_scores), gold)  # numpy's exp is vectorised, numba's is not


def gold_record(votes: Votes) -> Floats:
    """Per worker: gold items answered wrongly, and rightly."""
    gold = np.repeat(votes.gold, np.diff(votes.starts))
    tested = np.flatnonzero(gold >= 0)
    cells = 2 * votes.workers[tested] + (votes.labels[tested] == gold[tested])
    return np.bincount(cells, minlength=2 * votes.n_workers).reshape(-1, 2).astype(np.float64)


@kernel
def normalised(scores: Floats, gold: Ints) -> Floats:
    for item in range(len(scores)):
        total = 0.0
        for label in range(scores.shape[1]):
            total += scores[item, label]
        scale = 1 / total if total > 0 and gold[item] < 0 else 0.0
        for label in range(scores.shape[1]):
            scores[item, label] *= scale
        if gold[item] >= 0:
            scores[item, gold[item]] = 1.0
    return scores


@kernel
def _add_votes(starts: Ints, labels: Ints, weights: Floats, sums: Floats) -> None:
    for item in range(len(sums)):
        for vote in range(starts[item], starts[item + 1]):
            sums[item, labels[vote]] += weights[vote] if len(weights) else 1.0


@kernel
def _subtract_row_maxima(scores: Floats) -> None:
    for item in range(len(scores)):
        top = -np.inf
        for label in range(scores.shape[1]):
            top = max(top, scores[item, label])
        for label in range(scores.shape[1]):
            scores[item, label] -= top
