"""The few requests that we make of Label Studio. All of them only read."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from stream_agg.errors import InputError, ServerError, UnreachableError

_URL = re.compile(r"(https?://[^/?#@]+[^?#@]*?)(?:/api)?/projects/(\d{1,18})(?:[/?#].*)?", re.IGNORECASE)
_PAGE_SIZE = 200
_TIMEOUT_SECONDS = 120
# The server applies these to tasks and annotations alike. A task's data, which can be large, stays there.
_FIELDS = "id,updated_at,annotations,task,completed_by,result,was_cancelled,ground_truth,created_at"
_NEVER = datetime.fromtimestamp(0, UTC)

T = TypeVar("T")


class Project(msgspec.Struct, frozen=True):
    id: int
    created_at: datetime
    label_config: str


class Task(msgspec.Struct):
    id: int
    updated_at: datetime
    annotations: list[dict[str, Any]] | None = None


class Page(msgspec.Struct):
    total: int
    tasks: list[Task]


class _Access(msgspec.Struct):
    access: str


class Site(NamedTuple):
    base: str
    project: int

    @classmethod
    def parse(cls, url: str) -> "Site":
        if not (match := _URL.fullmatch(url.strip())):
            raise InputError(
                "a Label Studio URL is that of a project, such as http://HOST:8080/projects/3, with no user "
                "or password in it"
            )
        return cls(match[1], int(match[2]))


class Api:
    def __init__(self, session: aiohttp.ClientSession, site: Site, token: str) -> None:
        self._session, self._site, self._token = session, site, token
        self._is_personal = token.count(".") == 2  # a JWT, which only buys short-lived access tokens
        self._authorization = "" if self._is_personal else f"Token {token}"

    async def project(self) -> Project:
        path = f"/api/projects/{self._site.project}/"
        return self._decoded(await self._get(path, {"include": "id,created_at,label_config"}), Project)

    async def glance(self) -> tuple[datetime, int]:
        """When a task last changed, and how many there are."""
        page = await self._list(
            {"ordering": ["-tasks:updated_at"]}, {"page_size": 1, "include": "id,updated_at"}
        )
        return page.tasks[0].updated_at if page.tasks else _NEVER, page.total

    async def tasks(self, after: int, since: datetime | None = None) -> tuple[list[Task], bool]:
        """The next tasks by id, and whether more follow. Numbered pages would shift after a deletion."""
        filters = [_greater("id", "Number", after)]
        if since:
            filters.append(
                _greater("updated_at", "Datetime", f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")
            )
        query = {"filters": {"conjunction": "and", "items": filters}, "ordering": ["tasks:id"]}
        page = await self._list(query, {"page_size": _PAGE_SIZE, "fields": "all", "include": _FIELDS})
        ids = [after, *(task.id for task in page.tasks)]
        if ids != sorted(set(ids)) or any(task.annotations is None for task in page.tasks):
            raise ServerError("Label Studio did not list the tasks in order and with their annotations")
        return page.tasks, 0 < len(page.tasks) < page.total

    async def annotation(self, number: str) -> dict[str, Any] | None:
        """None only if Label Studio itself says that there is none. A proxy's 404 is an error."""
        status, body = await self._get(f"/api/annotations/{number}/", {})
        if status == 404 and re.search(rb'"status_code": ?404', body):
            return None
        return self._decoded((status, body), dict[str, Any])

    async def _list(self, query: Mapping[str, Any], parameters: Mapping[str, Any]) -> Page:
        # Without `review`, a listing makes a project's model predict every task in it.
        fixed = {"project": self._site.project, "review": 1, "resolve_uri": 0}
        encoded = msgspec.json.encode(query).decode()
        return self._decoded(await self._get("/api/tasks/", {**fixed, **parameters, "query": encoded}), Page)

    async def _get(self, path: str, parameters: Mapping[str, Any]) -> tuple[int, bytes]:
        if self._authorization:
            reply = await self._request("GET", path, params=parameters)
            if reply[0] != 401 or not self._is_personal:
                return reply
        self._authorization = ""
        refreshed = await self._request("POST", "/api/token/refresh/", json={"refresh": self._token})
        self._authorization = f"Bearer {self._decoded(refreshed, _Access).access}"
        return await self._request("GET", path, params=parameters)

    async def _request(self, method: str, path: str, **options: Any) -> tuple[int, bytes]:
        headers = {"Authorization": self._authorization} if self._authorization else {}
        try:
            async with self._session.request(
                method, self._site.base + path, headers=headers, allow_redirects=False, **options
            ) as response:
                if 300 <= response.status < 400:
                    target = urlsplit(response.headers.get("Location", ""))
                    where = f"{target.scheme}://{target.hostname}" if target.hostname else "another page"
                    raise ServerError(f"it redirects to {where}, and the token goes only to the URL given")
                return response.status, await response.read()
        except aiohttp.ClientConnectorError as error:
            raise UnreachableError(str(error)) from None
        except (aiohttp.ClientError, TimeoutError) as error:  # their text may quote what was sent
            raise UnreachableError(f"the request failed ({type(error).__name__})") from None

    def _decoded(self, reply: tuple[int, bytes], kind: type[T]) -> T:
        status, body = reply
        if status == 401:
            legacy = "" if self._is_personal else "; if legacy tokens are off, use a personal access token"
            raise ServerError(f"Label Studio refused the token{legacy}")
        if status in (403, 404):
            raise ServerError(f"HTTP {status}: the project is not there, or not open to this token")
        if status != 200:
            raise ServerError(f"Label Studio replied with HTTP {status}")
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise ServerError("the reply is not that of Label Studio's API; check the URL") from None


def _greater(field: str, kind: str, value: object) -> dict[str, Any]:
    return {"filter": f"filter:tasks:{field}", "operator": "greater", "type": kind, "value": value}


@asynccontextmanager
async def opened(site: Site, token: str) -> AsyncIterator[Api]:
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS, sock_connect=10)
    async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield Api(session, site, token)
