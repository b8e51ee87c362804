"""How accurate, how well calibrated and how thrifty `adaptive` is, beside majority vote and crowd-kit.

    python scripts/accuracy.py FOLDER [--only batch streams ...]

FOLDER holds a folder per crowd with `answers.csv` (item, worker, label) and `truth.csv` (item, label).
No gold is used unless a section says so. Figures are in percent, and means are over crowds.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_agg import Aggregator, aggregate
from stream_agg_replay import Crowd, Scenario, Turncoats, simulate

COLUMNS = ["item", "worker", "label"]
CHECKPOINTS = (0.1, 0.25, 0.5, 0.75)
THRESHOLDS = (0.78, 0.9, 0.95)
SEEDS = range(5)
LABEL_GRID = {"shrinkage": (1, 3, 9), "pull": (0, 0.35, 0.7, 1.4), "herding": (0, 0.25, 0.5, 1)}
CAUTIONS = (0.4, 0.6, 0.8, 1.0, 1.2, 1.6)
INDEPENDENT = {
    "2 labels, 3 answers": Scenario(items=2000, answers_per_item=3),
    "2 labels, 5 answers": Scenario(items=2000),
    "2 labels, 20 answers": Scenario(items=1000, answers_per_item=20),
    "one label in 8 items": Scenario(items=2000, label_shares=(1, 7)),
    "4 labels": Scenario(items=2000, labels=4),
    "10 answers per worker": Scenario(items=2000, labels=4, workers=1000),
    "100 labels": Scenario(items=2000, labels=100, answers_per_item=3),
}


class Labelled(NamedTuple):
    name: str
    answers: pl.DataFrame
    truth: pl.DataFrame

    def stream(self, seed: int = 0) -> pl.DataFrame:
        return self.answers.sample(fraction=1, shuffle=True, seed=seed)


class Score(NamedTuple):
    accuracy: float
    calibration_error: float  # mean |confidence - accuracy| over ten equal bins, weighted by size


def load(folder: Path) -> list[Labelled]:
    """A worker's last answer on an item counts."""
    return [
        Labelled(
            path.parent.name,
            pl.read_csv(path, columns=COLUMNS, infer_schema=False).unique(
                COLUMNS[:2], keep="last", maintain_order=True
            ),
            pl.read_csv(path.with_name("truth.csv"), columns=["item", "label"], infer_schema=False),
        )
        for path in sorted(folder.glob("*/answers.csv"))
    ]


def score(estimates: pl.DataFrame, truth: pl.DataFrame) -> Score:
    """An item without an estimate counts as wrong."""
    joined = truth.join(estimates, "item", "left", suffix="_found")
    right = (joined["label"] == joined["label_found"]).fill_null(False).to_numpy()
    confidence = joined["confidence"].fill_null(0).to_numpy()
    gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - right)
    return Score(100 * right.mean(), 100 * np.abs(gaps).sum() / len(right))


def majority(answers: pl.DataFrame, truth: pl.DataFrame) -> float:
    """Its accuracy with ties split evenly."""
    leaders = (
        answers.group_by("item", "label").len().filter(pl.col("len") == pl.col("len").max().over("item"))
    )
    shares = leaders.with_columns(share=1 / pl.len().over("item")).join(truth, ["item", "label"])
    return 100 * shares["share"].sum() / len(truth)


def crowd_kit(answers: pl.DataFrame) -> pl.DataFrame:
    import pandas as pd
    from crowdkit.aggregation import DawidSkene

    frame = pd.DataFrame(answers.rename({"item": "task"}).to_dict(as_series=False))
    with warnings.catch_warnings(action="ignore"):
        table = DawidSkene().fit_predict_proba(frame)
    columns = table.index, table.idxmax(axis=1), table.max(axis=1)
    return pl.DataFrame(
        [column.tolist() for column in columns], ["item", "label", "confidence"], orient="col"
    )


def live(answers: pl.DataFrame, shares: Sequence[float] = (), **options: Any) -> list[pl.DataFrame]:
    """The estimates after these shares of the stream and at its end, with no forced refit."""
    aggregator, exports = Aggregator(**options), []
    for first, stop in itertools.pairwise(int(share * len(answers)) for share in (0, *shares, 1)):
        aggregator.learn_many(*answers[first:stop].select(COLUMNS))
        exports.append(aggregator.export())
    return exports


