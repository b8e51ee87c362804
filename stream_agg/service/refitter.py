"""Runs refit jobs off the event loop."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from stream_agg.engine import Engine, Project, RefitJob
from stream_agg.errors import InputError
from stream_agg.methods.contract import Fitter
from stream_agg.methods.rounds import SHARED_THREADS

log = logging.getLogger(__name__)

_PATIENCE = 1.0  # seconds that an event waits for a refit when too few follow it
_NICENESS = 10
_REST = 10  # such a refit also waits this many times as long as all that wait took last time
_LEAST_SECONDS = 0.001


class Refitter:
    """One job at a time per method, so that a slow method never holds up a quick one."""

    def __init__(self, engine: Engine, fit: Fitter, installed: Callable[[Project], None]) -> None:
        self.seconds: dict[tuple[str, str], float] = {}  # of the last refit, by project and method
        self._engine = engine
        self._fit = fit
        self._installed = installed
        self._turns = {method.name: asyncio.Lock() for method in engine.settings.methods}
        self._threads = ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 1))  # one core is the loop's
        self._running: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._waiting_since: dict[tuple[str, str], float] = {}
        self._behind = set(engine.projects.values())  # those that may have events which no fit covers

    def start_due(self, projects: Collection[Project]) -> None:
        self._behind.update(projects)
        for job in self._engine.due(time.time(), projects):
            self._start(job)

    def tick(self) -> None:
        """Also refits for events that have waited long, and retries what failed."""
        self._behind = {p for p in self._behind if any(s.covered < p.events for s in p.schedules.values())}
        self.start_due(self._behind)
        now, cost = time.monotonic(), defaultdict[str, float](float)
        for project in self._behind:  # many small projects add up
            for method in project.schedules:
                cost[method] += self.seconds.get((project.name, method), _LEAST_SECONDS)
        for project in self._behind:
            for method, schedule in project.schedules.items():
                waiting = schedule.covered < project.events and not schedule.in_flight
                if waiting and (schedule.error or not schedule.every):
                    key = project.name, method
                    patience = max(_PATIENCE, _REST * cost[method]) * (5 if schedule.error else 1)
                    if now - self._waiting_since.setdefault(key, now) >= patience:
                        self._start(project.start_refit(method, time.time()))

    async def catch_up(self, projects: Iterable[Project], only: str | None = None) -> None:
        """Returns once fits that cover every event so far are installed."""
        wanted = [(p, method) for p in projects for method in p.schedules if only in (None, method)]
        await asyncio.gather(*(self._cover(project, method, project.events) for project, method in wanted))

    async def _cover(self, project: Project, method: str, events: int) -> None:
        schedule = project.schedules[method]
        while schedule.covered < events:
            if not schedule.in_flight:
                self._start(project.start_refit(method, time.time()))
            await asyncio.shield(self._running[project.name, method])
            if schedule.error:
                raise InputError(f"the refit of {method} failed, and its last fit stays: {schedule.error}")

    def _start(self, job: RefitJob) -> None:
        self._waiting_since.pop((job.project, job.method), None)
        self._running[job.project, job.method] = asyncio.create_task(self._run(job))

    async def _run(self, job: RefitJob) -> None:
        project = self._engine.projects[job.project]
        try:
            async with self._turns[job.method]:
                started = time.perf_counter()
                result = await _in_daemon_thread(lambda: self._work(job))
                self.seconds[job.project, job.method] = time.perf_counter() - started
            self._engine.complete(job, result)
        except Exception as error:  # a method may be anyone's code
            if project.schedules[job.method].error != (str(error) or type(error).__name__):
                log.warning("the refit of %s failed, and its last fit stays: %s", job.method, error)
            self._engine.fail(job, error)
        else:
            self._installed(project)

    def _work(self, job: RefitJob) -> object:
        """On a thread of its own. Answers and queries go first when cores are short."""
        if sys.platform == "linux":  # where a priority is a thread's own, and its children's
            os.nice(_NICENESS)
        SHARED_THREADS.set(self._threads)
        return job.run(self._fit)

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()


def _in_daemon_thread(work: Callable[[], object]) -> asyncio.Future[object]:
    """A pool's threads are joined at exit, so a long fit would hold up a shutdown."""
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="refit", daemon=True).start()
    return asyncio.wrap_future(future)
