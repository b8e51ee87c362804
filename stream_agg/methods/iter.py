"""Iterative Learning: belief propagation between items and workers."""

from dataclasses import dataclass

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Params
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import posterior

_ASSUMED_ANSWERS = 3
_NOISE = 1e-9  # what is left of a sum, as a share of its terms, when they cancel


@dataclass(frozen=True)
class KargerOhShah(RoundMethod):
    """Karger, Oh and Shah 2011. An item tells each worker how far the other workers agree with them, and
    a worker tells each item how far they agreed elsewhere. A round costs constant time per vote.

    Departures: messages start at 1, not at random, and are rescaled and oriented by the majority each
    round. Messages are means over the other answers, not sums, or prolific workers and much-answered items
    swamp the rest. With more than two labels an answer is +1 for its label against -1 shared by the rest,
    and a worker has one message for all labels. A vote finally weighs its message averaged with three
    assumed answers of weight 1, so an item falls back to its votes where its workers have too few others. A
    gold item speaks as if all its workers had given its label. The method has no probabilities of its own:
    these are a softmax of the weighted votes, scaled so that the item's average vote weighs 1.

    `params.workers` holds each worker's summed agreement and answers; `params.shared` the scale.
    """

    name = "iter"
    max_iter: int = 10  # the source needs about log(items) rounds
    tol: float = 1e-4

    def blank(self, n_workers: int, n_labels: int) -> Params:
        return Params(np.zeros((n_workers, 2)), np.zeros(1))

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        return self._pass(votes, params or self.blank(votes.n_workers, 0), last, bool(self.tol))

    def update(self, sums: Params, params: Params | None) -> Params:
        agreement, answers = sums.workers.T
        size = np.abs(agreement).sum() / max(answers.sum(), 1)
        return Params(sums.workers, np.array([np.copysign(1 / size, agreement.sum()) if size else 0.0]))

    def finish(self, votes: Votes, params: Params, last: Sweep) -> Floats:
        return self._pass(votes, params, last, True).probabilities

    def score(self, votes: Votes, params: Params) -> Floats:
        return self._pass(votes, params, None, True).probabilities

    def _pass(self, votes: Votes, params: Params, last: Sweep | None, scored: bool) -> Sweep:
        agreement, answers = params.workers.T
        if last:  # leave each vote's own part out
            per_answer = np.where(answers > 1, params.shared[0] / np.maximum(answers - 1, 1), 0.0)
            mean, earlier = agreement * per_answer, last.carry
        else:
            mean = agreement * params.shared[0] / np.maximum(answers, 1)
            mean, per_answer, earlier = np.where(mean == 0, 1.0, mean), np.zeros(len(mean)), np.empty(0)
        sums, scores = self.blank(votes.n_workers, 0), np.zeros((votes.n_items, votes.n_labels))
        messages, agreements = np.empty((2, len(votes.labels)))
        edges = votes.starts, votes.workers, votes.labels, votes.gold
        _pass_messages(*edges, mean, per_answer, earlier, messages, agreements, sums.workers, scores)
        if scored:
            others = np.maximum(answers - bool(last), 0)
            _weigh(*edges[:3], messages, others / (others + _ASSUMED_ANSWERS), scores)
            posterior(scores, votes.gold)
        return Sweep(sums, scores, agreements)


@kernel
def _pass_messages(
    starts: Ints,
    workers: Ints,
    labels: Ints,
    gold: Ints,
    mean: Floats,
    per_answer: Floats,
    earlier: Floats,
    messages: Floats,
    agreements: Floats,
    sums: Floats,
    scores: Floats,
) -> None:
    against = 1 / max(scores.shape[1] - 1, 1)
    for item in range(len(gold)):
        first, stop = np.uint32(starts[item]), np.uint32(starts[item + 1])  # unsigned skips wraparound
        total, size, per_other = 0.0, 0.0, 1 / max(stop - first - 1.0, 1.0)
        for vote in range(first, stop):
            worker = np.uint32(workers[vote])
            message = mean[worker] - (earlier[vote] * per_answer[worker] if len(earlier) else 0.0)
            if abs(message) < _NOISE * abs(mean[worker]):
                message = 0.0
            messages[vote] = message
            scores[item, np.uint32(labels[vote])] += message
            total += message
            size += abs(message)
        for vote in range(first, stop):
            worker, same = np.uint32(workers[vote]), scores[item, np.uint32(labels[vote])]
            agreement = same - messages[vote] - (total - same) * against
            if gold[item] >= 0:
                agreement = size if labels[vote] == gold[item] else -size * against
            agreements[vote] = agreement * per_other if abs(agreement) > _NOISE * size else 0.0
            sums[worker, 0] += agreements[vote]
            sums[worker, 1] += 1


@kernel
def _weigh(
    starts: Ints, workers: Ints, labels: Ints, messages: Floats, trust: Floats, scores: Floats
) -> None:
    for item in range(len(scores)):
        size = 1e-200
        for label in range(scores.shape[1]):
            scores[item, label] = 0.0
        for vote in range(starts[item], starts[item + 1]):
            weight = 1 + trust[workers[vote]] * (messages[vote] - 1)
            scores[item, labels[vote]] += weight
            size += abs(weight)
        for label in range(scores.shape[1]):
            scores[item, label] *= (starts[item + 1] - starts[item]) / size
