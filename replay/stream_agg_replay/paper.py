"""The experiments of Nguyen, Nguyen, Tran and Aberer (2013), section 4.

Every worker answers every question, as in the paper's answer matrix. What the paper leaves open is chosen
here: the mix of worker types, 100 questions, 20 workers, and a fifth of the questions as gold.
"""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import groupby
from multiprocessing import get_context
from time import thread_time
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from stream_agg.arrays import Floats
from stream_agg.batch import WholeLog
from stream_agg.engine import Settings
from stream_agg.engine.decisions import Judge
from stream_agg.events import DEFAULT_PROJECT
from stream_agg_replay.results import Progress
from stream_agg_replay.scenario import MIXED, Crowd, Scenario
from stream_agg_replay.simulator import simulate

METHODS = ("md", "hp", "elice", "em", "slme", "glad", "iter", "adaptive")
TIME = "computation time"

_MOST_PROCESSES = 8
_RUNS_PER_PROCESS = 10  # fewer would not repay starting it
_COUNTS = (10, 15, 20, 25, 30)
_SPAM = (5, 10, 15, 20, 25, 30, 35, 40)
_SIZES = [(questions, workers) for questions in (10, 50, 100) for workers in (10, 50, 100)]


class Curves(Struct):
    """Mean accuracy and its standard error, by method, for each value of what is varied."""

    figure: int
    title: str
    varied: str
    values: Sequence[int]
    mean: dict[str, list[float]]
    error: dict[str, list[float]]


class Ranking(Struct):
    category: str
    paper: tuple[str, str, str]  # winner, second best, worst
    here: tuple[str, str, str]  # among the methods that the paper ranked
    scores: dict[str, float]  # of every method, best first


class Findings(Struct):
    runs: int
    seconds: dict[str, dict[str, float]]  # Table 3, by size and method
    seconds_error: dict[str, dict[str, float]]
    figures: list[Curves]
    rankings: list[Ranking]


class _Experiment(NamedTuple):
    figure: int
    title: str
    varied: str
    values: Sequence[int]
    scenario: Callable[[int], Scenario]


def _matrix(questions: int = 100, workers: int = 20, labels: int = 2, crowd: Crowd = MIXED) -> Scenario:
    return Scenario(
        items=questions, workers=workers, answers_per_item=workers, labels=labels, crowd=crowd, gold=0.2
    )


def _spammed(percent: int, uniform: float, labels: int = 2) -> Scenario:
    honest = (100 - percent) / (MIXED.expert + MIXED.normal)
    crowd = Crowd(
        expert=MIXED.expert * honest,
        normal=MIXED.normal * honest,
        uniform_spammer=percent * uniform,
        random_spammer=percent * (1 - uniform),
    )
    return _matrix(labels=labels, crowd=crowd)


_EXPERIMENTS = (
    _Experiment(3, "Answers per question", "Answers per question", _COUNTS, lambda n: _matrix(workers=n)),
    _Experiment(4, "Questions per worker", "Questions per worker", _COUNTS, lambda n: _matrix(questions=n)),
    _Experiment(5, "Uniform spammers", "Spammers, %", _SPAM, partial(_spammed, uniform=1)),
    _Experiment(6, "Random spammers", "Spammers, %", _SPAM, partial(_spammed, uniform=0)),
    _Experiment(7, "Two labels", "Answers per question", _COUNTS, lambda n: _matrix(workers=n)),
    _Experiment(7, "Four labels", "Answers per question", _COUNTS, lambda n: _matrix(workers=n, labels=4)),
    _Experiment(8, "Two labels", "Spammers of both kinds, %", _SPAM, partial(_spammed, uniform=0.5)),
    _Experiment(
        8, "Four labels", "Spammers of both kinds, %", _SPAM, partial(_spammed, uniform=0.5, labels=4)
    ),
)


