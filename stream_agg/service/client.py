"""Clients of the socket, blocking and for asyncio. Their verbs are in `conversation`."""

import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from copy import copy
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import TYPE_CHECKING, Any, Self

import msgspec

from stream_agg.results import Notice
from stream_agg.service.conversation import Call, Conversation

if TYPE_CHECKING:
    import asyncio

_CONNECT_SECONDS = 10
_CHUNK_BYTES = 1 << 16
_LONGEST_REPLY = 1 << 30
_END_OF_EXPORT = b'{"ok":'
_NOT_YET = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class Client(Conversation):
    """Connects on first use, and again after a failure. For one thread at a time."""

    _socket: socket.socket | None = None

    def __enter__(self) -> Self:
        self._connected()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._unsynced &= kind is None
        self.close()

    def close(self) -> None:
        try:
            if self._unsynced and self._socket:
                self.sync()
        finally:
            self._drop()

    def export(self, method: str | None = None, *, answers: bool = False) -> Iterator[dict[str, Any]]:
        """Every item's label, or with `answers` every stored event."""
        return map(msgspec.json.decode, self.export_lines(method, answers=answers))

    def export_lines(self, method: str | None = None, *, answers: bool = False) -> Iterator[bytes]:
        with self._another() as other:
            line = other._call(Call([self._line("export", method=method, answers=answers)], bytes))
            while not line.startswith(_END_OF_EXPORT):
                yield line
                line = other._reply()

    def watch(self, after: int | None = None) -> Iterator[Notice]:
        """Notices from now on, or after the one with the id `after`."""

        def notices() -> Iterator[Any]:
            with self._another() as other:
                yield other.request("watch", after=after)
                while True:
                    yield msgspec.json.decode(other._reply(), type=Notice)

        next(stream := notices())  # "now" is this call, not the first read
        return stream

    def _another(self) -> Self:
        """A stream gets a connection of its own, so that this client can be used while it is read."""
        if self._unsynced and self._socket:
            self.sync()
        other = copy(self)
        other._socket = None
        return other

    def _connected(self) -> socket.socket:
        if self._socket is None:
            try:
                self._socket = self._connect()
            except OSError as error:
                raise self._lost(error) from None
            self._start()
            self._ready = DefaultSelector()
            self._ready.register(self._socket, EVENT_READ)
            self._lines: deque[bytes] = deque()
            self._unfinished = bytearray()
            if self._token:
                self._call(self._authenticate())
        assert self._socket
        return self._socket

    def _connect(self) -> socket.socket:
        host, port, _ = self.address
        if port is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(host)
        else:
            connection = socket.create_connection((host, port), _CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_hostname=host)
        connection.setblocking(False)
        return connection

    def _drop(self) -> None:
        if self._socket:
            self._ready.close()
            self._socket.close()
        self._socket = None

    def _call(self, call: Call[Any]) -> Any:
        if self._owed:  # the last call was interrupted
            self._drop()
        self._connected()
        self._exchange(memoryview(self._encode(call)))
        reply = self._reply() if call.read else b""
        self._owed = False
        return call.read(reply) if call.read else None

    def _reply(self) -> bytes:
        while not self._lines or not self._is_reply(line := self._lines.popleft()):
            if not self._lines:
                self._exchange(memoryview(b""), until_read=True)
        return line

    def _exchange(self, data: memoryview, until_read: bool = False) -> None:
        """Reads while it sends: a server whose refusals go unread stops reading too."""
        connection = self._connected()
        try:
            while data or (until_read and not self._lines):
                try:
                    if data:
                        data = data[connection.send(data[:_CHUNK_BYTES]) :]
                        continue
                except _NOT_YET:
                    pass
                self._ready.modify(connection, EVENT_READ | EVENT_WRITE if data else EVENT_READ)
                if any(events & EVENT_READ for _, events in self._ready.select()):
                    with suppress(*_NOT_YET):
                        self._receive(connection)
        except OSError as error:
            with suppress(OSError):
                self._receive(connection)
            self._sent = 0  # no reply is coming
            for line in self._lines:  # its last words say more than the system does
                self._is_reply(line)
            raise self._lost(error) from None

    def _receive(self, connection: socket.socket) -> None:
        if not (received := connection.recv(_CHUNK_BYTES)):
            raise ConnectionError
        self._unfinished += received
        if b"\n" in received:
            *lines, rest = bytes(self._unfinished).split(b"\n")
            self._lines += lines
            self._unfinished = bytearray(rest)


class AsyncClient(Conversation):
    """Use it as `async with`. Tasks may share one: their calls take turns."""

    _writer: "asyncio.StreamWriter | None" = None

    async def __aenter__(self) -> Self:
        import asyncio  # the blocking client starts sooner without it

        host, port, _ = self.address
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if port is None:
                    reader, self._writer = await asyncio.open_unix_connection(host, limit=_LONGEST_REPLY)
                else:
                    reader, self._writer = await asyncio.open_connection(
                        host, port, ssl=self._tls, limit=_LONGEST_REPLY
                    )
        except OSError as error:
            raise self._lost(error) from None
        self._start()
        self._reader, self._turn = reader, asyncio.Lock()
        if self._token:
            await self._call(self._authenticate())
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        try:
            if self._unsynced and self._writer and kind is None:
                await self.sync()
        finally:
            self._drop()

    async def export(self, method: str | None = None, *, answers: bool = False) -> list[dict[str, Any]]:
        """Every item's label, or with `answers` every stored event."""
        async with await self._another() as other:
            rows = []
            line = await other._call(Call([self._line("export", method=method, answers=answers)], bytes))
            while not line.startswith(_END_OF_EXPORT):
                rows.append(msgspec.json.decode(line))
                line = await other._reply()
        return rows

    async def watch(self, after: int | None = None) -> AsyncIterator[Notice]:
        """Notices from the first read on, or after the one with the id `after`."""
        async with await self._another() as other:
            await other.request("watch", after=after)
            while True:
                yield msgspec.json.decode(await other._reply(), type=Notice)

    async def _another(self) -> Self:
        if self._unsynced and self._writer:
            await self.sync()
        other = copy(self)
        other._writer = None
        return other

    def _drop(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    async def _call(self, call: Call[Any]) -> Any:
        if not self._writer:
            raise self._lost(ConnectionError("not connected; use `async with`"))
        async with self._turn:
            if self._owed or not self._writer:
                raise self._lost(ConnectionError("an earlier call was cancelled or failed; connect again"))
            self._writer.write(self._encode(call))
            try:
                await self._writer.drain()  # the reader's large limit lets it take in refusals meanwhile
            except OSError as error:
                raise self._lost(error) from None
            reply = await self._reply() if call.read else b""
            self._owed = False
            return call.read(reply) if call.read else None

    async def _reply(self) -> bytes:
        while True:
            try:
                line = await self._reader.readline()
            except OSError as error:
                raise self._lost(error) from None
            if not line.endswith(b"\n"):
                raise self._lost()
            if self._is_reply(line):
                return line
