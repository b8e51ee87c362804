"""The protocol's lines, decoded and checked. Every transport shares this."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, cast

import msgspec

from stream_agg.errors import InputError
from stream_agg.events import REQUIRED, Batch, Op, runs, seconds, text, texts
from stream_agg.limits import MAX_LINE_BYTES, MAX_TEXT_LENGTH
from stream_agg.results import Refusal

Scalar = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)] | int | float | bool | None

BLANK, BAD = " blank", " bad"  # ops that `decode` gives itself


class Line(msgspec.Struct, gc=False):
    """An event or a request, as it was sent. Other keys are ignored."""

    op: str = "answer"
    project: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)] | int | None = None
    item: Scalar = None
    worker: Scalar = None
    label: Scalar = None
    time: float | str | None = None
    id: Scalar = None
    method: str | None = None
    count: Any = None  # a request checks these, so that an answer may carry such keys for its own ends
    after: Any = None
    answers: Any = None
    token: Any = None


# Spelt out, because this is twice as quick as `attrgetter`.
_COLUMNS: dict[str, Callable[[list[Line]], list[Any]]] = {
    "item": lambda lines: [line.item for line in lines],
    "worker": lambda lines: [line.worker for line in lines],
    "label": lambda lines: [line.label for line in lines],
    "id": lambda lines: [line.id for line in lines],
}

_decode = msgspec.json.Decoder(Line).decode


def decode(raw: Sequence[bytes]) -> list[Line]:
    """One `Line` for each. A `BAD` one has its reason as its label."""
    lines: list[Line] = []
    if max(map(len, raw), default=0) > MAX_LINE_BYTES:
        too_long = msgspec.json.encode(Line(BAD, label=f"line is past the limit of {MAX_LINE_BYTES:,} bytes"))
        raw = [too_long if len(line) > MAX_LINE_BYTES else line for line in raw]
    remaining = iter(raw)
    while len(lines) < len(raw):
        try:
            lines.extend(map(_decode, remaining))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            lines.append(Line(BAD, label=_reason(error)) if raw[len(lines)].strip() else Line(BLANK))
    return lines


def _reason(error: Exception) -> str:
    if isinstance(error, msgspec.ValidationError):
        return str(error).replace("of length <=", "within the limit of").replace("$.", "")
    return "line is not UTF-8" if isinstance(error, UnicodeError) else f"line is not one JSON object: {error}"


@dataclass
class Parcel:
    """The events of some consecutive lines, of which the first has the number `first`."""

    raw: Sequence[bytes]
    first: int
    batches: list[tuple[Batch, Sequence[int]]] = field(default_factory=list)  # with their places in `raw`
    refusals: list[Refusal] = field(default_factory=list)

    def refuse(self, position: int, reason: str) -> None:
        self.refusals.append(Refusal(reason, self.first + position))


def parcel(raw: Sequence[bytes], lines: list[Line], first: int, default_project: str) -> Parcel:
    found = Parcel(raw, first)
    for run in _runs(lines, found, default_project):
        members = lines if len(run) == len(lines) else [lines[position] for position in run]
        try:
            found.batches.append((_batch(members, default_project), run))
        except InputError:  # now find out which lines are at fault
            sound = []
            for position in run:
                try:
                    _batch([lines[position]], default_project)
                    sound.append(position)
                except InputError as error:
                    found.refuse(position, str(error).removeprefix("row 0: "))
            if sound:
                found.batches.append(
                    (_batch([lines[position] for position in sound], default_project), sound)
                )
    return found


def _runs(lines: list[Line], found: Parcel, default_project: str) -> Iterable[Sequence[int]]:
    """Of the events. Other lines are refused or skipped, and do not cut the batch around them in two."""
    ops, projects = {line.op for line in lines}, {line.project for line in lines}
    if REQUIRED.keys() >= ops and len(ops) == len(projects) == 1:
        return [range(len(lines))]
    if None in projects or any(name != str(name).strip() for name in projects):
        for line in lines:
            line.project = default_project if line.project is None else str(line.project).strip()
    if REQUIRED.keys() >= ops:
        return runs(lines)
    events = []
    for position, line in enumerate(lines):
        if line.op in REQUIRED:
            events.append(position)
        elif line.op != BLANK:
            unknown = f"op {line.op[:40]!r} is not one of {', '.join(REQUIRED)}"
            found.refuse(position, str(line.label) if line.op == BAD else unknown)
    return ([events[place] for place in run] for run in runs([lines[position] for position in events]))


def _batch(lines: list[Line], default_project: str) -> Batch:
    op, project = cast(Op, lines[0].op), lines[0].project
    batch = Batch(op, default_project if project is None else text(project, "project"))
    for name in REQUIRED[batch.op]:
        setattr(batch, name + "s", texts(_COLUMNS[name](lines), name))
    times, ids = [line.time for line in lines], _COLUMNS["id"](lines)
    if times.count(None) < len(lines):
        batch.times = [t if type(t) is float else math.nan if t is None else seconds(t) for t in times]
    if (missing := ids.count(None)) < len(lines):
        batch.ids = (
            ["" if name is None else text(name, "id") for name in ids] if missing else texts(ids, "id")
        )
    return batch


def split_message(message: bytes) -> Sequence[bytes]:
    """The lines of an HTTP body or MQTT message. One JSON array or indented object is taken too."""
    message = message.removeprefix(b"\xef\xbb\xbf")
    if message.lstrip()[:2] in (b"{\n", b"{\r") or message.lstrip().startswith(b"["):
        try:
            whole = message if message.lstrip().startswith(b"[") else b"[" + message + b"]"
            return [bytes(line) for line in msgspec.json.decode(whole, type=list[msgspec.Raw])]
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass  # its lines get their own errors
    return message.removesuffix(b"\n").split(b"\n")
