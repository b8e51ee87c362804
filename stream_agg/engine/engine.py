"""Projects, stream time, and the refits that fall due."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from stream_agg.engine.project import Moments, Project
from stream_agg.engine.refits import RefitJob
from stream_agg.engine.screening import Screen
from stream_agg.engine.settings import Settings
from stream_agg.events import Batch
from stream_agg.ledger import Ledger


class Engine:
    """A driver screens a batch, applies it, and runs the jobs that `due` hands out.
    `feed` does the last two for a driver that has no other thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.projects: dict[str, Project] = {}
        self.seq = 0  # events applied
        self._ledgers: dict[str, Ledger] = {}

    def project(self, name: str) -> Project:
        """For reading: a project that has had no event is empty, and is not kept."""
        return self.projects.get(name) or Project(name, self.settings)

    def screen(self) -> Screen:
        return Screen(self.settings, self._ledgers)

    def apply(self, batch: Batch, moments: Moments) -> Project:
        """`moments` is the stream time of the batch, or of each event. It is held from going back."""
        project = self.projects.get(batch.project) or self.add(batch.project)
        if isinstance(moments, np.ndarray):
            project.apply(batch, np.maximum.accumulate(np.maximum(moments, project.now)))
        else:
            project.apply(batch, max(moments, project.now))
        self.seq += len(batch)
        return project

    def due(self, now: float, projects: Iterable[Project] | None = None) -> list[RefitJob]:
        """Starts the refits that are due. At most one job per project and method is in flight."""
        return [
            project.start_refit(method, now)
            for project in (self.projects.values() if projects is None else projects)
            for method, schedule in project.schedules.items()
            if schedule.is_due(project.events, now)
        ]

    def complete(self, job: RefitJob, result: Any) -> None:
        project = self.projects[job.project]
        schedule = project.schedules[job.method]
        project.trackers[job.method].install(result)
        schedule.in_flight, schedule.covered, schedule.error = False, schedule.started, None
        schedule.fits += 1

    def fail(self, job: RefitJob, error: BaseException) -> None:
        """The last fit stays."""
        schedule = self.projects[job.project].schedules[job.method]
        schedule.in_flight, schedule.error = False, str(error) or type(error).__name__

    def run(self, jobs: Iterable[RefitJob]) -> None:
        """Here and now. Raises the first failure, once every job has had its turn."""
        failure = None
        for job in jobs:
            try:
                self.complete(job, job.run())
            except BaseException as error:
                self.fail(job, error)
                failure = failure or error
        if failure:
            raise failure

    def refit(self, projects: Iterable[Project] | None = None) -> None:
        """Here and now, wherever an event is not yet covered by a fit."""
        self.run(
            project.start_refit(method, project.now)
            for project in (self.projects.values() if projects is None else projects)
            for method, schedule in project.schedules.items()
            if schedule.covered < project.events
        )

    def feed(self, batch: Batch, moments: Moments) -> None:
        """Applies a batch, stopping for each refit just where it would fall between single events."""
        project = self.projects.get(batch.project) or self.add(batch.project)
        size, start, failure = len(batch), 0, None
        while start < size:
            stop = size if size == 1 else start + self._room(project, batch, moments, start)
            part = batch if stop - start == size else batch.slice(start, stop)
            self.apply(part, moments[start:stop] if isinstance(moments, np.ndarray) else moments)
            try:
                if jobs := self.due(project.now, (project,)):
                    self.run(jobs)
            except Exception as error:  # the rest of the batch still counts
                failure = error
            start = stop
        if failure:
            raise failure

    @staticmethod
    def _room(project: Project, batch: Batch, moments: Moments, start: int) -> int:
        room: float = len(batch) - start
        for schedule in project.schedules.values():
            if batch.op == "answer":
                room = min(room, schedule.events_until_due(project.events))
            if isinstance(moments, np.ndarray) and schedule.every and schedule.every.timed:
                due_at = schedule.due_at()
                room = min(
                    room, 1 if due_at == math.inf else int(np.searchsorted(moments[start:], due_at)) + 1
                )
        return max(1, int(room))

    def add(self, name: str) -> Project:
        project = self.projects[name] = Project(name, self.settings)
        self._ledgers[name] = project.ledger
        return project

    def state(self) -> dict[str, Any]:
        """Copies of arrays and plain values, from which an engine with equal settings goes on exactly."""
        return {
            "seq": self.seq,
            "projects": {name: project.state() for name, project in self.projects.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.seq = state["seq"]
        for name, saved in state["projects"].items():
            self.add(name).restore(saved)
