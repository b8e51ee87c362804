"""Zooniverse, Argilla and mapped JSON. The payloads follow the platforms' sources."""

import base64
import hmac
import json
import time

import pytest

from stream_agg_adapters.platforms.argilla import is_signed, signing_key

SECRET = base64.b64encode(b"a secret of some length\xfb\xef\xbe").decode()


class TestZooniverse:
    EXTRACT, REDUCE = (f"/hooks/zooniverse/{role}?secret={SECRET}" for role in ("extract", "reduce"))

    @staticmethod
    def classification(number, user, subject=9, workflow=7, **values):
        annotations = {task: [{"task": task, "value": value}] for task, value in values.items()}
        when = "2027-01-01T00:00:00.000Z"
        return {
            "id": number,
            "user_id": user,
            "subject_id": subject,
            "workflow_id": workflow,
            "created_at": when,
            "annotations": annotations,
        }

    @staticmethod
    def extract(number, user, data, subject=9):
        when = "2027-01-01T00:00:00.000Z"
        return {
            "classification_id": number,
            "user_id": user,
            "subject_id": subject,
            "workflow_id": 7,
            "classification_at": when,
            "extractor_key": "q",
            "data": data,
        }

    async def test_a_rule_can_retire_on_the_reduction(self, start):
        fed = await start({"type": "zooniverse", "secret": SECRET}, method="adaptive")
        extracts, done = [], []
        for user in range(12):
            for subject in range(1, 21):
                body = self.classification(subject * 100 + user, user, subject, T0=subject % 2)
                status, data = await fed.post(self.EXTRACT, body)
            extracts.append(self.extract(body["id"], user, data, 20))
            status, reduction = await fed.post(self.REDUCE, extracts)
            done.append(reduction["done"])
        assert (status, done[0], done[-1]) == (200, 0, 1)
        assert (reduction["T0_label"], reduction["answers"], reduction["finished"]) == ("0", 12, 1)
        assert reduction["confidence"] == reduction["T0_confidence"] > 0.95

    async def test_retries_count_once_and_workflows_and_anonymous_people_stay_apart(self, start):
        options = {"answers": {"T0": ["Yes", "No"], "T1": ["a", "b"]}, "multi_select": ["T1"]}
        fed = await start({"type": "zooniverse", "secret": SECRET} | options, repeats="all")
        for number, workflow in [(1, 7), (1, 7), (2, 7), (3, 8)]:
            await fed.post(
                self.EXTRACT, self.classification(number, None, 9, workflow, T0=0, T1=[1], T2=[0, 1], T3="hi")
            )
        assert fed.votes("7/T0") == ["9 not-logged-in-1 Yes", "9 not-logged-in-2 Yes"]
        assert fed.votes("8/T1:a") + fed.votes("8/T1:b") == ["9 not-logged-in-3 no", "9 not-logged-in-3 yes"]
        assert "'T2' has 2 answers" in fed.rejections()[0]
        assert "7/T3" not in fed.service.projects()

    async def test_a_reducer_alone_in_both_modes(self, start):
        fed = await start({"type": "zooniverse", "secret": SECRET})
        extracts = [
            self.extract(1, 1, {"0": 1}),
            self.extract(2, 2, {"0": 1}),
            self.extract(3, 3, {"blank": True}),
        ]
        await fed.post(self.REDUCE, extracts[:1])
        _, reply = await fed.post(self.REDUCE, {"extracts": extracts[1:2], "store": None})
        _, reply = await fed.post(self.REDUCE, {"extracts": extracts[2:], "store": reply["store"]})
        assert (set(reply), reply["data"]["q_label"], reply["data"]["answers"]) == ({"data", "store"}, "0", 2)
        assert await fed.post(self.REDUCE, []) == (204, None)
        assert (await fed.post(self.REDUCE, [extracts[0], self.extract(4, 1, {"1": 1}, 10)]))[0] == 400
        assert (await fed.post("/hooks/zooniverse/reduce?secret=guess", extracts))[0] == 401


