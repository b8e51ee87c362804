"""The engine as a plain Python object."""

import math
from collections.abc import Iterable, Mapping, Sequence
from time import time as wall_clock
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_agg.engine import Engine, Project, Settings
from stream_agg.engine.project import Moments
from stream_agg.engine.settings import DEFAULT_DONE_AT, DEFAULT_WINDOW, DoneAt, LabelList, SpanLike
from stream_agg.engine.standings import Standings
from stream_agg.engine.workers import worker_reports
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, Batch, seconds, text, texts
from stream_agg.methods import Method
from stream_agg.results import Estimate, Explanation, WorkerReport

if TYPE_CHECKING:
    import polars as pl


class Aggregator:
    """One project, answer by answer. It starts no background work: due refits run inside the call.

    Ids and labels may be text or numbers, and come back as text. Stream time is an answer's `time`, or else
    the clock. A call that raises `InputError` for its arguments has changed nothing.
    """

    def __init__(
        self,
        method: str | Method | Sequence[str | Method] | None = None,
        *,
        gold: Mapping[Any, Any] | None = None,
        labels: LabelList | None = None,
        repeats: str = "last",
        window: SpanLike = DEFAULT_WINDOW,
        refit_every: SpanLike | None = None,
        done_at: DoneAt = DEFAULT_DONE_AT,
        max_answers: int | None = None,
        **options: Any,
    ) -> None:
        settings = Settings.of(
            method,
            labels=labels,
            repeats=repeats,
            window=window,
            refit_every=refit_every,
            done_at=done_at,
            max_answers=max_answers,
            **options,
        )
        self._engine = Engine(settings)
        self._project: Project = self._engine.add(DEFAULT_PROJECT)
        self._standings = Standings(self._project)
        self._accepted: set[str] = set()  # labels that need no second screening
        self._timed = settings.window.timed or bool(settings.refit_every and settings.refit_every.timed)
        if gold is not None:
            items, known = zip(*gold.items(), strict=True) if len(gold) else ((), ())
            self._feed(
                Batch("gold", DEFAULT_PROJECT, texts(items, "gold item"), (), texts(known, "gold label"))
            )

    def learn_one(
        self, item: object, worker: object, label: object, time: object = None, id: object = None
    ) -> None:
        """An answer whose `id` was seen before is an edit if its `time` is later, and else is ignored."""
        columns = [text(item, "item")], [text(worker, "worker")], [text(label, "label")]
        times, ids = () if time is None else [seconds(time)], () if id is None else [text(id, "id")]
        self._feed(Batch("answer", DEFAULT_PROJECT, *columns, times, ids))

    def learn_many(
        self,
        items: Iterable[object],
        workers: Iterable[object],
        labels: Iterable[object],
        times: Iterable[object] | None = None,
        ids: Iterable[object] | None = None,
    ) -> None:
        """The same result as `learn_one` for each answer, many times faster."""
        columns = (
            texts(_listed(items), "item"),
            texts(_listed(workers), "worker"),
            texts(_listed(labels), "label"),
        )
        batch = Batch("answer", DEFAULT_PROJECT, *columns)
        sizes = list(map(len, columns))
        if times is not None:
            batch.times = [
                math.nan if time is None or time != time else seconds(time) for time in _listed(times)
            ]
            sizes.append(len(batch.times))
        if ids is not None:
            batch.ids = ["" if name is None else text(name, "id") for name in _listed(ids)]
            sizes.append(len(batch.ids))
        if len(set(sizes)) > 1:
            raise InputError(f"the columns differ in length: {', '.join(map(str, sizes))}")
        self._feed(batch)

    def gold(self, item: object, label: object) -> None:
        """Sets an item's known label, also after its answers. None takes it back."""
        labels = () if label is None else [text(label, "label")]
        self._feed(Batch("gold" if labels else "ungold", DEFAULT_PROJECT, [text(item, "item")], (), labels))

    def retract(self, item: object, worker: object) -> None:
        self._feed(Batch("retract", DEFAULT_PROJECT, [text(item, "item")], [text(worker, "worker")]))

    def ban(self, worker: object) -> None:
        """The worker's past and future answers stop counting, until `unban`."""
        self._feed(Batch("ban", DEFAULT_PROJECT, (), [text(worker, "worker")]))

    def unban(self, worker: object) -> None:
        self._feed(Batch("unban", DEFAULT_PROJECT, (), [text(worker, "worker")]))

    def refit(self) -> None:
        """Fits the window now, without waiting until it is due."""
        self._engine.refit()

    def estimate(self, item: object, method: str | None = None) -> Estimate | None:
        """None for an item that has neither votes nor gold."""
        estimate = self._project.estimate(text(item, "item"), method, self._engine.seq)
        return estimate if estimate.answers or estimate.label else None

    def predict_one(self, item: object) -> str | None:
        estimate = self.estimate(item)
        return estimate.label if estimate else None

    def predict_proba_one(self, item: object) -> dict[str, float]:
        estimate = self.estimate(item)
        return estimate.probabilities if estimate else {}

    def explain(self, item: object, method: str | None = None) -> Explanation:
        return self._project.explain(text(item, "item"), method, self._engine.seq)

    def next(self, worker: object, count: int = 1) -> list[str]:
        """The open items, not yet answered by this worker, where another answer helps most."""
        self._standings.refresh()
        return self._standings.next_for(text(worker, "worker"), count)

    def workers(self) -> list[WorkerReport]:
        return worker_reports(self._project.ledger)()

    def worker(self, worker: object) -> WorkerReport | None:
        return next(iter(worker_reports(self._project.ledger, text(worker, "worker"))()), None)

    def export(self, method: str | None = None) -> "pl.DataFrame":
        """Every item's current label, with the columns of `aggregate`."""
        from stream_agg.tables import label_table  # polars is slow to import

        return label_table([self._project.decided(method)])

    def _feed(self, batch: Batch) -> None:
        if not self._accepted.issuperset(batch.labels):
            for position, reason in self._engine.screen().rejections(batch):
                raise InputError(f"row {position}: {reason}" if len(batch) > 1 else reason)
            self._accepted.update(batch.labels)
        self._engine.feed(batch, self._moments(batch) if self._timed else 0.0)

    def _moments(self, batch: Batch) -> Moments:
        if batch.times:
            return np.maximum.accumulate(np.nan_to_num(np.array(batch.times), nan=self._project.now))
        # Only an answer moves stream time, or gold given up front would put the clock ahead of a log's times.
        return wall_clock() if batch.op == "answer" else self._project.now


def _listed(column: Any) -> Sequence[Any]:
    if isinstance(column, str):
        raise InputError(f"learn_many takes columns, not the single value {column!r}")
    if isinstance(column, list | tuple):
        return column
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = column.astype("datetime64[us]")  # finer units turn into plain integers
    return column.tolist() if hasattr(column, "tolist") else list(column)
