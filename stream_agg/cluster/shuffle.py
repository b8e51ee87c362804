"""Which shard each event belongs to, and Dask's shuffle that takes it there."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.dataframe as dd
import polars as pl

from stream_agg.cluster.link import Future, Link
from stream_agg.cluster.parts import as_ledger_text, with_project
from stream_agg_adapters.files.long import ids_clash

Source = Callable[[], pl.DataFrame]  # reads a part's events, on a worker

_SCHEMA = pl.Schema(
    {"op": str, "project": str, "item": str, "worker": str, "label": str, "time": float, "id": str}
    | {"order": int, "shard": int}
)


class Plan(NamedTuple):
    """A large project has shards of its own, split by item. Small projects share one, and stay whole."""

    shards: dict[str, range]
    n_shards: int

    @classmethod
    def of(cls, sizes: Mapping[str, int], shard_answers: int) -> "Plan":
        shards, count, room = {}, 0, 0
        for project, size in sorted(sizes.items()):
            if size > room:
                needed = math.ceil(size / shard_answers)
                taken, count, room = range(count, count + needed), count + needed, shard_answers
            shards[project], room = taken, room - size
        return cls(shards, count)


def shuffled(link: Link, plan: Plan, sources: Sequence[Source], columns: set[str]) -> list[Future]:
    """One pandas frame per shard, for `in_order`."""
    own_ids = "id" in columns and len(sources) > 1 and _ids_clash(link, sources, plan.n_shards)
    frame = _frame(partial(_addressed, plan=plan, own_ids=own_ids), sources, {*columns, "order", "shard"})
    frame = frame.set_index("shard", divisions=list(range(plan.n_shards + 1)), shuffle_method="p2p")
    return link.partitions(frame)


def in_order(shard: Any) -> pl.DataFrame:
    """A shard's events by file and row."""
    events: pl.DataFrame = pl.from_pandas(shard)
    return events.sort("order").drop("order")


def _addressed(events: pl.DataFrame, position: int, plan: Plan, own_ids: bool) -> pl.DataFrame:
    project, shards = pl.col("project"), plan.shards
    first = project.replace_strict({name: own.start for name, own in shards.items()}, default=None)
    count = project.replace_strict({name: len(own) for name, own in shards.items()}, default=None)
    events = events.with_columns(
        order=pl.int_range(pl.len(), dtype=pl.Int64) + (position << 32),
        shard=first + (as_ledger_text("item").hash() // 2).cast(pl.Int64) % count,
        id=pl.format(f"{position}:{{}}", "id") if own_ids else "id",
    )
    return events.drop_nulls("shard")  # gold may name a project that has no answers


def _ids_clash(link: Link, sources: Sequence[Source], partitions: int) -> bool:
    """If files use the same ids for different answers, each file's ids count within that file alone."""
    frame = _frame(lambda events, _: events.drop_nulls("id"), sources, {"project", "id", "item", "worker"})
    by_id = link.partitions(frame.shuffle("id", npartitions=partitions, shuffle_method="p2p"))
    return any(link.result(link.tasks(lambda named: ids_clash(pl.from_pandas(named)), by_id)))


def _frame(
    prepare: Callable[[pl.DataFrame, int], pl.DataFrame], sources: Sequence[Source], columns: set[str]
) -> Any:
    schema = {name: kind for name, kind in _SCHEMA.items() if name in columns}

    def partition(source: Source, position: int) -> Any:
        events = pl.concat([pl.DataFrame(schema=_SCHEMA), with_project(source())], how="diagonal")
        return prepare(events, position).select(*schema).to_pandas()

    meta = pl.DataFrame(schema=schema).to_pandas()
    return dd.from_map(partition, sources, range(len(sources)), meta=meta, enforce_metadata=False)  # type: ignore[no-untyped-call]
