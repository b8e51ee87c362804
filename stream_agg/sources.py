"""What a live feed and a server need of each other. Neither imports the other."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from stream_agg.events import Event
from stream_agg.results import Estimate, Notice, Refusal

if TYPE_CHECKING:
    from aiohttp import web

Webhook = Callable[["Sink", "web.Request"], Awaitable["web.StreamResponse"]]
Notes = Mapping[str, bytes]  # what a feed must remember across restarts, by name


def gold_note(project: str, item: str) -> str:
    """The name of a note that lasts only until the item's gold is next set or removed, by anyone."""
    return f"gold {len(project)} {project} {item}"


class Sink(Protocol):
    """`submit` and `submit_lines` return once the events are on disk and applied. Refused ones are kept with
    their reasons. On `StorageError`, acknowledge nothing. `notes` are stored in one transaction with the
    events that they come with."""

    identity: str  # random, and the same for as long as the data folder lasts
    notes: dict[str, bytes]  # those that are stored; not to be written to

    async def submit(
        self, events: Sequence[Event], origin: str, notes: Notes | None = None
    ) -> list[Refusal]: ...

    async def submit_lines(
        self, lines: Sequence[bytes], origin: str, project: object = None, notes: Notes | None = None
    ) -> list[Refusal]: ...

    async def reject(self, reason: str, raw: bytes, origin: str) -> None: ...

    def estimate(self, project: str, item: str) -> Estimate: ...

    def projects(self) -> list[str]: ...

    def held(self, project: str) -> dict[str, float]:
        """The id and time of each answer that has an id and still stands."""

    def gold(self, project: str, item: str) -> str | None: ...

    def last_notice(self) -> int: ...

    def watch(self, after: int | None = None) -> AsyncIterator[list[Notice]]: ...


class Source(ABC):
    name: str  # shown in stats and messages, so it holds no secret
    names_projects = False  # it has a project for each of its platform's questions

    def __init__(self, name: str) -> None:
        self.name = name
        self.report: dict[str, Any] = {"state": "starting"}  # shown in stats; set "connected" once it is

    @abstractmethod
    async def run(self, sink: Sink) -> None:
        """Feeds the sink until cancelled. After an error it is run again, with back-off, and the error's
        text is shown. A source that only has webhooks returns at once."""

    def webhooks(self) -> Mapping[str, Webhook]:
        """POST handlers by path. They are reached without the server's token: each checks its own secret."""
        return {}
