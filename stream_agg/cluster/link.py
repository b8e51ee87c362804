"""A connection to a Dask scheduler that never waits for ever."""

import asyncio
import logging
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Self
from urllib.parse import urlsplit

import dask
import distributed

from stream_agg.errors import InputError, ServerError, UnreachableError

Future = Any  # Dask's
SHARD_ANSWERS = 500_000

_FAN_IN = 8
_POLL_SECONDS = 0.5

# Scattered data is lost with its worker. Data in the graph is not.
warnings.filterwarnings("ignore", "Sending large graph")


def shard_answers() -> int:
    size = dask.config.get("stream-agg.shard-answers", SHARD_ANSWERS)
    if not isinstance(size, int) or size < 1:
        raise InputError(f"DASK_STREAM_AGG__SHARD_ANSWERS must be a whole number of 1 or more, not {size!r}")
    return size


def scheduler_address(written: str) -> str:
    with suppress(ValueError):
        url = urlsplit(written.strip() if "://" in written else f"tcp://{written.strip()}")
        if url.scheme in ("tcp", "tls") and url.hostname and url.port and "@" not in url.netloc:
            return f"{url.scheme}://{url.netloc}"
    raise InputError("--scheduler must be HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT")


class Link:
    """`patience` is how many seconds the scheduler may be silent, or without workers.
    Once `stopped` is set, nothing more is waited for."""

    def __init__(
        self, address: str, patience: float, connect_seconds: float, stopped: threading.Event | None = None
    ) -> None:
        for name in ("distributed", "distributed.client"):  # failures are reported once, by this class
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self.address = address
        self._patience = patience
        self._stopped = stopped or threading.Event()
        # Later steps go first, so that data is used up before more is made. All yield to others' work.
        self._priority = count(-(2**62))
        try:
            self.client: Any = distributed.Client(address, timeout=connect_seconds, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, TypeError) as error:  # the latter for tls:// without certificates
            raise UnreachableError(f"no Dask scheduler answers at {address}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self.client.close(timeout=1)

    def workers(self) -> int:
        """Those that take tasks. One that is short of memory pauses, perhaps for good."""
        if self.client.status == "running":
            asked, deadline = self._start(self.client.scheduler.identity, n_workers=-1), self._deadline()
            while not asked.done() and not self._stopped.is_set() and time.monotonic() < deadline:
                wait([asked], _POLL_SECONDS)
            if not asked.cancel() and not asked.exception():
                return sum(worker["status"] == "running" for worker in asked.result()["workers"].values())
        raise self._lost()

    def task(self, function: Callable[..., Any], *inputs: Future, **values: Any) -> Future:
        """Dask sees the `inputs`, and neither searches nor hashes the `values`."""
        return self.client.submit(partial(function, **values), *inputs, pure=False)

    def tasks(self, function: Callable[..., Any], *columns: Sequence[Any], **values: Any) -> list[Future]:
        return list(
            self.client.map(partial(function, **values), *columns, pure=False, priority=next(self._priority))
        )

    def partitions(self, frame: Any) -> list[Future]:
        """Starts computing a Dask frame."""
        futures = self.client.futures_of(self.client.persist(frame, priority=next(self._priority)))
        return sorted(futures, key=lambda future: future.key[1])

    def constant(self, value: Any) -> Future:
        """Sent once however many tasks use it, and sent again by the scheduler if it is lost."""
        return self.task(_same, value=value)

    def combined(self, combine: Callable[[list[Any]], Any], futures: list[Future]) -> Future:
        """In a tree of fixed shape, so that no process holds them all and a second run rounds alike."""
        while len(futures) > 1:
            futures = self.tasks(combine, [futures[n : n + _FAN_IN] for n in range(0, len(futures), _FAN_IN)])
        return futures[0]

    def result(self, futures: Future | list[Future]) -> Any:
        pending = self._start(self.client.gather, futures=futures, asynchronous=True)
        try:
            self._watch(pending)
            return pending.result()
        except (InputError, UnreachableError):
            raise
        except distributed.KilledWorker:
            raise ServerError(
                "workers died again and again on one task, most likely for lack of memory: "
                "use smaller parts, or a lower DASK_STREAM_AGG__SHARD_ANSWERS"
            ) from None
        except Exception as error:  # anything can fail on another machine
            if self.client.status != "running" or pending.cancelled():
                raise self._lost() from None
            raise ServerError(f"a task failed on the cluster: {type(error).__name__}: {error}") from None
        finally:
            pending.cancel()

    def _watch(self, pending: Any) -> None:
        """Dask itself waits without end for a worker to join."""
        deadline = self._deadline()
        while not wait([pending], _POLL_SECONDS).done:
            if self._stopped.is_set():
                raise self._lost()
            if self.workers():
                deadline = self._deadline()
            elif time.monotonic() > deadline:
                raise UnreachableError(
                    f"the cluster at {self.address} has no workers, or all are out of memory"
                )

    def _start(self, call: Callable[..., Any], **arguments: Any) -> Any:
        """On the client's own event loop, so that the wait for it can be given up."""

        async def called() -> Any:
            return await call(**arguments)

        return asyncio.run_coroutine_threadsafe(called(), self.client.loop.asyncio_loop)

    def _deadline(self) -> float:
        return time.monotonic() + self._patience

    def _lost(self) -> UnreachableError:
        return UnreachableError(f"the Dask scheduler at {self.address} stopped answering")


def _same(value: Any) -> Any:
    return value
