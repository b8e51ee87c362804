"""What is timed, and how."""

import gc
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

from stream_agg_replay import Scenario, simulate

WORKERS = 2_000


class Shape(NamedTuple):
    answers: int
    labels: int
    per_item: int
    projects: int
    seed: int
    rte: Path | None = None


class Row(NamedTuple):
    job: str
    ours: float  # seconds
    baseline: float | None = None
    note: str = ""


@lru_cache(maxsize=1)
def crowd(shape: Shape) -> pl.DataFrame:
    """Text ids, in random order: the worst case for memory caches."""
    items = shape.answers // shape.per_item
    scenario = Scenario(items=items, labels=shape.labels, answers_per_item=shape.per_item, workers=WORKERS)
    answers = (
        simulate(scenario, shape.seed).answers.drop("time").sample(fraction=1, shuffle=True, seed=shape.seed)
    )
    if shape.projects > 1:
        return answers.with_columns(project=pl.format("p{}", pl.col("item").hash() % shape.projects))
    return answers


def by_project(answers: pl.DataFrame) -> list[pl.DataFrame]:
    return answers.partition_by("project", include_key=False) if "project" in answers else [answers]


def timed(work: Callable[[], object]) -> float:
    gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best(*works: Callable[[], float], runs: int = 3) -> list[float]:
    """Each one's shortest time. They take turns, and stop repeating once a round has taken 20 seconds."""
    rounds = [[work() for work in works]]
    while len(rounds) < runs and sum(rounds[-1]) < 20:
        rounds.append([work() for work in works])
    return [min(times) for times in zip(*rounds, strict=True)]
