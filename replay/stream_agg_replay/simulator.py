"""A seeded crowd, after Nguyen, Nguyen, Tran and Aberer (2013), section 3.2."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from stream_agg.errors import InputError
from stream_agg_replay.scenario import Arrivals, Crowd, Scenario

Array = NDArray[Any]

KINDS = Crowd.__struct_fields__
EXPERT, NORMAL, SLOPPY, RANDOM_SPAMMER, UNIFORM_SPAMMER, COLLUDER = range(len(KINDS))

# The range of a hit rate, by kind. A uniform spammer's is for the favourite label; a colluder has none.
_RANGES = np.array([(0.9, 1), (0.6, 0.9), (0.1, 0.4), (0.4, 0.6), (0.8, 1), (0, 0)])
_BURST_GAP = 0.02  # between the answers of a burst, as a share of the mean gap


class Simulation(NamedTuple):
    answers: pl.DataFrame  # item, worker, label, time; in order of time, which starts at 0
    truth: pl.DataFrame  # item, label; of every item
    gold: pl.DataFrame  # item, label
    workers: pl.DataFrame  # worker, type, accuracy, sensitivity, specificity, favourite, turns_at, turns_into


class _Habits(NamedTuple):
    """One row for each worker, then one for what each turncoat becomes."""

    kinds: Array
    hits: Array  # the chance of a right answer when the truth is the first label, and when it is another
    favourites: Array


def simulate(scenario: Scenario | str | Path = "mixed", seed: int = 0) -> Simulation:
    """Equal scenarios and seeds give equal frames. The first label is the positive one."""
    scenario = scenario.checked() if isinstance(scenario, Scenario) else Scenario.load(scenario)
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    random, labels = np.random.default_rng(seed), pl.Series(scenario.label_names)
    shares = np.array(scenario.label_shares or [1] * len(labels), float)
    shares /= shares.sum()
    truth = random.choice(len(labels), scenario.items, p=shares)
    items, workers, kinds = _assignments(scenario, random)
    times = _times(scenario.arrivals, len(items), random)

    roles, n_workers = workers.copy(), len(kinds)
    turns: dict[str, pl.Expr] = {"turns_at": pl.lit(None, pl.Float64), "turns_into": pl.lit(None, pl.String)}
    if turncoats := scenario.turncoats:
        honest = np.flatnonzero(kinds <= NORMAL)
        turning = random.choice(honest, round(turncoats.share * len(honest)), replace=False)
        later, first = np.arange(n_workers), min(int(turncoats.at * len(items)), len(items) - 1)
        later[turning] = n_workers + np.arange(len(turning))
        roles[first:] = later[workers[first:]]
        kinds = np.append(kinds, np.full(len(turning), KINDS.index(turncoats.type)))
        turned = pl.when(pl.Series(later >= n_workers))
        turns = {"turns_at": turned.then(times[first]), "turns_into": turned.then(pl.lit(turncoats.type))}
    habits = _habits(scenario, kinds, random)
    given = _answers(scenario, habits, truth, items, roles, random)

    item_ids, worker_ids = _ids("t", scenario.items), _ids("w", n_workers)
    truth_table = pl.DataFrame({"item": item_ids, "label": labels[truth]})
    gold = np.sort(random.choice(scenario.items, round(scenario.gold * scenario.items), replace=False))
    answers = {"item": item_ids[items], "worker": worker_ids[workers], "label": labels[given], "time": times}
    described = (
        _described(habits, labels, shares).head(n_workers).insert_column(0, worker_ids.alias("worker"))
    )
    return Simulation(pl.DataFrame(answers), truth_table, truth_table[gold], described.with_columns(**turns))


def _assignments(scenario: Scenario, random: Generator) -> tuple[Array, Array, Array]:
    """The item and worker of each answer, in order of arrival, and each worker's kind."""
    shape, n_workers = (scenario.items, scenario.answers_per_item), scenario.n_workers
    places = np.arange(shape[0])[:, None] + random.random(shape) * scenario.arrivals.open_items
    order = np.argsort(places, axis=None)
    workers = _teams(shape, n_workers, scenario.activity, random)[order]
    weights = np.cumsum(msgspec.structs.astuple(scenario.crowd))
    rounding = random.spawn(1)[0].uniform(0.001, 0.999)  # small crowds then have the right mix on average
    counts = np.diff((weights / weights[-1] * n_workers + rounding).astype(int), prepend=0)
    kinds = random.permutation(np.repeat(np.arange(len(KINDS)), counts))
    if wave := scenario.wave:
        progress = np.arange(len(order)) / len(order)
        taken = (progress >= wave.start) & (progress < wave.end) & (random.random(len(order)) < wave.share)
        workers[taken] = n_workers + _teams(shape, wave.workers, 0, random)[order[taken]]
        kinds = np.append(kinds, np.full(wave.workers, KINDS.index(wave.type)))
    return order // shape[1], workers, kinds


