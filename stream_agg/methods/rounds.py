"""Fitting in rounds over shards of items, so that one method runs on threads and on a cluster alike."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from stream_agg.arrays import Floats, kernel
from stream_agg.errors import InputError
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Fit, Method, Params

_VOTES_PER_THREAD = 20_000
_MOST_THREADS = 8

# Where a driver sets this, large fits take turns on these threads, round by round, and start none.
SHARED_THREADS: ContextVar[ThreadPoolExecutor] = ContextVar("shared_threads")


class Sweep(NamedTuple):
    """One round over one shard."""

    sums: Params  # added up over the shards
    probabilities: Floats
    carry: Any = None  # stays with the shard for its next round


class Total(NamedTuple):
    """All that leaves a shard in a round."""

    sums: Params
    moved: float  # total change of the probabilities
    items: int


@dataclass(frozen=True)
class RoundMethod(Method):
    """Stops after `max_iter` rounds, or once an item's probabilities move by less than `tol` on average."""

    max_iter: int = 100
    tol: float = 1e-5

    def __post_init__(self) -> None:
        if self.max_iter < 1 or not self.tol >= 0:
            raise InputError(f"{self.name}: max_iter must be 1 or more, and tol 0 or more")

    @abstractmethod
    def sweep(self, votes: Votes, params: Params | None, last: Sweep | None) -> Sweep:
        """Must leave its arguments as they are: a cluster runs it again after losing a process."""

    def update(self, sums: Params, params: Params | None) -> Params:
        return sums

    def finish(self, votes: Votes, params: Params, last: Sweep) -> Floats:
        return self.score(votes, params)

    def step(self, votes: Votes, params: Params | None, last: Sweep | None) -> tuple[Sweep, Total]:
        sweep = self.sweep(votes, params, last)
        moved = (
            _distance(sweep.probabilities.ravel(), last.probabilities.ravel())
            if last and self.tol
            else np.inf
        )
        return sweep, Total(sweep.sums, moved, votes.n_items)

    def rounds(self, step_all: Callable[[Params | None], Sequence[Total]], start: Params | None) -> Params:
        """`step_all` runs `step` on every shard, wherever those are."""
        params = start
        for _ in range(self.max_iter):
            total = reduce(add_totals, step_all(params))
            params = self.update(total.sums, params)
            if total.moved <= self.tol * total.items:
                break
        assert params is not None
        return params

    def fit(self, votes: Votes, start: Params | None) -> Fit:
        threads = min(os.cpu_count() or 1, _MOST_THREADS, len(votes.rows) // _VOTES_PER_THREAD)
        if threads < 2:
            return self._fit_shards([votes], start, map)
        with (
            nullcontext(shared)
            if (shared := SHARED_THREADS.get(None))
            else ThreadPoolExecutor(threads) as pool
        ):
            return self._fit_shards(votes.split(threads), start, pool.map)

    def _fit_shards(self, shards: list[Votes], start: Params | None, run: Callable[..., Any]) -> Fit:
        sweeps: list[Any] = [None] * len(shards)

        def step_all(params: Params | None) -> Sequence[Total]:
            sweeps[:], totals = zip(*run(self.step, shards, [params] * len(shards), sweeps), strict=True)
            return totals

        params = self.rounds(step_all, start)
        return Fit(np.concatenate(list(run(self.finish, shards, [params] * len(shards), sweeps))), params)


def add_totals(a: Total, b: Total) -> Total:
    sums = Params(a.sums.workers + b.sums.workers, a.sums.shared + b.sums.shared)
    return Total(sums, a.moved + b.moved, a.items + b.items)


@kernel
def _distance(a: Floats, b: Floats) -> float:
    total = 0.0
    for n in range(len(a)):
        total += abs(a[n] - b[n])
    return total
