"""The client's side of the protocol, with no I/O: what to send, and what a reply means."""

import ssl
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from itertools import repeat
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

import msgspec

from stream_agg.errors import InputError, ServerError, UnreachableError
from stream_agg.events import REQUIRED, Event, seconds, text, texts
from stream_agg.results import Estimate, Explanation, Refusal, WorkerReport
from stream_agg.service.address import DEFAULT_ADDRESS, Address, find_token

if TYPE_CHECKING:
    import os
    from collections.abc import Awaitable

    from stream_agg.service.client import AsyncClient, Client

P = ParamSpec("P")
R = TypeVar("R")

Line = Event | Mapping[str, Any]


class _Answer(msgspec.Struct, omit_defaults=True, gc=False):
    """Unlike an `Event`, it tells the project named `default` from the server's default project."""

    item: str
    worker: str
    label: str
    project: str | None = None


class Call(NamedTuple, Generic[R]):
    lines: list[Any]
    read: Callable[[bytes], R] | None  # None where no reply comes


class _Verb(Generic[P, R]):
    """A method written once, which blocks on a `Client` and is awaited on an `AsyncClient`."""

    def __init__(self, build: Callable[Concatenate[Any, P], Call[R]]) -> None:
        self._build = build
        self.__doc__ = build.__doc__

    @overload
    def __get__(self, client: "Client", owner: Any) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: Any) -> Callable[P, "Awaitable[R]"]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        if client is None:
            return self._build
        return wraps(self._build)(lambda *args, **named: client._call(self._build(client, *args, **named)))


def _as(kind: type[R]) -> Callable[[bytes], R]:
    return partial(msgspec.json.decode, type=kind)


def _field(name: str, kind: type[R]) -> Callable[[bytes], R]:
    return lambda reply: msgspec.convert(msgspec.json.decode(reply)[name], kind)


