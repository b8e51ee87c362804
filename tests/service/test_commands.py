"""The commands that ask a running server."""

import csv
import json
import os
import random
import signal
import subprocess

import pytest

from support import COMMAND, answers, cli


def table(result):
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(result.stdout.splitlines(keepends=True)))


def test_query_ban_unban_workers_and_stats(tls, project):
    def run(*arguments):
        place = ["--connect", tls.server.address, "--tls-ca", tls.certificate, "--project", project]
        return cli(*arguments, *place, env=os.environ | {"STREAM_AGG_TOKEN": tls.token})

    def labels():
        return [json.loads(line)["label"] for line in run("query", "t", "u").stdout.splitlines()]

    assert "has no project" in run("query", "t").stderr
    with tls.client(project=project) as client:
        client.send(answers("t s y; u a x"))
    assert "'typo' has given no answer" in run("ban", "s", "typo").stderr
    assert labels() == [None, "x"]
    assert {row["worker"]: row["banned"] for row in table(run("workers"))} == {"a": "false", "s": "true"}
    assert run("unban", "s").returncode == 0
    assert labels() == ["y", "x"]
    assert json.loads(run("query", "t", "--explain").stdout)["votes"][0]["worker"] == "s"
    assert json.loads(run("stats").stdout)["answers"] == 2
    tls.talk(b"last words")
    assert json.loads(run("stats", "--rejected").stdout.splitlines()[-1])["text"] == "last words"
    refused = run("query", "t", "--method", "glad")
    assert (refused.returncode, refused.stderr[:35]) == (2, "error: method 'glad' is not running")


@pytest.mark.parametrize("command", ["query t", "watch", "workers", "export", "ban a", "stats"])
def test_no_server_is_a_plain_error(tmp_path, command):
    result = cli(*command.split(), "--connect", tmp_path / "nobody.sock")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: no reply from the server at")


def test_exported_answers_give_the_same_labels(serve, tmp_path):
    server, chance = serve("--method", "md", "--labels", "cat,NA,=1+1"), random.Random(1)
    connect = ("--connect", server.address)
    assert table(cli("export", "--answers", *connect)) == table(cli("workers", *connect)) == []
    events = [
        {
            "op": chance.choice(["answer"] * 30 + ["retract", "withdraw", "gold", "ungold", "ban", "unban"]),
            "project": chance.choice(["default", "other"]),
            "item": chance.choice(["007", "7", 'a,"b"', "é\nx", "-1", "'=x", *"cdefghijklmnop"]),
            "worker": chance.choice("uvwxyz"),
            "label": chance.choice(["cat", "Cat", "NA", "=1+1"]),
            "time": chance.choice([None, 1.7e9 + chance.random()]),
            "id": chance.choice([n, n, n // 2]),
        }
        for n in range(600)
    ]
    assert server.talk(*events, *events[:50]) == []
    live = table(cli("export", *connect))
    assert len(live) == 40
    for name in ("log.csv", "log.jsonl"):
        assert cli("export", "--answers", "--out", tmp_path / name, *connect).returncode == 0
        assert table(cli("aggregate", tmp_path / name, "--method", "md")) == live
    stored = table(cli("export", "--answers", "--data", server.data))
    named = [(row["project"], row["id"], row["time"]) for row in stored if row["op"] == "answer"]
    assert len(named) == len(set(named))
    server.stop()
    files = sorted(server.data.iterdir())
    assert table(cli("export", "--answers", "--data", server.data)) == stored
    assert sorted(server.data.iterdir()) == files
    replayed = cli("replay", tmp_path / "log.jsonl", "--method", "md", "--json")
    assert replayed.returncode == 0, replayed.stderr


def test_watch_misses_and_repeats_nothing_across_a_crash(serve, tmp_path):
    options = ("--method", "md", "--listen", tmp_path / "s")
    server = serve(*options)
    with server.client() as client:
        client.send(answers("before a x"))
    command = [*COMMAND, "watch", "--connect", server.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stderr.readline() == "watching after notice 1\n"
            for number, item in enumerate("tu", 2):
                if item == "u":
                    server.stop(signal.SIGKILL)
                    server = serve(*options)
                with server.client() as client:
                    client.learn_one(item, "a", "x")
                notice = json.loads(watch.stdout.readline())
                assert (notice["id"], notice["item"]) == (number, item)
        finally:
            watch.kill()
