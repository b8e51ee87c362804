"""Generative model of Labels, Abilities and Difficulties."""

from dataclasses import dataclass

import numpy as np

from stream_agg.arrays import Floats, Ints, inlined, kernel
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Params
from stream_agg.methods.rounds import RoundMethod, Sweep
from stream_agg.methods.steps import posterior, shares

PRIOR_MEAN = 1.0  # of both ability and log ease; their variance is 1
LONGEST_STEP = 0.5  # Newton steps overshoot where the sigmoid is flat


@dataclass(frozen=True)
class Glad(RoundMethod):
    """Whitehill et al. 2009: a vote is right with probability sigmoid(ability x ease), ease = exp(b).

    Ability and b have normal priors of mean 1 and variance 1. A round costs two exponentials per vote.

    Departures: any number of labels, with errors spread evenly; each M step is one Newton step on
    every b and then on every ability, in place of a general optimiser; a cold fit starts from vote
    shares; an item that changed since the fit is scored with the prior's ease.

    `params.workers` holds ability less its prior mean.
    """

    name = "glad"
    tol: float = 1e-4

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        ability = PRIOR_MEAN + (params.workers if params else np.zeros(votes.n_workers))
        log_ease = last.carry.copy() if last else np.full(votes.n_items, PRIOR_MEAN)
        probabilities = _posterior(votes, ability, log_ease) if params else shares(votes)
        slopes = np.zeros((votes.n_workers, 2))
        _newton(votes.starts, votes.workers, votes.labels, probabilities, ability, log_ease, slopes)
        return Sweep(Params(slopes, np.zeros(0)), probabilities, log_ease)

    def update(self, sums: Params, params: Params | None) -> Params:
        excess = params.workers if params else 0.0
        gradient, curvature = sums.workers.T
        return Params(
            excess + np.clip((gradient - excess) / (curvature + 1), -LONGEST_STEP, LONGEST_STEP), sums.shared
        )

    def finish(self, votes: Votes, params: Params, last: Sweep) -> Floats:
        return _posterior(votes, PRIOR_MEAN + params.workers, last.carry)

    def score(self, votes: Votes, params: Params) -> Floats:
        return _posterior(votes, PRIOR_MEAN + params.workers, np.full(votes.n_items, PRIOR_MEAN))


def _posterior(votes: Votes, ability: Floats, log_ease: Floats) -> Floats:
    log_odds = np.zeros((votes.n_items, votes.n_labels))
    _weigh(votes.starts, votes.workers, votes.labels, ability, np.exp(log_ease), log_odds)
    return posterior(log_odds, votes.gold)


@kernel
def _weigh(
    starts: Ints, workers: Ints, labels: Ints, ability: Floats, ease: Floats, log_odds: Floats
) -> None:
    spread = np.log(max(log_odds.shape[1] - 1, 1))
    for item in range(len(ease)):
        for vote in range(starts[item], starts[item + 1]):
            log_odds[item, labels[vote]] += ability[workers[vote]] * ease[item] + spread


@inlined
def _sigmoid(x: float) -> float:
    return float(1 / (1 + np.exp(min(-x, 50.0))))


@kernel
def _newton(
    starts: Ints,
    workers: Ints,
    labels: Ints,
    probabilities: Floats,
    ability: Floats,
    log_ease: Floats,
    slopes: Floats,
) -> None:
    """Steps each item's b, then adds up each worker's gradient and expected curvature under the new b."""
    for item in range(len(log_ease)):
        ease, gradient, curvature = np.exp(log_ease[item]), PRIOR_MEAN - log_ease[item], 1.0
        for vote in range(starts[item], starts[item + 1]):
            logit = ability[workers[vote]] * ease
            right = _sigmoid(logit)
            gradient += (probabilities[item, labels[vote]] - right) * logit
            curvature += right * (1 - right) * logit * logit
        log_ease[item] += min(max(gradient / curvature, -LONGEST_STEP), LONGEST_STEP)
        ease = np.exp(log_ease[item])
        for vote in range(starts[item], starts[item + 1]):
            right = _sigmoid(ability[workers[vote]] * ease)
            slopes[workers[vote], 0] += (probabilities[item, labels[vote]] - right) * ease
            slopes[workers[vote], 1] += right * (1 - right) * ease * ease