class Conversation:
    """Events get no reply. Any that the server refused are raised by the next `sync`, which leaving a
    `with` block also does; the others still count."""

    def __init__(
        self,
        address: "str | os.PathLike[str]" = DEFAULT_ADDRESS,
        *,
        project: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`token` defaults to STREAM_AGG_TOKEN. `tls://HOST:PORT` trusts the system's authorities."""
        self.address = Address.parse(address)
        self.project = project
        self._token = token or find_token()
        self._tls = tls or (ssl.create_default_context() if self.address.tls else None)
        self._start()

    def _start(self) -> None:
        self._sent = 0
        self._unsynced = self._syncing = False
        self._owed = False  # a call has begun and not ended, so its reply would pass for the next one's
        self._refused: list[Refusal] = []

    def _line(self, op: str, **fields: object) -> dict[str, Any]:
        line: dict[str, Any] = {} if op == "answer" else {"op": op}
        for name, value in (("project", self.project), *fields.items()):
            if name in ("item", "worker", "label") or (name == "id" and value is not None):
                line[name] = text(value, name)
            elif value is not None:
                line[name] = seconds(value) if name == "time" else value
        return line

    def _encode(self, call: Call[Any]) -> bytes:
        try:
            data = msgspec.json.Encoder().encode_lines(call.lines)
        except (TypeError, UnicodeError) as error:
            raise InputError(f"a line cannot be written as JSON: {error}") from None
        self._sent += len(call.lines)
        self._unsynced |= call.read is None
        self._owed, self._syncing = True, call.read == self._synced
        return data

    def _is_reply(self, line: bytes) -> bool:
        """False for the refusal of an earlier event, which is kept."""
        if not line.startswith(b"{"):
            raise self._lost(ConnectionError("it speaks another protocol; is that the --http port?"))
        if not line.startswith(b'{"error":'):
            return True
        refusal = msgspec.json.decode(line, type=Refusal)
        if not refusal.line:
            raise self._lost(ConnectionError(refusal.error))
        if refusal.error.startswith(("this server needs its token", "the token is wrong")):
            self._drop()
            raise ServerError(refusal.error)
        if refusal.line == self._sent:
            self._owed = False
            raise ServerError(refusal.error, self._reported() if self._syncing else ())
        self._refused.append(refusal)
        return False

    def _drop(self) -> None:
        raise NotImplementedError

    def _lost(self, error: Exception | None = None) -> ServerError:
        self._drop()
        cause = (
            getattr(error, "strerror", None) or str(error or "") or "it closed the connection or timed out"
        )
        return UnreachableError(f"no reply from the server at {self.address}: {cause}")

    def _reported(self) -> list[Refusal]:
        refused, self._refused, self._unsynced = self._refused, [], False
        return refused

    def _synced(self, reply: bytes) -> int:
        if refused := self._reported():
            more = f" (and {len(refused) - 1:,} more)" if len(refused) > 1 else ""
            raise ServerError(f"line {refused[0].line}: {refused[0].error}{more}", refused)
        return _field("seq", int)(reply)

    def _authenticate(self) -> Call[Any]:
        return Call([{"op": "auth", "token": self._token}], msgspec.json.decode)

    @_Verb
    def send(self, lines: Iterable[Line]) -> Call[None]:
        """Any events, as `Event`s or as dictionaries in the protocol's shape."""
        lines = list(lines)
        for line in lines:
            if not isinstance(line, Event) and line.get("op", "answer") not in REQUIRED:
                raise InputError(
                    f"send takes events, and op {line['op']!r} is not one of {', '.join(REQUIRED)}"
                )
        if self.project:
            lines = [{"project": self.project, **msgspec.to_builtins(line)} for line in lines]
        return Call(lines, None)

    @_Verb
    def learn_one(
        self, item: object, worker: object, label: object, time: object = None, id: object = None
    ) -> Call[None]:
        return Call([self._line("answer", item=item, worker=worker, label=label, time=time, id=id)], None)

    @_Verb
    def learn_many(
        self, items: Iterable[object], workers: Iterable[object], labels: Iterable[object]
    ) -> Call[None]:
        columns = (texts(list(items), "item"), texts(list(workers), "worker"), texts(list(labels), "label"))
        if len(set(map(len, columns))) > 1:
            raise InputError(
                f"the columns differ in length: {', '.join(str(len(column)) for column in columns)}"
            )
        return Call(list(map(_Answer, *columns, repeat(self.project))), None)

    @_Verb
    def gold(self, item: object, label: object) -> Call[None]:
        """None takes a gold label back."""
        line = (
            self._line("ungold", item=item) if label is None else self._line("gold", item=item, label=label)
        )
        return Call([line], None)

    @_Verb
    def retract(self, item: object, worker: object) -> Call[None]:
        return Call([self._line("retract", item=item, worker=worker)], None)

    @_Verb
    def ban(self, worker: object) -> Call[None]:
        return Call([self._line("ban", worker=worker)], None)

    @_Verb
    def unban(self, worker: object) -> Call[None]:
        return Call([self._line("unban", worker=worker)], None)

    @_Verb
    def sync(self) -> Call[int]:
        """Returns the server's `seq` once everything sent is on disk and applied."""
        return Call([self._line("sync")], self._synced)

    @_Verb
    def refit(self) -> Call[None]:
        return Call([self._line("refit")], lambda reply: None)

    @_Verb
    def get(self, item: object, method: str | None = None) -> Call[Estimate]:
        """An unseen item has no label and no answers."""
        return Call([self._line("get", item=item, method=method)], _as(Estimate))

    @_Verb
    def explain(self, item: object, method: str | None = None) -> Call[Explanation]:
        return Call([self._line("explain", item=item, method=method)], _as(Explanation))

    @_Verb
    def next(self, worker: object, count: int = 1) -> Call[list[str]]:
        return Call([self._line("next", worker=worker, count=count)], _field("items", list[str]))

    @_Verb
    def worker(self, worker: object) -> Call[WorkerReport]:
        return Call([self._line("worker", worker=worker)], _as(WorkerReport))

    @_Verb
    def workers(self) -> Call[list[WorkerReport]]:
        return Call([self._line("workers")], _field("workers", list[WorkerReport]))

    @_Verb
    def stats(self) -> Call[dict[str, Any]]:
        return Call([self._line("stats")], msgspec.json.decode)

    @_Verb
    def request(self, /, op: str, **fields: object) -> Call[Any]:
        """Any request with a one-line reply, as plain JSON values."""
        return Call([self._line(op, **fields)], msgspec.json.decode)