def stop_early(crowd: Labelled, done_at: float, seed: int) -> tuple[float, float, float, float]:
    """Buys no more answers for an item once it is `done`. Gives the share of answers bought, the accuracy,
    the share of items that were done, and how many of those were right at that moment."""
    aggregator, done, bought = Aggregator(done_at=done_at), {}, 0
    for item, worker, label in crowd.stream(seed).iter_rows():
        if item not in done:
            aggregator.learn_one(item, worker, label)
            bought += 1
            if (estimate := aggregator.estimate(item)) and estimate.status == "done":
                done[item] = estimate.label
    right = [done[item] == label for item, label in crowd.truth.iter_rows() if item in done]
    return (
        100 * bought / len(crowd.answers),
        score(aggregator.export(), crowd.truth).accuracy,
        100 * len(right) / len(crowd.truth),
        100 * float(np.mean(right)) if right else np.nan,
    )


def show(title: str, header: str, rows: Iterable[tuple[str, Iterable[float]]], mean: bool = True) -> None:
    names = header.split(" | ")
    print(f"\n## {title}\n\n| {header} |\n{'|---' * len(names)}|")
    table = []
    for name, row in rows:
        table.append(list(row))
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in table[-1]), "|", flush=True)
    if mean:
        print("| **Mean** |", " | ".join(f"{value:.2f}" for value in np.nanmean(table, axis=0)), "|")


def over_seeds(scenario: Scenario, measure: Callable[[pl.DataFrame, pl.DataFrame], Any]) -> Any:
    return np.mean([measure(*simulate(scenario, seed)[:2]) for seed in SEEDS], axis=0)


def batch(crowds: list[Labelled]) -> None:
    def row(crowd: Labelled) -> Iterable[float]:
        peer, own = (score(fit(crowd.answers), crowd.truth) for fit in (crowd_kit, aggregate))
        return majority(crowd.answers, crowd.truth), peer[0], own[0], peer[1], own[1]

    header = "Crowd | Majority | crowd-kit | adaptive | Calibration error: crowd-kit | adaptive"
    show("Whole logs", header, ((crowd.name, row(crowd)) for crowd in crowds))


def held_out(crowds: list[Labelled]) -> None:
    """Each crowd is scored with the options that did best on all the others."""

    def scores(choices: Sequence[dict[str, float]]) -> Any:
        return np.array([[score(aggregate(c.answers, **one), c.truth) for c in crowds] for one in choices])

    grid = [dict(zip(LABEL_GRID, values, strict=True)) for values in itertools.product(*LABEL_GRID.values())]
    accuracies, errors = scores(grid)[..., 0], scores([{"caution": caution} for caution in CAUTIONS])[..., 1]
    defaults, rows = scores([{}])[0], []
    for n, crowd in enumerate(crowds):
        accuracy = accuracies[np.delete(accuracies, n, 1).sum(axis=1).argmax(), n]
        error = errors[np.delete(errors, n, 1).sum(axis=1).argmin(), n]
        rows.append((crowd.name, (defaults[n, 0], accuracy, defaults[n, 1], error)))
    header = "Crowd | Accuracy: defaults | held out | Calibration error: defaults | held out"
    show("Options chosen without the crowd", header, rows)


def streams(crowds: list[Labelled]) -> None:
    def row(crowd: Labelled) -> Iterable[float]:
        stream, truth = crowd.stream(), crowd.truth
        *midway, last = (score(estimates, truth) for estimates in live(stream, CHECKPOINTS))
        heads = [stream.head(int(share * len(stream))) for share in CHECKPOINTS]
        return (
            np.mean([majority(head, truth) for head in heads]),
            np.mean([score(crowd_kit(head), truth).accuracy for head in heads]),
            np.mean([one.accuracy for one in midway]),
            last.accuracy,
            score(aggregate(crowd.answers), truth).accuracy,
            last.calibration_error,
        )

    header = (
        "Crowd | Midway: majority | crowd-kit | adaptive | End: live | whole log | Live calibration error"
    )
    show("Shuffled streams", header, ((crowd.name, row(crowd)) for crowd in crowds))