def _teams(shape: tuple[int, int], n_workers: int, activity: float, random: Generator) -> Array:
    """Different workers for each item, flattened. Whoever is drawn twice hands one turn to the next."""
    size = shape[0] * shape[1]
    if activity:
        workloads = -np.sort(-random.lognormal(0, activity, n_workers))
        drawn = random.choice(n_workers, size, p=workloads / workloads.sum())
    else:
        rounds = np.tile(np.arange(n_workers), (-(-size // n_workers), 1))
        drawn = random.permuted(rounds, axis=1).ravel()[:size]
    seats = np.arange(shape[1])
    lowest = np.maximum.accumulate(np.sort(drawn.reshape(shape), axis=1) - seats, axis=1)
    teams = np.minimum(lowest, n_workers - shape[1]) + seats
    return random.permutation(n_workers)[teams.ravel()]


def _times(arrivals: Arrivals, size: int, random: Generator) -> Array:
    starts_burst = random.random(size) < 1 / arrivals.burst
    pause = arrivals.burst - (arrivals.burst - 1) * _BURST_GAP  # keeps the mean rate
    gaps = random.exponential(1 / arrivals.rate, size) * np.where(starts_burst, pause, _BURST_GAP)
    times: Array = np.round(np.cumsum(gaps) - gaps[0], 6)
    return times


def _habits(scenario: Scenario, kinds: Array, random: Generator) -> _Habits:
    n_labels, (low, high) = len(scenario.label_names), _RANGES[kinds].T
    hits = random.uniform(low, high, (2, len(kinds))).T
    favourites = random.integers(n_labels, size=len(kinds))
    if n_labels == 2:
        uniform = np.flatnonzero(kinds == UNIFORM_SPAMMER)
        hits[uniform, 1 - favourites[uniform]] -= 0.8
    else:
        hits[:, 1] = hits[:, 0]
        hits[kinds == RANDOM_SPAMMER] = 1 / n_labels
    hits[kinds == COLLUDER] = scenario.colluder_accuracy
    return _Habits(kinds, hits, favourites)


def _answers(
    scenario: Scenario, habits: _Habits, truth: Array, items: Array, roles: Array, random: Generator
) -> Array:
    n_labels, kinds, right = len(scenario.label_names), habits.kinds[roles], truth[items]

    def attempts(correct: Array, hit: Array | float) -> Array:
        wrong = (correct + random.integers(1, n_labels, len(correct))) % n_labels
        return np.where(random.random(len(correct)) < hit, correct, wrong)

    given = attempts(right, habits.hits[roles, np.minimum(right, 1)])
    if mean := scenario.difficulty:  # most items are easy, and a few are close to a coin toss
        hardness = random.beta(2 * mean, 2 * (1 - mean), len(truth))
        guessing = (kinds <= SLOPPY) & (random.random(len(items)) < hardness[items])
        given[guessing] = random.integers(n_labels, size=guessing.sum())
    if n_labels > 2:
        given = np.where(kinds == UNIFORM_SPAMMER, habits.favourites[roles], given)
    return np.where(kinds == COLLUDER, attempts(truth, scenario.colluder_accuracy)[items], given)


def _described(habits: _Habits, labels: pl.Series, shares: Array) -> pl.DataFrame:
    """`accuracy` is what a worker can expect on easy items, before turning."""
    uniform, binary = habits.kinds == UNIFORM_SPAMMER, len(labels) == 2
    accuracy = habits.hits @ [shares[0], 1 - shares[0]]
    rates = habits.hits if binary else np.full_like(habits.hits, np.nan)
    columns = {
        "type": pl.Series(KINDS)[habits.kinds],
        "accuracy": accuracy if binary else np.where(uniform, shares[habits.favourites], accuracy),
        "sensitivity": rates[:, 0],
        "specificity": rates[:, 1],
        "favourite": labels[habits.favourites].scatter(np.flatnonzero(~uniform), None),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _ids(prefix: str, count: int) -> pl.Series:
    return prefix + pl.int_range(1, count + 1, eager=True).cast(pl.String)
