import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import threading

import aiomqtt
import pytest

from stream_agg.errors import InputError, ServerError, StorageError, UnreachableError
from stream_agg.events import Event
from stream_agg_adapters.feeds import mqtt
from stream_agg_adapters.feeds.mqtt_link import Link
from support import eventually, program

VERSIONS = pytest.mark.parametrize("query", ["", "?version=5"])


def answer(item, worker="w", label="cat"):
    return json.dumps({"item": item, "worker": worker, "label": label}).encode()


async def send(url, *messages):
    async def each():
        for message in messages:
            yield message

    await mqtt.publish(url, each())


async def send_plainly(broker, topic, *messages, **options):
    async with aiomqtt.Client("127.0.0.1", broker.port) as client:
        for message in messages:
            await client.publish(topic, message, **options)


class Relay:
    """Passes connections on to a broker, and can cut them."""

    def __init__(self, port):
        self._target, self._open = ("127.0.0.1", port), []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(self._target)
                self._open += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        while self._open:
            with contextlib.suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)


def test_five_kills_and_a_dropped_connection_lose_and_double_nothing(mosquitto, serve):
    """With no ids and `--repeats all`, only the receipts stand between a redelivery and a second vote."""
    broker, part = mosquitto(), 5_000
    relay = Relay(broker.port)
    arguments = "--source", f"{relay.url}/answers/#", "--method", "md", "--repeats", "all"

    def stats():
        return server.talk({"op": "stats"})[0]

    server = serve(*arguments)
    eventually(lambda: stats()["sources"][0]["state"] == "connected")
    for fault in range(6):
        messages = [answer(f"t{n}", f"w{n % 50}") for n in range(fault * part, (fault + 1) * part)]
        publisher = threading.Thread(target=asyncio.run, args=[send(f"{broker.url}/answers/a", *messages)])
        publisher.start()
        eventually(lambda: stats()["answers"] > fault * part + 300)  # noqa: B023
        if fault == 3:
            relay.cut()
            eventually(lambda: stats()["sources"][0].get("retries"))
        else:
            server.stop(signal.SIGKILL)
            server = serve(*arguments)
        publisher.join()
    asyncio.run(send(f"{broker.url}/answers/a", b"the end"))
    eventually(lambda: stats()["rejected"])
    assert (stats()["answers"], stats()["items"], stats()["seq"]) == (30_000, 30_000, 30_000)
    relay.listener.close()


@VERSIONS
async def test_a_redelivery_neither_counts_again_nor_undoes_a_retraction(
    mosquitto, start, monkeypatch, query
):
    broker = mosquitto()
    fed = await (await start(f"{broker.url}/a{query}", repeats="all")).connected()
    with monkeypatch.context() as patch:
        patch.setattr(Link, "acknowledge", lambda *_: None)
        await send(f"{broker.url}/a", answer("t1"), answer("t2"))
        await fed.until(lambda: len(fed.votes()) == 2)
        await fed.service.submit([Event("retract", item="t1", worker="w")], "test")
        await start.stop()
    await send(f"{broker.url}/a", answer("t2"))  # the same text, but a message of its own
    fed = await start(f"{broker.url}/a{query}", repeats="all")
    await fed.until(lambda: fed.report["messages"])
    assert (fed.votes(), fed.report["redelivered"]) == (["t2 w cat", "t2 w cat"], 2)


@VERSIONS
async def test_a_retained_message_counts_once(mosquitto, start, query):
    broker = mosquitto()
    await send_plainly(broker, "a/1", answer("t1"), qos=1, retain=True)
    fed = await start(f"{broker.url}/a/#{query}")
    await fed.until(fed.votes)
    await fed.service.submit([Event("retract", item="t1", worker="w")], "test")
    for worker, topic in enumerate(["a/#", "a/+"]):
        fed = await (await start(f"{broker.url}/{topic}{query}")).connected()
        await send(f"{broker.url}/a/2", answer("t2", worker))
        await fed.until(lambda: f"t2 {worker} cat" in fed.votes())  # noqa: B023
        assert "t1 w cat" not in fed.votes()


