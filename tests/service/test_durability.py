"""Restarts, crashes and failed writes."""

import random
import resource
import runpy
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from stream_agg import ServerError
from support import ROOT, answers, cli, eventually, require


def notices(door):
    """All so far."""
    with door.client() as client:
        last = client.request("watch")["after"]
    stream = door.client().watch(after=0)
    return [next(stream) for _ in range(last)]


def test_kills_lose_and_double_nothing(tmp_path):
    assert runpy.run_path(str(ROOT / "scripts/kill_test.py"))["run"](4, 1, tmp_path) > 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_goes_on_as_an_unbroken_run_and_announces_done_once(own, settled, how):
    live = [{"item": "paid", "worker": worker, "label": "x", "id": worker} for worker in "abc"]
    first = own("--method", "adaptive", "--method", "md")
    assert first.talk(*settled, {"op": "refit"}, *answers("t a x; t b y"), *live[:2]) == [{"ok": True}]
    before = notices(first)
    first.server.stop(how)

    second = own("--method", "adaptive", "--method", "md")
    with second.client() as client:
        client.send([*answers("t c y"), *live])
        assert client.get("t", "md").probabilities == pytest.approx({"x": 1 / 3, "y": 2 / 3})
        assert client.get("paid").answers == 3
    after = notices(second)
    assert after[: len(before)] == before
    assert [notice.id for notice in after] == list(range(1, len(after) + 1))
    assert {notice.item for notice in after[len(before) :]} <= {"t"}
    assert [notice.status for notice in after if notice.item == "paid"] == [None, "done"]

    with second.client() as client:
        for worker in "bc":
            client.retract("paid", worker)
        client.sync()
        assert notices(second)[-1].status == "open"
        client.send(answers("paid d x; paid e x"))
    assert (notices(second)[-1].status, notices(second)[-1].repeat) == ("done", True)


def test_a_drift_is_announced_once(own):
    chance, first = random.Random(1), own()
    with first.client() as client:
        for item in range(600):
            truth = chance.choice("xy")
            turned = truth if item < 300 else chance.choice("xy")
            client.learn_many([item] * 5, "abcds", [truth] * 4 + [turned])
        client.refit()
    (drift,) = (notice for notice in notices(first) if notice.event == "drift")
    assert (drift.worker, drift.before > drift.after) == ("s", True)
    first.server.stop(signal.SIGKILL)
    for _ in ("from the journal", "from a snapshot"):
        again = own()
        again.client().refit()
        assert [notice for notice in notices(again) if notice.event == "drift"] == [drift]
        assert [alert["worker"] for alert in again.http("/alerts")[1]["alerts"]] == ["s"]
        again.server.stop()


def test_a_crash_goes_on_from_a_snapshot_taken_under_way(own):
    first = own("--method", "md")
    first.talk(
        b"\n".join(b'{"item":%d,"worker":%d,"label":"x"}' % divmod(n, 10_000) for n in range(1_000_000))
    )
    eventually((first.server.data / "snapshot.npz").exists)
    first.talk(*answers("late a y"))
    before = notices(first)
    first.server.stop(signal.SIGKILL)
    second = own("--method", "md")
    assert "rebuilding" not in "".join(second.server.log)
    assert second.client().stats()["answers"] == 1_000_001
    assert (notices(second), len(before)) == (before, 101)


def test_changed_settings_apply_to_the_past(serve):
    server = serve("--method", "md", "--labels", "cat,dog")
    server.talk(*answers("t a dog; t a cat; t b Cat"))
    server.stop()
    for options, shares, method in [
        (["--method", "md"], {"cat": 1, "dog": 0}, "md"),
        (["--method", "md", "--repeats", "first", "--labels", "CAT"], {"CAT": 0.5, "dog": 0.5}, "md"),
        (["--method", "hp", "--repeats", "all"], {"cat": 2 / 3, "dog": 1 / 3}, "hp"),
    ]:
        server = serve(*options)
        estimate = server.client().get("t")
        assert (estimate.probabilities, estimate.method) == (pytest.approx(shares), method)
        assert server.stop() == 0


def test_a_second_server_is_refused(tcp, unix, tmp_path):
    for place, cause in [
        (["--data", tcp.server.data, "--listen", "127.0.0.1:0"], "is in use by another server"),
        (["--data", tmp_path, "--listen", unix.server.address], "already in use"),
    ]:
        result = cli("serve", "--method", "md", *place)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert tcp.client().sync() >= 0
    assert unix.client().sync() >= 0


