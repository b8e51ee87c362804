"""When a refit is due, and the job that a driver runs for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stream_agg.engine.settings import Span
from stream_agg.ledger import Votes
from stream_agg.methods.contract import Fit, Fitter, Method, Params


def fit_here(method: Method, votes: Votes, start: Params | None) -> Fit:
    return method.fit(votes, start)


@dataclass
class Schedule:
    """Of one method in one project. Events are counted from the project's start."""

    method: Method
    every: Span | None
    window: Span
    covered: int = 0  # events that the installed fit has seen
    started: int = 0  # events at the last start, even if that job failed
    started_at: float | None = None
    fitted: int = 0  # votes in the last window
    fits: int = 0
    in_flight: bool = False
    error: str | None = None

    def events_until_due(self, events: int) -> float:
        if self.every:
            return math.inf if self.every.timed else self.started + self.every.amount - events
        interval: float = self.method.refit_after(self.fitted)
        if not self.window.timed:  # or some answers would pass through the window between two fits
            interval = min(interval, self.window.amount)
        return self.started + interval - events

    def due_at(self) -> float:
        """The stream time from which any new event makes a refit due."""
        if self.every and self.every.timed and self.started_at is not None:
            return self.started_at + self.every.amount
        return math.inf

    def is_due(self, events: int, now: float) -> bool:
        waiting = not self.in_flight and events > self.started
        return waiting and (self.events_until_due(events) <= 0 or now >= self.due_at())


@dataclass(frozen=True)
class RefitJob:
    """`run` it on any thread, and hand the result to `Engine.complete`, or the error to `Engine.fail`."""

    project: str
    method: str
    size: int  # about how many votes it fits
    work: Callable[[Fitter], Any]

    def run(self, fit: Fitter = fit_here) -> Any:
        return self.work(fit)
