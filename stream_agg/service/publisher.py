"""Decides when changes are announced, and hands the stored notices to watchers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable

from stream_agg.engine import Project
from stream_agg.errors import InputError
from stream_agg.results import Notice
from stream_agg.service.journal import Journal
from stream_agg.service.notices import Announcer, decode_block

log = logging.getLogger(__name__)

_MOST_TICKS_PUT_OFF = 10  # with nobody watching, changes to one item within this long become one notice


class Publisher:
    """A notice is published only once it is stored, so no crash gives its id to another."""

    def __init__(self, announcer: Announcer, journal: Journal, store: Callable[[], None]) -> None:
        """`store` asks for a commit, which takes the announcer's unstored notices along."""
        self.published = announcer.last
        self._announcer = announcer
        self._journal = journal
        self._store = store
        self._moved: dict[str, Project] = {}  # whose changes are still to be announced
        self._failing: set[str] = set()
        self._watchers = 0
        self._busy, self._ticks_put_off = False, 0
        self._news, self._motion = asyncio.Event(), asyncio.Event()

    def moved(self, project: Project) -> None:
        """Its changes are announced at once while someone is watching, and otherwise at a pause."""
        self._moved[project.name], self._busy = project, True
        if self._watchers:
            self._motion.set()

    def tick(self) -> None:
        self._ticks_put_off = self._ticks_put_off + 1 if self._busy else 0
        if self._ticks_put_off % _MOST_TICKS_PUT_OFF == 0:
            self._motion.set()
        self._busy = False
        if self._announcer.unstored:
            self._store()

    async def run(self) -> None:
        while True:
            await self._motion.wait()
            self._motion.clear()
            while self._moved:
                self._announce_some()
                if self._watchers and self._announcer.unstored:
                    self._store()
                await asyncio.sleep(0)

    def settle(self) -> int:
        """Announces every change so far, and returns the id of the last."""
        while self._moved:
            self._announce_some()
        return self._announcer.last

    def _announce_some(self) -> None:
        project = self._moved.pop(next(iter(self._moved)))
        try:
            if self._announcer.announce(project):
                self._moved[project.name] = project
        except Exception as error:  # a method may be anyone's code
            if project.name not in self._failing:
                log.warning("changes in project %r cannot be announced: %s", project.name, error)
            self._failing.add(project.name)

    def stored(self, blocks: int) -> None:
        """That many of the unstored blocks are now in the journal."""
        self.published = self._announcer.unstored[blocks - 1][0]
        del self._announcer.unstored[:blocks]
        self._news.set()
        self._news = asyncio.Event()

    def watch(self, after: int | None = None) -> AsyncIterator[list[Notice]]:
        """Notices later than `after`, by default from now on. Each watcher reads the journal at its own pace,
        so a slow one costs no memory and holds nobody up."""
        if after is not None and after > self.published:
            raise InputError(f"there is no notice {after} to go on after; the newest is {self.published}")
        return self._follow(self.settle() if after is None else after)

    async def _follow(self, after: int) -> AsyncIterator[list[Notice]]:
        self._watchers += 1
        self._motion.set()
        try:
            while True:
                while after >= self.published:
                    await self._news.wait()
                for block in map(decode_block, self._journal.notices(after)):
                    yield block.notices()[max(0, after + 1 - block.first) :]
                    after = block.last
                    await asyncio.sleep(0)
        finally:
            self._watchers -= 1
