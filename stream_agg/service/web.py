"""The HTTP port: the socket's requests as routes, server-sent events, metrics and the live page."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from stream_agg import wire
from stream_agg.errors import InputError
from stream_agg.limits import MAX_BODY_BYTES, MAX_BODY_LINES
from stream_agg.service import metrics, queries
from stream_agg.service.address import Address
from stream_agg.service.core import Service
from stream_agg.service.ports import FULL, Port
from stream_agg.service.web_guard import HEADERS, guard, reply

_PAGE = Path(__file__).parent / "page"
_ERRORS_SHOWN = 100
_HEARTBEAT_SECONDS = 15
_IDLE_SECONDS = 75  # longer than a proxy usually keeps its connections
_DRAIN_SECONDS = 2
_FULL = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (
    len(FULL),
    FULL,
)
_ROUTES = {
    "/items/{item:[^/]+}": "get",
    "/items/{item:[^/]+}/votes": "explain",
    "/workers": "workers",
    "/workers/{worker:[^/]+}": "worker",
    "/workers/{worker:[^/]+}/next": "next",
    "/alerts": "alerts",
    "/uncertain": "uncertain",
    "/projects": "projects",
    "/rejected": "rejected",
    "/stats": "stats",
}

# aiohttp's own log quotes malformed requests, tokens and all.
_QUIET = logging.Logger("stream_agg.http", logging.CRITICAL)


def _request(request: web.Request) -> wire.Line:
    return msgspec.convert({**request.query, **request.match_info}, wire.Line)


class _Routes:
    def __init__(self, service: Service, port: Port) -> None:
        self._service = service
        self._port = port
        self.streams: set[asyncio.Task[None]] = set()

    @contextmanager
    def _working(self, request: web.Request) -> Iterator[None]:
        """Meanwhile the connection keeps its place, unless its client stops reading."""
        if not (slot := self._port.slots.get(request.transport)):
            raise ConnectionResetError
        slot.busy = True
        slot.touch()
        try:
            yield
        finally:
            slot.busy = False
            slot.touch()

    async def _write(self, request: web.Request, response: web.StreamResponse, data: bytes) -> None:
        await response.write(data)
        if slot := self._port.slots.get(request.transport):
            slot.touch()

    async def query(self, op: str, request: web.Request) -> web.Response:
        with self._working(request):
            if op in queries.IMMEDIATE:
                return reply(queries.IMMEDIATE[op](self._service, _request(request)))
            return reply(await queries.AWAITED[op](self._service, _request(request)))

    async def answers(self, request: web.Request) -> web.Response:
        lines = wire.split_message(await request.read())
        if len(lines) > MAX_BODY_LINES:
            raise InputError(f"the body is past the limit of {MAX_BODY_LINES:,} lines")
        with self._working(request):
            refusals = await self._service.submit_lines(lines, "http", _request(request).project)
        body = {"ok": not refusals, "seq": self._service.engine.seq, "rejected": len(refusals)}
        return reply(body | {"errors": refusals[:_ERRORS_SHOWN]}, 422 if refusals else 200)

    async def export(self, request: web.Request) -> web.StreamResponse:
        chunks = queries.export(self._service, _request(request))
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with self._working(request):
            first = await anext(chunks, b"")  # a refusal still gets its status
            await response.prepare(request)
            await response.write(first)
            async for chunk in chunks:
                await self._write(request, response, chunk)
        return response

    async def events(self, request: web.Request) -> web.StreamResponse:
        asked = _request(request)
        asked.after = request.headers.get("Last-Event-ID", asked.after)
        after, stream = await queries.watch(self._service, asked)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"id: %d\n\n" % after)  # so that a reconnect before any notice misses none

        async def push() -> None:
            async for notices in stream:
                frames = [
                    b"id: %d\ndata: %b\n\n" % (notice.id, msgspec.json.encode(notice)) for notice in notices
                ]
                await self._write(request, response, b"".join(frames))

        self.streams.add(pushing := asyncio.create_task(push()))
        try:
            with self._working(request):
                while not (await asyncio.wait([pushing], timeout=_HEARTBEAT_SECONDS))[0]:
                    await response.write(b":\n\n")  # keeps proxies from closing a quiet stream
        finally:
            self.streams.discard(pushing)
            if not pushing.cancel() and not pushing.cancelled():
                pushing.exception()  # the client has gone
        return response

    async def health(self, request: web.Request) -> web.Response:
        error = self._service.storage_error
        return reply({"ok": False, "error": error} if error else {"ok": True}, 503 if error else 200)

    async def metrics(self, request: web.Request) -> web.Response:
        body = metrics.exposition(queries.stats(self._service, wire.Line()))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_PAGE / "index.html")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _application(service: Service, routes: _Routes) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    router = app.router
    for path, op in _ROUTES.items():
        router.add_get(path, partial(routes.query, op))
    router.add_post("/refit", partial(routes.query, "refit"))
    router.add_post("/answers", routes.answers)
    router.add_get("/export", routes.export, allow_head=False)
    router.add_get("/events", routes.events, allow_head=False)
    router.add_get("/metrics", routes.metrics)
    public = [router.add_get("/healthz", routes.health).resource, router.add_get("/", _page).resource]
    webhooks = [
        router.add_post(path, partial(handler, service)).resource
        for source in service.sources
        for path, handler in source.webhooks().items()
    ]
    app.middlewares.append(guard(service.token, [*public, router.add_static("/page", _PAGE)], webhooks))
    app.on_response_prepare.append(_add_headers)
    return app


@asynccontextmanager
async def listening(service: Service, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
    port = Port(_FULL)
    routes = _Routes(service, port)
    runner = web.AppRunner(
        _application(service, routes),
        access_log=None,
        logger=_QUIET,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=_DRAIN_SECONDS,
    )
    await runner.setup()
    assert runner.server
    bound = await port.open(address, tls, runner.server)
    try:
        yield bound
    finally:
        port.close()
        for stream in routes.streams:
            stream.cancel()
        await runner.cleanup()
