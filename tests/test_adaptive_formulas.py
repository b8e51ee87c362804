"""The kernels of `adaptive` against plain statements of what they compute."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_agg.engine import Engine, Settings
from stream_agg.events import DEFAULT_PROJECT, Batch
from stream_agg.ledger import Ledger
from stream_agg.methods.adaptive import Adaptive, drift
from stream_agg.methods.adaptive.model import FALSE_PICKS, HITS, MISSES


def confusion_of(log, shares, n_labels, without=None):
    """[worker][given, true]: expected counts, from every item but one."""
    counts = {worker: np.zeros((n_labels, n_labels)) for votes in log for worker, _ in votes}
    for item, votes in enumerate(log):
        for worker, label in votes:
            counts[worker][label] += shares[item] * (item != without) * (len(votes) > 1)
    return counts


def plain_round(log, shares, n_labels, correlation, final):
    """docs/adaptive.md, line by line."""
    dependence = 1 if correlation is None else min(1, correlation / 0.055)
    crowd = sum(confusion_of(log, shares, n_labels).values())
    accuracy = (crowd.trace() + 30 * (n_labels + 1) / (2 * n_labels)) / (crowd.sum() + 30)
    classes = shares.sum(axis=0)
    prior = (classes + 3 + 0.02 * classes.mean()) ** (1 - dependence / 2)
    herding, scored, covariance, variance = 0.5 * correlation if final else 0, [], 0, 0
    for item, votes in enumerate(log):
        others, n = confusion_of(log, shares, n_labels, without=item), len(votes)
        usual = (sum(others.values()) + 0.5) * (1 - np.eye(n_labels))
        usual /= usual.sum(axis=0)
        counts = np.bincount([label for _, label in votes], minlength=n_labels)
        odds, surprises = prior.copy(), []
        for worker, label in votes:
            own, right = others[worker], np.arange(n_labels) == label
            overall = (own.trace() + 9 * accuracy) / (own.sum() + 9)
            rates = (own.diagonal() + 3 * overall) / (own.sum(axis=0) + 3)
            picks = own.sum(axis=1) - own.diagonal()
            errors = (picks[label] + 15 * usual[label]) / (picks.sum() - picks + 15)
            herd = herding * (counts[label] - 1) / (1 + 0.1 * herding * n)
            personal = np.where(right, rates, (1 - rates) * errors) + herd
            balanced = np.where(right, rates.mean(), (1 - rates.mean()) * usual[label]) + herd
            odds *= np.sqrt(personal * balanced)
            surprises.append(right - rates)
        odds /= odds.sum()
        squares = np.square(surprises).sum(axis=0)
        covariance += odds @ (np.sum(surprises, axis=0) ** 2 - squares) / n
        variance += odds @ squares * (n - 1) / n
        best, rest = odds.argmax(), np.sort(odds)[:-1].sum()
        if not final:
            odds *= np.exp(0.7 * dependence * counts)
        elif odds[best] > rest:
            lead = np.log(odds[best] / rest) * (1 + herding * (n - 1))
            cautious = min(lead, np.log1p(lead / n**0.4) * (n_labels - 1) ** (1 / 6) / 0.8)
            odds[best] = rest * np.exp(1 / ((1 - dependence) / lead + dependence / cautious))
        scored.append(odds / odds.sum())
    return np.array(scored), max(0, covariance / (variance + 20))


@pytest.mark.parametrize("n_labels", [2, 3, 5])
@pytest.mark.parametrize("hard_items", [0, 0.4])
def test_a_fit_is_its_formula(n_labels, hard_items):
    random, log = np.random.default_rng(n_labels), []
    for _ in range(50):
        true, skill = random.integers(n_labels), 0 if random.random() < hard_items else 0.75
        voters = random.choice(24, random.choice([1, 2, 5, 9, 20]), replace=False)
        log.append([(w, true if random.random() < skill else random.integers(n_labels)) for w in voters])
    counts = np.array([np.bincount([label for _, label in votes], minlength=n_labels) for votes in log])
    shares, correlation = counts**2 / (counts**2).sum(axis=1, keepdims=True), None
    for _ in range(4):
        shares, correlation = plain_round(log, shares, n_labels, correlation, final=False)
    assert (correlation > 0.02) == bool(hard_items)

    ledger = Ledger([str(label) for label in range(n_labels)])
    rows = [(str(item), str(w), str(label)) for item, votes in enumerate(log) for w, label in votes]
    ledger.apply(Batch("answer", DEFAULT_PROJECT, *map(list, zip(*rows, strict=True))))
    fitted = Adaptive().fit(ledger.votes(), None).probabilities
    assert np.allclose(fitted, plain_round(log, shares, n_labels, correlation, final=True)[0], atol=1e-4)


def assert_records_are_the_sum_of_shares(project):
    tracker, ledger = project.trackers["adaptive"], project.ledger
    saved = tracker.state()
    state = SimpleNamespace(**dict(zip(tracker._state._fields, saved["arrays"], strict=True)))
    assert np.array_equal(state.counted, ledger.tables.live[: ledger.n_rows])
    expected = np.zeros_like(state.records)
    for row in np.flatnonzero(state.counted):
        item, worker, label = (ledger.tables.rows[row][column] for column in ("item", "worker", "label"))
        record = state.workers[worker]["first_record"]
        for found, later in zip(tracker.drifts(), saved["drift_records"], strict=True):
            record = later if found.worker == worker and row >= found.row else record
        wrong = state.shares[item] * (np.arange(state.shares.shape[1]) != label)
        expected[record, HITS, label] += state.shares[item, label]
        expected[record, MISSES] += wrong
        expected[record, FALSE_PICKS, label] += wrong.sum()
    assert np.allclose(state.records, expected, atol=2e-3)
    assert np.isfinite(state.probabilities).all()


OPS = ["answer"] * 6 + ["retract", "ban", "unban", "gold", "ungold", "refit"]
EVENTS = st.tuples(*map(st.sampled_from, (OPS, "st", "abcdefghijklm", "xyz")))


@given(st.lists(EVENTS, min_size=40, max_size=150), st.sampled_from([10, 1000]))
def test_records_stay_the_sum_of_shares_through_any_events(events, window):
    engine, jobs = Engine(Settings.of("adaptive", window=window)), []
    project = engine.add(DEFAULT_PROJECT)
    for op, item, worker, label in events:
        if op == "refit":  # one starts a job, and the next hands it back
            jobs = engine.run(jobs) if jobs else [project.start_refit("adaptive", 0.0)]
        else:
            items, workers = [item] * ("ban" not in op), [worker] * ("gold" not in op)
            engine.apply(
                Batch(op, DEFAULT_PROJECT, items, workers, [label] * (op in ("answer", "gold"))), 0.0
            )
        assert_records_are_the_sum_of_shares(project)


def test_a_drift_during_a_refit_survives_it_and_a_restart():
    def answer(engine, items, turned):
        rows = [
            (str(item), worker, "xy"[(item + (turned and worker == "d")) % 2])
            for item in items
            for worker in "abcd"
        ]
        return engine.apply(Batch("answer", DEFAULT_PROJECT, *map(list, zip(*rows, strict=True))), 0.0)

    engine, restored = Engine(Settings.of("adaptive")), Engine(Settings.of("adaptive"))
    answer(engine, range(100), turned=False)
    project = answer(engine, range(100, 103), turned=True)
    job = project.start_refit("adaptive", 0.0)
    answer(engine, range(103, 140), turned=True)
    engine.run([job])
    restored.restore(engine.state())
    for one in engine, restored:
        project = answer(one, [140], turned=True)
        assert project.trackers["adaptive"].drifts() == [(3, 404, 1.0, 0.0)]
        assert_records_are_the_sum_of_shares(project)
        assert project.explain("140", None, 0).votes[3].weight < -0.5


def test_falls_are_placed_where_they_happen_and_rises_are_ignored():
    agrees = np.repeat([0, 1, 0, 1, 0], 100)
    found = drift.confirm(7, np.arange(500), (drift.DISAGREES + agrees).astype(np.int8))
    assert [(one.worker, one.row) for one in found] == [(7, 200), (7, 400)]
