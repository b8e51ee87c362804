"""The Python `Aggregator`."""

import multiprocessing
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.batch import as_tasks, peers
from benchmarks.crowds import Row, Shape, best, by_project, crowd, timed
from stream_agg import Aggregator

BATCH = 1_000

Columns = list[list[str]]


def _batches(answers: pl.DataFrame) -> list[Columns]:
    return [[column.to_list() for column in part] for part in answers.iter_slices(BATCH)]


def _learn(batches: list[Columns]) -> Aggregator:
    aggregator = Aggregator()
    for batch in batches:
        aggregator.learn_many(*batch)
    return aggregator


def _count_votes(batches: list[Columns]) -> object:
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for items, _, labels in batches:
        for item, label in zip(items, labels, strict=True):
            votes[item][label] += 1
    return votes


def learn_many(shape: Shape) -> Iterator[Row]:
    projects = list(map(_batches, by_project(crowd(shape))))
    _learn(projects[0][:5])
    times = best(
        *(partial(timed, lambda take=take: list(map(take, projects))) for take in (_learn, _count_votes))
    )
    yield Row("`learn_many`", *times, f"{shape.answers / times[0]:,.0f} answers a second")


def learn_one(shape: Shape) -> Iterator[Row]:
    held, more = min(100_000, shape.answers), min(20_000, shape.answers)
    answers = crowd(shape._replace(answers=held + more, projects=1))
    before, later, frame = (
        _batches(answers.head(held)),
        answers.slice(held).rows(),
        as_tasks(answers.head(held)),
    )

    def ours() -> float:
        aggregator = _learn(before)

        def one_by_one() -> None:
            for item, worker, label in later:
                aggregator.learn_one(item, worker, label)
                aggregator.estimate(item)

        return timed(one_by_one) / len(later)

    yield Row(
        "`learn_one`, `estimate`",
        *best(ours, partial(timed, lambda: peers().DawidSkene().fit_predict(frame))),
    )


def _memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _stream(path: Path) -> tuple[float, float, float]:
    """Per answer: seconds, bytes held at the end, and bytes at the peak."""
    answers, seconds = pl.read_parquet(path), 0.0
    _learn(_batches(answers.head(200_000)))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, aggregator = _memory("VmRSS"), Aggregator()
    for part in answers.iter_slices(BATCH):
        (batch,), started = _batches(part), time.perf_counter()
        aggregator.learn_many(*batch)
        seconds += time.perf_counter() - started
    return seconds / len(answers), *((_memory(field) - before) / len(answers) for field in ("VmRSS", "VmHWM"))


def scaling(shape: Shape) -> Iterator[Row]:
    results = []
    for size in (10 * shape.answers, shape.answers):
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as fresh:
            crowd(shape._replace(answers=size, projects=1)).write_parquet(
                path := Path(folder, "answers.parquet")
            )
            results.append(fresh.submit(_stream, path).result())
    (large, held, peak), (small, _, _) = results
    note = f"{large / small:.2f} times as long; {held:.0f} bytes per answer, {peak:.0f} at the peak"
    yield Row(f"Per answer, {10 * shape.answers:,} against {shape.answers:,}", large, small, note)
