"""What a replay finds, in Python and as JSON. Times are in seconds, and shares run from 0 to 1."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from stream_agg.arrays import Floats

Progress = Callable[[float, str], None]  # the share that is done, and what is going on


class Spread(Struct):
    median: float
    p99: float

    @classmethod
    def of(cls, values: Floats) -> "Spread | None":
        return cls(*np.quantile(values, (0.5, 0.99)).tolist()) if len(values) else None


class Point(Struct):
    time: float
    events: int
    accuracy: float  # of the scored items that have an answer by then


class Bin(Struct):
    claimed: float
    observed: float
    items: int


class Plan(Struct, frozen=True):
    """One setting of a sweep, spelt as `serve` takes it. None where it does not apply."""

    method: str
    window: str | None = None
    refit_every: str | None = None
    done_at: str | None = None  # answers to items that are `done` are not bought
    max_answers: int | None = None

    @property
    def stops(self) -> bool:
        return bool(self.done_at or self.max_answers)


class Run(Struct):
    setting: Plan
    accuracy: float
    live_accuracy: float
    calibration_error: float
    answers_bought: int
    refits: int
    estimate_latency: Spread | None
    fit_latency: Spread | None
    time_to_right: Spread | None
    processor_seconds: float
    accuracy_over_time: list[Point]
    calibration: list[Bin]


class Advice(Struct):
    run: int  # its place in `runs`
    serve: str


class Replay(Struct):
    source: str
    answers: int
    items: int
    gold_items: int
    projects: int
    duration: float
    clock: str
    scored_against: str
    scored_items: int
    refit_cost: float | None  # None where it was measured
    runs: list[Run]
    best: Advice
    cheapest: Advice | None  # of the runs that stop buying
    fixed_budgets: list[Run]  # majority over the first few answers of each item

    @property
    def recommended(self) -> set[int]:
        return {advice.run for advice in (self.best, self.cheapest) if advice}


class Delivery(Struct):
    """Of a log that was sent to a server or broker."""

    events: int
    seconds: float
    refused: int = 0
    first_refusals: list[str] = []
    latency: Spread | None = None  # from when an event was due until it was on disk and applied
    accuracy: float | None = None  # of the server's labels right afterwards
