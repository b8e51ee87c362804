"""Answers from an MQTT broker, and messages to one."""

import asyncio
import hashlib
import logging
from collections import deque
from collections.abc import AsyncIterable, Callable, Collection
from contextlib import aclosing

import msgspec
from paho.mqtt.client import MQTTMessage

from stream_agg.errors import InputError, StorageError
from stream_agg.limits import MAX_BODY_BYTES
from stream_agg.sources import Sink, Source
from stream_agg_adapters.feeds.broker import (
    Broker,
    BrokerOptions,
    check_publishable,
    url_options,
    warn_of_password_in,
)
from stream_agg_adapters.feeds.mapping import FieldMapping, Lines
from stream_agg_adapters.feeds.mqtt_link import Link, connected
from stream_agg_adapters.feeds.receipts import Receipts

log = logging.getLogger(__name__)

# Nothing holds a broker back from sending QoS 0, so past either of these such messages are dropped.
MAX_WAITING_MESSAGES, MAX_WAITING_BYTES = 50_000, 64 * 1024 * 1024

_MESSAGES_AT_ONCE, _BYTES_AT_ONCE = 4_096, 256 * 1024


class MqttOptions(BrokerOptions, kw_only=True):
    client_id: str | None = None
    project: str | None = None
    notices: str | None = None
    mapping: FieldMapping | None = None


class _Inbox:
    """Messages between the socket and the journal."""

    def __init__(self, dropped: Callable[[], None]) -> None:
        self.waiting: deque[MQTTMessage] = deque()
        self._bytes, self._dropped = 0, dropped

    def put(self, message: MQTTMessage) -> None:
        if not message.qos and (
            len(self.waiting) >= MAX_WAITING_MESSAGES or self._bytes >= MAX_WAITING_BYTES
        ):
            self._dropped()
        else:
            self.waiting.append(message)
            self._bytes += len(message.payload)

    def take(self) -> list[MQTTMessage]:
        taken: list[MQTTMessage] = []
        enough = self._bytes - _BYTES_AT_ONCE
        while self.waiting and len(taken) < _MESSAGES_AT_ONCE and self._bytes > enough:
            taken.append(self.waiting.popleft())
            self._bytes -= len(taken[-1].payload)
        return taken


class MqttSource(Source):
    """`own_topics` are those on which this server publishes. What comes back on them is passed over."""

    def __init__(self, options: MqttOptions, own_topics: Collection[str] = ()) -> None:
        self._options, self._own_topics = options, own_topics
        self._broker = Broker.of(options, "3.1.1")  # paho takes over twice as long to read MQTT 5
        super().__init__(f"{self._broker.origin}/{self._broker.topic}")
        if self._broker.topic in own_topics:
            raise InputError(f"notices need a topic of their own, but answers come on {self._broker.topic}")
        self.report.update(messages=0, redelivered=0, dropped=0, sessions_lost=0)
        self._lines = Lines(options.mapping, self.report)

    async def run(self, sink: Sink) -> None:
        broker, inbox, receipts = self._broker, _Inbox(self._drop), Receipts(self._broker, sink.notes)
        digest = hashlib.sha256(f"{sink.identity} {broker.topic}".encode()).hexdigest()
        client_id = self._options.client_id or f"streamagg{digest[:14]}"  # every broker takes 23 characters
        self.report["client_id"] = client_id
        session = f"{broker.origin} session {client_id}"
        async with connected(broker, client_id, inbox.put) as link:
            await link.listen()
            if session not in sink.notes:
                await sink.submit([], self.name, {session: b""})
            elif not link.resumed:
                self.report["sessions_lost"] += 1
                log.warning("%s: the broker had lost our session, and any messages queued for it", self.name)
            self.report.update(state="connected", error=None)
            while True:
                await link.until(lambda: inbox.waiting)
                link.read_ahead()
                messages, own = inbox.take(), self._own_topics
                try:
                    await self._store(sink, receipts, [m for m in messages if not own or m.topic not in own])
                except StorageError:
                    self.report["dropped"] += sum(not m.qos for m in (*messages, *inbox.waiting))
                    raise
                link.acknowledge(messages)

    async def _store(self, sink: Sink, receipts: Receipts, messages: list[MQTTMessage]) -> None:
        new, notes = receipts.new(messages)
        lines: list[bytes] = []
        for message in new:
            if len(message.payload) > MAX_BODY_BYTES:
                await sink.reject(
                    f"the message is past the limit of {MAX_BODY_BYTES:,} bytes", b"", self.name
                )
            else:
                lines += self._lines.of(bytes(message.payload))
        await sink.submit_lines(lines, self.name, self._options.project, notes)
        self.report["messages"] += len(new)
        self.report["redelivered"] += len(messages) - len(new)

    def _drop(self) -> None:
        if not self.report["dropped"]:
            log.warning(
                "%s: QoS 0 messages come too fast and some are dropped; publish with QoS 1", self.name
            )
        self.report["dropped"] += 1


class MqttNotices(Source):
    """Publishes each notice at least once. Its connection is its own, so a refusal holds up no answer."""

    def __init__(self, options: BrokerOptions, topic: str) -> None:
        check_publishable(topic)
        self._broker, self._topic = Broker.of(options), topic
        super().__init__(f"notices to {self._broker.origin}/{topic}")

    async def run(self, sink: Sink) -> None:
        if self.name not in sink.notes:
            await sink.submit([], self.name, {self.name: b"%d" % sink.last_notice()})
        async with connected(self._broker) as link:
            self.report.update(state="connected", error=None)
            tasks = [asyncio.create_task(c) for c in (self._forward(sink, link), link.until(lambda: False))]
            try:
                await next(asyncio.as_completed(tasks))  # each ends only with an error
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _forward(self, sink: Sink, link: Link) -> None:
        async with aclosing(sink.watch(int(sink.notes[self.name]))) as stream:  # type: ignore[type-var]
            async for notices in stream:
                for notice in notices:
                    await link.send(self._topic, msgspec.json.encode(notice))
                await link.flush()
                await sink.submit([], self.name, {self.name: b"%d" % notices[-1].id})
                self.report["last_notice"] = notices[-1].id


async def publish(url: str, messages: AsyncIterable[bytes]) -> None:
    """With QoS 1, many at a time. Returns once the broker has acknowledged them all.

    Raises `InputError` for a bad URL, `UnreachableError` if the connection fails, and `ServerError` if the
    broker refuses a message.
    """
    warn_of_password_in(url)
    try:
        broker = Broker.of(msgspec.convert(url_options(url) | {"url": url}, BrokerOptions))
    except msgspec.ValidationError as error:
        raise InputError(f"the options of the MQTT URL: {str(error).replace('$.', '')}") from None
    check_publishable(broker.topic)
    async with connected(broker) as link:
        async for message in messages:
            await link.send(broker.topic, message)
        await link.flush()
    if link.unheard:
        log.warning("nobody subscribes to %s, so the broker dropped %d messages", broker.topic, link.unheard)
