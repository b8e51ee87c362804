"""What the feeds that receive webhooks share: a path, a secret, and replies."""

import hmac
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from aiohttp import web

from stream_agg.errors import InputError
from stream_agg.sources import Sink, Source

_SHORTEST_SECRET = 16


class HookOptions(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    path: str | None = None
    secret: str | None = None
    secret_file: str | None = None


class Hook:
    """One feed's end of its webhooks. It counts them in the feed's report."""

    def __init__(self, source: Source, path: str, secret: str) -> None:
        if not re.fullmatch(r"/hooks(/[\w-]+)+", path, re.ASCII):
            raise InputError("a path is /hooks/NAME, with letters, digits, - and _")
        if len(secret) < _SHORTEST_SECRET:
            raise InputError(f"a webhook's secret needs {_SHORTEST_SECRET} characters or more")
        self.path, self.secret, self._source = path, secret, source
        source.report.update(webhooks=0, webhooks_denied=0)

    def admit(self, request: web.Request) -> None:
        """The secret is a bearer token or, from a sender that cannot set headers, the URL's `secret`."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = [token if scheme.lower() == "bearer" else "", request.query.get("secret", "")]
        given.append(given[-1].replace(" ", "+"))  # a base64 secret, pasted into a URL as it is
        self.admit_if(
            any(hmac.compare_digest(g.encode(errors="replace"), self.secret.encode()) for g in given),
            "send this webhook's secret as Authorization: Bearer SECRET, or as ?secret=SECRET",
        )

    def admit_if(self, proven: bool, otherwise: str) -> None:
        self._source.report["webhooks" if proven else "webhooks_denied"] += 1
        if not proven:
            raise web.HTTPUnauthorized(text=otherwise)

    async def refuse(self, sink: Sink, error: InputError) -> web.Response:
        """The body is not kept: platforms put credentials and personal data in theirs."""
        reason = str(error).replace(self.secret, "[secret]")
        await sink.reject(reason, b"", self._source.name)
        return reply({"error": reason}, 400)


def reply(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Around a translation: whatever has another shape than the platform's becomes an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    except KeyError as error:
        raise InputError(f"{what} has no {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InputError(f"{what} is not valid JSON") from None
    except (AttributeError, TypeError, ValueError, IndexError):
        raise InputError(f"{what} has a field of the wrong type") from None
