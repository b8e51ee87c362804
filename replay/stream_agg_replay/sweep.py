"""Replays one log under several settings."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from stream_agg.batch import WholeLog
from stream_agg.engine import Project, Settings, Span
from stream_agg.engine.screening import Screen
from stream_agg.engine.settings import DEFAULT_WINDOW
from stream_agg.engine.warming import warm_up
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT
from stream_agg.ledger import Ledger
from stream_agg.methods import DEFAULT_METHOD
from stream_agg_replay.advice import advise
from stream_agg_replay.driver import Checkpoints, Driver
from stream_agg_replay.results import Plan, Point, Progress, Replay, Run, Spread
from stream_agg_replay.scoring import Key, calibration, times_to_right
from stream_agg_replay.timeline import Source, Stream, Timeline, known_labels, streams

DEFAULT_POINTS = 500

_INTERVALS = "0.1s 0.2s 0.5s 1s 2s 5s 10s 20s 1m 2m 5m 10m 20m 1h 2h 6h 12h 1d 2d 7d 30d 365d"
_LARGE = 100_000  # events, above which the default sweep is a short one
_REFITTED = 5_000_000  # events times refits, in such a sweep
_POINTS_KEPT = 100


@dataclass(frozen=True)
class Sweep:
    """Each field is the option of `replay` with that name. What is left empty is chosen to suit the log."""

    methods: Sequence[str] = ()
    windows: Sequence[str] = ()
    refit_every: Sequence[str] = ()
    done_at: Sequence[str] = ()
    max_answers: int | None = None
    labels: str | None = None
    repeats: str = "last"
    refit_cost: float | None = None
    speed: float | None = None
    points: int = DEFAULT_POINTS
    fixed_budgets: bool = False

    def settings(self, plan: Plan) -> Settings:
        settings = Settings.of(
            plan.method,
            labels=self.labels,
            repeats=self.repeats,
            window=plan.window or DEFAULT_WINDOW,
            refit_every=plan.refit_every,
            done_at=plan.done_at or 1,
            max_answers=plan.max_answers,
        )
        return settings if plan.done_at else replace(settings, done_at=math.inf)


def seconds_of(cost: str) -> float:
    """From a time such as 50ms, or from seconds."""
    with suppress(ValueError):  # which an InputError is too
        seconds = Span.parse(cost, "").amount if cost.strip()[-1:].isalpha() else float(cost)
        if 0 <= seconds < 1e9:
            return seconds
    raise InputError(f"--refit-cost {cost!r} is not a time such as 50ms, 2s or 0")


def replay(
    timeline: Timeline,
    truth: Source | None = None,
    gold: Source | None = None,
    sweep: Sweep | None = None,
    *,
    name: str = "",
    serve_options: Sequence[str] = (),
    progress: Progress = lambda share, doing: None,
) -> Replay:
    """Without `truth`, labels are scored against the first method's fit of the whole log."""
    sweep = sweep or Sweep()
    first = sweep.settings(Plan((*sweep.methods, DEFAULT_METHOD)[0]))
    screen = Screen(first, {})
    projects = streams(timeline, gold, screen)
    answers = sum(len(b) for stream in projects.values() for b in stream.batches if b.op == "answer")
    if not answers:
        raise InputError(f"{name or 'the log'} holds no answers")
    answered, golden = ({p: stream.items(op) for p, stream in projects.items()} for op in ("answer", "gold"))
    plans = _plans(sweep, timeline, len(projects), has_gold=any(golden.values()))
    progress(0, "loading kernels (the first run compiles them)")
    for method in dict.fromkeys(plan.method for plan in plans):
        warm_up(sweep.settings(Plan(method)))

    known = _truth(truth, list(projects), screen) if truth else _final_fit(projects, first)
    scored = {p: answered[p].intersection(known.get(p, ())) - golden[p] for p in projects}
    keys = {p: Key({item: known[p][item] for item in scored[p]}, first.labels) for p in projects}
    if not any(scored.values()):
        raise InputError(
            f"nothing to score: no item of the log, gold aside, {'is in --truth' if truth else 'has votes'}"
        )
    items = sum(map(len, answered.values()))
    budgets = _budgets(answers / items) if sweep.fixed_budgets and any(p.stops for p in plans) else []
    checkpoints = _checkpoints(timeline, max(min(sweep.points, 5), sweep.points // math.isqrt(len(projects))))
    trials = [_Trial(plan, sweep, projects, keys, checkpoints) for plan in plans]
    _play(trials, checkpoints, sweep.speed, progress)
    majorities = [_Trial(plan, sweep, projects, keys, _checkpoints(timeline, 1)) for plan in budgets]
    _play(majorities, _checkpoints(timeline, 1), None, lambda share, doing: None)
    runs = [trial.result for trial in trials]
    if gold and "project" not in gold.frame and DEFAULT_PROJECT not in projects:
        serve_options = [*serve_options, "--project", *projects]  # or a server would file the gold elsewhere
    best, cheapest = advise(runs, serve_options)
    return Replay(
        source=name,
        answers=answers,
        items=items,
        gold_items=sum(map(len, golden.values())),
        projects=len(projects),
        duration=timeline.duration,
        clock=timeline.clock,
        scored_against="truth" if truth else f"the final fit of {plans[0].method}",
        scored_items=sum(map(len, scored.values())),
        refit_cost=sweep.refit_cost,
        runs=runs,
        best=best,
        cheapest=cheapest,
        fixed_budgets=[trial.result for trial in majorities],
    )


class _Trial:
    """One setting over every project, each on an engine of its own."""

    result: Run

    def __init__(
        self, plan: Plan, sweep: Sweep, projects: dict[str, Stream], keys: dict[str, Key], at: Checkpoints
    ) -> None:
        self.plan = plan
        self.steps = self._steps(sweep, projects, keys, at)

    def _steps(
        self, sweep: Sweep, projects: dict[str, Stream], keys: dict[str, Key], at: Checkpoints
    ) -> Iterator[float | None]:
        """Yields the accuracy at each checkpoint."""
        settings = sweep.settings(self.plan)
        drivers = [
            Driver(s, keys[p], settings, self.plan.stops, sweep.refit_cost) for p, s in projects.items()
        ]
        curve = []
        for number, scores in enumerate(zip(*(driver.run(at) for driver in drivers), strict=True)):
            right, seen = map(sum, zip(*scores, strict=True))
            if seen:
                curve.append(Point(float(at.times[number]), int(at.events[number]), right / seen))
            yield right / seen if seen else None
        outcome = np.concatenate([driver.board.outcome() for driver in drivers])
        reflected, fitted = map(np.concatenate, zip(*(driver.latencies() for driver in drivers), strict=True))
        error, bins = calibration(outcome)
        self.result = Run(
            setting=self.plan,
            accuracy=float(outcome["right"].mean()),
            live_accuracy=sum(point.accuracy for point in curve) / max(len(curve), 1),
            calibration_error=error,
            answers_bought=len(reflected),
            refits=sum(driver.refits for driver in drivers),
            estimate_latency=Spread.of(reflected),
            fit_latency=Spread.of(fitted),
            time_to_right=Spread.of(times_to_right(outcome)),
            processor_seconds=sum(driver.processor_seconds for driver in drivers),
            accuracy_over_time=curve[:: -max(1, len(curve) // _POINTS_KEPT)][::-1],
            calibration=bins,
        )


def _play(trials: list[_Trial], at: Checkpoints, speed: float | None, progress: Progress) -> None:
    """One after the other, so that one engine is in memory; at a `speed`, side by side and in step."""
    groups = [trials] if speed else [[trial] for trial in trials]
    started = time.monotonic()
    for done, group in enumerate(groups):
        for number, accuracies in enumerate(zip(*(trial.steps for trial in group), strict=True)):
            if speed:
                time.sleep(max(0, started + at.times[number] / speed - time.monotonic()))
            so_far = {
                t.plan.method: f"{a:.1%}" for t, a in zip(group, accuracies, strict=True) if a is not None
            }
            share = (done + (number + 1) / len(at.times)) / len(groups)
            progress(share, "  ".join(map(" ".join, so_far.items())))


def _checkpoints(timeline: Timeline, points: int) -> Checkpoints:
    size = len(timeline.arrivals)
    points = min(points, size)
    events = (np.arange(1, points + 1) * size // points).astype(np.int32)
    return Checkpoints(events, timeline.arrivals[events - 1])


def _plans(sweep: Sweep, timeline: Timeline, projects: int, has_gold: bool) -> list[Plan]:
    size = len(timeline.arrivals)
    large = size > _LARGE or projects > 20
    methods = sweep.methods or [DEFAULT_METHOD, "em", "md", *["hp"] * has_gold]
    counts = [max(10, _REFITTED // (size * projects))] if large else [100, 10]
    intervals = sweep.refit_every or [_interval(timeline, most) for most in counts]
    windows: list[str | None] = [str(Span.parse(window, "--window")) for window in sweep.windows]
    intervals = [str(Span.parse(interval, "--refit-every")) for interval in intervals]
    thresholds = sweep.done_at or (["0.95"] if large or sweep.max_answers else ["0.9", "0.95", "0.99"])
    asked_to_stop = bool(sweep.done_at or sweep.max_answers)
    plans, stopping = [], []
    for method in methods:
        settings = sweep.settings(Plan(method))
        if settings.methods[0].needs_gold and not has_gold:
            raise InputError(f"{method} needs answers to gold items, and there are none: give --gold")
        refits = Project("", settings).schedules
        own: list[tuple[str | None, str | None]] = [(None, None)]
        if refits:
            own = list(product(windows or [None], intervals))
        plans += [Plan(method, *setting) for setting in own]
        if settings.methods[0].decides:
            for setting, threshold in product(own if asked_to_stop else own[:1], thresholds):
                stopping.append(Plan(method, *setting, threshold, sweep.max_answers))
                sweep.settings(stopping[-1])  # a bad threshold is refused before any work
    if asked_to_stop and not stopping:
        raise InputError("stopping rests on the confidence of adaptive: add --method adaptive")
    return list(dict.fromkeys(plans + stopping))


def _interval(timeline: Timeline, most: int) -> str:
    """The shortest round interval that makes about `most` refits or fewer. Idle stretches make none."""
    for interval in _INTERVALS.split():
        if np.count_nonzero(np.diff(timeline.arrivals // Span.parse(interval, "").amount)) <= 1.5 * most:
            break
    return interval


def _budgets(answers_per_item: float) -> list[Plan]:
    """Odd counts, since an even one adds only ties."""
    counts = np.geomspace(1, max(1, answers_per_item), 6).astype(int) // 2 * 2 + 1
    return [Plan("md", max_answers=count) for count in np.unique(counts).tolist() if count < answers_per_item]


def _truth(truth: Source, projects: list[str], screen: Screen) -> dict[str, dict[str, str]]:
    known: dict[str, dict[str, str]] = {}
    for batch in known_labels(truth, "--truth", projects, screen):
        known.setdefault(batch.project, {}).update(zip(batch.items, batch.labels, strict=True))
    return known


def _final_fit(projects: dict[str, Stream], settings: Settings) -> dict[str, dict[str, str]]:
    log, known = WholeLog(settings), {}
    for project, stream in projects.items():
        ledger = log.ledgers[project] = Ledger(settings.labels, settings.repeats)
        for batch in (*stream.gold, *stream.batches):
            ledger.apply(batch)
    for (project,), table in log.labels().drop_nulls("label").partition_by("project", as_dict=True).items():
        known[str(project)] = dict(zip(table["item"].to_list(), table["label"].to_list(), strict=True))
    return known
