"""Against recorded bodies and a stand-in for the API. scripts/check_label_studio.py uses the real server."""

import copy
import inspect
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from stream_agg.errors import StorageError
from stream_agg.events import Event
from stream_agg_adapters import read
from stream_agg_adapters.feeds import label_studio_api

SECRET, TOKEN, PERSONAL = "hook-secret-0123456789", "legacy-token-abc", "eyJ.personal-token.abc"


class Studio:
    def __init__(self):
        self.project = {"id": 3, "created_at": "2020-01-01T00:00:00Z", "label_config": "<View/>"}
        self.tasks, self.polls, self.sent, self.access = {}, 0, 0, "first"
        self.meddle = lambda request, reply: reply
        self._now, self._last_id = datetime(2030, 1, 1, tzinfo=UTC), 0

    def touch(self, task):
        self._now += timedelta(seconds=1)
        self.tasks.setdefault(task, {"id": task, "annotations": []})["updated_at"] = self._now.isoformat()
        return self._now.isoformat()

    def annotate(self, task, worker, label, **more):
        self._last_id += 1
        self.touch(task)
        self.tasks[task]["annotations"].append({"id": self._last_id, "task": task, "completed_by": worker})
        return self.edit(self._last_id, label, **more)

    def edit(self, number, label, **more):
        annotation = self.find(number)
        for other in self.tasks[annotation["task"]]["annotations"] if more.get("ground_truth") else ():
            other["ground_truth"] = False
        result = [{"from_name": "q", "value": {"choices": label.split()}}] if label else []
        annotation.update(more, result=result, updated_at=self.touch(annotation["task"]))
        return {"action": "ANNOTATION_UPDATED", "annotation": dict(annotation), "project": self.project}

    def delete(self, number):
        annotation = self.find(number)
        self.tasks[annotation["task"]]["annotations"].remove(annotation)
        self.touch(annotation["task"])
        return {"action": "ANNOTATIONS_DELETED", "annotations": [{"id": number}], "project": self.project}

    def find(self, number):
        return next((a for t in self.tasks.values() for a in t["annotations"] if a["id"] == number), None)

    async def handle(self, request):
        if request.path == "/api/token/refresh/" and await request.json() == {"refresh": PERSONAL}:
            return web.json_response({"access": self.access})
        if request.headers.get("Authorization") not in (f"Token {TOKEN}", f"Bearer {self.access}"):
            return web.json_response({"status_code": 401, "detail": str(request.headers)}, status=401)
        kind, number = [*request.path.split("/")[2:], ""][:2]
        if kind == "tasks":
            found = self._list(request.query)
        else:
            found = self.project if kind == "projects" else self.find(int(number))
        found = self.meddle(request, copy.deepcopy(found))
        if inspect.isawaitable(found):
            found = await found
        if isinstance(found, web.Response):
            return found
        return web.json_response(found or {"status_code": 404}, status=200 if found else 404)

    def _list(self, given):
        query, tasks = json.loads(given["query"]), sorted(self.tasks.values(), key=lambda task: task["id"])
        for rule in query.get("filters", {}).get("items", ()):
            field, parse = (
                rule["filter"].split(":")[2],
                int if rule["type"] == "Number" else datetime.fromisoformat,
            )
            tasks = [task for task in tasks if parse(task[field]) > parse(rule["value"])]
        if query["ordering"] == ["-tasks:updated_at"]:
            self.polls += 1
            tasks.sort(key=lambda task: task["updated_at"], reverse=True)
        page = tasks[: int(given["page_size"])]
        self.sent += len(page) * ("fields" in given)
        return {"total": len(tasks), "tasks": page}


