"""Clients of the socket, blocking and for asyncio. Their verbs are in `conversation`."""

import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Iterator
from select import select
from typing import Any, Self

import msgspec

from stream_agg.results import Notice
from stream_agg.service.conversation import Call, Conversation

_CONNECT_SECONDS = 10
_CHUNK_BYTES = 1 << 16
_LONGEST_REPLY = 1 << 30
_END_OF_EXPORT = b'{"ok":'


class Client(Conversation):
    """Connects on first use. For one thread at a time."""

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
        """Every item's label, or with `answers` every stored event. Read it to the end before the next call."""
        return map(msgspec.json.decode, self.export_lines(method, answers=answers))

    def export_lines(self, method: str | None = None, *, answers: bool = False) -> Iterator[bytes]:
        line = self._call(Call([self._line("export", method=method, answers=answers)], bytes))
        try:
            while not line.startswith(_END_OF_EXPORT):
                yield line
                line = self._reply()
        except GeneratorExit:
            self._drop()  # the unread rows would pass for the next reply
            raise

    def watch(self, after: int | None = None) -> Iterator[Notice]:
        """Notices from now on, or after the one with the id `after`. It takes over this client."""
        self.request("watch", after=after)
        return (msgspec.json.decode(line, type=Notice) for line in iter(self._reply, None))

    def _connected(self) -> socket.socket:
        if self._socket is None:
            try:
                self._socket = self._connect()
            except OSError as error:
                raise self._lost(error) from None
            self._start()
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
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_hostname=host)
        connection.setblocking(False)
        return connection

    def _drop(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _call(self, call: Call[Any]) -> Any:
        self._connected()
        self._exchange(memoryview(self._encode(call)))
        return call.read(self._reply()) if call.read else None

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
                readable, writable, _ = select([connection], [connection] if data else [], [])
                try:
                    if readable:
                        self._receive(connection)
                    if writable:
                        data = data[connection.send(data[:_CHUNK_BYTES]) :]
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    continue
        except OSError as error:
            self._drop()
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
        self._abandoned = False
        if self._token:
            await self._call(self._authenticate())
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        try:
            if self._unsynced and kind is None:
                await self.sync()
        finally:
            self._writer.close()

    async def export(self, method: str | None = None, *, answers: bool = False) -> list[dict[str, Any]]:
        """Every item's label, or with `answers` every stored event."""
        async with self._turn:
            rows, line = (
                [],
                await self._ask(Call([self._line("export", method=method, answers=answers)], bytes)),
            )
            while not line.startswith(_END_OF_EXPORT):
                rows.append(msgspec.json.decode(line))
                line = await self._reply()
        return rows

    async def watch(self, after: int | None = None) -> AsyncIterator[Notice]:
        """Notices from now on, or after the one with the id `after`. It takes over this client."""
        await self.request("watch", after=after)
        while True:
            yield msgspec.json.decode(await self._reply(), type=Notice)

    async def _call(self, call: Call[Any]) -> Any:
        async with self._turn:
            return await self._ask(call)

    async def _ask(self, call: Call[Any]) -> Any:
        if self._abandoned:
            raise self._lost(ConnectionError("an earlier call was cancelled before its reply; connect again"))
        self._writer.write(self._encode(call))
        try:
            await self._writer.drain()  # the reader's large limit lets it take in refusals meanwhile
        except OSError as error:
            raise self._lost(error) from None
        return call.read(await self._reply()) if call.read else None

    async def _reply(self) -> bytes:
        while True:
            self._abandoned = True
            try:
                line = await self._reader.readline()
            except OSError as error:
                raise self._lost(error) from None
            if not line.endswith(b"\n"):
                raise self._lost()
            self._abandoned = False
            if self._is_reply(line):
                return line
