"""The requests that the socket and HTTP both answer."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from heapq import nsmallest
from typing import Any

import msgspec
import numpy as np

from stream_agg.engine import Project
from stream_agg.errors import InputError, StorageError
from stream_agg.events import text
from stream_agg.results import Notice
from stream_agg.service.core import LINES_AT_ONCE, Service
from stream_agg.service.journal import log_lines
from stream_agg.tables import label_table
from stream_agg.wire import Line

log = logging.getLogger(__name__)

encode_lines = msgspec.json.Encoder().encode_lines

_LONGEST_LIST = 10_000


def explained(error: Exception) -> str:
    """What a client is told. A failure that is not the client's doing is logged too."""
    if isinstance(error, InputError | StorageError):
        return str(error)
    log.error("a request failed", exc_info=error)
    return f"the request failed: {error!r}"


def _project(service: Service, request: Line) -> Project:
    return service.engine.project(service.default_project if request.project is None else _name(request))


def _projects(service: Service, request: Line) -> list[Project]:
    """The one named, or else all."""
    return list(service.engine.projects.values()) if request.project is None else [_project(service, request)]


def _name(request: Line) -> str:
    return text(request.project, "project")


def _whole(value: object, name: str, least: int, most: int) -> int:
    digits = str(value) if isinstance(value, int | str) else ""
    if not (digits.isdecimal() and len(digits) < 20 and least <= int(digits) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}")
    return int(digits)


def _count(request: Line, default: int) -> int:
    return default if request.count is None else _whole(request.count, "count", 1, _LONGEST_LIST)


def _method(service: Service, request: Line) -> str | None:
    running = [method.name for method in service.engine.settings.methods]
    if request.method and request.method not in running:
        raise InputError(f"method {request.method!r} is not running; these are: {', '.join(running)}")
    return request.method or None


def get(service: Service, request: Line) -> Any:
    return _project(service, request).estimate(text(request.item, "item"), request.method, service.engine.seq)


def explain(service: Service, request: Line) -> Any:
    return _project(service, request).explain(text(request.item, "item"), request.method, service.engine.seq)


def next_items(service: Service, request: Line) -> Any:
    standings = service.announcer.standings(_project(service, request))
    items = standings.next_for(text(request.worker, "worker"), _count(request, 1))
    return {"items": items}


async def uncertain(service: Service, request: Line) -> Any:
    project = _project(service, request)
    items = service.announcer.standings(project).least_certain(min(_count(request, 10), 100))
    return {"items": [project.explain(item, None, service.engine.seq) for item in items]}


def alerts(service: Service, request: Line) -> Any:
    """The newest first."""
    project = _project(service, request)
    service.announcer.standings(project)
    drifts = service.announcer.drifts(project.name)[::-1][: _count(request, 100)]
    return {"alerts": [dict(zip(("worker", "before", "after"), drift, strict=True)) for drift in drifts]}


def projects(service: Service, request: Line) -> Any:
    """All, or those in which `worker` has answered."""
    found = service.engine.projects
    if request.worker is not None:
        name = text(request.worker, "worker")
        codes = ((p, p.ledger.workers.find(name)) for p in found.values())
        found = {
            p.name: p for p, code in codes if code is not None and p.ledger.tables.workers["newest"][code]
        }
    return {"projects": sorted(found), "default": service.default_project}


async def rejected(service: Service, request: Line) -> Any:
    return {"rejected": [row._asdict() for row in service.journal.rejections(_count(request, 100))]}


def stats(service: Service, request: Line) -> Any:
    projects = _projects(service, request)
    counts, by_status = Counter[str](), Counter[str]()
    for project in projects:
        ledger, tables = project.ledger, project.ledger.tables
        counts.update({name: int(ledger.totals[name]) for name in ("answers", "repeats", "duplicates")})
        counts["received"] += ledger.n_rows - 1
        counts["items"] += int(np.count_nonzero(tables.items["answers"]))
        counts["gold"] += int(np.count_nonzero(tables.items["gold"] >= 0))
        if project.decider:
            by_status.update(service.announcer.standings(project).by_status())
    latest = max((project.now for project in projects), default=0)
    return {
        "answers": counts["answers"],
        "items": counts["items"],
        "workers": _workers_with(projects, "answers"),
        "rejected": service.rejected,
        "banned": _workers_with(projects, "banned"),
        **{name: counts[name] for name in ("gold", "received", "repeats", "duplicates")},
        "seq": service.engine.seq,
        "idle_seconds": round(max(0, time.time() - latest), 3) if latest > 0 else None,
        "status": by_status,
        "methods": {
            method.name: _method_stats(service, projects, method)
            for method in service.engine.settings.methods
        },
        "projects": sorted(service.engine.projects),
        "last_notice": service.publisher.published,
        "storage_error": service.storage_error,
        "sources": [{"name": source.name, **source.report} for source in service.sources],
    }


