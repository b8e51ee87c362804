"""One client of the socket: lines in, replies out in the same order."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator, Sequence
from operator import attrgetter
from typing import Any

from stream_agg import wire
from stream_agg.errors import InputError, StorageError
from stream_agg.events import REQUIRED
from stream_agg.limits import MAX_LINE_BYTES
from stream_agg.results import Notice, Refusal
from stream_agg.service import queries
from stream_agg.service.core import LINES_AT_ONCE, Service
from stream_agg.service.ports import GREETING_SECONDS, Slot
from stream_agg.service.submissions import Submission

_READ_BYTES = 256 * 1024
# Each project in a piece has a fixed cost, so a flood over many is taken several pieces at a time.
_PROJECTS_PER_PIECE, _MOST_PIECES = 64, 8
BUFFER_BYTES = _READ_BYTES * _MOST_PIECES // 2  # asyncio stops reading at twice this

_REPLIES_AT_ONCE = 64  # then the client must have read some, so replies never pile up
_EVENTS = {*REQUIRED, wire.BLANK, wire.BAD}
_REQUESTS = {*queries.IMMEDIATE, *queries.AWAITED, "sync", "export", "watch", "auth"}
# What a web page can make a browser send to any port, with its own text further on: HTTP, TLS and STUN.
_BROWSER = re.compile(rb"[A-Z]{3,10} [/*]|\x16\x03|.{4}\x21\x12\xa4\x42", re.DOTALL)


class Connection:
    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, slot: Slot
    ) -> None:
        self._service = service
        self._reader = reader
        self._writer = writer
        self._slot = slot
        self._lines, self._pieces = 0, 1
        self._trusted = service.token is None
        self._pending: Submission | None = None  # the last that was handed to the service, until it is done
        self._replies: list[Any] = []
        self._owed = 0  # requests since the last flush
        self._unstored: str | None = None  # why a line since the last `sync` was not stored
        self._watch: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        try:
            async with asyncio.timeout(None if self._trusted else GREETING_SECONDS) as self._deadline:
                async for raw in self._read():
                    self._slot.busy = True
                    if not await self._handle(raw):
                        break
                    self._slot.busy = bool(self._watch)
                    self._slot.touch()
                await self._flush()
        except (OSError, TimeoutError):
            pass  # the client has gone, or never said who it is
        finally:
            if self._watch:
                self._watch.cancel()
            self._writer.close()

    async def _read(self) -> AsyncIterator[Sequence[bytes]]:
        unfinished, first, skipping = b"", True, False
        while data := await self._reader.read(_READ_BYTES * self._pieces):
            if skipping:  # the rest of a line that was refused for its length
                _, newline, data = data.partition(b"\n")
                skipping = not newline
            data = unfinished + data
            if first:
                if _BROWSER.match(data):
                    return
                data, first = data.removeprefix(b"\xef\xbb\xbf"), len(data) < 12 and b"\n" not in data
            *lines, unfinished = data.split(b"\n")
            if len(unfinished) > MAX_LINE_BYTES:
                lines, unfinished, skipping = [*lines, unfinished], b"", True
            size = LINES_AT_ONCE * self._pieces
            for start in range(0, len(lines), size):
                yield lines[start : start + size]
        if unfinished:
            yield [unfinished]

    async def _handle(self, raw: Sequence[bytes]) -> bool:
        """False ends the connection."""
        lines, first, start = wire.decode(raw), self._lines + 1, 0
        self._lines, earlier = self._lines + len(raw), self._pending
        if not self._trusted and not self._authenticate(lines[0], first):
            await self._flush()
            return False
        if not {line.op for line in lines} <= _EVENTS:
            for position, line in enumerate(lines):
                if line.op in _REQUESTS:
                    await self._request(line, first + position, raw[start:position], lines[start:position])
                    start = position + 1
                elif line.op not in _EVENTS:
                    known = ", ".join([*REQUIRED, *sorted(_REQUESTS)])
                    lines[position] = wire.Line(wire.BAD, label=f"op {line.op[:40]!r} is not one of {known}")
        if start < len(lines):
            self._enqueue(raw[start:], lines[start:], first + start)
        if earlier:  # one piece is decoded while the one before it is stored, and no more
            await earlier.done
        await self._send_replies()
        return True

    def _authenticate(self, line: wire.Line, number: int) -> bool:
        given = line.token.encode() if line.op == "auth" and isinstance(line.token, str) else b""
        self._trusted = hmac.compare_digest(given, (self._service.token or "").encode())
        if self._trusted:
            self._deadline.reschedule(None)
        else:
            need = 'this server needs its token first: {"op":"auth","token":"..."}'
            self._replies.append(Refusal("the token is wrong" if line.op == "auth" else need, number))
        return self._trusted

    async def _request(
        self, request: wire.Line, number: int, raw: Sequence[bytes], events: list[wire.Line]
    ) -> None:
        """`events` are the lines since the last request, which this one must see."""
        immediate = request.op in queries.IMMEDIATE or request.op in ("sync", "auth")
        if events or self._pending:
            self._enqueue(raw, events, number - len(raw), request if immediate else None)
        elif immediate:
            self._answer(request, number)
        self._owed += 1
        if not immediate or self._owed >= _REPLIES_AT_ONCE:
            await self._flush()
            await asyncio.sleep(0)
        if not immediate:
            try:
                self._replies.append(await self._answer_slowly(request))
            except OSError:
                raise
            except Exception as error:
                self._replies.append(Refusal(queries.explained(error), number))

    def _enqueue(
        self, raw: Sequence[bytes], lines: list[wire.Line], first: int, request: wire.Line | None = None
    ) -> None:
        def reply(submission: Submission) -> None:
            parcel = submission.parcel
            if submission.failure:
                self._unstored = submission.failure
                lost = [
                    Refusal(submission.failure, first + place)
                    for _, places in parcel.batches
                    for place in places
                ]
                parcel.refusals = sorted(parcel.refusals + lost, key=attrgetter("line"))
            self._replies += parcel.refusals
            if request:
                self._answer(request, first + len(raw))
            if submission is self._pending:
                self._pending = None
                self._write_replies()

        parcel = wire.parcel(raw, lines, first, self._service.default_project)
        projects = len({batch.project for batch, _ in parcel.batches})
        self._pieces = min(1 + projects // _PROJECTS_PER_PIECE, _MOST_PIECES)
        self._pending = self._service.enqueue(parcel, "socket", reply)

    def _answer(self, request: wire.Line, number: int) -> None:
        try:
            if request.op == "auth":
                self._replies.append({"ok": True})
            elif request.op != "sync":
                self._replies.append(queries.IMMEDIATE[request.op](self._service, request))
            elif failure := self._unstored:
                self._unstored = None
                raise StorageError(f"earlier lines were {failure}; send them again")
            else:
                self._replies.append({"ok": True, "seq": self._service.engine.seq})
        except Exception as error:  # this runs inside the commit loop, which must go on
            self._replies.append(Refusal(queries.explained(error), number))

    async def _answer_slowly(self, request: wire.Line) -> Any:
        if request.op == "watch":
            if self._watch:
                raise InputError("this connection is already watching")
            after, notices = await queries.watch(self._service, request)
            self._writer.write(queries.encode_lines([{"ok": True, "after": after}]))
            self._watch = asyncio.create_task(self._push(notices))
            return None
        if request.op != "export":
            return await queries.AWAITED[request.op](self._service, request)
        rows = 0
        async for lines in queries.export(self._service, request):
            rows += lines.count(b"\n")
            await self._send(lines)
        return {"ok": True, "rows": rows}

    async def _push(self, stream: AsyncIterator[list[Notice]]) -> None:
        try:
            async for notices in stream:
                await self._send(queries.encode_lines(notices))
        except (OSError, StorageError):
            self._slot.shut()  # silence would pass for no news

    async def _flush(self) -> None:
        if self._pending:
            await self._pending.done
        self._owed = 0
        await self._send_replies()

    async def _send_replies(self) -> None:
        self._write_replies()
        await self._writer.drain()

    def _write_replies(self) -> None:
        replies, self._replies = self._replies, []
        if replies and not self._writer.is_closing():
            self._writer.write(queries.encode_lines(filter(None, replies)))

    async def _send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()
        self._slot.touch()
