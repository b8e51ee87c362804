"""Start-up, and the snapshots that keep it short."""

import asyncio
import logging
import threading
from contextlib import suppress

from stream_agg.engine import Engine, Settings
from stream_agg.service import snapshots
from stream_agg.service.journal import Journal
from stream_agg.service.notices import Announcer

log = logging.getLogger(__name__)

_SNAPSHOT_EVENTS = 1_000_000  # or half of all, if that is more
_SNAPSHOT_COMMITS = 20_000  # a trickle is slower to replay than a flood


class Keeper:
    """Brings an engine and its announcer to where the journal ends, and later takes snapshots of them."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        self._path = journal.path.with_name(snapshots.FILE_NAME)
        self._fingerprint = snapshots.fingerprint(settings)
        self._saving = threading.Lock()  # a save goes on in its thread when its task is cancelled
        self.engine, self.announcer, self._entry = self._restored(settings)
        self._seq = self._saved_seq = self.engine.seq
        replayed = {
            self.engine.apply(batch, entry.received)
            for entry in journal.entries(after=self._entry)
            for batch in entry.batches
        }
        self.announcer.recall(journal.notices(after=self.announcer.last))
        # Fit the methods that notices rest on before any is sent, or decisions would flicker at each restart.
        for project in replayed:
            for method in project.schedules.keys() & {project.default, project.decider}:
                with suppress(Exception):  # noted in the schedule, and tried again later
                    self.engine.run([project.start_refit(method, project.now)])

    def _restored(self, settings: Settings) -> tuple[Engine, Announcer, int]:
        """With the last entry that they cover."""
        try:
            snapshot = snapshots.load(self._path)
            if (
                snapshot.fingerprint == self._fingerprint
                and snapshot.checksum == self._journal.checksum(snapshot.entry)
                and snapshot.notice <= self._journal.last_id("notices")
            ):
                engine = Engine(settings)
                engine.restore(snapshot.engine)
                announcer = Announcer(engine)
                announcer.restore(snapshot.notice, snapshot.announced)
                return engine, announcer, snapshot.entry
            log.info("%s is of other settings, or another release or journal; rebuilding it", self._path)
        except FileNotFoundError:
            pass
        except Exception as error:  # damage takes too many forms to list
            log.warning("%s cannot be read (%s); rebuilding it from the journal", self._path, error)
        engine = Engine(settings)
        return engine, Announcer(engine), 0

    def is_due(self, entry: int) -> bool:
        enough = max(_SNAPSHOT_EVENTS, self.engine.seq // 2)
        return self.engine.seq - self._seq >= enough or entry - self._entry >= _SNAPSHOT_COMMITS

    def capture(self, entry: int) -> snapshots.Snapshot | None:
        """The state after `entry`, unless that is saved already. Save it once its notices are stored."""
        self._seq, self._entry = self.engine.seq, entry
        if self.engine.seq == self._saved_seq:
            return None
        place = entry, self._journal.checksum(entry), self.announcer.last, self._fingerprint
        return snapshots.Snapshot(*place, self.engine.state(), self.announcer.state())

    async def save(self, snapshot: snapshots.Snapshot) -> None:
        def write() -> None:
            with self._saving:
                snapshots.save(self._path, snapshot)
                self._saved_seq = snapshot.engine["seq"]

        try:
            await asyncio.to_thread(write)
        except Exception as error:  # a full disk, or a method whose state is not plain values
            log.warning("no snapshot was saved (%s); the next start will take longer", error)
