from datetime import timedelta

import numpy as np
import pytest

from stream_agg import Aggregator, InputError
from stream_agg.engine import Engine, Settings, Span
from stream_agg.events import Batch
from stream_agg.methods import Fit, Method, Params, shares


class Recorder(Method):
    """Counts votes, keeps what each fit was given, and gives each worker the number of fits they were in."""

    name = "recorder"

    def __init__(self):
        self.windows, self.starts, self.failing = [], [], False

    def fit(self, votes, start):
        if self.failing:
            raise ArithmeticError("no luck")
        self.windows.append(votes)
        self.starts.append(start)
        return Fit(shares(votes), Params((start or self.blank(votes.n_workers, 0)).workers + 1, np.zeros(0)))

    def score(self, votes, params):
        return shares(votes)


def learn(aggregator, items, workers="w", **options):
    size = len(items)
    aggregator.learn_many(items, [f"{workers}{n}" for n in range(size)], ["x"] * size, **options)


def test_a_count_window_holds_whole_items():
    aggregator = Aggregator(method := Recorder(), window=3, refit_every=1000)
    learn(aggregator, ["old", "long", "long", "older", "new", "long", "new"])
    aggregator.refit()
    assert sorted(np.diff(method.windows[0].starts)) == [2, 3]
    assert method.windows[0].n_workers == 5
    assert aggregator.estimate("old").label == "x"


def test_a_time_window_ends_at_the_last_answer():
    aggregator = Aggregator(method := Recorder(), window="15m", refit_every=1000, gold={"g": "x"})
    learn(aggregator, ["a", "b", "c", "a"], times=[0, 60, 1000, 1100])
    aggregator.refit()
    assert sorted(np.diff(method.windows[0].starts)) == [1, 2]


def test_an_item_reenters_with_a_new_answer_or_late_gold():
    aggregator = Aggregator(method := Recorder(), window=2, refit_every=1000)
    learn(aggregator, ["a", "a", "b", "b", "b", "c", "c"])
    aggregator.learn_one("a", "late", "x")
    aggregator.gold("b", "y")
    aggregator.refit()
    assert np.diff(method.windows[0].starts).tolist() == [3, 3, 2]


def test_a_refit_reads_no_more_as_history_grows():
    aggregator = Aggregator(method := Recorder(), window=100, refit_every=500)
    learn(aggregator, list(range(20_000)))
    assert {(len(votes.rows), votes.n_workers) for votes in method.windows} == {(100, 100)}
    assert len(method.windows) == 40


def test_refits_start_from_the_last_fit_even_for_a_worker_who_left_the_window():
    aggregator = Aggregator(method := Recorder(), window=1, refit_every=1)
    for item, worker in enumerate("aaba"):
        aggregator.learn_one(item, worker, "x")
    assert [start and start.workers.tolist() for start in method.starts] == [None, [1], [0], [2]]


@pytest.mark.parametrize("size", [1, 7, 100])
def test_refits_by_time_fall_at_the_same_answers_however_they_are_batched(size):
    aggregator = Aggregator(method := Recorder(), refit_every="30s")
    for start in range(0, 100, size):
        part = range(start, min(start + size, 100))
        learn(aggregator, list(part), times=part)
    assert [len(votes.rows) for votes in method.windows] == [31, 61, 91]


def test_one_job_at_a_time_and_a_failed_one_leaves_the_last_fit():
    engine = Engine(Settings.of(method := Recorder(), refit_every=1))
    project = engine.apply(Batch("answer", "p", ["t"], ["a"], ["x"]), 0.0)
    (job,) = engine.due(0.0)
    engine.apply(Batch("answer", "p", ["t", "t"], ["b", "c"], ["y", "y"]), 0.0)
    assert engine.due(0.0) == []
    engine.complete(job, job.run())
    assert len(method.windows[0].rows) == 1
    assert project.estimate("t", None, 0).label == "y"

    method.failing = True
    with pytest.raises(ArithmeticError):
        engine.run(engine.due(0.0))
    assert (project.estimate("t", None, 0).label, project.schedules["recorder"].error) == ("y", "no luck")


def test_new_answers_are_scored_with_the_last_fit():
    aggregator = Aggregator("em", refit_every=10**6)
    for item in range(60):
        truth = "xy"[item % 2]
        aggregator.learn_many([item] * 5, ["a", "b", "c", "s1", "s2"], [truth] * 3 + ["x"] * 2)
    aggregator.refit()
    aggregator.learn_many(["new"] * 3, ["a", "s1", "s2"], ["y", "x", "x"])
    assert aggregator.predict_one("new") == "y"
    weights = {vote.worker: vote.weight for vote in aggregator.explain("new").votes}
    assert weights["a"] > 0.9 > 0.1 > abs(weights["s1"])


def test_projects_share_nothing():
    engine = Engine(Settings.of("md"))
    for batch in (
        Batch("answer", "p", ["t"], ["a"], ["cat"]),
        Batch("answer", "q", ["t"], ["a"], ["Cat"]),
        Batch("ban", "p", workers=["a"]),
    ):
        assert engine.screen().rejections(batch) == []
        engine.feed(batch, 0.0)
    assert [engine.project(name).estimate("t", None, 0).label for name in "pqr"] == [None, "Cat", None]
    assert list(engine.projects) == ["p", "q"]


@pytest.mark.parametrize(
    ("written", "span", "shown"),
    [
        ("50,000", Span(50_000), "50000"),
        (100, Span(100), "100"),
        ("15m", Span(900, True), "15m"),
        ("250ms", Span(0.25, True), "0.25s"),
        (timedelta(seconds=100), Span(100, True), "100s"),
    ],
)
def test_spans(written, span, shown):
    assert (Span.parse(written, "--window"), str(span)) == (span, shown)


@pytest.mark.parametrize("written", ["0", "-5", "1M", "soon", "1.5", "1,5s"])
def test_a_mistaken_span_names_its_option(written):
    with pytest.raises(InputError, match="--window"):
        Span.parse(written, "--window")
