"""One connection to a broker. Every use of aiomqtt's private parts is in this file.

aiomqtt 2 acknowledges a message as it arrives, and hides a broker's refusal of one that it publishes.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiomqtt
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from stream_agg.errors import ServerError, UnreachableError
from stream_agg_adapters.feeds.broker import Broker

WINDOW = 1_000  # unacknowledged messages, in each direction

_NEVER_EXPIRES = 0xFFFF_FFFF
_KEEPALIVE_SECONDS = 30
_READ_AHEAD = 128  # messages, which hold queries up for a few milliseconds
_NO_SUBSCRIBERS, _UNSUPPORTED_VERSION, _TAKEN_OVER = 16, 132, 142
_QUIET = logging.Logger("stream_agg.mqtt", logging.CRITICAL)  # every fault is raised instead


class Link(aiomqtt.Client):
    """Never reconnected, because a message's number means nothing on another connection."""

    def __init__(self, broker: Broker, session: str | None, receive: Callable[[MQTTMessage], None]) -> None:
        self.resumed = False  # the broker still had our session
        self.unheard = 0  # published messages that the broker says nobody subscribes to
        self._broker, self._window, self._unconfirmed = broker, WINDOW, 0
        self._receive = receive
        self._granted: list[Any] = []
        self._refusal: str | None = None
        self._stirred = asyncio.Event()
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = WINDOW
        properties.SessionExpiryInterval = _NEVER_EXPIRES if session else 0
        by_version: dict[str, Any] = (
            {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": not session, "properties": properties}
            if broker.version == "5"
            else {"clean_session": not session}
        )
        super().__init__(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            identifier=session,
            keepalive=_KEEPALIVE_SECONDS,
            max_inflight_messages=0,
            logger=_QUIET,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **by_version,
        )
        self._client.disable_logger()
        self._client.manual_ack_set(True)
        self._disconnected.add_done_callback(self._note_end)

    async def listen(self) -> None:
        """With no timeout, since a long backlog may come before the broker's reply."""
        self._client.subscribe(self._broker.topic, 1)
        await self.until(lambda: self._granted)
        if self._granted != [1]:
            raise ServerError(f"the broker did not grant a subscription with QoS 1: {self._granted[0]}")

    def read_ahead(self) -> None:
        """Takes what has arrived. aiomqtt reads one message per turn of the event loop, which is slow."""
        for _ in range(_READ_AHEAD):
            self._stirred.clear()
            if self._client.loop_read() or not self._stirred.is_set():
                return

    def acknowledge(self, messages: Iterable[MQTTMessage]) -> None:
        for message in () if self._disconnected.done() else messages:
            self._client.ack(message.mid, message.qos)

    async def send(self, topic: str, payload: bytes) -> None:
        """With QoS 1. It waits only while the broker's window is full."""
        await self.until(lambda: self._unconfirmed < self._window)
        self._check()
        self._unconfirmed += 1
        self._client.publish(topic, payload, 1)

    async def flush(self) -> None:
        await self.until(lambda: not self._unconfirmed and not self._refusal)

    async def until(self, condition: Callable[[], object]) -> None:
        """`condition` is looked at after each packet. Raises if it is false and the connection has ended."""
        while not condition():
            self._check()
            self._stirred.clear()
            await self._stirred.wait()

    def _check(self) -> None:
        if self._refusal:
            raise ServerError(f"the broker at {self._broker.origin} refused a message: {self._refusal}")
        if self._disconnected.done():
            taken = getattr(self._disconnected.exception(), "rc", None) == _TAKEN_OVER
            cause = ": another client has the same client_id" if taken else ""
            raise UnreachableError(f"the connection to {self._broker.origin} was lost{cause}")

    def _note_end(self, ended: asyncio.Future[None]) -> None:
        if not ended.cancelled():
            ended.exception()  # `_check` reports it, so asyncio need not
        self._stirred.set()

    def _on_connect(self, client: Any, userdata: Any, flags: Any, code: Any, properties: Any = None) -> None:
        self.resumed = flags.session_present
        self._window = min(WINDOW, getattr(properties, "ReceiveMaximum", WINDOW))
        super()._on_connect(client, userdata, flags, code, properties)

    def _on_disconnect(self, *arguments: Any) -> None:
        if not self._connected.done():  # aiomqtt would wait for its timeout
            self._connected.set_exception(aiomqtt.MqttError("it closed the connection; is the port for TLS?"))
        if not self._connected.cancelled():
            super()._on_disconnect(*arguments)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, codes: Any, properties: Any = None) -> None:
        self._granted = codes
        self._stirred.set()

    def _on_publish(self, client: Any, userdata: Any, mid: int, code: Any, properties: Any) -> None:
        self._unconfirmed -= 1
        self.unheard += code.value == _NO_SUBSCRIBERS
        if code.is_failure:
            self._refusal = str(code)
        self._stirred.set()

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        self._receive(message)
        self._stirred.set()

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def register() -> None:
            if sock.fileno() >= 0:  # aiomqtt would register a socket that has closed meanwhile
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(register)


@asynccontextmanager
async def connected(
    broker: Broker, session: str | None = None, receive: Callable[[MQTTMessage], None] = lambda message: None
) -> AsyncIterator[Link]:
    """With a `session` (a client id), the broker keeps our messages while we are away."""
    link = Link(broker, session, receive)
    try:
        try:
            await link.__aenter__()
        except aiomqtt.MqttError as error:
            is_old = broker.version == "5" and getattr(error, "rc", None) == _UNSUPPORTED_VERSION
            advice = "; add ?version=3.1.1 to the URL" if is_old else ""
            raise UnreachableError(f"cannot connect to {broker.origin}: {error}{advice}") from None
        try:
            yield link
        finally:
            with suppress(aiomqtt.MqttError):
                await link.__aexit__(None, None, None)
    finally:
        link._client._sock_close()  # aiomqtt leaves it open after a timeout
