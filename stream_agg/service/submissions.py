"""Lines on their way into the journal: what is accepted, and what is kept of the rest."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stream_agg.engine import Settings
from stream_agg.engine.screening import Screen
from stream_agg.events import Batch
from stream_agg.ledger.labels import Labels
from stream_agg.limits import MAX_KEPT_REJECTIONS, MAX_TEXT_LENGTH
from stream_agg.service.journal import Rejected
from stream_agg.sources import Notes, gold_note
from stream_agg.wire import Parcel


@dataclass
class Submission:
    parcel: Parcel
    origin: str
    done: asyncio.Future[None]
    then: Callable[["Submission"], None] | None = None  # runs right after it is applied, before any later one
    notes: Notes | None = None
    failure: str | None = None  # why its events were not stored


def validate(group: Sequence[Submission], screen: Screen, settings: Settings) -> list[Batch]:
    """Turns the events that the screen objects to into refusals, and returns the others."""
    for parcel in (submission.parcel for submission in group):
        accepted: list[tuple[Batch, Sequence[int]]] = []
        for batch, places in parcel.batches:
            if rejections := dict(screen.rejections(batch)):
                for position, reason in rejections.items():
                    parcel.refuse(places[position], reason)
                kept = [position for position in range(len(batch)) if position not in rejections]
                batch, places = batch.take(kept), [places[position] for position in kept]
            if places:
                _respell(batch, settings.labels_of(batch.project))
                accepted.append((batch, places))
        parcel.batches = accepted
        parcel.refusals.sort(key=lambda refusal: refusal.line)
    return [batch for submission in group for batch, _ in submission.parcel.batches]


def _respell(batch: Batch, declared: Sequence[str]) -> None:
    """Labels are stored as declared, so that `Cat` and `cat` stay one label if the declaration is dropped."""
    if declared and not set(batch.labels).issubset(declared):
        labels = Labels(declared)
        batch.labels = [labels.names[code] for code in labels.encode(batch.labels).tolist()]


def changed_notes(group: Sequence[Submission], stored: Notes) -> dict[str, bytes | None]:
    """None drops a note: one on an item's gold ends when that gold is next set or removed."""
    changes: dict[str, bytes | None] = {}
    for submission in group:
        for batch, _ in submission.parcel.batches:
            if batch.op in ("gold", "ungold"):
                names = (gold_note(batch.project, item) for item in batch.items)
                changes.update((name, None) for name in names if name in stored or name in changes)
        changes.update(submission.notes or {})
    return changes


def rejected_rows(group: Sequence[Submission], last: int, now: float, token: str | None) -> list[Rejected]:
    """The group's newest refusals, numbered up to `last`."""

    def shown(written: str) -> str:
        return (written.replace(token, "[token]") if token else written)[:MAX_TEXT_LENGTH]

    kept = [(each, refusal) for each in group for refusal in each.parcel.refusals][-MAX_KEPT_REJECTIONS:]
    rows = []
    for number, (each, refusal) in enumerate(kept, last - len(kept) + 1):
        raw = each.parcel.raw[refusal.line - each.parcel.first].decode(errors="replace")
        rows.append(Rejected(number, now, each.origin, refusal.line, shown(refusal.error), shown(raw)))
    return rows
