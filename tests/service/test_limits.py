"""Stated limits, and clients that are too fast, too slow or silent."""

import json
import re
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from stream_agg import ServerError
from stream_agg.errors import UnreachableError
from stream_agg.limits import (
    MAX_CONNECTIONS,
    MAX_KEPT_REJECTIONS,
    MAX_LABELS,
    MAX_LINE_BYTES,
    MAX_PROJECTS,
    MAX_TEXT_LENGTH,
)
from stream_agg.service.ports import IDLE_SECONDS
from support import answers, eventually, require


def test_the_longest_line_and_id_are_taken(tcp, project):
    item = "é" * MAX_TEXT_LENGTH
    line = json.dumps({"project": project, "item": item, "worker": "a", "label": "x"}).encode()
    assert tcp.talk(line.ljust(MAX_LINE_BYTES)) == []
    assert tcp.client(project=project).get(item).answers == 1


def test_labels_projects_and_kept_rejections(serve):
    client = serve("--method", "md").client()
    client.send({"item": "t", "worker": n, "label": n} for n in range(MAX_LABELS + 1))
    with pytest.raises(ServerError, match=r"line 1001: .*limit of 1,000 labels in a project$"):
        client.sync()
    client.send({"op": "ban", "project": n, "worker": "a"} for n in range(MAX_PROJECTS))
    with pytest.raises(ServerError, match=r"'9999' is past the limit of 10,000 projects$"):
        client.sync()
    client.send([{"item": "t"}] * MAX_KEPT_REJECTIONS)
    kept = client.request("rejected", count=MAX_KEPT_REJECTIONS)["rejected"]
    assert [row["id"] for row in kept] == list(range(3, MAX_KEPT_REJECTIONS + 3))
    stats = client.stats()
    assert (stats["answers"], stats["rejected"]) == (MAX_LABELS, MAX_KEPT_REJECTIONS + 2)


def test_a_full_port_refuses_until_idle_connections_give_way(own):
    door = own("--method", "md")
    half_sent = {
        False: [b"", b'{"item":'],
        True: [b"", b"GET / HT", b"POST /answers HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"],
    }
    with ExitStack() as stack:
        watching, events = door.client().watch(), stack.enter_context(door.open("/events"))
        producer = stack.enter_context(door.client())
        producer.sync()
        began = time.monotonic()
        for http, starts in half_sent.items():
            for n in range(MAX_CONNECTIONS):
                stack.enter_context(door.connect(http)).sendall(starts[n % len(starts)])
        with pytest.raises(UnreachableError, match="limit of 256 connections"):
            door.client().stats()
        assert door.http("/healthz")[0] == 503
        assert time.monotonic() - began < IDLE_SECONDS, "too slow a machine to tell"

        time.sleep(IDLE_SECONDS + 0.5)
        assert stack.enter_context(door.client()).sync() == 0
        assert door.http("/healthz")[0] == 200
        producer.send(answers("t a x"))
        assert next(watching).item == "t"
        assert any(b'"item":"t"' in line for line in iter(events.readline, b""))


def test_closed_connections_free_their_places(door):
    for _ in range(MAX_CONNECTIONS + 10):
        assert door.talk() == []


def test_stalled_readers_cost_nothing_and_a_fast_producer_loses_nothing(own):
    door = own("--method", "md")
    status = Path(f"/proc/{door.server.process.pid}/status")
    require(status.exists(), "/proc")

    def megabytes():
        return int(re.search(r"VmRSS:\s+(\d+)", status.read_text())[1]) / 1024

    def flood(rounds):
        """Each round changes every label, which makes 2 MB of notices and no new item."""
        items = [f"{n:01000}" for n in range(2_000)]
        for n in range(rounds):
            client.learn_many(items, ["a"] * len(items), ["xy"[n % 2]] * len(items))
            client.sync()

    with ExitStack() as stack:
        client = stack.enter_context(door.client())
        flood(6)
        stalled = [stack.enter_context(door.connect(http)) for http in (False, False, False, True, True)]
        stalled[0].sendall(b'{"op":"watch","after":0}\n')
        stalled[1].sendall(b'{"op":"export","answers":true}\n')
        stalled[2].setblocking(False)
        with suppress(BlockingIOError):
            for _ in range(100):
                stalled[2].sendall(b'{"op":"get","item":"%b"}\n' % (b"t" * 1_000) * 1_000)
        for connection, path in zip(stalled[3:], (b"/events?after=0", b"/export?answers=1"), strict=True):
            connection.sendall(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)
        flood(10)
        before = megabytes()
        flood(40)
        assert megabytes() - before < 40  # of the 80 MB that each watcher is owed

        with door.connect() as producer:
            producer.sendall(b"".join(b'{"item":%d,"worker":"b","label":"x"}\n' % n for n in range(200_000)))
            producer.shutdown(socket.SHUT_WR)
            assert eventually(lambda: client.stats()["answers"] == 202_000)
        with stalled[0].makefile("rb") as late:
            late.readline()
            assert [json.loads(late.readline())["id"] for _ in range(20_000)] == list(range(1, 20_001))
        assert door.server.stop() == 0
