import gzip
import json
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_agg.limits import MAX_BODY_BYTES, MAX_BODY_LINES
from support import answers


@pytest.fixture(params=["tcp", "tls"])
def door(request):
    return request.getfixturevalue(request.param)


def test_routes_answer_as_the_socket_does(door, project):
    item, worker = "img/1 {é}.png", "a?b"
    sent = [*answers("t a x; t b x; u a y"), {"item": item, "worker": worker, "label": "y"}]
    status, reply = door.http(f"/answers?project={project}", sent)
    assert (status, reply["ok"], reply["errors"]) == (200, True, [])
    assert door.http(f"/refit?project={project}", b"") == (200, {"ok": True})
    for path, request in {
        f"/items/{quote(item, safe='')}?method=md&": {"op": "get", "item": item, "method": "md"},
        "/items/t/votes?": {"op": "explain", "item": "t"},
        "/workers?": {"op": "workers"},
        "/workers?count=1&": {"op": "workers", "count": 1},
        f"/workers/{quote(worker)}?": {"op": "worker", "worker": worker},
        "/workers/b/next?count=2&": {"op": "next", "worker": "b", "count": 2},
        "/uncertain?": {"op": "uncertain"},
        "/alerts?": {"op": "alerts"},
        "/projects?": {"op": "projects"},
        "/rejected?": {"op": "rejected"},
    }.items():
        assert door.http(f"{path}project={project}") == (200, *door.talk({"project": project, **request}))
    assert door.http(f"/stats?project={project}")[1]["answers"] == 4
    for query, request in (("", {}), ("&answers=true", {"answers": True})):
        rows = map(json.loads, door.http(f"/export?project={project}{query}")[1].splitlines())
        assert list(rows) == door.talk({"op": "export", "project": project, **request})[:-1]


def test_bad_lines_are_named_and_the_rest_count(door, project):
    status, reply = door.http(f"/answers?project={project}", [*answers("t a x"), b"?", *answers("t b x")])
    assert (status, reply["rejected"], reply["errors"][0]["line"]) == (422, 1, 2)
    assert door.http(f"/items/t?project={project}")[1]["answers"] == 2


def test_bodies_as_programs_send_them(tcp, project):
    one, two, three, four = answers("t a x; t b x; t c x; t d x")
    path = f"/answers?project={project}"
    assert tcp.http(path, json.dumps([one, two], indent=2).encode())[0] == 200
    assert tcp.http(path, json.dumps(three, indent=2).encode("utf-8-sig"))[0] == 200
    assert tcp.http(path, gzip.compress(json.dumps(four).encode()), Content_Encoding="gzip")[0] == 200
    assert tcp.http(f"/items/t?project={project}")[1]["answers"] == 4


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/nothing", None, {}, 404, "Not Found"),
        ("/answers", None, {}, 405, "Not Allowed"),
        ("/items/t?method=glad", None, {}, 400, "not running"),
        ("/export?method=glad", None, {}, 400, "not running"),
        ("/events?after=x", None, {}, 400, "after must be"),
        ("/answers?project=", b"{}", {}, 400, "project is empty"),
        ("/answers", b"not gzip", {"Content-Encoding": "gzip"}, 400, "gzip"),
        ("/answers", b"", {"Content-Length": str(MAX_BODY_BYTES + 1)}, 413, "limit of 33,554,432 bytes"),
        ("/answers", "bomb", {"Content-Encoding": "gzip"}, 413, "limit of 33,554,432 bytes"),
        ("/answers", "lines", {}, 400, "limit of 1,000,000 lines"),
    ],
)
def test_errors_name_their_cause(tcp, path, body, headers, status, cause):
    if isinstance(body, str):
        body = (
            gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1) if body == "bomb" else b"?\n" * (MAX_BODY_LINES + 1)
        )
    found, reply = tcp.http(path, body, **headers)
    assert found == status
    assert cause in reply["error"]


def test_server_sent_events_resume(door, project):
    def frames(response):
        while line := response.readline():
            if line.startswith(b"data: "):
                yield json.loads(line[6:])

    with door.open(f"/events?project={project}") as stream:
        assert stream.headers.get_content_type() == "text/event-stream"
        door.http(f"/answers?project={project}", answers("t a x"))
        first = next(frames(stream))
    door.http(f"/answers?project={project}", answers("u a x"))
    with door.open(f"/events?project={project}", Last_Event_ID=first["id"]) as stream:
        assert (first["item"], next(frames(stream))["item"]) == ("t", "u")


def test_health_and_metrics(door, project):
    door.http(f"/answers?project={project}", answers("t a x"))
    families = text_string_to_metric_families(door.http("/metrics")[1])
    values = {sample.name: sample.value for family in families for sample in family.samples}
    stats = door.http("/stats")[1]
    assert values["stream_agg_answers"] == stats["answers"] > 0
    assert values["stream_agg_events_total"] == stats["seq"]
    assert values["stream_agg_journal_writable"] == 1
    assert door.http("/healthz", Authorization="") == (200, {"ok": True})
