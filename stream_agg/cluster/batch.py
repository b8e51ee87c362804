"""One fit over a log that no single process can hold.

1. Survey every part, to check it and to learn the projects and labels. 2. Read the parts again, and shuffle
their events into shards. 3. Fit. 4. Decide and write, shard by shard.
"""

import logging
from collections import Counter
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, cast

import polars as pl

from stream_agg.batch import WholeLog, refuse_if_gold_is_needed
from stream_agg.cluster import shards
from stream_agg.cluster.drifts import split_at_drifts
from stream_agg.cluster.link import Future, Link, scheduler_address, shard_answers
from stream_agg.cluster.output import Output
from stream_agg.cluster.parts import Part, Survey, find_parts, place, read_part, survey, with_project
from stream_agg.cluster.rounds import fit_in_rounds, make_sendable, runs_on_shards
from stream_agg.cluster.shuffle import Plan, Source, shuffled
from stream_agg.engine import Settings
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT
from stream_agg.methods.adaptive import Adaptive
from stream_agg_adapters.files import Log, ReadOptions, read_labels
from stream_agg_adapters.files.log import FILE, log_of
from stream_agg_adapters.files.reading import check_worker_files
from stream_agg_adapters.files.table import listed

log = logging.getLogger(__name__)

_PATIENCE, _CONNECT_SECONDS = 60.0, 10.0


class Outcome(NamedTuple):
    read: Log  # the first event with each label, and what was left out of the whole
    counts: Counter[str]  # of `repeats` and `duplicates`


def aggregate(
    scheduler: str,
    files: list[str],
    settings: Settings,
    options: ReadOptions,
    gold: Path | None,
    out: Path | None,
) -> Outcome:
    address, method, parts = scheduler_address(scheduler), settings.methods[0], find_parts(files)
    if not runs_on_shards(method):
        raise InputError(
            f"{method.name} cannot run on a cluster: it takes a RoundMethod with no fit or rounds of its own"
        )
    check_worker_files([part.path for part in parts], options)
    make_sendable(method)
    output = Output(out, [*files, *(part.path for part in parts)])
    known = read_labels(gold, options) if gold else None
    with Link(address, _PATIENCE, _CONNECT_SECONDS) as link:
        surveys = _surveys(link, parts, options)
        sizes = Counter[str]()
        for found in surveys:
            sizes.update(found.sizes)
        output.check_size(sizes.total())
        # A log of only these few events refuses and numbers labels just as the whole log would.
        firsts, outline = _firsts(link, parts, surveys, options), WholeLog(settings)
        outline.add(firsts.frame, firsts.place)
        if known:
            outline.add_gold(known.frame, known.place)
        plan = Plan.of(sizes, shard_answers())
        tables, counts = _label(
            link, _shuffle(link, plan, parts, surveys, options, known), plan, settings, outline
        )
        is_parquet = all(part.path.lower().endswith((".parquet", ".pq")) for part in parts)
        output.write(link, tables, "parquet" if is_parquet else "csv")
    return Outcome(firsts, counts)


def _surveys(link: Link, parts: list[Part], options: ReadOptions) -> list[Survey]:
    surveys: list[Survey] = []
    for future in [link.task(survey, part=part, options=options) for part in parts]:
        if isinstance(found := link.result(future), InputError):
            raise found
        surveys.append(found)
    projects = sorted({name for found in surveys for name in found.projects})
    if projects and options.project not in projects:
        raise InputError(f"--project {options.project!r} is not one of {listed(projects)}")
    return surveys


def _firsts(link: Link, parts: list[Part], surveys: list[Survey], options: ReadOptions) -> Log:
    def line(part: Part, row: int) -> str:
        return str(link.result(link.task(place, part=part, row=row, options=options)))

    firsts = (found.firsts.with_columns(pl.lit(n).alias(FILE)) for n, found in enumerate(surveys))
    left_out = sum((found.left_out for found in surveys), Counter[str]())
    return log_of(pl.concat(firsts, how="diagonal"), [partial(line, part) for part in parts], left_out)


