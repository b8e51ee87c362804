"""The journal: accepted events, notices, feeds' notes and the latest refused lines, in SQLite."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from stream_agg.errors import StorageError
from stream_agg.events import Batch
from stream_agg.limits import MAX_KEPT_REJECTIONS

FORMAT_VERSION = 1
FILE_NAME = "journal.sqlite"

# The last entry's id. SQLite takes a damaged write-ahead log for a shorter one; this shows the loss.
_HEAD = "journal.head"
_APPLICATION_ID = int.from_bytes(b"sagg")
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE entries (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE notices (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE rejections (
        id INTEGER PRIMARY KEY, received REAL, origin TEXT, line INTEGER, error TEXT, text TEXT
    );
    CREATE TABLE notes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    INSERT INTO notes VALUES ('identity', randomblob(16));
"""


class Entry(msgspec.Struct, array_like=True):
    """One group commit. Stored as MessagePack."""

    received: float
    batches: list[Batch]


class Rejected(NamedTuple):
    id: int
    received: float
    origin: str
    line: int
    error: str
    text: str


_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class JournalReader:
    """Checks the whole file first. It never writes, so a journal that it refuses stays as it was."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        if not self.path.is_file():
            raise StorageError(f"{self.path} does not exist")
        # Even a read-only connection leaves side files, unless it is told that there is no log to apply.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        with self._reading():
            self._database = self._connect(mode)
            try:
                self._check(self._database)
            except BaseException:
                self._database.close()
                raise

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self.path.resolve().as_uri()}?{mode}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(f"{self.path} cannot be read ({error}); it was left untouched") from None
        except (sqlite3.Error, msgspec.DecodeError, TypeError, UnicodeError) as error:
            raise StorageError(f"{self.path} is damaged ({error}); it was left untouched") from None

    def _check(self, database: sqlite3.Connection) -> None:
        head = self.path.with_name(_HEAD)
        noted = head.read_bytes().strip() if head.exists() else b""  # first, since a server may be writing
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise sqlite3.DatabaseError("it is not a stream-agg journal")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise StorageError(
                f"{self.path} has format version {version}, from a newer stream-agg; this one reads "
                f"version {FORMAT_VERSION}. It was left untouched"
            )
        if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))
        for table in ("entries", "notices"):
            for row, checksum, body in database.execute(f"SELECT id, checksum, body FROM {table}"):
                if crc32(body) != checksum:
                    raise sqlite3.DatabaseError(f"row {row} of its {table} fails its checksum")
        if not database.execute("SELECT count(*) = coalesce(max(id), 0) FROM entries").fetchone()[0]:
            raise sqlite3.DatabaseError("entries are missing")
        if noted.isdigit() and int(noted) > self.last_id("entries"):
            raise StorageError(
                f"{self.path} has lost its newest answers: it is an old copy, or {FILE_NAME}-wal is damaged "
                f"or missing. It was left untouched. Restore it, or delete {head} to go on without them"
            )

    def last_id(self, table: str) -> int:
        return int(self._fetch(f"SELECT coalesce(max(id), 0) FROM {table}")[0][0])

    def checksum(self, entry: int) -> int | None:
        return next((row[0] for row in self._fetch("SELECT checksum FROM entries WHERE id = ?", entry)), None)

    def entries(self, after: int = 0) -> Iterator[Entry]:
        """Up to the last one there is now."""
        for body in self._bodies("entries", after):
            with self._reading():
                entry = _decode_entry(body)
            yield entry

    def notices(self, after: int = 0) -> Iterator[bytes]:
        """The blocks that end with a notice later than `after`."""
        return self._bodies("notices", after)

    def notes(self) -> dict[str, bytes]:
        return dict(self._fetch("SELECT name, body FROM notes"))

    def rejections(self, count: int) -> list[Rejected]:
        """The newest, oldest first."""
        return [
            Rejected(*row) for row in self._fetch("SELECT * FROM rejections ORDER BY id DESC LIMIT ?", count)
        ][::-1]

    def _bodies(self, table: str, after: int) -> Iterator[bytes]:
        """In pages: a cursor left open for a slow reader would stop the log from being folded in."""
        last, query = (
            self.last_id(table),
            f"SELECT id, body FROM {table} WHERE id > ? AND id <= ? ORDER BY id LIMIT 8",
        )
        while rows := self._fetch(query, after, last):
            after = rows[-1][0]
            yield from (body for _, body in rows)

    def _fetch(self, query: str, *parameters: int) -> list[Any]:
        with self._reading():
            return self._database.execute(query, parameters).fetchall()

    def close(self) -> None:
        self._database.close()


class Journal(JournalReader):
    """Holds the folder's lock. `commit` may run on another thread than the reads."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"the data folder {folder} cannot be used: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system frees it however we end
            if not (folder / FILE_NAME).exists():
                self._create(folder)
            super().__init__(folder)
            self._database.close()
            self.path.chmod(0o600)  # a restored backup has neither this mode nor a write-ahead log
            self._writer, self._database = self._connect("mode=rw"), self._connect("mode=ro")
            self._writer.execute("PRAGMA journal_mode = WAL").fetchall()
            self._head = os.open(folder / _HEAD, os.O_WRONLY | os.O_CREAT, 0o600)
            self._writer.execute("PRAGMA synchronous = FULL")
            self._writer.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync does not reach the disk
        except (OSError, sqlite3.Error, StorageError) as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise StorageError(f"the data folder {folder} is in use by another server") from None
            raise (
                error if isinstance(error, StorageError) else StorageError(f"{folder / FILE_NAME}: {error}")
            ) from None

    def _create(self, folder: Path) -> None:
        """Under another name first, so that an empty or partial journal always means damage."""
        for trace in (f"{FILE_NAME}-wal", _HEAD):
            if (folder / trace).exists():
                raise StorageError(f"{folder / FILE_NAME} is missing, though {trace} is there; restore it")
        draft = folder / "journal.new"
        for leftover in folder.glob("journal.new*"):
            leftover.unlink()
        draft.touch(mode=0o600)  # SQLite gives its side files the same mode
        with closing(sqlite3.connect(draft)) as database:
            database.executescript(_SCHEMA)
        draft.rename(folder / FILE_NAME)
        os.fsync(self._lock)

    def commit(
        self,
        entry: tuple[int, bytes] | None,
        notices: Sequence[tuple[int, bytes]],
        rejections: Sequence[Rejected],
        notes: Mapping[str, bytes | None],
    ) -> None:
        """All or nothing, and on disk when it returns. A note of None is dropped."""
        rows = [("entries", entry)] if entry else []
        rows += [("notices", block) for block in notices]
        with self._writing():
            if len(rows) > 1 or rejections or notes:  # a lone statement commits itself, which is quicker
                self._writer.execute("BEGIN IMMEDIATE")
            for table, (row, body) in rows:
                self._writer.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", (row, crc32(body), body))
            for name, note in notes.items():
                if note is None:
                    self._writer.execute("DELETE FROM notes WHERE name = ?", (name,))
                else:
                    self._writer.execute("REPLACE INTO notes VALUES (?, ?)", (name, note))
            if rejections:
                self._writer.executemany("INSERT INTO rejections VALUES (?, ?, ?, ?, ?, ?)", rejections)
                self._writer.execute(
                    "DELETE FROM rejections WHERE id <= ?", (rejections[-1].id - MAX_KEPT_REJECTIONS,)
                )
        if entry:
            with suppress(OSError):  # it may lag, so it needs no sync either
                os.pwrite(self._head, b"%20d\n" % entry[0], 0)

    def probe(self) -> None:
        """Raises unless a write works. Folding the log in first lets its room be used again."""
        with self._writing():
            self._writer.execute("PRAGMA wal_checkpoint").fetchall()
            self._writer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._writer:  # SQLite may or may not roll back by itself after a failed write
                yield
        except sqlite3.Error as error:
            raise StorageError(f"not stored, because the journal cannot be written: {error}") from None

    def close(self) -> None:
        super().close()
        self._writer.close()  # last, so that it folds the log into the main file
        os.close(self._head)
        os.close(self._lock)


def log_lines(entry: Entry, project: str | None = None) -> bytes:
    """An entry as lines of the protocol, with the time at which each was received."""
    ending = b',"received":%b}\n' % msgspec.json.encode(entry.received)
    events = [
        event for batch in entry.batches if project in (None, batch.project) for event in batch.events()
    ]
    return msgspec.json.Encoder().encode_lines(events).replace(b"}\n", ending)