class TestArgilla:
    @staticmethod
    def event(kind, second, status="submitted", user="ann", dataset="d1", **values):
        options = [{"value": "x"}, {"value": "y"}]
        types = {"q": "label_selection", "tags": "multi_label_selection", "stars": "rating", "why": "text"}
        questions = [
            {"name": name, "settings": {"type": kind, "options": options}} for name, kind in types.items()
        ]
        about = {"id": dataset, "name": "pets", "workspace": {"name": "lab"}, "questions": questions}
        record = {"id": f"r-{dataset}", "external_id": "t1", "dataset": about}
        values = {name: {"value": value} for name, value in values.items()} or None
        response = {
            "id": f"by-{user}",
            "status": status,
            "values": values,
            "record": record,
            "user": {"id": "u", "username": user},
        }
        data = record if kind.startswith("record") else response
        return {
            "type": kind,
            "version": 1,
            "timestamp": f"2027-01-01T00:00:{second:02}.000000Z",
            "data": data,
        }

    @staticmethod
    async def deliver(fed, event, age=0, secret=SECRET):
        body, sent = json.dumps(event).encode(), str(int(time.time() - age))
        digest = hmac.digest(base64.b64decode(secret), f"msg_1.{sent}.".encode() + body, "sha256")
        headers = {
            "webhook-id": "msg_1",
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,other v1,{base64.b64encode(digest).decode()}",
        }
        return (await fed.post("/hooks/argilla", body, **headers))[0]

    def test_the_reference_signature(self):
        signature = "v1,MyEpB/7QqtEWATX+hiUlwbl0dpjlpsct1SYCdxUnV+s="
        headers = {"webhook-id": "msg_1", "webhook-timestamp": "1700000000", "webhook-signature": signature}
        key = signing_key("whsec_ZXhhbXBsZS1zZWNyZXQ=")
        assert is_signed(key, headers, b'{"a": 1}', 1700000000)
        assert not is_signed(key, headers, b'{"a": 2}', 1700000000)

    async def test_only_a_fresh_right_signature_gets_in(self, start):
        fed, event = (
            await start({"type": "argilla", "secret": SECRET}),
            self.event("response.created", 1, q="x"),
        )
        statuses = [
            await self.deliver(fed, event, **how) for how in ({"age": 400}, {"age": -400}, {"secret": "AAAA"})
        ]
        assert [*statuses, (await fed.post("/hooks/argilla", event))[0]] == [401] * 4
        assert (fed.service.projects(), fed.report["webhooks_denied"]) == ([], 4)
        assert await self.deliver(fed, {"type": "dataset.created"}) == 200
        assert await self.deliver(fed, {"type": "response.created", "data": []}) == 400

    @pytest.mark.parametrize("order", [1, -1])
    async def test_any_order_and_retries_give_the_last_state(self, start, order):
        fed = await start({"type": "argilla", "secret": SECRET})
        events = [
            self.event("response.created", 1, "draft", q="y"),
            self.event("response.updated", 2, q="y", stars=3),
            self.event("response.updated", 3, q="x", tags=["y"], why="because"),
            self.event("response.created", 4, user="bob", q="x"),
            self.event("response.updated", 5, "discarded", "bob", q="x"),
            self.event("response.created", 6, user="cy", q="x"),
            self.event("response.deleted", 7, user="cy", q="x"),
        ]
        assert {await self.deliver(fed, event) for event in (events * 2)[::order]} == {200}
        assert {project: fed.votes(project) for project in fed.service.projects()} == {
            "pets/q": ["t1 ann x"],
            "pets/stars": [],
            "pets/tags:x": ["t1 ann no"],
            "pets/tags:y": ["t1 ann yes"],
        }

    async def test_a_deleted_record_stays_deleted_and_namesakes_stay_apart(self, start):
        fed = await start({"type": "argilla", "secret": SECRET})
        await self.deliver(fed, self.event("response.created", 1, q="x"))
        await self.deliver(fed, self.event("response.created", 1, dataset="d2", q="y"))
        await self.deliver(fed, self.event("record.deleted", 3))
        fed = await start({"type": "argilla", "secret": SECRET})
        await self.deliver(fed, self.event("response.created", 2, user="late", q="x"))
        assert (fed.votes("pets/q"), fed.votes("lab/pets/q")) == ([], ["t1 ann y"])


async def test_mapped_json(start):
    mapping = {
        "each": "data.votes",
        "where": {"final": True},
        "fields": {"item": "$.data.task", "worker": "user.name", "label": "picked.0", "id": "ref"},
    }
    fed = await start({"type": "webhook", "path": "/hooks/app", "secret": SECRET, "mapping": mapping})
    votes = [
        {"user": {"name": "ann"}, "picked": ["cat"], "final": True, "ref": 1},
        {"user": {"name": "bob"}, "picked": ["dog"], "final": False},
        {"user": {"name": "cy", "password": "hunter2"}, "picked": [], "final": True},
    ]
    body = {"data": {"task": 7, "votes": votes}}
    assert (await fed.post("/hooks/app", body))[0] == 401
    status, reply = await fed.post("/hooks/app", body, Authorization=f"Bearer {SECRET}")
    assert (status, reply["rejected"], fed.votes(), fed.report["filtered_out"]) == (200, 1, ["7 ann cat"], 1)
    for other in (b'{"data": {"key": "hunter2"}}', b"key=hunter2"):
        await fed.post(f"/hooks/app?secret={SECRET}", other)
    assert fed.rejections() == [
        "label is missing",
        "the message has no list at data.votes",
        "the message is not valid JSON",
    ]
    assert "hunter2" not in fed.everything_shown()


@pytest.mark.parametrize("path", ["zooniverse/extract", "zooniverse/reduce", "webhook"])
async def test_odd_bodies_get_an_answer_and_show_no_secret(start, path):
    fed = await start({"type": path.split("/")[0], "secret": SECRET})
    odd = [
        b"\xff",
        b"[" * 100_000,
        b"null",
        b"3",
        b"[[]]",
        b'{"workflow_id": 1, "annotations": 4}',
        SECRET.encode(),
    ]
    for body in odd:
        status, reply = await fed.post(f"/hooks/{path}?secret={SECRET}", body)
        assert status in (200, 204, 400), reply
    assert (fed.service.projects(), SECRET in fed.everything_shown()) == ([], False)
