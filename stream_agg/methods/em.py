"""Expectation Maximisation over confusion matrices."""

from dataclasses import dataclass

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.errors import InputError
from stream_agg.ledger import Votes
from stream_agg.limits import MAX_CONFUSION_CELLS
from stream_agg.methods.contract import Params
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import posterior, shares

CLASSES, RIGHT, ANSWERS = range(3)

_LEAST_ACCURACY = 0.75
_UNSMOOTHED = 1e-12  # keeps logarithms finite


@dataclass(frozen=True)
class DawidSkene(RoundMethod):
    """Dawid and Skene 1979: class priors and a confusion matrix per worker, started from vote shares.

    A round costs votes x labels, plus workers x labels x labels.

    Departure: each row of a worker's matrix starts with `smoothing` answers that are right as often as the
    whole crowd's, and at least three times in four. So thin data cannot overturn unanimous votes, or let one
    class absorb the others. `smoothing=0` is the published method.

    `params.workers[worker, given, true]` holds expected counts. `params.shared` holds those of the
    classes, of the crowd's right answers, and of all its answers, by true label.
    """

    name = "em"
    smoothing: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.smoothing >= 0:
            raise InputError(f"{self.name}: smoothing must be 0 or more")

    def blank(self, n_workers: int, n_labels: int) -> Params:
        if n_workers * n_labels**2 > MAX_CONFUSION_CELLS:
            raise InputError(
                f"em: {n_workers:,} workers with {n_labels} labels are past the limit of "
                f"{MAX_CONFUSION_CELLS:,} confusion cells; use adaptive or slme"
            )
        return Params(np.zeros((n_workers, n_labels, n_labels)), np.zeros((3, n_labels)))

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        sums = self.blank(votes.n_workers, votes.n_labels)
        probabilities = self.score(votes, params) if params else shares(votes)
        self._tally(votes, probabilities, sums)
        crowd = sums.workers.sum(axis=0)
        sums.shared[RIGHT], sums.shared[ANSWERS] = self._right(crowd), crowd.sum(axis=0)
        return Sweep(sums, probabilities)

    def score(self, votes: Votes, params: Params) -> Floats:
        weight, (classes, right, answers) = max(self.smoothing, _UNSMOOTHED), params.shared
        accuracy = max((right.sum() + 3) / (answers.sum() + 4), _LEAST_ACCURACY)
        log_scores = np.empty((votes.n_items, votes.n_labels))
        self._weigh(
            votes,
            params.workers,
            weight * accuracy,
            weight * (1 - accuracy),
            np.log(classes + weight),
            log_scores,
        )
        return posterior(log_scores, votes.gold)

    def _right(self, counts: Floats) -> Floats:
        return counts.diagonal()

    def _tally(self, votes: Votes, probabilities: Floats, sums: Params) -> None:
        _tally(votes.starts, votes.workers, votes.labels, probabilities, sums.workers, sums.shared[CLASSES])

    def _weigh(
        self, votes: Votes, counts: Floats, hits: float, misses: float, log_prior: Floats, log_scores: Floats
    ) -> None:
        """`hits` and `misses` are assumed in each row."""
        confusion = counts + np.where(np.eye(votes.n_labels), hits, misses / max(votes.n_labels - 1, 1))
        confusion /= np.einsum("wgt->wt", confusion)[:, None, :]
        log_confusion = np.log(confusion, out=confusion)
        _weigh(votes.starts, votes.workers, votes.labels, log_confusion, log_prior, log_scores)


@kernel
def _weigh(
    starts: Ints, workers: Ints, labels: Ints, log_confusion: Floats, log_prior: Floats, log_scores: Floats
) -> None:
    for item in range(len(log_scores)):
        for true in range(len(log_prior)):
            log_scores[item, true] = log_prior[true]
        for vote in range(starts[item], starts[item + 1]):
            worker, given = np.uint32(workers[vote]), np.uint32(labels[vote])  # unsigned skips wraparound
            for true in range(len(log_prior)):
                log_scores[item, true] += log_confusion[worker, given, true]


@kernel
def _tally(
    starts: Ints, workers: Ints, labels: Ints, probabilities: Floats, counts: Floats, classes: Floats
) -> None:
    for item in range(len(probabilities)):
        for true in range(len(classes)):
            classes[true] += probabilities[item, true]
        for vote in range(starts[item], starts[item + 1]):
            worker, given = np.uint32(workers[vote]), np.uint32(labels[vote])
            for true in range(len(classes)):
                counts[worker, given, true] += probabilities[item, true]
