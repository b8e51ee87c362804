"""Reports on workers. They come from a fit of their own, so they do not depend on which methods run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, Longs
from stream_agg.ledger import Ledger, Votes, Window
from stream_agg.methods.adaptive.peers import ask_peers
from stream_agg.results import WorkerReport, WorkerType

_Z = 1.96  # intervals are at 95%
_LEAST_CHECKS = 8.0  # answers checked for sure, before a worker gets a type
_EXPERT, _NORMAL, _MAY_BE_GOOD = 0.9, 0.5, 0.75  # accuracies
_NEAR_CHANCE = 0.2  # as a share of chance
_STRAY = 0.02  # of an even share: a rarer label is a slip, not one of those that guessers pick from
_HABIT = 0.7  # how often a uniform spammer gives one label, whatever the truth


class _Checks(NamedTuple):
    """Per answer that gold or other workers checked."""

    workers: Ints
    given: Ints
    true: Ints
    support: Floats  # for the given label: 0 at chance, 1 if surely right
    weight: Floats  # from 0 where the others have no idea, to 1 where they are sure

    def where(self, chosen: Flags) -> "_Checks":
        return _Checks(*(column[chosen] for column in self))  # type: ignore[arg-type]


class _Accuracy(NamedTuple):
    best: Floats
    low: Floats
    high: Floats


def worker_reports(ledger: Ledger, only: str | None = None) -> Callable[[], list[WorkerReport]]:
    """Freezes the ledger now, and returns work for any thread: a report on every worker who has answers,
    banned ones too, sorted by name, or on `only` that one."""
    window, names, labels = ledger.freeze(), ledger.workers.listed(), ledger.labels.names.copy()
    banned = ledger.tables.workers["banned"][: len(names)].copy()
    return partial(
        _reports, window, ledger.rows_by(np.flatnonzero(banned).astype(np.int32)), banned, names, labels, only
    )


def _reports(
    window: Window, banned_rows: Ints, banned: Flags, names: list[str], labels: list[str], only: str | None
) -> list[WorkerReport]:
    window.live[banned_rows] = True
    np.add.at(window.items["answers"], window.rows["item"][banned_rows], 1)
    votes = window.votes()
    names, banned = [names[code] for code in votes.worker_codes.tolist()], banned[votes.worker_codes]
    wanted = sorted((name, n) for n, name in enumerate(names) if only in (None, name))
    if not wanted:
        return []

    size, n_labels = votes.n_workers, max(len(labels), 2)
    checks, on_gold = _checks(votes, banned, n_labels)
    by_peers, by_gold = checks.where(~on_gold), checks.where(on_gold)
    accuracies = np.transpose(_accuracy(by_peers, size, n_labels)).round(4).tolist()
    types, given = _types(checks, size, n_labels), _tallies(votes.workers, votes.labels, None, labels)
    rows = _tallies(
        checks.workers.astype(np.int64) * n_labels + checks.true, checks.given, checks.weight, labels
    )
    confusion: dict[int, dict[str, dict[str, float]]] = {}
    for key, row in rows.items():
        if key % n_labels < len(labels) and (total := sum(row.values())):
            shares = {label: round(weight / total, 4) for label, weight in row.items()}
            confusion.setdefault(key // n_labels, {})[labels[key % n_labels]] = shares
    (checked, agreed), (gold_answers, gold_right) = (
        [np.bincount(some, minlength=size).tolist() for some in (c.workers, c.workers[c.given == c.true])]
        for c in (by_peers, by_gold)
    )
    return [
        WorkerReport(
            worker=name,
            answers=int(sum(given[n].values())),
            accuracy=accuracies[n][0] if checked[n] else None,
            accuracy_low=accuracies[n][1] if checked[n] else None,
            accuracy_high=accuracies[n][2] if checked[n] else None,
            checked=checked[n],
            agreement=agreed[n] / checked[n] if checked[n] else None,
            gold_answers=gold_answers[n],
            gold_accuracy=gold_right[n] / gold_answers[n] if gold_answers[n] else None,
            type=types[n],
            banned=bool(banned[n]),
            labels={label: int(count) for label, count in given[n].items()},
            confusion=confusion.get(n, {}),
        )
        for name, n in wanted
    ]


def _checks(votes: Votes, banned: Flags, n_labels: int) -> tuple[_Checks, Flags]:
    """Also says which were checked by gold. Where repeats all count, a worker's last answer is checked."""
    pairs = votes.items.astype(np.int64) * votes.n_workers + votes.workers
    last = np.zeros(len(pairs), np.bool_)
    last[::-1][np.unique(pairs[::-1], return_index=True)[1]] = True
    votes = votes.where(last)
    peers, gold = ask_peers(votes, ~banned[votes.workers]), votes.gold[votes.items]
    on_gold, chance = gold >= 0, 1 / n_labels
    support = np.where(on_gold, votes.labels == gold, peers.given)
    weight = np.where(on_gold, 1, peers.sureness.clip(chance))
    true = np.where(on_gold, gold, peers.leader)
    checks = _Checks(
        votes.workers, votes.labels, true, *((x - chance) / (1 - chance) for x in (support, weight))
    )
    return checks.where(true >= 0), on_gold[true >= 0]


