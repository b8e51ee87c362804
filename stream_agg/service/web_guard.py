"""Who may use the HTTP port, and how its errors are worded."""

import hmac
import re
from collections.abc import Collection
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from stream_agg.errors import InputError, StorageError
from stream_agg.limits import MAX_BODY_BYTES
from stream_agg.service.address import is_loopback
from stream_agg.service.queries import explained

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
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
    """`public` resources hold no data. `webhooks` check their own secrets, and may come by a proxy."""

    def refusal(request: web.Request) -> web.Response | None:
        resource, headers = request.match_info.route.resource, request.headers
        host = headers.get("Host", "localhost")  # a browser always sends one
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        if "Origin" in headers and headers["Origin"].partition("://")[2] != host:
            return reply({"error": "requests from other web pages are refused"}, 403)
        if resource in webhooks:
            return None
        # A page can point its own name at this machine, and then counts as the same origin.
        if token is None and not is_loopback(re.sub(r":\d*$", "", host).strip("[]")):
            return reply({"error": "without a token, the Host must be localhost or a loopback address"}, 403)
        if resource in public:
            return None
        if headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return reply({"error": "requests from other web pages are refused"}, 403)
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        if token is None or (
            scheme.lower() == "bearer" and hmac.compare_digest(given.encode(errors="replace"), token.encode())
        ):
            return None
        response = reply({"error": "send the server's token as Authorization: Bearer TOKEN"}, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refused = refusal(request)
            return await handler(request) if refused is None else refused
        except web.HTTPRequestEntityTooLarge:
            return reply({"error": f"the body is past the limit of {MAX_BODY_BYTES:,} bytes"}, 413)
        except web.HTTPClientError as error:
            return reply({"error": error.text}, error.status)
        except (InputError, msgspec.ValidationError, web.RequestPayloadError) as error:
            return reply({"error": str(error)}, 400)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            reason = explained(error)
            if request.writer.output_size:  # part of a stream has gone out, so only a broken end can tell
                raise
            return reply({"error": reason}, 503 if isinstance(error, StorageError) else 500)

    return middleware
