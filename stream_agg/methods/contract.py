"""What a method is. `stream_agg.checks.check_method` tests that one keeps to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stream_agg.arrays import Floats, Ints
from stream_agg.ledger import Ledger, Votes, Window


class Params(NamedTuple):
    """What a fit learned: one entry per worker of its `Votes`, and whatever the crowd shares."""

    workers: Floats
    shared: Floats


class Fit(NamedTuple):
    probabilities: Floats  # items x labels. A row of zeros is "no label"
    params: Params


class Method(ABC):
    """Pure functions over arrays. The engine adds windows, warm starts, gold labels and ties."""

    name: ClassVar[str]
    needs_gold: ClassVar[bool] = False
    decides: ClassVar[bool] = False  # its confidence is honest enough for `status` to rest on

    @abstractmethod
    def fit(self, votes: Votes, start: Params | None) -> Fit:
        """Learn from the votes. `start` is the last fit, laid out for these workers and labels."""

    @abstractmethod
    def score(self, votes: Votes, params: Params) -> Floats:
        """Probabilities for items that changed since the fit that gave `params`."""

    def fit_log(self, votes: Votes, times: Floats) -> Fit:
        """The one fit over a finished log. `times` has one per row, NaN where the answer gave none."""
        return self.fit(votes, None)

    def blank(self, n_workers: int, n_labels: int) -> Params:
        """Zeros in the shape of a fit's `params`. Zero must mean "nothing known": it is what a worker
        or label that is new since the last fit gets."""
        return Params(np.zeros(n_workers), np.zeros(0))

    def refit_after(self, fitted: int) -> int:
        """How many events make the next refit due, after one over `fitted` votes, unless the user chose.
        A share of the window keeps the cost per answer constant."""
        return max(100, fitted // 10)

    def tracker(self, ledger: Ledger) -> "Tracker | None":
        """An online method returns its own tracker here. The others are refitted in windows."""
        return None


Fitter = Callable[[Method, Votes, Params | None], Fit]  # runs `fit`, here or on a cluster


class Drift(NamedTuple):
    """A worker's answers got worse from this row on."""

    worker: int
    row: int
    before: float
    after: float


class Tracker(ABC):
    """Keeps one method's estimates current for one project.

    A tracker that moves the estimate of an item with no change of its own sets `tables.unsettled` for it.
    """

    refits: ClassVar[bool] = False

    @abstractmethod
    def apply(self, changes: Ints) -> None:
        """Votes that start (+row) or stop (-row) counting, in order."""

    @abstractmethod
    def probabilities(self, items: Ints) -> Floats:
        """A new items x labels array. Changes nothing. Items and labels may be newer than the last change."""

    @abstractmethod
    def weights(self, votes: Votes) -> Floats:
        """How much each vote counts, from -1 to 1: see `weights_alone`."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Copies of arrays and plain values, from which `restore` goes on exactly."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None: ...

    def prepare(self, window: Window) -> Callable[[Fitter], Any]:
        """Where `refits`: the work of a refit, to be run in another thread while changes go on.
        If it fails, `install` is not called and the next `prepare` starts afresh."""
        raise NotImplementedError

    def install(self, result: Any) -> None:
        """Take what that work returned, and keep the changes that came meanwhile on top of it."""
        raise NotImplementedError

    def drifts(self) -> list[Drift]:
        """Every drift found so far, oldest first."""
        return []


def weights_alone(votes: Votes, score: Callable[[Votes], Floats]) -> Floats:
    """Each vote as the only one on its item: its label's probability less the mean of the others'."""
    n = len(votes.labels)
    singles = Votes(
        np.arange(n + 1, dtype=np.int32),
        votes.workers,
        votes.labels,
        votes.rows,
        np.full(n, -1, np.int32),
        votes.item_codes[votes.items],
        votes.worker_codes,
        votes.n_labels,
    )
    alone = score(singles)
    own = alone[np.arange(n), votes.labels]
    weights: Floats = own - (alone.sum(axis=1) - own) / max(votes.n_labels - 1, 1)
    return weights