def _accuracy(checks: _Checks, size: int, n_labels: int) -> _Accuracy:
    """The others err too, so agreement understates a good worker. A worker's expected support is their
    skill times the weight, which gives the skill; Wilson's interval is widened by the same blur."""
    chance = 1 / n_labels
    count, support, weight, squares = (
        np.bincount(checks.workers, column, size) + least
        for column, least in (
            (None, 1e-9),
            (checks.support, 0),
            (checks.weight, 1e-9),
            (checks.weight**2, 1e-18),
        )
    )
    skill = ((support + 0.5 * support / count) / (weight + 0.5)).clip(-chance / (1 - chance), 1)
    clarity = np.sqrt(squares / weight)
    seen, n = chance + (1 - chance) * skill * clarity, weight / clarity**2
    middle = (n * seen + _Z**2 / 2) / (n + _Z**2)
    reach = _Z * np.sqrt(n * (seen * (1 - seen)).clip(0) + _Z**2 / 4) / (n + _Z**2)
    return _Accuracy(
        *((chance + (x - chance) / clarity).clip(0, 1) for x in (seen, middle - reach, middle + reach))
    )


def _types(checks: _Checks, size: int, n_labels: int) -> list[WorkerType]:
    """The types of Nguyen et al. 2013, each only once the interval rules out the opposite."""
    in_use = np.bincount(checks.given, minlength=n_labels) >= _STRAY * len(checks.given) / n_labels
    (accuracy, low, high), chance = _accuracy(checks, size, n_labels), 1 / max(in_use.sum(), 2)
    counts = np.bincount(checks.workers.astype(np.int64) * n_labels + checks.given, minlength=size * n_labels)
    favourite = counts.reshape(size, n_labels).argmax(axis=1)[checks.workers]
    picked, due = checks.given == favourite, checks.true == favourite
    on_due, on_others, picked_due, picked_others = (
        np.bincount(checks.workers, checks.weight * chosen, size)
        for chosen in (due, ~due, picked & due, picked & ~due)
    )
    uniform = (picked_others >= _HABIT * on_others) & (picked_due >= _HABIT * on_due - 1)
    good = accuracy >= max(_NORMAL, chance * (1 + _NEAR_CHANCE))
    guessing = (np.abs(accuracy - chance) < _NEAR_CHANCE * chance) | ((low < chance) & (chance < high))
    rules: dict[WorkerType, Flags] = {
        "uniform_spammer": uniform & (on_others >= _LEAST_CHECKS),
        "unknown": (on_due + on_others < _LEAST_CHECKS) | np.where(good, low <= chance, high >= _MAY_BE_GOOD),
        "expert": accuracy >= _EXPERT,
        "normal": good,
        "random_spammer": guessing,
    }
    return list(np.select(list(rules.values()), list(rules), "sloppy").tolist())


def _tallies(
    groups: Ints | Longs, given: Ints, weights: Floats | None, labels: Sequence[str]
) -> dict[int, dict[str, float]]:
    """Per group, the total weight of each label that occurs in it."""
    cells, cell_of = np.unique(groups.astype(np.int64) * len(labels) + given, return_inverse=True)
    tallies: dict[int, dict[str, float]] = {}
    for cell, total in zip(cells.tolist(), np.bincount(cell_of, weights).tolist(), strict=True):
        tallies.setdefault(cell // len(labels), {})[labels[cell % len(labels)]] = total
    return tallies
