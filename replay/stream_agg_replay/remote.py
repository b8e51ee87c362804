"""Sends a timeline to a real server or broker."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_agg.arrays import Floats
from stream_agg.errors import ServerError
from stream_agg.results import Refusal
from stream_agg.service.client import AsyncClient
from stream_agg_replay.results import Delivery, Spread
from stream_agg_replay.timeline import Source, Timeline, home_of

_LINES_AT_ONCE = 8_192
_REFUSALS_SHOWN = 10
_TICK = 0.001  # lines that fall due within this long go out together


class Schedule:
    """The gold, then the events, as lines of the protocol. Without a `speed`, all are due at once."""

    def __init__(
        self, timeline: Timeline, gold: Source | None, speed: float | None, progress: Callable[[float], None]
    ) -> None:
        events = timeline.events.drop("received", strict=False)
        self.projects: list[str] = events["project"].unique().to_list() if "project" in events else []
        first = self.of_projects(gold, "--gold").with_columns(op=pl.lit("gold")) if gold else events.clear()
        self.frames, self._progress, self.speed = (first, events), progress, speed
        self._places = (gold.place if gold else timeline.place, timeline.place)
        self.due: Floats = np.append(np.zeros(len(first)), timeline.arrivals / (speed or np.inf))

    def of_projects(self, known: Source, option: str) -> pl.DataFrame:
        if "project" in known.frame or not self.projects:
            return known.frame
        return known.frame.with_columns(project=pl.lit(home_of(known, option, self.projects)))

    def place(self, line: int) -> str:
        """Lines count from 0."""
        gold = len(self.frames[0])
        return self._places[0](line) if line < gold else self._places[1](line - gold)

    async def lines(self) -> AsyncIterator[Sequence[bytes]]:
        sent, self.started = 0, perf_counter()
        for rows in (rows for frame in self.frames for rows in frame.iter_slices(_LINES_AT_ONCE)):
            lines, first = rows.write_ndjson().encode().splitlines(), sent
            while sent < first + len(lines):
                wait = self.started + self.due[sent] - perf_counter()
                await asyncio.sleep(max(wait, _TICK) if wait > 0 else 0)
                due = int(np.searchsorted(self.due, perf_counter() - self.started, "right"))
                if ready := lines[sent - first : due - first]:
                    sent += len(ready)
                    yield ready
                    self._progress(sent / len(self.due))


class _Producer(AsyncClient):
    """Follows each group of lines with a `sync`, and goes on without waiting for the reply."""

    def _start(self) -> None:
        super()._start()
        self._syncs: deque[int] = deque()  # the line numbers of those not yet answered
        self._groups: asyncio.Queue[tuple[int, range] | None] = asyncio.Queue()

    async def deliver(self, schedule: Schedule) -> tuple[Floats, list[tuple[int, str]]]:
        """When each line was on disk and applied, and which were refused and why."""
        applied, refused = np.zeros(len(schedule.due)), []
        sending = asyncio.create_task(self._send(schedule))
        sending.add_done_callback(lambda _: self._groups.put_nowait(None))
        try:
            while group := await self._groups.get():
                first_line, events = group
                await self._reply()
                self._syncs.popleft()
                applied[events.start : events.stop] = perf_counter() - schedule.started
                refused += [(events[refusal.line - first_line], refusal.error) for refusal in self._refused]
                self._refused.clear()
            await sending
        except OSError as error:
            raise self._lost(error) from None
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
        return applied, refused

    async def _send(self, schedule: Schedule) -> None:
        sent, writer = 0, self._writer
        assert writer
        async for lines in schedule.lines():
            writer.write(b"\n".join([*lines, b'{"op":"sync"}\n']))
            self._groups.put_nowait((self._sent + 1, range(sent, sent + len(lines))))
            sent, self._sent = sent + len(lines), self._sent + len(lines) + 1
            self._syncs.append(self._sent)
            if not schedule.speed:
                await writer.drain()

    def _is_reply(self, line: bytes) -> bool:
        if line.startswith(b'{"error":'):
            refusal = msgspec.json.decode(line, type=Refusal)
            if refusal.line in self._syncs:
                raise ServerError(refusal.error)
        return super()._is_reply(line)


async def to_server(address: str, schedule: Schedule, truth: Source | None, **access: Any) -> Delivery:
    """Latency counts from when a line was due, so a server that falls behind cannot hide it."""
    known = schedule.of_projects(truth, "--truth") if truth else None
    async with _Producer(address, **access) as producer:
        default = (await producer.request("projects"))["default"]
        applied, refused = await producer.deliver(schedule)
        labels = await producer.export() if truth else []
    reasons = [f"{schedule.place(line)}: {error}" for line, error in refused[:_REFUSALS_SHOWN]]
    delivery = Delivery(len(applied), float(applied.max(initial=0)), len(refused), reasons)
    if schedule.speed:
        delivery.latency = Spread.of(applied - schedule.due)
    if known is not None:
        delivery.accuracy = _accuracy(labels, known, schedule, default)
    return delivery


async def to_broker(url: str, schedule: Schedule) -> Delivery:
    from stream_agg_adapters.feeds.mqtt import publish

    await publish(url, (line async for lines in schedule.lines() for line in lines))
    return Delivery(len(schedule.due), perf_counter() - schedule.started)


def _accuracy(
    labels: list[dict[str, Any]], truth: pl.DataFrame, schedule: Schedule, default: str
) -> float | None:
    def subjects(frame: pl.DataFrame, op: str) -> list[tuple[str, str]]:
        frame = frame.filter(op=op) if "op" in frame else frame.head(len(frame) * (op == "answer"))
        return frame.select("project" if "project" in frame else pl.lit(default), "item").rows()

    answered, gold = (
        {s for frame in schedule.frames for s in subjects(frame, op)} for op in ("answer", "gold")
    )
    found = {(row["project"], row["item"]): row["label"] or "" for row in labels}
    known = zip(subjects(truth.drop("op", strict=False), "answer"), truth["label"], strict=True)
    spellings = set(found.values())  # a server with --labels may spell a label in another letter case
    right = [
        found.get(subject) == label
        if label in spellings
        else found.get(subject, "").casefold() == label.casefold()
        for subject, label in known
        if subject in answered and subject not in gold
    ]
    return sum(right) / len(right) if right else None
