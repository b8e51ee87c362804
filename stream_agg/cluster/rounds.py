"""A method's rounds as pure Dask tasks.

Each round's parameters are a task over the last round's sums, not a value sent from here. So the scheduler
keeps a recipe for everything and the data of nothing, and can work out again whatever a worker took with it.
"""

from dataclasses import fields
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from dask.sizeof import sizeof

from stream_agg.cluster.link import Future, Link
from stream_agg.ledger import Votes
from stream_agg.methods.adaptive import Adaptive
from stream_agg.methods.contract import Method, Params
from stream_agg.methods.rounds import RoundMethod, Sweep, Total, add_totals


class Fitted(NamedTuple):
    probabilities: list[Future]  # per shard
    params: Params


@sizeof.register(Votes)  # type: ignore[untyped-decorator, no-untyped-call]
def _size_of_votes(votes: Votes) -> int:
    """Dask moves and spills data by its size."""
    return sum(sizeof(getattr(votes, field.name)) for field in fields(votes))


def runs_on_shards(method: Method) -> bool:
    """Rounds alone would skip what a fit of its own adds. `adaptive`'s is in `drifts`."""
    kind = type(method)
    usual = Adaptive if issubclass(kind, Adaptive) else RoundMethod
    return issubclass(kind, usual) and all(
        getattr(kind, name) is getattr(usual, name) for name in ("fit", "fit_log", "rounds")
    )


def make_sendable(method: Method) -> None:
    """A class from a user's file travels by value, but the cache that msgspec left on it cannot."""
    if "__msgspec_cache__" in vars(type(method)):
        delattr(type(method), "__msgspec_cache__")


def fit_in_rounds(link: Link, method: Any, shards: list[Future], start: Params | None) -> Fitted:
    """`shards` hold `Votes` that number their workers and labels alike."""
    sent, params, steps = link.constant(method), link.constant(start), [None] * len(shards)

    def each(function: Any) -> list[Future]:
        return link.tasks(function, [sent] * len(shards), shards, [params] * len(shards), steps)

    def step_all(_: Params | None) -> list[Total]:
        nonlocal params
        steps[:] = each(_step)
        total = link.combined(_add, link.tasks(getitem, steps, [1] * len(steps)))
        params = link.task(_update, sent, total, params)
        return [link.result(total)]

    fitted = method.rounds(step_all, start)
    return Fitted(each(_finish), fitted)


def _step(
    method: RoundMethod, votes: Votes, params: Params | None, last: tuple[Sweep, Total] | None
) -> tuple[Sweep, Total]:
    return method.step(votes, params, last and last[0])


def _add(totals: list[Total]) -> Total:
    return reduce(add_totals, totals)


def _update(method: RoundMethod, total: Total, params: Params | None) -> Params:
    return method.update(total.sums, params)


def _finish(method: RoundMethod, votes: Votes, params: Params, last: tuple[Sweep, Total]) -> Any:
    return method.finish(votes, params, last[0])