@pytest.fixture
async def studio(monkeypatch):
    monkeypatch.setattr(label_studio_api, "_PAGE_SIZE", 3)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    monkeypatch.setenv("LABEL_STUDIO_WEBHOOK_SECRET", SECRET)
    studio, app = Studio(), web.Application()
    app.router.add_route("*", "/{path:.*}", studio.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        studio.source = {"url": f"{server.make_url('/projects/3/data')}?tab=1", "poll_seconds": 0.01}
        studio.rarely = studio.source | {"poll_seconds": 3600}
        yield studio


async def polled(fed, studio):
    enough = studio.polls + 4
    await fed.until(lambda: studio.polls >= enough and fed.report["state"] == "connected")


async def hook(fed, body):
    status, _ = await fed.post("/hooks/label-studio/3", body, Authorization=f"Bearer {SECRET}")
    assert status in (200, 202)
    await fed.service.flush()


def held(fed):
    return {answer.split()[-1] for answer in fed.service.held("sentiment")}


def is_listing(request):
    return "fields" in request.query


async def test_recorded_webhooks_and_a_poll_end_equal_to_the_export(shared, studio, start):
    folder = shared / "exports/label_studio"
    bodies = [json.loads(line) for line in (folder / "webhooks.jsonl").read_text().splitlines()]
    studio.project = bodies[0]["project"]
    fed = await (await start(studio.rarely)).connected()
    for body in bodies[:15]:
        await hook(fed, body)
    exported = read(folder / "export.json").filter(op="answer").sort("time")
    expected = {}
    for row in exported.iter_rows(named=True):
        expected.setdefault(row["project"], []).append("{item} {worker} {label}".format(**row))
    numbers = set(exported.filter(project="sentiment")["id"])
    assert held(fed) ^ numbers == {"5", "9"}  # no webhook told of these
    studio.tasks = {task["id"]: task for task in json.loads((folder / "export.json").read_text())}
    fed = await (await start(studio.rarely)).connected()
    assert {project: fed.votes(project) for project in expected} == {
        p: sorted(v) for p, v in expected.items()
    }
    assert (len(fed.votes("sentiment")), held(fed)) == (8, numbers)
    truth = next(a for a in studio.tasks[1]["annotations"] if a["ground_truth"])
    assert [fed.service.gold("sentiment", "1")] == truth["result"][0]["value"]["choices"]
    for body in bodies[15:]:
        await hook(fed, body)
    assert len(fed.votes("sentiment")) == 5


async def test_polls_follow_every_change_also_across_downtime(studio, start):
    for task in range(1, 9):
        studio.annotate(task, 1, "a")
    fed = await (await start(studio.source)).connected()
    assert len(fed.votes("q")) == 8
    studio.edit(1, "b"), studio.delete(2), studio.tasks.pop(3), studio.annotate(9, 1, "a", was_cancelled=True)
    await fed.until(lambda: fed.votes("q") == ["1 1 b", *(f"{task} 1 a" for task in range(4, 9))])
    await start.stop()
    studio.edit(4, ""), studio.delete(5), studio.tasks.pop(6), studio.edit(7, "a", was_cancelled=True)
    studio.annotate(8, 1, "b")
    fed = await (await start(studio.source)).connected()
    assert fed.votes("q") == ["1 1 b", "8 1 b"]
    studio.delete(10)
    await fed.until(lambda: fed.votes("q") == ["1 1 b", "8 1 a"])  # the earlier annotation counts again
    seq = fed.service.engine.seq
    assert (await (await start(studio.source)).connected()).service.engine.seq == seq


async def test_a_poll_downloads_only_what_changed(studio, start):
    for task in range(1, 61):
        studio.annotate(task, 1, "a")
    fed = await start(studio.source)
    await polled(fed, studio)
    studio.edit(7, "b")
    await polled(fed, studio)
    await polled(fed, studio)
    assert "7 1 b" in fed.votes("q")
    assert studio.sent == 60 + 2


FAULTS = {
    "no tasks": lambda request, reply: reply | {"tasks": [], "total": 0},
    "a short page": lambda request, reply: reply | {"tasks": reply["tasks"][1:]},
    "no annotations": lambda request, reply: (
        reply | {"tasks": [t | {"annotations": []} for t in reply["tasks"]]}
    ),
    "no such key": lambda request, reply: (
        reply | {"tasks": [t | {"annotations": None} for t in reply["tasks"]]}
    ),
    "an error": lambda request, reply: web.Response(status=500),
    "a login page": lambda request, reply: web.Response(text="<html>"),
    "not found": lambda request, reply: None,
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_bad_listing_deletes_nothing(studio, start, fault):
    for task in range(1, 8):
        studio.annotate(task, 1, "a", ground_truth=True)
    seq = (await (await start(studio.source)).connected()).service.engine.seq
    studio.meddle = lambda request, reply: FAULTS[fault](request, reply) if is_listing(request) else reply
    fed = await start(studio.source)
    await fed.until(lambda: fed.report["state"] in ("connected", "retrying"))
    assert (len(fed.votes("q")), fed.service.engine.seq) == (7, seq)


@pytest.mark.parametrize("cause", ["a proxy", "the project is gone"])
async def test_only_label_studios_own_404_is_a_deletion(studio, start, cause):
    studio.annotate(1, 1, "a")
    await (await start(studio.source)).connected()
    studio.tasks.clear()

    def meddle(request, reply):
        if "annotations/" in request.path and cause != "a proxy":
            studio.project = None
        return web.Response(status=404) if "annotations/" in request.path and cause == "a proxy" else reply

    studio.meddle = meddle
    fed = await start(studio.source)
    await fed.until(lambda: fed.report["state"] == "retrying")
    assert fed.votes("q") == ["1 1 a"]


async def test_a_deletion_during_the_listing_hides_no_other_task(studio, start):
    for task in range(1, 8):
        studio.annotate(task, 1, "a")
    studio.meddle = lambda request, reply: (is_listing(request) and studio.tasks.pop(1, None), reply)[1]
    fed = await (await start(studio.rarely)).connected()
    assert {f"{task} 1 a" for task in range(2, 8)} <= set(fed.votes("q"))


async def test_a_stale_listing_undoes_no_webhook_and_a_late_webhook_no_listing(studio, start):
    early = [
        studio.annotate(1, 1, "a", ground_truth=True),
        studio.annotate(1, 2, "a"),
        studio.annotate(1, 3, "a"),
    ]
    fed = await (await start(studio.source)).connected()
    seen = []

    async def overtake(reply):
        await hook(fed, studio.edit(2, "b", ground_truth=True))
        for body in (studio.edit(2, "b", ground_truth=False), studio.delete(3), studio.annotate(1, 4, "c")):
            await hook(fed, body)
        studio.meddle = lambda _, later: (seen.append((fed.votes("q"), fed.service.gold("q", "1"))), later)[1]
        return reply

    studio.meddle = lambda request, reply: overtake(reply) if is_listing(request) else reply
    studio.touch(1)
    await fed.until(lambda: len(seen) > 10)
    for body in early:
        await hook(fed, body)
    seen.append((fed.votes("q"), fed.service.gold("q", "1")))
    assert all(state == (["1 1 a", "1 2 b", "1 4 c"], None) for state in seen)


async def test_the_feed_removes_only_its_own_gold(studio, start):
    for task in range(1, 6):
        studio.annotate(task, 1, "a", ground_truth=True)
    before = [Event("gold", "q", "1", label="b"), Event("gold", "q", "2", label="a")]
    fed = await (await start(studio.source, gold=before)).connected()
    assert [fed.service.gold("q", item) for item in "12345"] == list("baaaa")
    await fed.service.submit([Event("gold", "q", "3", label="a")], "test")
    await start.stop()
    for number in range(1, 6):
        studio.edit(number, "a", ground_truth=False)
    fed = await (await start(studio.source, gold=[Event("gold", "q", "4", label="a")])).connected()
    assert [fed.service.gold("q", item) for item in "12345"] == [*"baaa", None]
    studio.annotate(5, 2, "b", ground_truth=True)
    await fed.until(lambda: fed.service.gold("q", "5") == "b")
    studio.tasks.pop(5)
    await fed.until(lambda: fed.service.gold("q", "5") is None)


async def test_another_project_in_the_same_folder_takes_nothing_away(studio, start):
    studio.annotate(1, 1, "a")
    await (await start(studio.source)).connected()
    studio.project["created_at"] = "2021-01-01T00:00:00Z"
    studio.edit(1, "b")
    fed = await (await start(studio.source)).connected()
    assert (fed.votes("q"), fed.votes("3/q")) == (["1 1 a"], ["1 1 b"])


async def test_what_cannot_be_read_is_rejected_once_and_the_rest_counts(studio, start):
    (
        studio.annotate(1, None, "a"),
        studio.annotate(1, 2, "a b"),
        studio.annotate(1, 3, "a"),
        studio.annotate(1, 4, "a"),
    )
    fed = await (await start(studio.source, labels="a,b")).connected()
    studio.edit(4, "z")
    await polled(fed, studio)
    assert (fed.votes("q"), len(fed.rejections())) == (["1 3 a"], 3)
    assert (await (await start(studio.source)).connected()).votes("q") == ["1 3 a", "1 4 z"]


async def test_a_failed_write_is_made_up_for(studio, start, monkeypatch):
    fed = await (await start(studio.source)).connected()

    def full(*_):
        raise StorageError("not stored")

    with monkeypatch.context() as patch:
        patch.setattr(fed.service.journal, "commit", full)
        studio.annotate(1, 1, "a")
        await fed.until(lambda: fed.report["state"] == "retrying")
    await fed.until(lambda: fed.votes("q") == ["1 1 a"])


async def test_a_slow_disk_does_not_hold_up_the_webhooks_reply(studio, start, monkeypatch):
    fed, disk = await (await start(studio.rarely)).connected(), threading.Event()
    commit = fed.service.journal.commit
    monkeypatch.setattr(fed.service.journal, "commit", lambda *given: disk.wait(20) and commit(*given))
    status, _ = await fed.post(f"/hooks/label-studio/3?secret={SECRET}", studio.annotate(1, 1, "a"))
    assert (status, fed.votes("q")) == (202, [])
    disk.set()
    await fed.until(lambda: fed.votes("q") == ["1 1 a"])


async def test_a_personal_token_is_refreshed(studio, start, tmp_path):
    (tmp_path / "token").write_text(PERSONAL + "\n")
    fed = await (await start(studio.source | {"token_file": "token"})).connected()
    studio.access = "second"
    studio.annotate(1, 1, "a")
    await fed.until(lambda: fed.votes("q"))
    assert "retries" not in fed.report


async def test_secrets_stay_secret(studio, start, caplog):
    fed = await start(studio.source | {"token": "wrong-token-abc"})
    await fed.until(lambda: "refused the token" in fed.report.get("error", ""))
    assert "token-abc" not in fed.everything_shown()
    asked = []
    moved = {"Location": studio.source["url"].replace("projects", "elsewhere") + TOKEN}
    studio.meddle = lambda request, _: (asked.append(request.path), web.Response(status=302, headers=moved))[
        1
    ]
    fed = await start(studio.source)
    await fed.until(lambda: "redirects" in fed.report.get("error", ""))
    assert set(asked) == {"/api/projects/3/"}
    assert (await fed.post("/hooks/label-studio/3", {}, Authorization="Bearer " + "t" * 20))[0] == 401
    assert (await fed.post(f"/hooks/label-studio/3?secret={SECRET}", {"project": {"token": TOKEN}}))[0] == 400
    shown = fed.everything_shown() + caplog.text
    assert "token-abc" not in shown and SECRET not in shown
