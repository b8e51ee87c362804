"""`adaptive` as a fit in rounds."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stream_agg.arrays import Floats, padded
from stream_agg.errors import InputError
from stream_agg.ledger import Ledger, Votes
from stream_agg.methods.adaptive import drift
from stream_agg.methods.adaptive.crowd import (
    CLASSES,
    COVARIANCE,
    DOUBTS,
    FIGURES,
    GOLD_FIT,
    VARIANCE,
    Crowd,
    Tuning,
    blank_sums,
    crowd_of,
)
from stream_agg.methods.adaptive.model import SCRATCH_ROWS, Singles
from stream_agg.methods.adaptive.sweeps import score_items, tally
from stream_agg.methods.contract import Fit, Params, Tracker
from stream_agg.methods.rounds import RoundMethod, Sweep, Total
from stream_agg.methods.steps import weighted_votes

_LEAST_GROWTH, _MOST_GROWTH = 0.25, 2.0  # of the votes, between refits
_DOUBLING_FIT = 100_000  # the size at which they double
_SMALL_STEP = 400  # up to here they double too: a refit has a fixed cost that few answers cannot bear


@dataclass(frozen=True)
class Adaptive(RoundMethod):
    """Weighs each vote by its worker's record on the other items, and learns how far the crowd errs together.

    A few rounds of collapsed variational Bayes of order zero over a shrunken
    Dawid-Skene model; docs/adaptive.md has the formulas. A round, like a live answer, costs votes x labels.
    Every fit starts from the vote shares, so it depends on no earlier one.
    """

    name = "adaptive"
    decides = True
    max_iter: int = 5
    tol: float = 0.0
    shrinkage: float = 3.0  # answers' worth of a worker's overall accuracy in each of their hit rates
    pull: float = 0.7  # towards the plain votes, while learning about a crowd that errs together
    herding: float = 0.5  # how much of that correlation is put down to voters drawn to the same label
    caution: float = 0.8  # how soon confidence levels off on such a crowd
    drift: bool = True  # start a new record for a worker who gets worse

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0.01 <= value <= 100 for value in (self.shrinkage, self.caution)):
            raise InputError("adaptive: shrinkage and caution must be from 0.01 to 100")
        if not all(0 <= value <= 100 for value in (self.pull, self.herding)):
            raise InputError("adaptive: pull and herding must be from 0 to 100")

    def blank(self, n_workers: int, n_labels: int) -> Params:
        n_labels = max(n_labels, 2)  # a label that nobody has given yet may still be the true one
        return Params(np.zeros((n_workers, 3, n_labels), np.float32), blank_sums(n_labels))

    def crowd(self, shared: Floats, *, learning: bool = False) -> Crowd:
        tuning = Tuning(self.shrinkage, self.pull, self.herding, self.caution)
        return crowd_of(shared, tuning, learning=learning)

    def without_context(self, shared: Floats) -> Floats:
        """The crowd's sums with even classes and no dependence, to show what one vote is worth."""
        plain = shared.copy()
        plain[[FIGURES, CLASSES]] = 0
        return plain

    def fit(self, votes: Votes, start: Params | None) -> Fit:
        # Then a thread's copy of the records would outweigh its work.
        if votes.n_workers * votes.n_labels > len(votes.rows):
            return self._fit_shards([votes], None, map)
        return super().fit(votes, None)

    def fit_log(self, votes: Votes, times: Floats) -> Fit:
        """Looks for drift only if every answer has a time: the order of a file's rows often means nothing."""
        fit = self.fit(votes, None)
        if not self.drift or np.isnan(times[votes.rows]).any():
            return fit
        times = times[: votes.rows.max() + 1]
        places = np.empty(len(times), np.int32)
        places[np.argsort(times, kind="stable")] = np.arange(1, len(times) + 1)
        votes = replace(votes, rows=places[votes.rows])
        drifts = drift.find_all(votes, fit.params.workers, self.crowd(fit.params.shared).rule)
        return self.fit(drift.split_records(votes, drifts), None) if drifts else fit

    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        if params is None:
            return self._credit(votes, _sharpened(weighted_votes(votes), 2))
        crowd = self.crowd(params.shared, learning=True)
        shares, surprises = _score(votes, params, crowd, last.probabilities if last else None)
        sweep = self._credit(votes, shares)
        figures = sweep.sums.shared[FIGURES]
        figures[[COVARIANCE, VARIANCE]] = surprises
        if last and (votes.gold >= 0).any():
            figures[GOLD_FIT : GOLD_FIT + len(DOUBTS)] = self._gold_fit(votes, params, last.probabilities)
        return sweep

    def resume(self, votes: Votes, probabilities: Floats, shared: Floats) -> Sweep:
        """Shares and records that match each other, to go on from a fit. The power undoes its doubt."""
        return self._credit(votes, _sharpened(probabilities, 1 + self.crowd(shared).rule.doubt))

    def step(self, votes: Votes, params: Params | None, last: Sweep | None) -> tuple[Sweep, Total]:
        sweep, total = super().step(votes, params, last)
        return sweep._replace(sums=self.blank(0, 0)), total  # with many labels the records are large

    def finish(self, votes: Votes, params: Params, last: Sweep) -> Floats:
        return self._answer(votes, params, last.probabilities)

    def score(self, votes: Votes, params: Params) -> Floats:
        return self._answer(votes, params, None)

    def refit_after(self, fitted: int) -> int:
        """Early fits learn the most and cost the least."""
        growth = min(max(math.sqrt(fitted / _DOUBLING_FIT), _LEAST_GROWTH), _MOST_GROWTH)
        return max(100, min(fitted, _SMALL_STEP), int(fitted * growth))

    def tracker(self, ledger: Ledger) -> Tracker:
        from stream_agg.methods.adaptive.tracker import AdaptiveTracker

        return AdaptiveTracker(ledger, self)

    def _credit(self, votes: Votes, shares: Singles) -> Sweep:
        sums = self.blank(votes.n_workers, votes.n_labels)
        tally(votes.starts, votes.workers, votes.labels, votes.gold, shares, *sums)
        return Sweep(sums, shares)

    def _answer(self, votes: Votes, params: Params, credited: Singles | None) -> Floats:
        scored = _score(votes, params, self.crowd(params.shared), credited, calibrated=True)[0]
        probabilities, tested = scored[:, : votes.n_labels], np.flatnonzero(votes.gold >= 0)
        probabilities[tested] = 0
        probabilities[tested, votes.gold[tested]] = 1
        return probabilities

    def _gold_fit(self, votes: Votes, params: Params, credited: Singles) -> Floats:
        """How well each level of doubt would have foreseen which gold items the votes get right."""
        tested, crowd = votes.gold >= 0, self.crowd(params.shared)
        votes = votes.where(np.repeat(tested, np.diff(votes.starts)))
        votes = replace(votes, starts=votes.starts[np.append(tested, True)], gold=votes.gold[tested])
        fit = np.empty(len(DOUBTS))
        for n, doubt in enumerate(DOUBTS.tolist()):
            doubting = crowd._replace(rule=crowd.rule._replace(doubt=doubt))
            scored = _score(votes, params, doubting, credited[tested], calibrated=True)[0]
            confidence = scored.max(axis=1).clip(0.01, 0.99)  # gold has its errors too
            fit[n] = np.log(np.where(scored.argmax(axis=1) == votes.gold, confidence, 1 - confidence)).sum()
        return fit


def _sharpened(weights: Floats, power: float) -> Singles:
    """Shares in proportion to a power of the weights."""
    shares = padded(weights.astype(np.float32), (len(weights), max(weights.shape[1], 2)))
    shares **= power
    shares /= np.maximum(np.einsum("il->i", shares), 1e-30)[:, None]
    return shares


def _score(
    votes: Votes, params: Params, crowd: Crowd, credited: Singles | None, *, calibrated: bool = False
) -> tuple[Singles, tuple[float, float]]:
    """`credited` holds the shares that these items have in `params`, if they are part of it."""
    shape = votes.n_items, len(crowd.prior)
    scored, scratch = np.empty(shape, np.float32), np.empty((SCRATCH_ROWS, shape[1]))
    shares = np.zeros(shape, np.float32) if credited is None else credited
    skills = np.empty(np.diff(votes.starts).max(initial=0))
    columns = votes.starts, votes.workers, votes.labels
    return scored, score_items(
        *columns, params.workers, shares, crowd.rule, *crowd[1:], calibrated, scratch, skills, scored
    )
