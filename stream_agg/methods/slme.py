"""Supervised Learning from Multiple Experts."""

from dataclasses import dataclass

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Params
from stream_agg.methods.em import CLASSES, DawidSkene

MISSES, HITS = 0, 1


@dataclass(frozen=True)
class Slme(DawidSkene):
    """Raykar et al. 2009: EM with a sensitivity and a specificity per worker, under Beta priors.

    A round costs votes x labels.

    Departures: no item features; with more than two labels, one hit rate per worker and class, with
    errors spread evenly; the Beta prior is the smoothing of `em`. With two labels the models are
    the same, and the results agree.

    `params.workers[worker, MISSES or HITS, true]` holds expected counts.
    """

    name = "slme"

    def blank(self, n_workers: int, n_labels: int) -> Params:
        return Params(np.zeros((n_workers, 2, n_labels)), np.zeros((3, n_labels)))

    def _tally(self, votes: Votes, probabilities: Floats, sums: Params) -> None:
        _tally(votes.starts, votes.workers, votes.labels, probabilities, sums.workers, sums.shared[CLASSES])

    def _right(self, counts: Floats) -> Floats:
        return counts[HITS]  # type: ignore[no-any-return]

    def _weigh(
        self, votes: Votes, counts: Floats, hits: float, misses: float, log_prior: Floats, log_scores: Floats
    ) -> None:
        rates = counts + np.array([[misses], [hits]])
        rates /= (rates[:, MISSES] + rates[:, HITS])[:, None]
        rates[:, MISSES] /= max(votes.n_labels - 1, 1)
        _weigh(votes.starts, votes.workers, votes.labels, np.log(rates), log_prior, log_scores)


@kernel
def _weigh(
    starts: Ints, workers: Ints, labels: Ints, log_rates: Floats, log_prior: Floats, log_scores: Floats
) -> None:
    for item in range(len(log_scores)):
        for true in range(len(log_prior)):
            log_scores[item, true] = log_prior[true]
        for vote in range(starts[item], starts[item + 1]):
            worker, given = np.uint32(workers[vote]), labels[vote]
            for true in range(len(log_prior)):
                log_scores[item, true] += log_rates[worker, HITS if true == given else MISSES, true]


@kernel
def _tally(
    starts: Ints, workers: Ints, labels: Ints, probabilities: Floats, counts: Floats, classes: Floats
) -> None:
    for item in range(len(probabilities)):
        for true in range(len(classes)):
            classes[true] += probabilities[item, true]
        for vote in range(starts[item], starts[item + 1]):
            worker, given = np.uint32(workers[vote]), labels[vote]
            for true in range(len(classes)):
                counts[worker, HITS if true == given else MISSES, true] += probabilities[item, true]
