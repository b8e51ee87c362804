"""Which of the runs to put into service."""

import shlex
from collections.abc import Sequence

import msgspec

from stream_agg_replay.results import Advice, Run

_SAME_ACCURACY = 0.001
_SAME_LATENCY = 2  # within this factor, the method named first wins
AFFORDABLE_LOSS = 0.005


def advise(runs: Sequence[Run], options: Sequence[str]) -> tuple[Advice, Advice | None]:
    """The freshest of the most accurate runs, and the cheapest run that stops and ends nearly as well."""
    whole = [run for run in runs if not run.setting.stops]
    top = max(map(_merit, whole))
    close = [run for run in whole if _merit(run) >= top - _SAME_ACCURACY]
    best = next(run for run in close if _staleness(run) <= _SAME_LATENCY * min(map(_staleness, close)))
    affordable = [
        run for run in runs if run.setting.stops and run.accuracy >= best.accuracy - AFFORDABLE_LOSS
    ]
    cheapest = min([best, *affordable], key=lambda run: run.answers_bought)

    def advice(run: Run) -> Advice:
        chosen = [
            word
            for name, value in msgspec.structs.asdict(run.setting).items()
            if value is not None
            for word in ("--" + name.replace("_", "-"), str(value))
        ]
        return Advice(runs.index(run), shlex.join(["stream-agg", "serve", *chosen, *options]))

    return advice(best), None if cheapest is best else advice(cheapest)


def _merit(run: Run) -> float:
    return (run.live_accuracy + run.accuracy) / 2


def _staleness(run: Run) -> float:
    return run.fit_latency.median if run.fit_latency else 0
