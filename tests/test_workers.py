"""Reports on workers."""

import numpy as np
import pytest

from stream_agg import Aggregator
from stream_agg.engine.workers import worker_reports
from stream_agg.events import DEFAULT_PROJECT, Batch
from stream_agg.ledger import Ledger
from stream_agg_replay import Scenario, simulate
from support import answers

FOUR_ITEMS = ";".join(f"{n} a {label}; {n} b {label}; {n} s x" for n, label in enumerate("xyxy"))


def learned(written, *method, **options):
    aggregator = Aggregator(*method, **options)
    for answer in answers(written):
        aggregator.learn_one(**answer)
    return aggregator


def test_nobody_has_no_report():
    assert Aggregator().workers() == []
    assert learned("t a x").worker("b") is None


@pytest.mark.parametrize("repeats", ["last", "all"])
def test_agreeing_with_oneself_is_no_accuracy(repeats):
    report = learned("t a x; t b x; t c y; s spam y; s spam y", repeats=repeats).worker("spam")
    assert (report.accuracy, report.agreement, report.checked, report.type) == (None, None, 0, "unknown")


@pytest.mark.parametrize("method", ["adaptive", "md"])
def test_four_answers_give_a_wide_interval(method):
    report = learned(FOUR_ITEMS, method).worker("s")
    assert (report.answers, report.labels, report.agreement, report.type) == (4, {"x": 4}, 0.5, "unknown")
    assert report.accuracy == pytest.approx(0.5, abs=0.01)
    assert report.accuracy_low < 0.2 < 0.8 < report.accuracy_high
    assert report.confusion == {"x": {"x": 1}, "y": {"x": 1}}


def test_gold_is_reported_apart():
    report = learned(f"{FOUR_ITEMS}; g s x; h s x; i s x", gold={"g": "x", "h": "y", "i": "y"}).worker("s")
    assert (report.answers, report.checked, report.agreement) == (7, 4, 0.5)
    assert (report.gold_answers, report.gold_accuracy) == (3, pytest.approx(1 / 3))


def test_a_banned_worker_is_judged_but_judges_nobody():
    aggregator = learned(f"{FOUR_ITEMS}; t s x; t new x")
    aggregator.ban("s")
    reports = {report.worker: report for report in aggregator.workers()}
    assert list(reports) == ["a", "b", "new", "s"]
    assert (reports["s"].banned, reports["s"].answers, reports["s"].agreement) == (True, 5, 0.6)
    assert reports["new"].accuracy is None


def test_a_project_with_only_banned_workers_or_one_label():
    aggregator = learned("t a x; t b x")
    assert [report.agreement for report in aggregator.workers()] == [1, 1]
    aggregator.ban("a")
    aggregator.ban("b")
    assert [(report.answers, report.accuracy) for report in aggregator.workers()] == [(1, None)] * 2


def test_a_report_is_of_the_moment_it_was_asked_for():
    ledger = Ledger()
    ledger.apply(Batch("answer", DEFAULT_PROJECT, ["t", "t"], ["a", "b"], ["x", "x"]))
    work = worker_reports(ledger)
    ledger.apply(Batch("answer", DEFAULT_PROJECT, ["t", "t"], ["b", "c"], ["y", "z"]))
    assert [(report.worker, report.labels) for report in work()] == [("a", {"x": 1}), ("b", {"x": 1})]


@pytest.mark.parametrize("options", [{}, {"labels": 4}, {"answers_per_item": 3}, {"label_shares": (1, 7)}])
def test_simulated_workers_are_recognised(options):
    crowd, aggregator = simulate(Scenario(items=4000, workers=100, **options)), Aggregator("md")
    aggregator.learn_many(*crowd.answers.select("item", "worker", "label"))
    known = {row["worker"]: row for row in crowd.workers.iter_rows(named=True)}
    pairs = [(report, known[report.worker]) for report in aggregator.workers()]
    assert np.mean([r.accuracy_low <= true["accuracy"] <= r.accuracy_high for r, true in pairs]) >= 0.88
    assert np.mean([abs(r.accuracy - true["accuracy"]) for r, true in pairs]) < 0.06
    assert np.mean([r.type == true["type"] for r, true in pairs]) >= 0.8
    assert all(r.type in ("expert", "normal") for r, true in pairs if true["type"] == "expert")


def test_a_stray_label_does_not_change_what_chance_is():
    crowd = simulate(Scenario(items=3000, labels=3), 1)
    aggregator = Aggregator()
    aggregator.learn_many(*crowd.answers.select("item", "worker", "label"))
    aggregator.learn_one("stray", "stray", "typo")
    guessers = set(crowd.workers.filter(type="random_spammer")["worker"])
    assert {report.type for report in aggregator.workers() if report.worker in guessers} == {"random_spammer"}
