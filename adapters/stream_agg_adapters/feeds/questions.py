"""From a platform's questions to projects, for the live feeds."""

import asyncio
import math
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from stream_agg.errors import InputError
from stream_agg.events import Event
from stream_agg.sources import Notes, Sink
from stream_agg_adapters.platforms.responses import Options, Response, events_of

_claiming = asyncio.Lock()


def translate(
    response: Response, multi_select: Options, prefix: str, questions: Collection[str] = ()
) -> tuple[list[Event], list[str]]:
    """Its events, and why any question was refused. One bad question costs no other its answer."""
    events, reasons = [], []
    for question, labels in response.answers.items():
        if not questions or question in questions:
            gold = {question: response.gold[question]} if question in response.gold else {}
            try:
                alone = replace(response, answers={question: labels}, gold=gold)
                events += events_of(alone, multi_select, prefix)
            except InputError as error:
                reasons.append(f"item {response.item}: {error}; list its options under multi_select")
    return events, reasons


async def claim_prefix(sink: Sink, owner: str, choices: Iterable[str], origin: str) -> str:
    """The start of an owner's project names: the first choice that no other owner has, and from then on the
    same. Two jobs that number their items alike must never share a project."""
    name = f"prefix of {owner}"
    async with _claiming:
        if name not in sink.notes:
            taken = {note.decode() for other, note in sink.notes.items() if other.startswith("prefix of ")}
            prefix = next((choice for choice in choices if choice not in taken), f"{owner}/")
            await sink.submit([], origin, {name: prefix.encode()})
    return sink.notes[name].decode()


async def submit_edits(
    sink: Sink, events: Sequence[Event], reasons: Iterable[str], origin: str, notes: Notes | None = None
) -> None:
    """An edit that is refused, say for its label, still ends the answer that it replaced."""
    refused = [events[refusal.line - 1] for refusal in await sink.submit(events, origin, notes)]
    # Just before the edit's time, so that it counts if it is sent again once its label is allowed.
    ended = [
        Event("withdraw", event.project, time=math.nextafter(event.time, 0), id=event.id)
        for event in refused
        if event.op == "answer" and event.time
    ]
    await sink.submit(ended, origin)
    for reason in reasons:
        await sink.reject(reason, b"", origin)