async def test_a_retained_message_that_was_not_stored_is_taken_later(mosquitto, start, monkeypatch):
    broker = mosquitto()
    await send_plainly(broker, "a", answer("t1"), qos=1, retain=True)

    async def full(*_):
        raise StorageError("not stored")

    with monkeypatch.context() as patch:
        patch.setattr(mqtt.MqttSource, "_store", full)
        fed = await start(f"{broker.url}/a", repeats="all")
        await fed.until(lambda: fed.report["state"] == "retrying")
    await fed.connected()
    await send(f"{broker.url}/a", answer("t2"))
    await fed.until(lambda: "t2 w cat" in fed.votes())
    assert fed.votes() == ["t1 w cat", "t2 w cat"]


async def test_nothing_is_acknowledged_while_the_journal_fails(mosquitto, start, monkeypatch):
    broker = mosquitto()
    fed = await (await start(f"{broker.url}/a")).connected()

    def full(*_):
        raise StorageError("not stored: the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(fed.service.journal, "commit", full)
        await send(f"{broker.url}/a", answer("t1"))
        await fed.until(lambda: "disk is full" in (fed.report["error"] or ""))
        assert fed.votes() == []
    await fed.until(lambda: fed.votes() == ["t1 w cat"])


async def test_bad_messages_are_kept_and_not_redelivered(mosquitto, start):
    broker = mosquitto()
    fed = await (await start({"url": f"{broker.url}/a", "project": "pets"})).connected()
    await send(
        f"{broker.url}/a", b"\xff", b"", answer("t1") + b"\n{\n" + answer("t2"), b"[%b]" % answer("t3")
    )
    await fed.until(lambda: len(fed.votes("pets")) == 3)
    fed = await (await start(f"{broker.url}/a")).connected()
    await send(f"{broker.url}/a", answer("t4"))
    await fed.until(fed.votes)
    assert (len(fed.rejections()), fed.report["messages"], fed.report["redelivered"]) == (2, 1, 0)


async def test_two_servers_each_get_every_message(mosquitto, start, serve, tmp_path):
    broker = mosquitto()
    other = serve("--source", f"{broker.url}/a", "--method", "md", data=tmp_path / "other")
    eventually(lambda: other.talk({"op": "stats"})[0]["sources"][0]["state"] == "connected")
    fed = await (await start(f"{broker.url}/a")).connected()
    await send(f"{broker.url}/a", answer("t1"))
    await fed.until(lambda: fed.votes() and other.talk({"op": "stats"})[0]["answers"] == 1)
    assert "retries" not in fed.report


async def test_a_broker_that_lost_the_session_is_reported(mosquitto, start):
    broker = mosquitto()
    fed = await (await start(f"{broker.url}/a")).connected()
    broker.stop()
    await fed.until(lambda: fed.report["state"] == "retrying")
    broker.start()
    await fed.connected()
    await send(f"{broker.url}/a", answer("t1"))
    await fed.until(fed.votes)
    assert (fed.report["sessions_lost"], fed.report["error"]) == (1, None)


async def test_a_qos_0_flood_is_capped_and_counted(mosquitto, start, monkeypatch):
    broker, disk = mosquitto(), threading.Event()
    monkeypatch.setattr(mqtt, "MAX_WAITING_MESSAGES", 20)
    fed = await (await start(f"{broker.url}/a")).connected()
    commit = fed.service.journal.commit
    monkeypatch.setattr(fed.service.journal, "commit", lambda *given: disk.wait(20) and commit(*given))
    await send_plainly(broker, "a", *(answer(f"t{n}") for n in range(200)))
    await send(f"{broker.url}/a", answer("sure"))
    await fed.until(lambda: fed.report["dropped"] >= 160)
    disk.set()
    await fed.until(lambda: len(fed.votes()) + fed.report["dropped"] == 201)
    assert "sure w cat" in fed.votes()


async def test_notices_go_out_across_a_restart_and_do_not_come_back(mosquitto, start):
    broker = mosquitto()
    url = f"{broker.url}/#?notices=labels/out"
    async with aiomqtt.Client("127.0.0.1", broker.port) as listener, asyncio.timeout(20):
        await listener.subscribe("labels/out", 1)
        fed = await (await start(url)).connected()
        await send(f"{broker.url}/a", answer("t1"))
        await fed.until(lambda: fed.service.sources[1].report.get("last_notice"))
        fed = await start({"type": "webhook", "secret": "s" * 16})
        await fed.service.submit([Event(item="t2", worker="w", label="dog")], "test")
        await fed.until(lambda: fed.service.last_notice() == 2)
        fed = await start(url)
        notices = [json.loads((await anext(listener.messages)).payload) for _ in range(2)]
    assert [(notice["item"], notice["label"]) for notice in notices] == [("t1", "cat"), ("t2", "dog")]
    await send(f"{broker.url}/a", answer("t3"))
    await fed.until(lambda: len(fed.votes()) == 3)
    assert fed.rejections() == []


async def test_a_mapping(mosquitto, start):
    broker = mosquitto()
    fields = {"item": "task.id", "worker": "by", "label": "choices.0"}
    fed = await (await start({"url": f"{broker.url}/a", "mapping": {"fields": fields}})).connected()
    await send(f"{broker.url}/a", b'{"task": {"id": 7}, "by": "ann", "choices": ["dog"]}')
    await fed.until(lambda: fed.votes() == ["7 ann dog"])


async def test_tls_and_a_password(mosquitto, start, tmp_path, monkeypatch, caplog):
    key, certificate, users, rules = (tmp_path / name for name in ("key", "ca.pem", "users", "rules"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=broker"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "ann", "right-horse"], check=True)
    rules.write_text("user ann\ntopic readwrite a\n")
    broker = mosquitto(
        f"certfile {certificate}", f"keyfile {key}", f"password_file {users}", f"acl_file {rules}"
    )
    site = f"127.0.0.1:{broker.port}"
    for url, cause in [
        (f"mqtts://ann:wrong-horse@{site}/a?ca_file=ca.pem", "Not authorized"),
        (f"mqtts://ann:right-horse@{site}/a", "certificate verify failed"),
        (f"mqtt://ann:right-horse@{site}/a", "is the port for TLS"),
    ]:
        fed = await start(url)
        await fed.until(lambda: fed.report["state"] == "retrying")  # noqa: B023
        assert cause in fed.report["error"]
        assert "-horse" not in fed.everything_shown() + caplog.text
    monkeypatch.setenv("MQTT_PASSWORD", "right-horse")
    fed = await (await start({"url": f"mqtts://ann@{site}/a", "ca_file": "ca.pem"})).connected()
    await send(f"mqtts://ann@{site}/a?ca_file={certificate}", *(answer(f"t{n}") for n in range(500)))
    await fed.until(lambda: len(fed.votes()) == 500)
    with pytest.raises(ServerError, match="refused a message: Not authorized"):
        await send(f"mqtts://ann@{site}/b?ca_file={certificate}", answer("t1"))


async def test_publishing_says_what_went_wrong(mosquitto, caplog):
    broker = mosquitto()
    await send(f"{broker.url}/a", b"1", b"2")
    assert "nobody subscribes to a, so the broker dropped 2 messages" in caplog.text
    with pytest.raises(InputError, match="wildcards"):
        await send(f"{broker.url}/a/#")

    async def interrupted():
        yield b"1"
        broker.stop()
        yield b"2"

    with pytest.raises(UnreachableError, match="was lost"):
        await mqtt.publish(f"{broker.url}/a", interrupted())
    with pytest.raises(UnreachableError, match="cannot connect"):
        await send(f"{broker.url}/a")
