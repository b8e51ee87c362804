"""A server's refits, on a cluster that may come and go."""

import asyncio
import logging
import math
import threading

import numpy as np

from stream_agg.cluster.link import Link, scheduler_address, shard_answers
from stream_agg.cluster.rounds import fit_in_rounds, make_sendable, runs_on_shards
from stream_agg.engine.refits import fit_here
from stream_agg.errors import UnreachableError
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Fit, Method, Params
from stream_agg.sources import Sink, Source

log = logging.getLogger(__name__)

_PATIENCE, _CONNECT_SECONDS = 10.0, 2.0
_CHECK_SECONDS = 0.5


class ClusterFitter(Source):
    """`fit` is a `Fitter`. It is a source only so that the server starts, stops and reports on it."""

    def __init__(self, address: str) -> None:
        self._address, self._shard_answers = scheduler_address(address), shard_answers()
        super().__init__(f"cluster {self._address}")
        self._link: Link | None = None  # while it has workers
        self._checked, self._stopped = threading.Event(), threading.Event()

    async def run(self, sink: Sink) -> None:
        # A daemon, because Dask's calls block and must not hold up the server's exit.
        threading.Thread(target=self._stay_connected, name="cluster", daemon=True).start()
        try:
            await asyncio.Event().wait()
        finally:
            self._stopped.set()
            self._checked.set()

    def fit(self, method: Method, votes: Votes, start: Params | None) -> Fit:
        """Fails at once while the cluster is away. The server keeps its last fit, and tries again."""
        self._checked.wait(_PATIENCE)
        if not (link := self._link):
            raise UnreachableError(self.report.get("error", f"{self.name} is not connected"))
        make_sendable(method)
        parts = min(math.ceil(len(votes.rows) / self._shard_answers), self.report["workers"])
        if parts < 2 or not runs_on_shards(method):
            whole = link.task(fit_here, method=method, votes=votes, start=start)
            return Fit(*link.result(whole))
        shards = [link.constant(shard) for shard in votes.split(parts) if shard.n_items]
        probabilities, params = fit_in_rounds(link, method, shards, start)
        return Fit(np.concatenate(link.result(probabilities)), params)

    def _stay_connected(self) -> None:
        while not self._stopped.is_set():
            try:
                with Link(self._address, _PATIENCE, _CONNECT_SECONDS, self._stopped) as link:
                    while not self._stopped.is_set():
                        self._show(link, link.workers(), f"the cluster at {self._address} has no workers")
                        self._stopped.wait(_CHECK_SECONDS)
            except Exception as error:  # whatever is at that address, the server goes on
                self._show(None, 0, str(error) or type(error).__name__)
                self._stopped.wait(_CHECK_SECONDS)

    def _show(self, link: Link | None, workers: int, why_not: str) -> None:
        state = "connected" if workers else "retrying"
        if state != self.report["state"] and not self._stopped.is_set():
            if workers:
                log.info("refits run on the %s", self.name)
            else:
                log.warning("%s; answering from the last fit", why_not)
        self._link = link if workers else None
        self.report = {"state": state, "workers": workers} | ({} if workers else {"error": why_not})
        self._checked.set()
