"""The one way in for events, whatever the transport.

Commit order: 1. validate, 2. journal, 3. sync, 4. apply, 5. acknowledge. Whatever arrives during one
commit shares the next.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from stream_agg import wire
from stream_agg.engine import Settings
from stream_agg.engine.refits import fit_here
from stream_agg.engine.warming import warm_up
from stream_agg.errors import StorageError
from stream_agg.events import DEFAULT_PROJECT, Event, text
from stream_agg.methods.contract import Fitter
from stream_agg.results import Estimate, Notice, Refusal
from stream_agg.service.journal import Entry, Journal
from stream_agg.service.publisher import Publisher
from stream_agg.service.recovery import Keeper
from stream_agg.service.refitter import Refitter
from stream_agg.service.reporter import Reporter
from stream_agg.service.submissions import Submission, changed_notes, rejected_rows, validate
from stream_agg.sources import Notes, Source

log = logging.getLogger(__name__)

LINES_AT_ONCE = 4_096  # handled before the event loop gets its turn again

_TICK = 0.1
_PROBE_SECONDS = 1


class _Commit(NamedTuple):
    group: list[Submission]
    received: float
    brings_news: bool  # a label or project, which the next group must be validated against
    writing: Future[None] | None
    has_entry: bool
    notices: int
    notes: dict[str, bytes | None]


class Service:
    """An engine, its journal, and the tasks that keep them going. Use it as `async with`."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        *,
        project: str = DEFAULT_PROJECT,
        token: str | None = None,
        fit: Fitter = fit_here,
    ) -> None:
        self.default_project = project
        self.token = token
        self.sources: Sequence[Source] = ()
        self.storage_error: str | None = None
        self.journal = Journal(folder)
        try:
            warm_up(settings)
            self._keeper = Keeper(self.journal, settings)
        except BaseException:
            self.journal.close()
            raise
        self.engine, self.announcer = self._keeper.engine, self._keeper.announcer
        self.rejected = self.journal.last_id("rejections")
        self.notes = self.journal.notes()
        self.identity = self.notes.pop("identity").hex()
        self._entries = self.journal.last_id("entries")
        self._queue: list[Submission] = []
        self._work = asyncio.Event()
        self._disk = ThreadPoolExecutor(1, "journal")
        self._closing = False
        self.publisher = Publisher(self.announcer, self.journal, self._work.set)
        self.refitter = Refitter(self.engine, fit, self.publisher.moved)
        self.reporter = Reporter()
        for recovered in self.engine.projects.values():
            self.publisher.moved(recovered)

    async def __aenter__(self) -> "Service":
        loops = self._commit_loop, self.publisher.run, self._tick_loop, self._upkeep_loop
        self.tasks = [asyncio.create_task(loop()) for loop in loops]
        return self

    async def __aexit__(self, *exception: object) -> None:
        committer, *others = self.tasks
        try:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
            self._closing = True
            self._work.set()
            await committer
            self.refitter.close()
            if not self.announcer.unstored and (snapshot := self._keeper.capture(self._entries)):
                await self._keeper.save(snapshot)
        finally:
            self._disk.shutdown()
            self.journal.close()

    def enqueue(
        self,
        parcel: wire.Parcel,
        origin: str,
        then: Callable[[Submission], None] | None = None,
        notes: Notes | None = None,
    ) -> Submission:
        """A caller awaits `done` before it reads much more, which is how a fast producer is slowed."""
        submission = Submission(parcel, origin, asyncio.get_running_loop().create_future(), then, notes)
        self._queue.append(submission)
        self._work.set()
        return submission

    async def flush(self) -> None:
        """Waits for a commit, which stores the notices so far if it can."""
        await self.enqueue(wire.Parcel((), 1), "").done

    async def submit_lines(
        self, lines: Sequence[bytes], origin: str, project: object = None, notes: Notes | None = None
    ) -> list[Refusal]:
        """`project` is that of the lines that name none. Lines that come with `notes` share one commit."""
        refusals, default = [], self.default_project if project is None else text(project, "project")
        starts = range(0, len(lines), LINES_AT_ONCE)
        for start, stop in [(0, None)] if notes else [(start, start + LINES_AT_ONCE) for start in starts]:
            raw = lines[start:stop]
            decoded = [line if line.op != "sync" else wire.Line(wire.BLANK) for line in wire.decode(raw)]
            refusals += await self._submit(wire.parcel(raw, decoded, start + 1, default), origin, notes)
        return refusals

    async def submit(self, events: Sequence[Event], origin: str, notes: Notes | None = None) -> list[Refusal]:
        return await self.submit_lines(list(map(msgspec.json.encode, events)), origin, notes=notes)

    async def reject(self, reason: str, raw: bytes, origin: str) -> None:
        await self._submit(wire.Parcel([raw], 1, refusals=[Refusal(reason, 1)]), origin)

    async def _submit(self, parcel: wire.Parcel, origin: str, notes: Notes | None = None) -> list[Refusal]:
        submission = self.enqueue(parcel, origin, notes=notes)
        await submission.done
        if submission.failure:
            raise StorageError(f"lines from {parcel.first} on were {submission.failure}")
        return parcel.refusals

    async def _commit_loop(self) -> None:
        """Under load, a group is written while the one before it is applied."""
        stored: _Commit | None = None
        while (
            stored or not self._closing or self._queue or (self.announcer.unstored and not self.storage_error)
        ):
            if stored and (stored.brings_news or not self._queue):
                self._apply(stored)
                stored = None
                continue
            await self._work.wait()  # set already if there is a queue
            if not self._closing:
                self._work.clear()
            commit = self._begin()
            if stored:
                self._apply(stored)
            await self._finish(stored := commit)

    def _begin(self) -> _Commit:
        """Validates whatever waits, and starts to write it. Notices ride along."""
        group, self._queue, screen, now = self._queue, [], self.engine.screen(), time.time()
        batches = validate(group, screen, self.engine.settings)
        self.rejected += sum(len(submission.parcel.refusals) for submission in group)
        row = (self._entries + 1, msgspec.msgpack.encode(Entry(now, batches))) if batches else None
        notices, notes = self.announcer.unstored.copy(), changed_notes(group, self.notes)
        content = row, notices, rejected_rows(group, self.rejected, now, self.token), notes
        writing = self._disk.submit(self.journal.commit, *content) if any(content) else None
        return _Commit(group, now, screen.brings_news, writing, bool(row), len(notices), notes)

    async def _finish(self, commit: _Commit) -> None:
        if commit.writing and (failure := await self._failure_of(commit.writing)):
            for submission in commit.group:
                if submission.parcel.batches or submission.notes:
                    submission.failure = failure
            return
        self._entries += commit.has_entry
        for name, note in commit.notes.items():
            if note is None:
                self.notes.pop(name, None)
            else:
                self.notes[name] = note
        if commit.notices:
            self.publisher.stored(commit.notices)

    def _apply(self, commit: _Commit) -> None:
        touched = {}
        for submission in commit.group:
            for batch, _ in () if submission.failure else submission.parcel.batches:
                touched[batch.project] = self.engine.apply(batch, commit.received)
            if submission.then:
                submission.then(submission)
            if not submission.done.done():
                submission.done.set_result(None)
        for project in touched.values():
            self.publisher.moved(project)
        self.refitter.start_due(touched.values())

    async def _failure_of(self, writing: Future[None]) -> str | None:
        try:
            await asyncio.wrap_future(writing)
        except StorageError as error:
            if not self.storage_error:
                log.error("new answers are %s", error)
            self.storage_error = str(error)
        else:
            if self.storage_error:
                log.info("the journal can be written again")
            self.storage_error = None
        return self.storage_error

    async def _tick_loop(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.refitter.tick()
            self.publisher.tick()

    async def _upkeep_loop(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self.storage_error:  # whoever heeds /healthz sends nothing that could show a recovery
                await self._failure_of(self._disk.submit(self.journal.probe))
            elif self._keeper.is_due(self._entries) and (snapshot := self._keeper.capture(self._entries)):
                await self.flush()
                if self.publisher.published >= snapshot.notice:
                    await self._keeper.save(snapshot)

    def estimate(self, project: str, item: str) -> Estimate:
        return self.engine.project(project).estimate(item, None, self.engine.seq)

    def projects(self) -> list[str]:
        return list(self.engine.projects)

    def held(self, project: str) -> dict[str, float]:
        return self.engine.project(project).ledger.named_answers()

    def gold(self, project: str, item: str) -> str | None:
        ledger = self.engine.project(project).ledger
        code = ledger.items.find(item)
        label = -1 if code is None else int(ledger.tables.items["gold"][code])
        return ledger.labels.names[label] if label >= 0 else None

    def last_notice(self) -> int:
        return self.publisher.published

    def watch(self, after: int | None = None) -> AsyncIterator[list[Notice]]:
        return self.publisher.watch(after)
