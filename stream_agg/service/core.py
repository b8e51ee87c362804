"""The one way in for events, whatever the transport.

Commit order: 1. validate, 2. journal, 3. sync, 4. apply, 5. acknowledge. Whatever arrives during one
commit shares the next.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from stream_agg import wire
from stream_agg.engine import Project, Settings
from stream_agg.engine.refits import fit_here
from stream_agg.engine.screening import Screen
from stream_agg.errors import InputError, StorageError
from stream_agg.events import DEFAULT_PROJECT, Batch, Event, text
from stream_agg.limits import MAX_KEPT_REJECTIONS, MAX_TEXT_LENGTH
from stream_agg.methods.contract import Fitter
from stream_agg.results import Estimate, Notice, Refusal
from stream_agg.service import snapshots
from stream_agg.service.journal import Entry, Journal, Rejected
from stream_agg.service.notices import Announcer, decode_block
from stream_agg.service.recovery import recover, warm_up
from stream_agg.service.refitter import Refitter
from stream_agg.sources import Held, Source

log = logging.getLogger(__name__)

LINES_AT_ONCE = 4_096  # handled before the event loop gets its turn again

_TICK = 0.1
_SNAPSHOT_EVERY = 1_000_000  # events, or a quarter of all if that is more
_SNAPSHOT_ENTRIES = 50_000  # a trickle is slower to replay than a flood


@dataclass
class Submission:
    parcel: wire.Parcel
    origin: str
    done: asyncio.Future[None]
    then: Callable[["Submission"], None] | None = None  # runs right after it is applied, before any later one
    failure: str | None = None  # why its events were not stored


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
        self.last_received: float | None = None
        self.journal = Journal(folder)
        try:
            warm_up(settings)
            self.engine, self._snapshot_seq = recover(folder, self.journal, settings)
            self.announcer = Announcer(self.engine, self.journal.notices())
        except BaseException:
            self.journal.close()
            raise
        self.rejected = self.journal.last_id("rejections")
        self.published = self.announcer.last
        self.refitter = Refitter(self.engine, fit, self._note_moved)
        self._folder = folder
        self._entries = self._snapshot_entries = self.journal.last_id("entries")
        self._queue: list[Submission] = []
        self._moved = dict(self.engine.projects)  # whose changes are still to be announced
        self._watchers = 0
        self._work, self._news, self._motion = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._disk = ThreadPoolExecutor(1, "journal")
        self._closing = False

    async def __aenter__(self) -> "Service":
        self.tasks = [
            asyncio.create_task(loop()) for loop in (self._commit_loop, self._announce_loop, self._tick_loop)
        ]
        return self

    async def __aexit__(self, *exception: object) -> None:
        committer, *others = self.tasks
        for task in others:
            task.cancel()
        self._closing = True
        self._work.set()
        try:
            await committer
            await asyncio.wait(others)
            self.refitter.close()
            await self._snapshot()
        finally:
            self._disk.shutdown()
            self.journal.close()

    def enqueue(
        self, parcel: wire.Parcel, origin: str, then: Callable[[Submission], None] | None = None
    ) -> Submission:
        """A caller awaits `done` before it reads more, which is how a fast producer is slowed."""
        submission = Submission(parcel, origin, asyncio.get_running_loop().create_future(), then)
        self._queue.append(submission)
        self._work.set()
        return submission

    async def submit_lines(
        self, lines: Sequence[bytes], origin: str, project: object = None
    ) -> list[Refusal]:
        """`project` is that of the lines that name none."""
        refusals, default = [], self.default_project if project is None else text(project, "project")
        for start in range(0, len(lines), LINES_AT_ONCE):
            raw = lines[start : start + LINES_AT_ONCE]
            decoded = [line if line.op != "sync" else wire.Line(wire.BLANK) for line in wire.decode(raw)]
            refusals += await self._submit(wire.parcel(raw, decoded, start + 1, default), origin)
        return refusals

    async def submit(self, events: Sequence[Event], origin: str) -> list[Refusal]:
        return await self.submit_lines(list(map(msgspec.json.encode, events)), origin)

    async def reject(self, reason: str, raw: bytes, origin: str) -> None:
        await self._submit(wire.Parcel([raw], 1, refusals=[Refusal(reason, 1)]), origin)

    async def _submit(self, parcel: wire.Parcel, origin: str) -> list[Refusal]:
        submission = self.enqueue(parcel, origin)
        await submission.done
        if submission.failure:
            raise StorageError(submission.failure)
        return parcel.refusals

    async def _commit_loop(self) -> None:
        while not self._closing or self._queue or (self.announcer.unstored and not self.storage_error):
            await self._work.wait()
            if not self._closing:
                self._work.clear()
            group, self._queue = self._queue, []
            await self._commit(group)

    async def _commit(self, group: list[Submission]) -> None:
        screen, now = self.engine.screen(), time.time()
        for submission in group:
            _validate(submission.parcel, screen)
        batches = [batch for submission in group for batch, _ in submission.parcel.batches]
        failure = await self._store(Entry(now, batches), self._rejections(group, now))
        touched = {}
        for submission in group:
            if failure and submission.parcel.batches:
                submission.failure = failure
            for batch, _ in () if failure else submission.parcel.batches:
                touched[batch.project] = self.engine.apply(batch, now)
                self._moved[batch.project], self.last_received = touched[batch.project], now
            if submission.then:
                submission.then(submission)
            if not submission.done.done():
                submission.done.set_result(None)
        self.refitter.start_due(touched.values())
        if self._watchers:
            self._motion.set()

    async def _store(self, entry: Entry, rejections: list[Rejected]) -> str | None:
        """Why it failed, if it did. Notices ride along, and are published only once they are stored."""
        row = (self._entries + 1, msgspec.msgpack.encode(entry)) if entry.batches else None
        notices = self.announcer.unstored.copy()
        if not (row or notices or rejections):
            return None
        try:
            await asyncio.wrap_future(self._disk.submit(self.journal.commit, row, notices, rejections))
        except StorageError as error:
            if not self.storage_error:
                log.error("new answers are %s", error)
            self.storage_error = str(error)
            return self.storage_error
        if self.storage_error:
            log.info("the journal can be written again")
        self.storage_error = None
        self._entries += bool(row)
        if notices:
            del self.announcer.unstored[: len(notices)]
            self.published = notices[-1][0]
            self._news.set()
            self._news = asyncio.Event()
        return None

    def _rejections(self, group: list[Submission], now: float) -> list[Rejected]:
        refused = [(submission, refusal) for submission in group for refusal in submission.parcel.refusals]
        self.rejected += len(refused)
        kept = refused[-MAX_KEPT_REJECTIONS:]
        rows = []
        for number, (submission, refusal) in enumerate(kept, self.rejected - len(kept) + 1):
            raw = submission.parcel.raw[refusal.line - submission.parcel.first]
            if self.token:
                raw = raw.replace(self.token.encode(), b"[token]")
            shown = raw[:MAX_TEXT_LENGTH].decode(errors="replace")
            rows.append(Rejected(number, now, submission.origin, refusal.line, refusal.error, shown))
        return rows

    def _note_moved(self, project: Project) -> None:
        self._moved[project.name] = project
        self._motion.set()

    async def _announce_loop(self) -> None:
        """At once while someone is watching, and otherwise at each tick."""
        while True:
            await self._motion.wait()
            self._motion.clear()
            while self._moved:
                project = self._moved.pop(next(iter(self._moved)))
                try:
                    if self.announcer.announce(project):
                        self._moved[project.name] = project
                except Exception as error:  # a method may be anyone's code
                    log.warning("changes in project %r cannot be announced: %s", project.name, error)
                if self._watchers and self.announcer.unstored:
                    self._work.set()
                await asyncio.sleep(0)

    async def _tick_loop(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.refitter.tick()
            self._motion.set()
            if self.announcer.unstored:
                self._work.set()
            behind = self.engine.seq - self._snapshot_seq
            enough = max(_SNAPSHOT_EVERY, self.engine.seq // 4)
            if behind >= enough or self._entries - self._snapshot_entries >= _SNAPSHOT_ENTRIES:
                await self._snapshot()

    async def _snapshot(self) -> None:
        if self.engine.seq == self._snapshot_seq:
            return
        self._snapshot_seq, self._snapshot_entries = self.engine.seq, self._entries
        place = (
            self._entries,
            self.journal.checksum(self._entries),
            snapshots.fingerprint(self.engine.settings),
        )
        saving = asyncio.ensure_future(
            asyncio.to_thread(snapshots.save, self._folder, snapshots.Snapshot(*place, self.engine.state()))
        )
        try:
            await asyncio.shield(saving)
        except OSError as error:
            log.warning("no snapshot was saved (%s); the next start will take longer", error.strerror)
        finally:
            with suppress(OSError):
                await saving  # also when cancelled, so that two never write at once

    def estimate(self, project: str, item: str) -> Estimate:
        return self.engine.project(project).estimate(item, None, self.engine.seq)

    def projects(self) -> list[str]:
        return list(self.engine.projects)

    def held(self, project: str) -> Held:
        ledger = self.engine.project(project).ledger
        gold = ledger.tables.items["gold"]
        items = np.flatnonzero(gold >= 0).astype(np.int32)
        labels = [ledger.labels.names[label] for label in gold[items]]
        return Held(ledger.named_answers(), dict(zip(ledger.items.decode(items), labels, strict=True)))

    def watch(self, after: int | None = None) -> AsyncIterator[list[Notice]]:
        """Notices later than `after`, by default from now on. Each watcher reads the journal at its own pace,
        so a slow one costs no memory and holds nobody up."""
        if after is not None and after > self.published:
            raise InputError(f"there is no notice {after} to go on after; the newest is {self.published}")
        if after is None:
            for project in list(self._moved.values()):
                self.announcer.standings(project)
        return self._follow(self.announcer.last if after is None else after)

    async def _follow(self, after: int) -> AsyncIterator[list[Notice]]:
        self._watchers += 1
        try:
            while True:
                while after >= self.published:
                    await self._news.wait()
                for block in map(decode_block, self.journal.notices(after)):
                    yield block.notices()[max(0, after + 1 - block.first) :]
                    after = block.last
                    await asyncio.sleep(0)
        finally:
            self._watchers -= 1


def _validate(parcel: wire.Parcel, screen: Screen) -> None:
    accepted: list[tuple[Batch, Sequence[int]]] = []
    for batch, places in parcel.batches:
        if rejections := dict(screen.rejections(batch)):
            for position, reason in rejections.items():
                parcel.refuse(places[position], reason)
            kept = [position for position in range(len(batch)) if position not in rejections]
            batch, places = batch.take(kept), [places[position] for position in kept]
        if places:
            accepted.append((batch, places))
    parcel.batches = accepted
    parcel.refusals.sort(key=lambda refusal: refusal.line)
