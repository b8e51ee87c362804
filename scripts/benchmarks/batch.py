"""Whole logs, against crowd-kit."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

import stream_agg
from benchmarks.crowds import Row, Shape, best, by_project, crowd, timed
from stream_agg_replay import Scenario, simulate

COMMAND = [sys.executable, "-m", "stream_agg"]
ROUNDS = 20

PEER_SCRIPT = """
import sys, pandas
from crowdkit.aggregation import DawidSkene
answers = pandas.read_csv(sys.argv[1], dtype=str).rename(columns={"item": "task"})
for _, project in answers.groupby("project") if "project" in answers else [(None, answers)]:
    DawidSkene().fit_predict(project).to_csv(sys.stdout)
"""


def peers() -> Any:
    warnings.simplefilter("ignore")
    from crowdkit import aggregation

    return aggregation


def as_tasks(answers: pl.DataFrame) -> Any:
    return answers.rename({"item": "task"}).to_pandas()


def _against(job: str, shape: Shape, peer: Callable[[], Any], method: str, **options: Any) -> Iterator[Row]:
    answers = crowd(shape)
    frame, projects = as_tasks(answers), list(map(as_tasks, by_project(answers)))
    stream_agg.aggregate(frame.head(1000), method, **options)  # loads the kernels
    yield Row(
        job,
        *best(
            partial(timed, lambda: stream_agg.aggregate(frame, method, **options)),
            partial(timed, lambda: [peer().fit_predict(project) for project in projects]),
        ),
    )


def em(shape: Shape) -> Iterator[Row]:
    for rounds in (ROUNDS, 10):
        peer = partial(peers().DawidSkene, n_iter=rounds, tol=-float("inf"))
        yield from _against(f"`em`, {rounds} rounds", shape, peer, "em", max_iter=rounds, tol=0)


def iterative(shape: Shape) -> Iterator[Row]:
    peer = partial(peers().KOS, n_iter=ROUNDS)
    return _against(
        f"`iter`, {ROUNDS} rounds", shape._replace(labels=2), peer, "iter", max_iter=ROUNDS, tol=0
    )


def md(shape: Shape) -> Iterator[Row]:
    return _against("`md`", shape, peers().MajorityVote, "md")


def methods(shape: Shape) -> Iterator[Row]:
    """With default options and no baseline, for shapes on which crowd-kit takes many minutes."""
    frame = as_tasks(crowd(shape))
    for method in ("adaptive", "em", "slme", "glad", "iter"):
        stream_agg.aggregate(frame.head(1000), method)
        fit = partial(timed, partial(stream_agg.aggregate, frame, method))
        yield Row(f"`aggregate`, `{method}`", *best(fit, runs=2 if shape.answers <= 1_000_000 else 1))


def glad(shape: Shape) -> Iterator[Row]:
    if shape.rte:
        answers, truth = (
            pl.read_csv(shape.rte / name, infer_schema=False) for name in ("answers.csv", "truth.csv")
        )
    else:
        answers, truth, *_ = simulate(Scenario(items=800, answers_per_item=10, workers=164), shape.seed)
    frame, found = as_tasks(answers.select("item", "worker", "label")), {}
    stream_agg.aggregate(frame, "glad")
    times = best(
        partial(timed, lambda: found.update(ours=stream_agg.aggregate(frame, "glad"))),
        partial(timed, lambda: found.update(peer=peers().GLAD().fit_predict(frame))),
    )
    labels = found["ours"].set_index("item")["label"], found["peer"]
    ours, peer = (sum(got[item] == label for item, label in truth.rows()) / len(truth) for got in labels)
    yield Row(
        f"`glad`, {'RTE' if shape.rte else 'simulated'}", *times, f"accuracy {ours:.1%} against {peer:.1%}"
    )


def _process(*command: object, **options: Any) -> float:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    return timed(lambda: subprocess.run(list(map(str, command)), **quiet, **options))


def command(shape: Shape) -> Iterator[Row]:
    for size in sorted({8_000, shape.answers} if shape.projects == 1 else {shape.answers}):
        with tempfile.TemporaryDirectory() as folder:
            crowd(shape._replace(answers=size)).write_csv(path := Path(folder, "answers.csv"))
            ours = partial(_process, *COMMAND, "aggregate", path)
            ours()  # compiles
            yield Row(
                f"`aggregate`, {size:,} answers",
                *best(ours, partial(_process, sys.executable, "-c", PEER_SCRIPT, path)),
            )


def start(shape: Shape) -> Iterator[Row]:
    from benchmarks.server import running

    yield Row("`--help`", *best(partial(_process, *COMMAND, "--help")))
    with tempfile.TemporaryDirectory() as folder:
        with running(Path(folder, "data")) as server:
            yield Row(
                "`query`", *best(partial(_process, *COMMAND, "query", "t", "--connect", server.address))
            )
        crowd(shape._replace(answers=8_000)).write_csv(path := Path(folder, "answers.csv"))
        no_cache = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "for aggregate"))}
        yield Row("First `aggregate`, compiling", _process(*COMMAND, "aggregate", path, env=no_cache))
        no_cache = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "for serve"))}
        with running(Path(folder, "data"), env=no_cache) as server:
            yield Row("First `serve`, compiling", server.start_seconds)
