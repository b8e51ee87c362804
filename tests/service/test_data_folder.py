"""`version-1` was written by a server, from invented answers. Every release must open it as it is."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stream_agg.errors import StorageError
from stream_agg.service.journal import Journal
from support import answers, cli

FIXTURE = Path(__file__).with_name("version-1")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_text(encoding="utf-8"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "data")


def contents(folder):
    """The -shm file is only SQLite's index of the log."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[data.index(at) if isinstance(at, bytes) else at] ^= 1
    file.write_bytes(data)


def run_sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(statement)


def test_version_1_opens_whatever_its_snapshot_holds(serve, folder):
    snapshot = folder / "snapshot.npz"
    for change, rebuilt in [
        (lambda: None, None),
        (lambda: None, False),
        (lambda: flip(snapshot, snapshot.stat().st_size // 2), True),
        (lambda: snapshot.write_bytes(snapshot.read_bytes()[:100]), True),
    ]:
        change()
        server = serve("--method", "adaptive", "--method", "md")
        assert rebuilt in (None, "rebuilding" in "".join(server.log))
        with server.client() as client:
            labels = [
                [row[key] for key in ("project", "item", "label", "answers")] for row in client.export("md")
            ]
            assert labels == EXPECTED["labels"]
            assert list(client.export(answers=True)) == EXPECTED["events"]
            assert client.request("rejected")["rejected"] == EXPECTED["rejected"]
            for notice, expected in zip(client.watch(after=0), EXPECTED["notices"], strict=False):
                assert {key: getattr(notice, key) for key in expected} == expected
                if expected is EXPECTED["notices"][-1]:
                    break
        assert server.stop() == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(b""), "not a stream-agg journal"),
        (lambda file: file.write_bytes(b"item,worker,label\n" * 300), "damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4096]), "damaged"),
        (lambda file: flip(file, b"heron"), "fails its checksum"),
        (lambda file: run_sql(file, "DELETE FROM entries WHERE id = 2"), "entries are missing"),
        (lambda file: run_sql(file, "DELETE FROM entries WHERE id > 2"), "lost its newest answers"),
        (lambda file: run_sql(file, "PRAGMA user_version = 2"), "version 2, from a newer stream-agg"),
        (lambda file: file.unlink(), "is missing"),
    ],
)
def test_a_damaged_or_newer_journal_is_refused_and_left_untouched(folder, damage, cause):
    damage(folder / "journal.sqlite")
    before = contents(folder)
    with pytest.raises(StorageError, match=f"journal.sqlite.*{cause}"):
        Journal(folder)
    assert contents(folder) == before


def test_a_damaged_log_is_not_taken_for_a_shorter_one(serve):
    server = serve("--method", "md")
    server.talk(*answers("heron a x"))
    server.stop(signal.SIGKILL)
    flip(server.data / "journal.sqlite-wal", b"heron")
    before = contents(server.data)
    result = cli("serve", "--listen", "127.0.0.1:0", "--data", server.data)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {server.data}/journal.sqlite has lost its newest answers")
    assert contents(server.data) == before
