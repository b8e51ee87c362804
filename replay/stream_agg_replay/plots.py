"""The plots of a replay."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from stream_agg_replay.figures import FAINT, INK, legend, looks, percent
from stream_agg_replay.results import Replay, Run
from stream_agg_replay.wording import duration, setting

_ROUND_TIMES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 120, 1_200, 10_800, 86_400 * 2, 86_400 * 20)


def frontier(replay: Replay) -> Figure:
    figure = Figure(figsize=(9.6, 4))
    estimate, fit, processor = figure.subplots(
        1, 3, sharey=True, width_ratios=(1, 1.7, 1), gridspec_kw={"wspace": 0.06}
    )
    runs = [run for run in replay.runs if not run.setting.stops]
    heights = [run.live_accuracy for run in runs]
    margin = max(0.12 * (max(heights) - min(heights)), 0.01)  # noise must not look like a gulf
    estimate.set(ylim=(min(heights) - margin, max(heights) + margin), ylabel=f"Live {_measure(replay)}")
    _trade_off(estimate, replay, runs, lambda run: run.estimate_latency.median if run.estimate_latency else 0)
    _trade_off(fit, replay, runs, lambda run: run.fit_latency.median if run.fit_latency else 0, True)
    _trade_off(processor, replay, runs, lambda run: run.processor_seconds)
    estimate.set_xlabel("Answer to estimate (median)")
    fit.set_xlabel("Answer to a fit that covers it (median)")
    processor.set_xlabel("Processor time")
    percent(estimate.yaxis)
    ring = Line2D([], [], ls="", marker="o", ms=11, mfc="none", mec=INK, label="recommended")
    steps = Line2D([], [], color=FAINT, ls=":", label="frontier")
    dots = [Line2D([], [], ls="", label=method, **look) for method, look in _looks(replay).items()]
    legend(figure, [*dots, steps, ring])
    return figure


def over_time(replay: Replay) -> Figure:
    figure = Figure(figsize=(9.6, 3.8))
    axes, runs = figure.subplots(), _leaders(replay)
    times = [point.time for point in runs[0].accuracy_over_time]
    # Where one pause takes up much of the job, a clock on the axis would squeeze all the work together.
    by_clock = bool(times) and max(b - a for a, b in zip([0, *times], times, strict=False)) < times[-1] / 10
    for run in runs:
        curve = run.accuracy_over_time
        axes.plot(
            [point.time if by_clock else point.events for point in curve],
            [point.accuracy for point in curve],
            color=_looks(replay)[run.setting.method]["color"],
            label=setting(run.setting),
            zorder=3 if run is runs[0] else 2,
        )
    if by_clock:
        units = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
        unit, size = next((pair for pair in units if times[-1] >= 4 * pair[1]), units[-1])
        axes.set_xticks([size * t for t in MaxNLocator(8, steps=[1, 2, 5]).tick_values(0, times[-1] / size)])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time / size:g}"))
        axes.set(xlim=(0, times[-1]), xlabel=f"Stream time, in {unit}")
    else:
        when = {point.events: point.time for point in runs[0].accuracy_over_time}
        ticks = list(when)[:: -max(1, len(when) // 7)]
        axes.set_xticks(ticks, [f"{events:,}\n{duration(when[events])}" for events in ticks])
        axes.set(xlim=(0, max(when, default=1)), xlabel="Events so far, and stream time")
    axes.set_ylabel(f"{_measure(replay).capitalize()} of the items so far")
    percent(axes.yaxis)
    legend(figure, axes.lines)
    return figure


def cost(replay: Replay) -> Figure:
    figure = Figure(figsize=(9.6, 3.8))
    axes, look = figure.subplots(), looks([*_looks(replay), "md"])

    def draw(runs: list[Run], label: str, line: str = "-") -> None:
        runs = sorted(runs, key=lambda run: run.answers_bought)
        spent, reached = [run.answers_bought / replay.items for run in runs], [run.accuracy for run in runs]
        axes.plot(spent, reached, ls=line, label=label, **look[runs[0].setting.method])
        for run, *place in zip(runs, spent, reached, strict=True):
            if run.setting.done_at:
                _note(axes, run.setting.done_at, place, above=True)

    drawn = set()
    if stopping := [run for run in replay.runs if run.setting.stops]:
        shown = replay.runs[replay.cheapest.run] if replay.cheapest else stopping[0]
        family = [run for run in replay.runs if _unstopped(run) == _unstopped(shown)]
        draw(family, f"{setting(family[0].setting)}, stopping at a confidence")
        drawn.add(shown.setting.method)
    if replay.fixed_budgets:
        everything = [run for run in replay.runs if run.setting.method == "md"]
        draw(replay.fixed_budgets + everything, "md, a fixed number per item", "--")
        drawn.add("md")
    for run in _leaders(replay):
        if run.setting.method not in drawn:
            draw([run], setting(run.setting), "")
    axes.set(xlabel="Answers bought per item", ylabel=f"Final {_measure(replay)}")
    axes.set_xlim(left=0)
    axes.margins(y=0.1)
    percent(axes.yaxis)
    legend(figure, axes.lines)
    return figure


def reliability(replay: Replay) -> Figure:
    figure = Figure(figsize=(9.6, 4.2))
    axes = figure.subplots()
    lowest, lines = 0.5, []
    for run in _leaders(replay):
        bins = [b for b in run.calibration if b.claimed and b.items >= min(10, replay.scored_items / 20)]
        claimed, observed = [b.claimed for b in bins], [b.observed for b in bins]
        colour, lowest = _looks(replay)[run.setting.method]["color"], min([lowest, *claimed])
        label = f"{run.setting.method}, off by {100 * run.calibration_error:.1f} points"
        lines += axes.plot(claimed, observed, color=colour, label=label)
        axes.scatter(claimed, observed, [12 + 160 * b.items / replay.scored_items for b in bins], colour)
    lines += axes.plot([lowest, 1], [lowest, 1], color=FAINT, ls=":", label="honest", zorder=1)
    axes.set(xlabel="Claimed confidence", ylabel=f"Observed {_measure(replay)}")
    for axis in (axes.xaxis, axes.yaxis):
        percent(axis)
    legend(figure, lines)
    return figure


def _trade_off(
    axes: Axes, replay: Replay, runs: list[Run], seconds: Callable[[Run], float], noted: bool = False
) -> None:
    """A log scale has no zero, so what took no time stands a little left of the rest."""
    positive = [value for run in runs if (value := seconds(run)) > 0] or [1]
    zero = min(positive) / 30
    places = [(seconds(run) or zero, run.live_accuracy) for run in runs]
    low, high = min(places)[0], max(places)[0]
    margin = max(2.5, (high / low) ** 0.12)
    front: list[tuple[float, float]] = []
    for place in sorted(places, key=lambda place: (place[0], -place[1])):
        if not front or place[1] > front[-1][1]:
            front.append(place)
    axes.step(*zip(*front, (high * margin, front[-1][1]), strict=True), where="post", color=FAINT, ls=":")
    for method, look in _looks(replay).items():
        for window in dict.fromkeys(run.setting.window for run in runs):
            family = [n for n, run in enumerate(runs) if _unstopped(run)[:2] == (method, window)]
            family.sort(key=lambda n: runs[n].refits)
            axes.plot([places[n][0] for n in family], [places[n][1] for n in family], lw=0.8, **look)
    for run, place in zip(runs, places, strict=True):
        if run is replay.runs[replay.best.run]:
            axes.plot(*place, "o", ms=14, mfc="none", mec=INK)
    axes.set(xscale="log", xlim=(low / margin, high * margin))
    ticks = _time_ticks(low / margin if low > zero else zero * 8, high * margin, 6 if noted else 3)
    axes.xaxis.set_major_locator(FixedLocator([zero] * (low == zero) + ticks * (high > zero)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: duration(time * (time != zero))))
    axes.xaxis.set_minor_locator(NullLocator())
    if noted:
        _name_points(axes, runs, places)


def _time_ticks(low: float, high: float, most: int) -> list[float]:
    ticks = [time for time in _ROUND_TIMES if low <= time <= high]
    if len(ticks) < 2:
        ticks = [step * time for time in _ROUND_TIMES for step in (1, 3) if low <= step * time <= high]
    return ticks[:: max(1, math.ceil(len(ticks) / most))]


def _name_points(axes: Axes, runs: list[Run], places: list[tuple[float, float]]) -> None:
    """Above or below, wherever there is room. The table has the names that find none."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    spots = [(math.log(x / left) / math.log(right / left), y / (top - bottom)) for x, y in places]
    taken = [(x, y, 0.01) for x, y in spots]
    written: list[tuple[str, float, float]] = []
    for run, place, (x, y) in zip(runs, places, spots, strict=True):
        plan = run.setting
        name = (
            ", ".join(filter(None, (plan.refit_every, plan.window and f"window {plan.window}")))
            or plan.method
        )
        if any(name == other and math.dist((x, y), spot) < 0.08 for other, *spot in written):
            continue
        written.append((name, x, y))
        width = 0.01 * len(name)
        for shift in (0.055, -0.055):
            if all(abs(x - a) > width + w or abs(y + shift - b) > 0.04 for a, b, w in taken):
                _note(axes, name, place, above=shift > 0)
                taken.append((x, y + shift, width))
                break


def _note(axes: Axes, text: str, place: Iterable[float], above: bool) -> None:
    x, y = place
    note = axes.annotate(
        text, (x, y), (0, 13 if above else -14), textcoords="offset points", ha="center", va="center", size=8
    )
    note.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.8})


def _unstopped(run: Run) -> tuple[str | None, ...]:
    return run.setting.method, run.setting.window, run.setting.refit_every


def _leaders(replay: Replay) -> list[Run]:
    """Each method's best run among those that buy every answer, the best method first."""
    leaders: dict[str, Run] = {}
    for run in sorted(
        replay.runs, key=lambda run: (run is not replay.runs[replay.best.run], -run.live_accuracy)
    ):
        if not run.setting.stops:
            leaders.setdefault(run.setting.method, run)
    return list(leaders.values())


def _looks(replay: Replay) -> dict[str, dict[str, Any]]:
    return looks(run.setting.method for run in replay.runs)


def _measure(replay: Replay) -> str:
    return "accuracy" if replay.scored_against == "truth" else "agreement"