def _workers_with(projects: list[Project], field: str) -> int:
    if len(projects) == 1:
        return int(np.count_nonzero(projects[0].ledger.tables.workers[field]))
    names: set[str] = set()
    for ledger in (project.ledger for project in projects):
        names.update(ledger.workers.decode(np.flatnonzero(ledger.tables.workers[field]).astype(np.int32)))
    return len(names)


def _method_stats(service: Service, projects: list[Project], method: Any) -> dict[str, Any]:
    refitted = [(p, p.schedules[method.name]) for p in projects if method.name in p.schedules]
    report: dict[str, Any] = {
        "fits": sum(schedule.fits for _, schedule in refitted),
        "unfitted": sum(project.events - schedule.covered for project, schedule in refitted),
        "refitting": any(schedule.in_flight for _, schedule in refitted),
        "refit_seconds": max(
            (service.refitter.seconds.get((p.name, method.name), 0) for p, _ in refitted), default=0
        ),
        "error": next((schedule.error for _, schedule in refitted if schedule.error), None),
    }
    if method.needs_gold and not (projects and all(project.ledger.has_gold for project in projects)):
        report["note"] = "counting votes until gold arrives"
    return report


async def refit(service: Service, request: Line) -> Any:
    await service.refitter.catch_up(_projects(service, request), _method(service, request))
    return {"ok": True}


async def workers(service: Service, request: Line) -> Any:
    """All by name, or with `count` that many, those surest to be poor first."""
    count, reports = _count(request, 0), await service.reporter.reports(_project(service, request))
    if not count:
        return {"workers": reports}
    weakest = nsmallest(
        count, reports, lambda w: (2 if w.accuracy_high is None else w.accuracy_high, -w.answers)
    )
    return {"workers": weakest, "types": Counter(w.type for w in reports)}


async def worker(service: Service, request: Line) -> Any:
    name = text(request.worker, "worker")
    for report in await service.reporter.reports(_project(service, request)):
        if report.worker == name:
            return report
    raise InputError(f"worker {name!r} has not answered in this project")


async def export(service: Service, request: Line) -> AsyncIterator[bytes]:
    """JSON Lines: every item's label, or with `answers` the journal as a log."""
    if request.answers in (True, "true", "1", ""):
        for entry in service.journal.entries():
            yield log_lines(entry, None if request.project is None else _name(request))
            await asyncio.sleep(0)
        return
    method = _method(service, request)
    table = await asyncio.to_thread(label_table, [p.decided(method) for p in _projects(service, request)])
    for rows in table.iter_slices(LINES_AT_ONCE):
        yield rows.write_ndjson().encode()
        await asyncio.sleep(0)


async def watch(service: Service, request: Line) -> tuple[int, AsyncIterator[list[Notice]]]:
    """The id after which the notices start, and the notices."""
    project = None if request.project is None else _name(request)
    if request.after is None:
        now = service.publisher.settle()
        await service.flush()  # a client may resume only from an id that a crash cannot take back
        after = min(now, service.publisher.published)
    else:
        after = _whole(request.after, "after", 0, 2**62)
    stream = service.watch(after)

    async def of_project() -> AsyncIterator[list[Notice]]:
        async for notices in stream:
            if project in (None, notices[0].project):
                yield notices

    return after, of_project()


IMMEDIATE: dict[str, Callable[[Service, Line], Any]] = {
    "get": get,
    "explain": explain,
    "next": next_items,
    "alerts": alerts,
    "projects": projects,
    "stats": stats,
}
AWAITED: dict[str, Callable[[Service, Line], Awaitable[Any]]] = {
    "refit": refit,
    "uncertain": uncertain,
    "rejected": rejected,
    "workers": workers,
    "worker": worker,
}
