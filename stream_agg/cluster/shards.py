"""What a task does with one shard: the ledger, the judge and the tables are those of one process."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from dask.sizeof import sizeof

from stream_agg.arrays import Floats, Ints
from stream_agg.batch import WholeLog
from stream_agg.cluster.shuffle import in_order
from stream_agg.engine import Settings
from stream_agg.engine.decisions import Judge
from stream_agg.ledger import Ledger, Votes
from stream_agg.ledger.rows import Records
from stream_agg.results import Decided
from stream_agg.tables import label_table

sizeof.register((pl.Series, pl.DataFrame), lambda data: data.estimated_size())  # type: ignore[no-untyped-call]


class Roster(NamedTuple):
    """What is left of a shard's ledger once its votes are out."""

    names: pl.Series
    items: Records
    answered: Ints
    voted: Ints  # the answered items that still have votes


class Loaded(NamedTuple):
    counts: Counter[str]
    workers: pl.Series  # in this shard's own numbering
    votes: Votes
    times: Floats  # per vote
    roster: Roster


class Labelled(NamedTuple):
    counts: Counter[str]
    table: pl.DataFrame


def label_whole(shard: Any, settings: Settings) -> Labelled:
    """Of a shard that holds whole projects."""
    log = WholeLog(settings)
    log.add(in_order(shard))
    return Labelled(_counts(log), log.labels())


def load(shard: Any, settings: Settings, project: str, labels: list[str]) -> Loaded:
    """Of a shard that holds some items of a project, whose `labels` are numbered as listed."""
    log = WholeLog(settings)
    ledger = log.ledgers[project] = _ledger(settings, project, labels)
    log.add(in_order(shard))
    votes, names = ledger.votes(), pl.Series(ledger.items.listed(), dtype=pl.String)
    counts = _counts(log) + Counter(items=votes.n_items, gold=int((votes.gold >= 0).sum()))
    times = ledger.tables.times[votes.rows]
    counts["untimed"] = int(np.isnan(times).sum())
    workers = pl.Series(ledger.workers.decode(votes.worker_codes), dtype=pl.String)
    roster = Roster(
        names, ledger.tables.items[: len(names)].copy(), ledger.answered_items(), votes.item_codes
    )
    return Loaded(counts, workers, votes, times, roster)


def merge_workers(lists: list[pl.Series]) -> pl.Series:
    return pl.concat(lists).unique().sort()


def renumbered(shard: Loaded, crowd: pl.Series) -> Votes:
    """Its votes, with the workers numbered as in every other shard."""
    crowd = crowd.sort()  # one shard's list has not been merged
    codes = crowd.search_sorted(shard.workers).to_numpy().astype(np.int32)
    everyone, votes = np.arange(len(crowd), dtype=np.int32), shard.votes
    # Copies, because the three columns are views of one array, which either would keep whole.
    labels, rows = votes.labels.copy(), votes.rows.copy()
    return replace(votes, workers=codes[votes.workers], labels=labels, rows=rows, worker_codes=everyone)


def decide(
    roster: Roster, fitted: Floats | None, settings: Settings, project: str, labels: list[str]
) -> pl.DataFrame:
    ledger = _ledger(settings, project, labels)
    ledger.items.encode(roster.names.to_list())
    ledger.tables = ledger.tables._replace(items=roster.items)
    probabilities = np.zeros((len(roster.answered), len(labels)))
    if fitted is not None:
        probabilities[np.searchsorted(roster.answered, roster.voted)] = fitted
    decisions = Judge(ledger, settings).decide(roster.answered, probabilities, settings.methods[0].decides)
    return label_table([Decided(project, ledger.items.decode(roster.answered), labels, decisions)])


def _ledger(settings: Settings, project: str, labels: list[str]) -> Ledger:
    ledger = Ledger(settings.labels_of(project), settings.repeats)
    ledger.labels.encode(labels)
    return ledger


def _counts(log: WholeLog) -> Counter[str]:
    return Counter({name: log.total(name) for name in ("repeats", "duplicates")})