def stopping(crowds: list[Labelled]) -> None:
    """Small crowds are shuffled up to ten times, since one shuffle of theirs is off by several points."""

    def row(crowd: Labelled, done_at: float) -> Iterable[float]:
        seeds = range(min(10, 1 + 40_000 // len(crowd.answers)))
        stopped = np.nanmean([stop_early(crowd, done_at, seed) for seed in seeds], axis=0)
        return majority(crowd.answers, crowd.truth), *stopped

    header = "Crowd | Majority, all answers | Answers bought | Accuracy | Items done | Right when done"
    for done_at in THRESHOLDS:
        rows = ((c.name, row(c, done_at)) for c in crowds)
        show(f"Stopping at {done_at}", header, rows)


def gold(crowds: list[Labelled]) -> None:
    def row(crowd: Labelled) -> Iterable[float]:
        known = crowd.truth.sample(min(100, len(crowd.truth) // 4), seed=0)
        rest = crowd.truth.join(known, "item", "anti")
        without, given = (score(aggregate(crowd.answers, gold=g), rest) for g in (None, dict(known.rows())))
        return without[0], given[0], without[1], given[1]

    header = "Crowd | Accuracy: no gold | gold | Calibration error: no gold | gold"
    show("Up to 100 gold items, scored on the rest", header, ((c.name, row(c)) for c in crowds))


def independent(_: list[Labelled]) -> None:
    def row(answers: pl.DataFrame, truth: pl.DataFrame) -> Iterable[float]:
        em, own = (score(aggregate(answers, method), truth) for method in ("em", "adaptive"))
        return em.accuracy, *own, *score(live(answers)[0], truth)

    header = "Crowd | em | adaptive | Calibration error | Live | Live calibration error"
    show("Simulated independent crowds", header, ((n, over_seeds(s, row)) for n, s in INDEPENDENT.items()))


def spammers(_: list[Labelled]) -> None:
    def row(answers: pl.DataFrame, truth: pl.DataFrame) -> Iterable[float]:
        fits = aggregate(answers, "em"), aggregate(answers), live(answers)[0]
        return majority(answers, truth), *(score(fit, truth).accuracy for fit in fits)

    def rows() -> Iterable[tuple[str, Iterable[float]]]:
        for kind, labels, answers in itertools.product(("uniform", "random"), (2, 4), (5, 20)):
            crowd = Crowd(expert=10, normal=50, **{f"{kind}_spammer": 40})
            scenario = Scenario(labels=labels, answers_per_item=answers, crowd=crowd)
            yield f"{kind}, {labels} labels, {answers} answers", over_seeds(scenario, row)

    show("40% spammers", "Crowd | Majority | em | adaptive | Live", rows())


def drift(_: list[Labelled]) -> None:
    def row(answers: pl.DataFrame, truth: pl.DataFrame) -> Iterable[float]:
        fits = [aggregate(answers, drift=on) for on in (False, True)]
        fits += [live(answers, drift=on)[0] for on in (False, True)]
        return [score(fit, truth).accuracy for fit in fits]

    def rows() -> Iterable[tuple[str, Iterable[float]]]:
        for kind, labels in itertools.product(("random_spammer", "uniform_spammer", "sloppy"), (2, 4)):
            turncoats, crowd = Turncoats(share=0.2, type=kind), Crowd(expert=20, normal=80)
            scenario = Scenario(items=4000, labels=labels, crowd=crowd, turncoats=turncoats)
            yield f"{kind.replace('_', ' ')}, {labels} labels", over_seeds(scenario, row)

    header = "They become | Whole log: drift=False | drift=True | Live: drift=False | drift=True"
    show("A fifth of the workers turn bad halfway", header, rows())


SECTIONS = {f.__name__: f for f in (batch, held_out, streams, stopping, gold, independent, spammers, drift)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    arguments = parser.parse_args()
    if not (found := load(arguments.folder)):
        parser.error(f"{arguments.folder} has no folder with an answers.csv")
    for section in arguments.only:
        SECTIONS[section](found)
