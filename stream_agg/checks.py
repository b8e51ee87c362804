"""The conformance suite: what every method must do, built in or not."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_agg.batch import aggregate
from stream_agg.engine import Engine, Settings
from stream_agg.events import DEFAULT_PROJECT, Batch, Event, batch_of, runs
from stream_agg.methods import Method, create
from stream_agg.results import Estimate

_ITEMS, _WORKERS, _LABELS = 120, 12, ("x", "y", "z")
_TRUTH = {f"t{item}": _LABELS[item % 3] for item in range(_ITEMS)}
_GOLD = [Event("gold", item=item, label=_TRUTH[item]) for item in list(_TRUTH)[:24]]

CHECKS: list[Callable[[Method], None]] = []


def check_method(method: str | Method) -> None:
    """Runs every check, and raises `AssertionError` with the name and reason of the first that fails."""
    for check in CHECKS:
        try:
            check(create(method))
        except AssertionError as error:
            raise AssertionError(f"{check.__name__}: {error}") from error


def _check(check: Callable[[Method], None]) -> Callable[[Method], None]:
    CHECKS.append(check)
    return check


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _answers() -> list[Event]:
    """Five answers per item, right 85% of the time, in random order."""
    random, answers = np.random.default_rng(7), []
    for item, truth in _TRUTH.items():
        for worker in random.choice(_WORKERS, 5, replace=False):
            label = truth if random.random() < 0.78 else _LABELS[random.integers(3)]
            answers.append(Event(item=item, worker=f"w{worker}", label=label))
    return [answers[n] for n in random.permutation(len(answers))]


def _engine(method: Method, events: list[Event], **settings: Any) -> Engine:
    return _fed(Engine(Settings.of(method, **settings)), events)


def _fed(engine: Engine, events: list[Event]) -> Engine:
    for run in runs(events):
        engine.feed(batch_of([events[n] for n in run]), 0.0)
    return engine


def _estimate(engine: Engine, item: str) -> Estimate:
    return engine.project(DEFAULT_PROJECT).estimate(item, None, 0)


def _table(engine: Engine) -> Any:
    return np.array([[_estimate(engine, t).probabilities.get(label, 0) for label in _LABELS] for t in _TRUTH])


def _same(a: Engine, b: Engine, otherwise: str) -> None:
    _expect(np.allclose(_table(a), _table(b), atol=1e-4), otherwise)


@_check
def an_easy_crowd_is_labelled_well(method: Method) -> None:
    engine = _engine(method, _GOLD + _answers())
    right = np.mean([_estimate(engine, item).label == truth for item, truth in _TRUTH.items()])
    _expect(right >= 0.9, f"only {right:.0%} of the labels are right")
    table = _table(engine)
    _expect(
        (table >= 0).all() and np.allclose(table.sum(axis=1), 1, atol=1e-4), "probabilities do not sum to 1"
    )


@_check
def no_estimate_waits_for_a_refit(method: Method) -> None:
    newcomers = [Event(item="new", worker=f"new{n}", label="a new label") for n in range(4)]
    _expect(_estimate(_engine(method, newcomers[:1]), "new").label, "the first answer gave no label")
    engine = _engine(method, _GOLD + _answers() + newcomers)
    _expect(_estimate(engine, "new").label == "a new label", "new workers with a new label were not heard")


@_check
def gold_keeps_its_label(method: Method) -> None:
    wrong = Event("gold", item="t50", label="x")
    engine = _engine(method, [*_GOLD, *_answers(), wrong])
    engine.refit()
    _expect(_estimate(engine, "t50").probabilities["x"] == 1, "late gold did not decide its item")


@_check
def reading_changes_nothing(method: Method) -> None:
    answers = _answers()
    read = _engine(method, _GOLD + answers[:250])
    _table(read)
    read.project(DEFAULT_PROJECT).explain("t1", None, 0)
    _same(
        _fed(read, answers[250:]), _engine(method, _GOLD + answers), "a query, or chance, changed the result"
    )


@_check
def batches_change_nothing(method: Method) -> None:
    singly = _engine(method, _GOLD)
    for answer in _answers():
        _fed(singly, [answer])
    _same(singly, _engine(method, _GOLD + _answers()), "single answers and one batch disagree")


@_check
def renaming_workers_changes_nothing(method: Method) -> None:
    renamed = [Event(item=a.item, worker=a.worker[::-1], label=a.label) for a in _answers()]
    _same(_engine(method, _GOLD + renamed), _engine(method, _GOLD + _answers()), "worker names matter")


@_check
def restoring_midway_changes_nothing(method: Method) -> None:
    answers = _answers()
    unbroken, restored = _engine(method, _GOLD + answers[:333]), _engine(method, [])
    restored.restore(unbroken.state())
    _same(_fed(restored, answers[333:]), _fed(unbroken, answers[333:]), "the saved state is incomplete")


@_check
def a_whole_window_equals_aggregate(method: Method) -> None:
    import polars as pl

    answers = _answers()
    engine = _engine(method, _GOLD + answers, refit_every=10**9)
    engine.refit()
    frame = pl.DataFrame(
        [(a.item, a.worker, a.label) for a in answers], ["item", "worker", "label"], orient="row"
    )
    table = aggregate(frame, method, gold={gold.item: gold.label for gold in _GOLD})
    for item, label, confidence in table.select("item", "label", "confidence").iter_rows():
        live = _estimate(engine, item)
        _expect(
            live.label == label and np.isclose(live.confidence or 0, confidence or 0, atol=1e-4),
            f"{item} differs",
        )


@_check
def retractions_and_bans_act_on_the_past(method: Method) -> None:
    noise = [
        Event(item=item, worker=worker, label="y") for item in _TRUTH for worker in ("banned", "retracting")
    ]
    undone = [
        Event("ban", worker="banned"),
        *(Event("retract", item=item, worker="retracting") for item in _TRUTH),
    ]
    engines = [_engine(method, _GOLD + _answers() + rest, refit_every=10**9) for rest in ([], noise + undone)]
    _expect(_estimate(engines[1], "t1").answers == 5, "the answers still count")
    for engine in engines:
        engine.refit()
    _same(engines[0], engines[1], "answers that no longer count left a trace")


@_check
def answers_during_a_refit_count(method: Method) -> None:
    engine = _engine(method, _GOLD + _answers())
    project = engine.project(DEFAULT_PROJECT)
    jobs = [project.start_refit(name, 0.0) for name in project.schedules]
    workers = [f"late{n}" for n in range(500)]
    for item in ("t30", "late"):
        engine.apply(Batch("answer", DEFAULT_PROJECT, [item] * 500, workers, ["late label"] * 500), 0.0)
    engine.run(jobs)
    for item in ("t30", "late"):
        _expect(_estimate(engine, item).label == "late label", f"the refit dropped answers to {item}")


@_check
def items_outside_the_window_keep_their_estimate(method: Method) -> None:
    answers = sorted(_answers(), key=lambda answer: int(answer.item[1:]))
    engine = _engine(method, _GOLD + answers[:400], window=100)
    before = [_estimate(engine, f"t{item}").label for item in range(40)]
    _fed(engine, answers[400:]).refit()
    kept = np.mean([_estimate(engine, f"t{item}").label == label for item, label in enumerate(before)])
    _expect(kept >= 0.95, "old items lost their labels")
