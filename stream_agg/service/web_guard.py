"""Who may use the HTTP port, and how its errors are worded."""

import hmac
from collections.abc import Collection
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from stream_agg.errors import InputError, StorageError
from stream_agg.limits import MAX_BODY_BYTES
from stream_agg.service.address import is_loopback

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def reply(body: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body) + b"\n", status=status, content_type="application/json"
    )


def guard(token: str | None, public: Collection[Any], webhooks: Collection[Any]) -> Middleware:
    """`public` resources hold no data. `webhooks` check secrets of their own, and may come through a proxy."""

    def refusal(request: web.Request) -> tuple[int, str] | None:
        resource, origin = request.match_info.route.resource, request.headers.get("Origin")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        if origin is not None and origin.partition("://")[2] != request.host:
            return 403, "requests from other web pages are refused"
        if resource in webhooks:
            return None
        host = (
            request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdecimal() else request.host
        )
        if token is None and not is_loopback(host.strip("[]")):  # a page's own name, pointed at this machine
            return 403, "without a token, the Host header must be localhost or a loopback address"
        if resource in public:
            return None
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return 403, "requests from other web pages are refused"
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and hmac.compare_digest(
            given.encode(errors="replace"), (token or "").encode()
        )
        return (
            None
            if token is None or known
            else (401, "send the server's token as Authorization: Bearer TOKEN")
        )

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if refused := refusal(request):
                return reply({"error": refused[1]}, refused[0])
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return reply({"error": f"the body is past the limit of {MAX_BODY_BYTES:,} bytes"}, 413)
        except web.HTTPClientError as error:
            return reply({"error": error.text}, error.status)
        except (InputError, msgspec.ValidationError, web.RequestPayloadError) as error:
            return reply({"error": str(error)}, 400)
        except StorageError as error:
            return reply({"error": str(error)}, 503)

    return middleware