def test_sigterm_takes_in_what_was_sent_and_exits_0(own):
    door = own("--method", "md")
    with door.connect() as producer, door.connect(), door.open("/events"), door.connect(http=True):
        watching = door.client().watch()
        producer.sendall(b'{"op":"sync"}\n')
        assert producer.recv(100).startswith(b'{"ok":true')
        door.server.process.send_signal(signal.SIGSTOP)
        producer.sendall(b"".join(b'{"item":%d,"worker":"a","label":"x"}\n' % n for n in range(1_000)))
        producer.sendall(b'{"op":"sync"}\n')
        door.server.process.send_signal(signal.SIGTERM)
        assert door.server.stop(signal.SIGCONT) == 0
        assert producer.recv(100) == b'{"ok":true,"seq":1000}\n'
        watching.close()
    assert sorted(file.name for file in door.server.data.iterdir()) == [
        "journal.head",
        "journal.sqlite",
        "snapshot.npz",
    ]
    assert own("--method", "md").client().stats()["answers"] == 1_000


def test_a_failed_write_acknowledges_nothing_and_heals(own):
    require(hasattr(resource, "prlimit"), "prlimit")
    door = own("--method", "md", "--repeats", "all")

    def room(size):
        resource.prlimit(door.server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    client, batches = door.client(), 0
    room(300_000)
    with pytest.raises(ServerError, match="journal cannot be written") as failure:
        for batches in range(1_000):  # the write that fails is cut off in the middle
            client.send(
                [{"item": f"{batches}-{n}-{'.' * 1_000}", "worker": "a", "label": "x"} for n in range(9)]
            )
            client.sync()
    stored = 9 * (batches + 1) - len(failure.value.refused)
    assert stored > 0
    room(1)
    status, reply = door.http("/answers", answers("t a Y"))
    assert (status, "not stored" in reply["error"]) == (503, True)
    refused, unsynced, estimate = door.talk(*answers("t a Y"), {"op": "sync"}, {"op": "get", "item": "t"})
    assert ("not stored" in refused["error"], "send them again" in unsynced["error"]) == (True, True)
    assert estimate["answers"] == 0
    assert door.http("/healthz")[0] == 503
    assert client.stats()["answers"] == len(list(client.export(answers=True))) == stored

    room(resource.RLIM_INFINITY)
    eventually(lambda: door.http("/healthz")[0] == 200)
    client.send(answers("t a y"))  # the refused Y left no trace
    assert client.sync() == stored + 1
    room(1)
    assert door.server.stop() == 0
    assert own("--method", "md", "--repeats", "all").client().stats()["answers"] == stored + 1


def test_a_live_backup_restores(tcp, serve, tmp_path, project):
    tcp.http(f"/answers?project={project}", answers("t a x"))
    with closing(sqlite3.connect(tcp.server.data / "journal.sqlite")) as journal:
        journal.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    (tmp_path / "data").mkdir()
    shutil.copy(tmp_path / "backup", tmp_path / "data/journal.sqlite")
    assert serve("--method", "md").client(project=project).get("t").label == "x"
    assert (tmp_path / "data/journal.sqlite-wal").exists()
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "data").iterdir()} == {0o600}


MOODY = """
import time
from pathlib import Path
from stream_agg.methods import Fit, Method
from stream_agg.methods.steps import shares

class Moody(Method):
    name = "moody"

    def fit(self, votes, start):
        mood = Path(__file__).with_name("mood").read_text()
        if mood == "raise":
            raise ValueError("not today")
        time.sleep(600 if mood == "hang" else 0)
        return Fit(shares(votes), self.blank(votes.n_workers, votes.n_labels))

    def score(self, votes, params):
        return shares(votes)
"""


def test_a_method_that_fails_or_hangs_stops_nothing(serve, tmp_path):
    (tmp_path / "moody.py").write_text(MOODY)
    (tmp_path / "mood").write_text("raise")
    server = serve("--method", tmp_path / "moody.py")
    server.talk(*answers("t a x"))
    server.stop(signal.SIGKILL)
    server = serve("--method", tmp_path / "moody.py")
    with server.client() as client:
        with pytest.raises(ServerError, match=r"refit of moody failed.*not today"):
            client.refit()
        assert client.get("t").label == "x"
        assert client.stats()["methods"]["moody"]["error"] == "not today"
        (tmp_path / "mood").write_text("well")
        client.refit()
        assert client.stats()["methods"]["moody"]["error"] is None
        (tmp_path / "mood").write_text("hang")
        client.learn_many(range(200), ["a"] * 200, ["y"] * 200)
        eventually(lambda: client.stats()["methods"]["moody"]["refitting"])
        time.sleep(0.1)  # until the fit has read its mood
        assert client.get(7).label == "y"
    assert server.stop() == 0