def experiments(runs: int = 100, seed: int = 0, progress: Progress = lambda share, doing: None) -> Findings:
    sized = {f"{questions} x {workers}": _matrix(questions, workers) for questions, workers in _SIZES}
    varied = [experiment.scenario(value) for experiment in _EXPERIMENTS for value in experiment.values]
    measured = _measure_all(list(dict.fromkeys([*sized.values(), *varied])), runs, seed, progress)

    def summed_up(values: Floats) -> tuple[dict[str, Any], dict[str, Any]]:
        """Means and standard errors by method, of an array that ends in runs and methods."""
        means, errors = values.mean(axis=-2), values.std(axis=-2, ddof=1) / np.sqrt(runs)
        return dict(zip(METHODS, means.T.tolist(), strict=True)), dict(
            zip(METHODS, errors.T.tolist(), strict=True)
        )

    figures = [
        Curves(*e[:4], *summed_up(np.array([measured[e.scenario(value)][0] for value in e.values])))
        for e in _EXPERIMENTS
    ]
    seconds, errors = {}, {}
    for size, scenario in sized.items():
        seconds[size], errors[size] = summed_up(measured[scenario][1])
    return Findings(runs, seconds, errors, figures, _rankings(seconds, figures))


def _measure_all(
    scenarios: list[Scenario], runs: int, seed: int, progress: Progress
) -> dict[Scenario, Floats]:
    _load_kernels()  # compiles once, for every process
    measure, measured = partial(_measure, seeds=range(seed * runs, (seed + 1) * runs)), {}
    with ExitStack() as stack:
        results: Iterator[Floats] = map(measure, scenarios)
        if (processes := min(os.cpu_count() or 1, _MOST_PROCESSES, runs // _RUNS_PER_PROCESS)) > 1:
            pool = ProcessPoolExecutor(processes, get_context("spawn"), _prepare_process)
            stack.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(measure, scenarios)
        for scenario, result in zip(scenarios, results, strict=True):
            measured[scenario] = result
            progress(len(measured) / len(scenarios), f"{runs} runs of {len(scenarios)} crowds")
    return measured


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    _load_kernels()  # before any timing


def _load_kernels() -> None:
    _measure(_matrix(10, 10), [0])


def _measure(scenario: Scenario, seeds: Sequence[int]) -> Floats:
    """Accuracy and seconds, each by run and method. As in the paper, only `hp` and `elice` see the gold."""
    settings = Settings.of(METHODS, labels=scenario.label_names)
    measured = np.empty((2, len(seeds), len(METHODS)))
    for run, seed in enumerate(seeds):
        crowd, log = simulate(scenario, seed), WholeLog(settings)
        log.add(crowd.answers)
        log.add_gold(crowd.gold)
        ledger, truth = log.ledgers[DEFAULT_PROJECT], dict(crowd.truth.rows())
        votes, judge = ledger.votes(), Judge(ledger, settings)
        without_gold = replace(votes, gold=np.full_like(votes.gold, -1))
        right = ledger.labels.encode([truth[item] for item in ledger.items.decode(votes.item_codes)])
        for column in np.random.default_rng(seed).permutation(len(METHODS)):  # the first meets cold caches
            method = settings.methods[column]
            started = thread_time()
            probabilities = method.fit(votes if method.needs_gold else without_gold, None).probabilities
            labels = judge.decide(votes.item_codes, np.ascontiguousarray(probabilities, float), False)[
                "label"
            ]
            measured[1, run, column] = thread_time() - started
            measured[0, run, column] = (labels == right)[votes.gold < 0].mean()
    return measured


def _rankings(seconds: dict[str, dict[str, float]], figures: list[Curves]) -> list[Ranking]:
    def accuracy(chosen: Callable[[Curves], bool]) -> dict[str, float]:
        means = {m: float(np.mean([np.mean(c.mean[m]) for c in figures if chosen(c)])) for m in METHODS}
        return dict(sorted(means.items(), key=lambda pair: -pair[1]))

    times = {method: float(np.mean([row[method] for row in seconds.values()])) for method in METHODS}
    quickest = dict(sorted(times.items(), key=lambda pair: pair[1]))
    seven, three = METHODS[:-1], ("md", "hp", "em")
    categories = (
        (TIME, ("md", "hp", "em"), quickest, seven),
        ("accuracy", ("em", "slme", "hp"), accuracy(lambda c: c.figure in (3, 4)), seven),
        ("robustness to spammers", ("slme", "em", "iter"), accuracy(lambda c: c.figure in (5, 6)), seven),
        ("multi-labelling", ("em", "md", "hp"), accuracy(lambda c: c.title == "Four labels"), three),
    )
    rankings = []
    for category, paper, scores, ranked in categories:
        equals = groupby((method for method in scores if method in ranked), scores.__getitem__)
        order = [" = ".join(methods) for _, methods in equals]
        rankings.append(Ranking(category, paper, (order[0], order[:2][-1], order[-1]), scores))
    return rankings
