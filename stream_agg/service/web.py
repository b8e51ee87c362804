"""The HTTP port: the socket's requests as routes, server-sent events, metrics and the live page."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from stream_agg import wire
from stream_agg.limits import MAX_BODY_BYTES, MAX_CONNECTIONS
from stream_agg.service import metrics, queries
from stream_agg.service.address import Address
from stream_agg.service.core import Service
from stream_agg.service.sockets import DRAIN_SECONDS, bind
from stream_agg.service.web_guard import HEADERS, guard, reply

_PAGE = Path(__file__).parent / "page"
_ERRORS_SHOWN = 100
_HEARTBEAT_SECONDS = 15
_IDLE_SECONDS = 30
_ROUTES = {
    "/items/{item}": "get",
    "/items/{item}/votes": "explain",
    "/workers": "workers",
    "/workers/{worker}": "worker",
    "/workers/{worker}/next": "next",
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
    def __init__(self, service: Service) -> None:
        self._service = service
        self.streams: set[asyncio.Task[None]] = set()

    async def query(self, op: str, request: web.Request) -> web.Response:
        if op in queries.IMMEDIATE:
            return reply(queries.IMMEDIATE[op](self._service, _request(request)))
        return reply(await queries.AWAITED[op](self._service, _request(request)))

    async def answers(self, request: web.Request) -> web.Response:
        async with asyncio.timeout(10 * _IDLE_SECONDS):
            lines = wire.split_message(await request.read())
        refusals = await self._service.submit_lines(lines, "http", _request(request).project)
        body = {"ok": not refusals, "seq": self._service.engine.seq, "rejected": len(refusals)}
        return reply(body | {"errors": refusals[:_ERRORS_SHOWN]}, 422 if refusals else 200)

    async def export(self, request: web.Request) -> web.StreamResponse:
        chunks = queries.export(self._service, _request(request))
        first = await anext(chunks, b"")  # a refusal still gets its status
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        await response.write(first)
        async for chunk in chunks:
            await response.write(chunk)
        return response

    async def events(self, request: web.Request) -> web.StreamResponse:
        asked = _request(request)
        asked.after = request.headers.get("Last-Event-ID", asked.after)
        after, stream = queries.watch(self._service, asked)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"id: %d\n\n" % after)  # so that a reconnect before any notice misses none

        async def push() -> None:
            async for notices in stream:
                frames = [
                    b"id: %d\ndata: %b\n\n" % (notice.id, msgspec.json.encode(notice)) for notice in notices
                ]
                await response.write(b"".join(frames))

        self.streams.add(pushing := asyncio.create_task(push()))
        try:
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


class _TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        body = b'{"error":"the server is at its limit of %d connections"}\n' % MAX_CONNECTIONS
        transport.write(
            b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        asyncio.get_running_loop().call_later(0.2, transport.close)  # closing on unread data would discard it


@asynccontextmanager
async def listening(service: Service, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
    routes = _Routes(service)
    runner = web.AppRunner(
        _application(service, routes),
        access_log=None,
        logger=_QUIET,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=DRAIN_SECONDS,
    )
    listener, bound = bind(address)
    await runner.setup()

    def accept() -> asyncio.Protocol:
        assert runner.server
        return runner.server() if len(runner.server.connections) < MAX_CONNECTIONS else _TurnedAway()

    server = await asyncio.get_running_loop().create_server(
        accept, sock=listener, ssl=tls, backlog=MAX_CONNECTIONS
    )
    try:
        yield bound
    finally:
        server.close()
        for stream in routes.streams:
            stream.cancel()
        await runner.cleanup()
