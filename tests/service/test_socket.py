"""The line protocol, over TCP, a Unix socket and TLS."""

import json
import socket
import time

import pytest

from support import answers


@pytest.fixture
def talk(door, project):
    return lambda *lines: door.talk(
        *({"project": project, **line} if isinstance(line, dict) else line for line in lines)
    )


def get(item):
    return {"op": "get", "item": item, "method": "md"}


def test_every_event_is_seen_by_the_next_request(talk):
    steps = [
        ({"item": "t", "worker": "a", "label": "x", "id": 1}, "x", 1),
        ({"item": "t", "worker": "a", "label": "y", "id": "1"}, "x", 1),
        ({"item": " t ", "worker": "a", "label": "y", "id": 2, "mine": [1]}, "y", 1),
        ({"op": "ban", "worker": "a"}, None, 0),
        ({"op": "unban", "worker": "a"}, "y", 1),
        ({"op": "gold", "item": "t", "label": "z"}, "z", 1),
        ({"op": "ungold", "item": "t"}, "y", 1),
        ({"op": "withdraw", "id": 2}, "x", 1),
        ({"op": "retract", "item": "t", "worker": "a"}, None, 0),
        ({"item": "t", "worker": "b", "label": "x", "time": "2024-05-01T10:00:00Z"}, "x", 1),
        ({"item": "t", "worker": "b", "label": "y", "time": 1_600_000_000}, "x", 1),
    ]
    replies = talk(*(line for event, _, _ in steps for line in (event, get("t"))))
    assert [(reply["label"], reply["answers"]) for reply in replies] == [step[1:] for step in steps]


def test_requests(talk, project):
    synced, refitted, estimate, unseen, explained, offered, doubtful, worker, workers, stats, found = talk(
        *answers("t a x; t b x; t c y; u a y"),
        {"op": "sync"},
        {"op": "refit"},
        get("t"),
        get("nowhere"),
        {"op": "explain", "item": "t"},
        {"op": "next", "worker": "b", "count": 5},
        {"op": "uncertain", "count": 1},
        {"op": "worker", "worker": "a"},
        {"op": "workers"},
        {"op": "stats"},
        {"op": "projects", "worker": "c"},
    )
    assert synced == {"ok": True, "seq": estimate["seq"]}
    assert refitted == {"ok": True}
    assert estimate == {
        "item": "t",
        "label": "x",
        "confidence": pytest.approx(2 / 3),
        "probabilities": pytest.approx({"x": 2 / 3, "y": 1 / 3}),
        "answers": 3,
        "status": "open",
        "tied": False,
        "method": "md",
        "seq": synced["seq"],
    }
    assert (unseen["label"], unseen["answers"]) == (None, 0)
    assert {vote["worker"]: vote["label"] for vote in explained["votes"]} == {"a": "x", "b": "x", "c": "y"}
    assert offered == {"items": ["u"]}
    assert len(doubtful["items"]) == 1
    assert worker["answers"] == 2
    assert [report["worker"] for report in workers["workers"]] == ["a", "b", "c"]
    assert (stats["answers"], stats["items"], stats["workers"], stats["status"]["open"]) == (4, 2, 3, 2)
    assert stats["methods"]["adaptive"]["unfitted"] == 0
    assert project in found["projects"]


def test_worker_reports_are_never_stale(talk):
    ask = {"op": "worker", "worker": "a"}
    replies = talk(*answers("t a x"), ask, *answers("u a x"), ask, {"op": "ban", "worker": "a"}, ask)
    assert [(reply["answers"], reply["banned"]) for reply in replies] == [(1, False), (2, False), (2, True)]


def test_export(talk):
    *labels, end = talk(*answers("u a y; t a x"), {"op": "export", "method": "md"})
    assert [(row["item"], row["label"]) for row in labels] == [("t", "x"), ("u", "y")]
    assert end == {"ok": True, "rows": 2}
    *events, end = talk({"op": "ban", "worker": "a"}, {"op": "export", "answers": True})
    assert [event.get("op", event.get("item")) for event in events] == ["u", "t", "ban"]
    assert all(abs(event["received"] - time.time()) < 600 for event in events)


BAD_LINES = [
    (b"t,a,x", "not one JSON object"),
    (b"[1]", "Expected `object`"),
    (b'{"item":"t"}{"item":"u"}', "trailing"),
    (b'{"item":"\xff","worker":"a","label":"x"}', "UTF-8"),
    (b'{"mine":' + b"[" * 30_000, "not one JSON object"),
    (b"x" * 65_537, "limit of 65,536 bytes"),
    (b"x" * 600_000, "limit of 65,536 bytes"),
    ({"item": "t", "worker": "a"}, "label is missing"),
    ({"item": " ", "worker": "a", "label": "x"}, "item is empty"),
    ({"item": "t", "worker": "a", "label": ["x"]}, "label"),
    ({"item": "t" * 1_025, "worker": "a", "label": "x"}, "limit of 1024"),
    ({"item": "t", "worker": "a", "label": "x", "time": "noon"}, "ISO 8601"),
    ({"item": "t", "worker": "a", "label": "X"}, "'X' may be another spelling of 'x'"),
    ({"op": "vote"}, "op 'vote' is not one of"),
    ({"op": "get"}, "item is missing"),
    ({"op": "get", "item": "t", "method": "glad"}, "'glad' is not running"),
    ({"op": "refit", "method": "glad"}, "'glad' is not running"),
    ({"op": "export", "method": "glad"}, "'glad' is not running"),
    ({"op": "next", "worker": "a", "count": -1}, "count must be"),
    ({"op": "worker", "worker": "nobody"}, "has not answered"),
    ({"op": "watch", "after": 10**12}, "no notice"),
]


def test_a_bad_line_gets_its_number_and_its_neighbours_count(talk):
    lines = []
    for n, (bad, _) in enumerate(BAD_LINES):
        lines += [{"item": "t", "worker": n, "label": "x"}, b" \r", bad]
    *errors, estimate = talk(*lines, get("t"))
    assert [error["line"] for error in errors] == list(range(4, len(lines) + 2, 3))
    for error, (_, cause) in zip(errors, BAD_LINES, strict=True):
        assert cause in error["error"]
    assert estimate["answers"] == len(BAD_LINES)


def test_refused_events_are_kept_with_their_reasons(talk):
    _, kept = talk(b'{"item":"t","worker":"a"}', {"op": "rejected", "count": 1})
    assert kept["rejected"][0].items() >= {"error": "label is missing", "line": 2, "origin": "socket"}.items()
    assert kept["rejected"][0]["text"] == '{"item":"t","worker":"a"}'


def test_bytes_may_come_one_by_one_from_a_windows_file(tcp, project):
    lines = [{"project": project, **line} for line in (*answers("é a ü"), get("é"))]
    data = "\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode("utf-8-sig")
    with tcp.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data:
            connection.send(bytes([byte]))
            time.sleep(0.001)
        connection.shutdown(socket.SHUT_WR)
        assert [json.loads(reply)["label"] for reply in connection.makefile("rb")] == ["ü"]


def test_watch_shares_a_connection_with_other_lines(door, project):
    lines = [{"op": "auth", "token": door.token}, {"op": "watch"}, *answers("t a x")]
    with door.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall("".join(json.dumps({"project": project, **x}) + "\n" for x in lines).encode())
        _, start, notice = (json.loads(replies.readline()) for _ in lines)
    assert notice["id"] > start["after"]
    assert notice.items() >= {"event": "label", "project": project, "item": "t", "label": "x"}.items()
