"""Start-up: compile the kernels, then bring an engine to where the journal ends."""

import logging
from pathlib import Path

from stream_agg.engine import Engine, Settings
from stream_agg.engine.standings import Standings
from stream_agg.errors import StorageError
from stream_agg.events import Batch
from stream_agg.service import snapshots
from stream_agg.service.journal import Journal

log = logging.getLogger(__name__)


def warm_up(settings: Settings) -> None:
    """Runs every kind of event and query on a scratch project, so that none waits for the compiler later."""
    engine, name = Engine(Settings.of(settings.methods, repeats=settings.repeats)), "scratch"
    answers = Batch("answer", name, list("aabbcc"), list("uvuvuv"), list("xxyyxy"), [0.0] * 6, list("123456"))
    for batch in (
        answers,
        Batch("gold", name, ["a"], labels=["x"]),
        Batch("retract", name, ["c"], ["u"]),
        Batch("withdraw", name, ids=["6"]),
        Batch("ban", name, workers=["u"]),
        Batch("unban", name, workers=["u"]),
        Batch("answer", name, ["d"] * 100, list(map(str, range(100))), ["x"] * 100),
    ):
        project = engine.apply(batch, 0.0)
        for method in project.trackers:
            project.explain("a", method, 0)
        engine.refit()
    Standings(project).refresh()


def recover(folder: Path, journal: Journal, settings: Settings) -> tuple[Engine, int]:
    """The engine, and how many of its events came from the snapshot."""
    engine, covered = _from_snapshot(folder, journal, settings)
    restored, replayed = engine.seq, set()
    for entry in journal.entries(after=covered):
        for batch in entry.batches:
            replayed.add(engine.apply(batch, entry.received))
    # Fit the method that decides before anything is announced, or decisions would flicker at each restart.
    for project in replayed:
        if project.decider in project.schedules:
            engine.run([project.start_refit(project.decider, project.now)])
    return engine, restored


def _from_snapshot(folder: Path, journal: Journal, settings: Settings) -> tuple[Engine, int]:
    path = folder / snapshots.FILE_NAME
    if not path.exists():
        return Engine(settings), 0
    try:
        snapshot = snapshots.load(folder)
        if snapshot.entry > journal.last_id("entries"):
            raise StorageError(
                f"{journal.path} ends before {path.name} does, so answers are missing from it. Restore the "
                f"journal, or delete {path} to go on without them"
            )
        if (snapshot.fingerprint, snapshot.checksum) == (
            snapshots.fingerprint(settings),
            journal.checksum(snapshot.entry),
        ):
            engine = Engine(settings)
            engine.restore(snapshot.state)
            return engine, snapshot.entry
        log.info("%s was made with other settings or another release; rebuilding it from the journal", path)
    except StorageError:
        raise
    except Exception as error:  # damage takes too many forms to list
        log.warning("%s cannot be read (%s); rebuilding it from the journal", path, error)
    return Engine(settings), 0
