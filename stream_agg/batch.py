"""One fit over a whole log."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from stream_agg.engine import Settings
from stream_agg.engine.decisions import Judge
from stream_agg.engine.screening import Screen
from stream_agg.engine.settings import DEFAULT_DONE_AT, DoneAt, LabelList
from stream_agg.engine.workers import worker_reports
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, Batch, texts
from stream_agg.frames import Part, batches
from stream_agg.ledger import Ledger
from stream_agg.methods import Method
from stream_agg.results import Decided
from stream_agg.tables import label_table, worker_table

Place = Callable[[int], str]  # names a row of a frame in an error


class WholeLog:
    """The ledgers of a finished log. It differs from the live engine only in fitting once, at the end."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ledgers: dict[str, Ledger] = {}

    def add(self, frame: Any, place: Place = "row {}".format) -> None:
        for part in batches(frame):
            self._apply(part, place)

    def add_gold(self, gold: Any, place: Place = "gold row {}".format) -> None:
        """After the answers, so that gold that names no project can go to the only one."""
        only = next(iter(self.ledgers)) if len(self.ledgers) == 1 else DEFAULT_PROJECT
        for part in gold_batches(gold, only):
            if self.ledgers and part.batch.project == DEFAULT_PROJECT and DEFAULT_PROJECT not in self.ledgers:
                raise InputError(
                    "the answers have several projects: give the gold a project column, or use --project"
                )
            self._apply(part, place)

    def _apply(self, part: Part, place: Place) -> None:
        batch = screened(part, place, Screen(self.settings, self.ledgers))
        if batch.project not in self.ledgers:
            self.ledgers[batch.project] = Ledger(
                self.settings.labels_of(batch.project), self.settings.repeats
            )
        self.ledgers[batch.project].apply(batch)

    def total(self, counter: str) -> int:
        """Of `answers`, `repeats` or `duplicates`."""
        return sum(int(ledger.totals[counter]) for ledger in self.ledgers.values())

    def unanswered_gold(self) -> int:
        tables = (ledger.tables.items for ledger in self.ledgers.values())
        return sum(int(((items["gold"] >= 0) & (items["newest"] == 0)).sum()) for items in tables)

    def labels(self, probabilities: bool = False) -> pl.DataFrame:
        parts = (
            self._decide(project, ledger) for project, ledger in self.ledgers.items() if len(ledger.labels)
        )
        return label_table(part if probabilities else part._replace(probabilities=None) for part in parts)

    def workers(self) -> pl.DataFrame:
        return worker_table({project: worker_reports(ledger)() for project, ledger in self.ledgers.items()})

    def _decide(self, project: str, ledger: Ledger) -> Decided:
        method, items, votes = self.settings.methods[0], ledger.answered_items(), ledger.votes()
        if votes.n_items and not (votes.gold >= 0).any():
            refuse_if_gold_is_needed(method, project)
        probabilities = (
            method.fit_log(votes, ledger.tables.times).probabilities
            if votes.n_items
            else np.zeros((0, votes.n_labels))
        )
        if votes.n_items < len(items):  # some have lost every vote
            fitted, probabilities = probabilities, np.zeros((len(items), votes.n_labels))
            probabilities[np.searchsorted(items, votes.item_codes)] = fitted
        probabilities = np.ascontiguousarray(probabilities, np.float64)
        decisions = Judge(ledger, self.settings).decide(items, probabilities, method.decides)
        return Decided(project, ledger.items.decode(items), ledger.labels.names, decisions, probabilities)


def screened(part: Part, place: Place, screen: Screen) -> Batch:
    """Its batch. In a file, the first refused event stops the run."""
    for position, reason in screen.rejections(part.batch):
        raise InputError(f"{place(int(part.rows[position]))}: {reason}")
    return part.batch


def refuse_if_gold_is_needed(method: Method, project: str) -> None:
    if method.needs_gold:
        where = "" if project == DEFAULT_PROJECT else f" in project {project!r}"
        raise InputError(f"{method.name} needs answers to gold items, and there are none{where}: give --gold")


def gold_batches(gold: Any, project: str) -> Iterator[Part]:
    """From a frame with `item` and `label`, a mapping, or a pandas series indexed by item."""
    if isinstance(gold, Mapping) or nw.dependencies.is_pandas_series(gold):
        pairs = list(gold.items())
        items, labels = texts([p[0] for p in pairs], "gold item"), texts([p[1] for p in pairs], "gold label")
        if pairs:
            yield Part(Batch("gold", project, items, labels=labels), np.arange(len(pairs), dtype=np.int32))
    elif not nw.dependencies.is_into_dataframe(gold):
        raise InputError(f"gold must be a mapping, a pandas Series or a DataFrame, not {type(gold).__name__}")
    else:
        yield from batches(nw.from_native(gold, eager_only=True).with_columns(op=nw.lit("gold")), project)


def aggregate(
    frame: Any,
    method: str | Method | None = None,
    *,
    gold: Any = None,
    labels: LabelList | None = None,
    repeats: str = "last",
    done_at: DoneAt = DEFAULT_DONE_AT,
    max_answers: int | None = None,
    probabilities: bool = False,
    **options: Any,
) -> Any:
    """Labels for a pandas or polars frame of answers, as a frame of the same kind.

    `frame` has the columns `item` (or `task`), `worker` and `label`, and may have `time` and `project`.
    `gold` maps items to known labels. `probabilities` adds a column `p_LABEL` for each label.
    `options`, such as `max_iter` and `tol`, go to the method.
    """
    settings = Settings.of(
        method, labels=labels, repeats=repeats, done_at=done_at, max_answers=max_answers, **options
    )
    return _like(frame, _loaded(frame, gold, settings).labels(probabilities))


def report_workers(
    frame: Any, *, gold: Any = None, labels: LabelList | None = None, repeats: str = "last"
) -> Any:
    """One row per worker for the same input as `aggregate`: accuracy with its interval, and type."""
    return _like(frame, _loaded(frame, gold, Settings.of(labels=labels, repeats=repeats)).workers())


def _loaded(frame: Any, gold: Any, settings: Settings) -> WholeLog:
    if not nw.dependencies.is_into_dataframe(frame):
        raise InputError(f"the answers must be a pandas or polars DataFrame, not {type(frame).__name__}")
    log = WholeLog(settings)
    log.add(frame)
    if gold is not None:
        log.add_gold(gold)
    return log


def _like(frame: Any, table: pl.DataFrame) -> Any:
    if isinstance(frame, pl.DataFrame):
        return table
    if nw.dependencies.is_pandas_dataframe(frame) and nw.dependencies.get_pyarrow():
        return table.to_pandas()
    return nw.from_dict(table.to_dict(as_series=False), backend=nw.get_native_namespace(frame)).to_native()
