"""Runs an iterative method on a stream: fits in windows, and scores what changed since with the last fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_agg.arrays import Flags, Floats, Ints, grown, padded
from stream_agg.ledger import Ledger, Votes, Window
from stream_agg.methods.contract import Fitter, Method, Params, Tracker, weights_alone


class _Refit(NamedTuple):
    items: Ints
    probabilities: NDArray[np.float32]
    workers: Ints
    params: Params


class WindowedTracker(Tracker):
    refits = True

    def __init__(self, ledger: Ledger, method: Method) -> None:
        self._ledger = ledger
        self._method = method
        self._params: Params | None = None  # by ledger code, so workers outside the window keep theirs
        self._fitted: NDArray[np.float32] = np.zeros((0, 0), np.float32)
        self._stale: Flags = np.zeros(0, np.bool_)  # changed since its row of `_fitted`
        self._overtaken: Flags = np.zeros(0, np.bool_)  # changed since the last window was frozen

    def apply(self, changes: Ints) -> None:
        self._make_room()
        items = self._ledger.tables.rows["item"][np.abs(changes)]
        self._stale[items] = self._overtaken[items] = True

    def probabilities(self, items: Ints) -> Floats:
        self._make_room()
        probabilities = self._fitted.take(items, 0).astype(np.float64)
        if (stale := self._stale[items]).any():
            probabilities[stale] = self._score(self._ledger.votes(items[stale]))
        return probabilities

    def weights(self, votes: Votes) -> Floats:
        return weights_alone(votes, self._score)

    def prepare(self, window: Window) -> Callable[[Fitter], _Refit]:
        self._make_room()
        left_behind = self._stale[: len(window.items)].copy()
        self._overtaken = np.zeros(len(self._stale), np.bool_)

        def refit(fit: Fitter) -> _Refit:  # `_params` changes only in `install`, which waits for this
            votes = window.votes()
            fitted = (
                fit(self._method, votes, self._params and self._params_for(votes)) if votes.n_items else None
            )
            items, (probabilities, params) = (
                votes.item_codes,
                fitted or (self._score(votes), self._params_for(votes)),
            )
            left_behind[items] = False
            if left_behind.any():  # changed, then left the window unfitted: they keep their present estimate
                rest = window.votes(np.flatnonzero(left_behind).astype(np.int32))
                items = np.concatenate([items, rest.item_codes])
                probabilities = np.concatenate([probabilities, self._score(rest)])
            return _Refit(items, probabilities.astype(np.float32), votes.worker_codes, params)

        return refit

    def install(self, result: _Refit) -> None:
        self._make_room()
        known = self._params.workers if self._params else result.params.workers[:0]
        known = grown(known, int(result.workers.max(initial=-1)) + 1)
        known = padded(known, (len(known), *result.params.workers.shape[1:]))
        known[result.workers] = result.params.workers
        self._params = Params(known, result.params.shared)
        self._fitted[result.items, : result.probabilities.shape[1]] = result.probabilities
        self._stale = self._overtaken.copy()
        unsettled = self._ledger.tables.unsettled
        unsettled[result.items] = True
        unsettled[np.flatnonzero(self._stale)] = True

    def state(self) -> dict[str, Any]:
        self._make_room()
        items = len(self._ledger.items)
        params = self._params and [array.copy() for array in self._params]
        return {"params": params, "fitted": self._fitted[:items].copy(), "stale": self._stale[:items].copy()}

    def restore(self, state: dict[str, Any]) -> None:
        self._params = state["params"] and Params(*state["params"])
        self._fitted, self._stale = state["fitted"], state["stale"]
        self._overtaken = self._stale.copy()

    def _make_room(self) -> None:
        shape = len(self._ledger.tables.items), len(self._ledger.labels)
        if self._fitted.shape != shape:
            self._fitted = padded(self._fitted, shape)
            self._stale, self._overtaken = padded(self._stale, shape[:1]), padded(self._overtaken, shape[:1])

    def _score(self, votes: Votes) -> Floats:
        if not len(votes.rows):
            return np.zeros((votes.n_items, votes.n_labels))
        return self._method.score(votes, self._params_for(votes))

    def _params_for(self, votes: Votes) -> Params:
        params = self._method.blank(votes.n_workers, votes.n_labels)
        if self._params:
            known = votes.worker_codes < len(self._params.workers)
            fitted = self._params.workers[votes.worker_codes[known]]
            params.workers[known] = padded(fitted, (len(fitted), *params.workers.shape[1:]))
            params = Params(params.workers, padded(self._params.shared, params.shared.shape))
        return params