def _shuffle(
    link: Link, plan: Plan, parts: list[Part], surveys: list[Survey], options: ReadOptions, gold: Log | None
) -> list[Future]:
    sources: list[Source] = [partial(read_part, part, options) for part in parts]
    columns = {column for found in surveys for column in found.columns}
    if gold:  # after every answer, as in one process
        only = next(iter(plan.shards)) if len(plan.shards) == 1 else DEFAULT_PROJECT
        sources.append(partial(with_project, gold.frame, only))
    if gold or "id" in columns:  # ids count only beside an op
        columns.add("op")
    return shuffled(link, plan, sources, columns) if plan.n_shards else []


def _label(
    link: Link, frames: list[Future], plan: Plan, settings: Settings, outline: WholeLog
) -> tuple[list[Future], Counter[str]]:
    """Each shard's table, and the ledgers' counts. It empties `frames`, so that Dask can drop them."""
    whole = sorted({own[0] for own in plan.shards.values() if len(own) == 1})
    labelled = link.tasks(shards.label_whole, [frames[n] for n in whole], settings=settings)
    tables, counts = _field(link, labelled, "table"), _field(link, labelled, "counts")
    large = {
        project: _Project(link, settings, project, outline, frames[own.start : own.stop])
        for project, own in plan.shards.items()
        if len(own) > 1
    }
    del frames[:], labelled
    for project in large.values():
        counts += project.counts
        tables += project.label()
    return tables, sum(link.result(counts), Counter())


class _Project:
    """One that is split over shards."""

    def __init__(
        self, link: Link, settings: Settings, name: str, outline: WholeLog, frames: list[Future]
    ) -> None:
        self._link, self._name, self._method = link, name, settings.methods[0]
        self._about = {"settings": settings, "project": name, "labels": outline.ledgers[name].labels.names}
        loaded = link.tasks(shards.load, frames, **self._about)
        crowd = link.combined(shards.merge_workers, _field(link, loaded, "workers"))
        self._votes = link.tasks(shards.renumbered, loaded, [crowd] * len(loaded))
        watches_drift = isinstance(self._method, Adaptive) and self._method.drift
        self._times = _field(link, loaded, "times") if watches_drift else []
        self._rosters, self.counts = _field(link, loaded, "roster"), _field(link, loaded, "counts")

    def label(self) -> list[Future]:
        link, method, counts = self._link, self._method, self._link.result(self.counts)
        where = "" if self._name == DEFAULT_PROJECT else f" in project {self._name!r}"
        voted = [n for n, found in enumerate(counts) if found["items"]]
        if voted and not any(found["gold"] for found in counts):
            refuse_if_gold_is_needed(method, self._name)
        log.info("fitting %s%s on %s shards", method.name, where, len(counts))
        timed = not any(found["untimed"] for found in counts)
        fitted = self._fit(voted, timed) if voted else []
        by_shard = dict(zip(voted, fitted, strict=True))
        return link.tasks(
            shards.decide, self._rosters, list(map(by_shard.get, range(len(counts)))), **self._about
        )

    def _fit(self, voted: list[int], timed: bool) -> list[Future]:
        """What `fit_log` does in one process."""
        link, method = self._link, self._method
        votes, self._votes = [self._votes[n] for n in voted], []
        times, self._times = [self._times[n] for n in voted if timed and self._times], []
        fitted = fit_in_rounds(link, method, votes, None)
        if times and (split := split_at_drifts(link, cast(Adaptive, method), votes, times, fitted.params)):
            del votes, times, fitted
            fitted = fit_in_rounds(link, method, split, None)
        return fitted.probabilities


def _field(link: Link, futures: list[Future], name: str) -> list[Future]:
    return link.tasks(attrgetter(name), futures)
