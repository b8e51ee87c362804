"""Each kernel against a plain statement of its formula, on small random crowds."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_agg.events import Batch
from stream_agg.ledger import Ledger
from stream_agg.methods import create

ROUNDS = 4


class Crowd:
    def __init__(self, seed, gold_share=0.25, size=(12, 6)):
        random = np.random.default_rng(seed)
        self.k = int(random.integers(2, 5))
        self.answers = {
            item: {
                int(w): int(random.integers(self.k))
                for w in random.choice(size[1], random.integers(1, 6), False)
            }
            for item in range(size[0])
        }
        self.gold = {
            item: int(random.integers(self.k)) for item in self.answers if random.random() < gold_share
        }
        self.votes = [(item, w, label) for item, given in self.answers.items() for w, label in given.items()]
        self.workers = {w for _, w, _ in self.votes}

    def packed(self):
        ledger = Ledger(list(map(str, range(self.k))))
        ledger.apply(
            Batch(
                "answer", "", *([str(value) for value in column] for column in zip(*self.votes, strict=True))
            )
        )
        ledger.apply(Batch("gold", "", list(map(str, self.gold)), labels=list(map(str, self.gold.values()))))
        return ledger.votes()

    def fitted(self, method, **options):
        return create(method, **options).fit(self.packed(), None).probabilities

    def table(self, score):
        """`score(item, label)` as probabilities, with gold on top."""
        rows = np.array([[score(item, label) for label in range(self.k)] for item in self.answers], float)
        for item, label in self.gold.items():
            rows[item] = np.arange(self.k) == label
        return rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)

    def shares(self, weight=lambda item, worker: 1):
        return self.table(
            lambda i, k: sum(weight(i, w) for w, label in self.answers[i].items() if label == k)
        )

    def gold_record(self, worker):
        return [label == self.gold[i] for i, w, label in self.votes if w == worker and i in self.gold]


crowds = st.integers(0, 2**32).map(Crowd)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@given(crowds)
def test_md(crowd):
    assert_close(crowd.fitted("md"), crowd.shares())


@given(crowds)
def test_hp(crowd):
    def trusted(item, worker):
        record = crowd.gold_record(worker)
        return not record or np.mean(record) >= 0.5

    assert_close(crowd.fitted("hp", threshold=0.5, min_gold=1), crowd.shares(trusted))


@given(crowds)
def test_elice(crowd):
    ability = {w: np.mean([2 * right - 1 for right in crowd.gold_record(w)] or [0]) for w in crowd.workers}

    def ease(item):
        voters = [[w for w, label in crowd.answers[item].items() if label == k] for k in range(crowd.k)]
        first = max(voters, key=lambda ws: (round(sum(ability[w] for w in ws), 9), len(ws)))
        return len(first) / len(crowd.answers[item])

    assert_close(crowd.fitted("elice"), crowd.shares(lambda item, w: sigmoid(ability[w] * ease(item))))


@pytest.mark.parametrize("method", ["em", "slme"])
@given(crowds, st.sampled_from([0.5, 2.0]))
def test_em_and_slme(method, crowd, smoothing):
    def alike(a, b, true):  # slme only tells right from wrong
        return a == b if method == "em" else (a == true) == (b == true)

    def next_round(p):
        accuracy = max((sum(p[i, label] for i, _, label in crowd.votes) + 3) / (len(crowd.votes) + 4), 0.75)

        def mass(true, workers, given=None):
            chosen = (
                i
                for i, w, label in crowd.votes
                if w in workers and (given is None or alike(label, given, true))
            )
            return sum(p[item, true] for item in chosen)

        def chance(worker, given, true):
            spread = 1 if given == true else crowd.k - 1
            assumed = accuracy if given == true else (1 - accuracy) / (spread if method == "em" else 1)
            rate = (mass(true, {worker}, given) + smoothing * assumed) / (mass(true, {worker}) + smoothing)
            return rate if method == "em" else rate / spread

        return crowd.table(
            lambda i, k: (
                (p[:, k].sum() + smoothing) * math.prod(chance(w, a, k) for w, a in crowd.answers[i].items())
            )
        )

    expected = crowd.shares()
    for _ in range(2):
        expected = next_round(expected)
    assert_close(crowd.fitted(method, max_iter=2, tol=0, smoothing=smoothing), expected)


@given(crowds)
def test_glad(crowd):
    ability, b = dict.fromkeys(crowd.workers, 1.0), dict.fromkeys(crowd.answers, 1.0)

    def right(item, worker):
        return sigmoid(ability[worker] * math.exp(b[item]))

    def newton(value, terms):
        """Terms are (item, worker, label, slope of the logit in this parameter), under a N(1, 1) prior."""
        gradient = 1 - value + sum((p[i, label] - right(i, w)) * slope for i, w, label, slope in terms)
        curvature = 1 + sum(right(i, w) * (1 - right(i, w)) * slope**2 for i, w, _, slope in terms)
        return value + np.clip(gradient / curvature, -0.5, 0.5)

    def likelihood(item, true):
        return math.prod(
            right(item, w) if label == true else (1 - right(item, w)) / (crowd.k - 1)
            for w, label in crowd.answers[item].items()
        )

    p = crowd.shares()
    for _ in range(ROUNDS):
        for item, given_here in crowd.answers.items():
            b[item] = newton(
                b[item], [(item, w, a, ability[w] * math.exp(b[item])) for w, a in given_here.items()]
            )
        for worker in crowd.workers:
            terms = [(i, w, a, math.exp(b[i])) for i, w, a in crowd.votes if w == worker]
            ability[worker] = newton(ability[worker], terms)
        p = crowd.table(likelihood)
    assert_close(crowd.fitted("glad", max_iter=ROUNDS, tol=0), p)


@given(crowds)
def test_iter(crowd):
    def sign(a, b):
        return 1 if a == b else -1 / (crowd.k - 1)

    def to_worker(item, worker):
        given_here = crowd.answers[item]
        if item in crowd.gold:
            total = sign(given_here[worker], crowd.gold[item]) * sum(abs(y[item, w]) for w in given_here)
        else:
            total = sum(
                sign(given_here[worker], a) * y[item, w] for w, a in given_here.items() if w != worker
            )
        return total / max(len(given_here) - 1, 1)

    y = {(item, worker): 1.0 for item, worker, _ in crowd.votes}
    for _ in range(ROUNDS):
        x = {edge: to_worker(*edge) for edge in y}
        orientation = math.copysign(1, sum(x.values()))
        y = {(i, w): orientation * np.mean([x[e] for e in x if e[1] == w and e[0] != i] or [0]) for i, w in x}

    def weight(item, worker):
        others = sum(w == worker for _, w in y) - 1
        return (others * y[item, worker] / (np.mean([abs(total) for total in totals]) or 1) + 3) / (
            others + 3
        )

    def score(item, label):
        weights = {w: weight(item, w) for w in crowd.answers[item]}
        backing = sum(weights[w] for w in weights if crowd.answers[item][w] == label)
        return math.exp(backing / np.mean(np.abs(list(weights.values()))))

    totals = [np.mean([x[edge] for edge in x if edge[1] == worker]) for _, worker in x]
    assert_close(crowd.fitted("iter", max_iter=ROUNDS, tol=0), crowd.table(score))


@pytest.mark.parametrize("name", ["md", "hp", "elice", "em", "slme", "glad", "iter"])
def test_shards_give_the_result_of_one_piece(name, monkeypatch):
    crowd = Crowd(1, size=(300, 20))
    whole = crowd.fitted(name)
    monkeypatch.setattr("stream_agg.methods.rounds._VOTES_PER_THREAD", 100)
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    assert_close(crowd.fitted(name), whole)
