"""Reports on workers, made off the event loop."""

import asyncio
from typing import NamedTuple

from stream_agg.engine import Project
from stream_agg.engine.workers import worker_reports
from stream_agg.results import WorkerReport


class _Job(NamedTuple):
    project: Project
    events: int
    reports: asyncio.Future[list[WorkerReport]]


class Reporter:
    """Even one worker's report needs a fit of the whole project, so requests share one at a time."""

    _latest: _Job | None = None

    async def reports(self, project: Project) -> list[WorkerReport]:
        """They cover every event so far. The list is shared: do not change it."""
        events = project.events
        while not ((job := self._latest) and job.project is project and job.events >= events):
            if job and not job.reports.done():
                await asyncio.wait([job.reports])
            else:
                work = asyncio.to_thread(worker_reports(project.ledger))
                self._latest = _Job(project, project.events, asyncio.ensure_future(work))
        return await asyncio.shield(job.reports)
