"""`adaptive` through the Python API: decisions, drift, and the figures that it is chosen for."""

import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from stream_agg import Aggregator, InputError, aggregate
from stream_agg.engine import Engine, Settings
from stream_agg.events import DEFAULT_PROJECT, Batch
from stream_agg_replay import Crowd, Scenario, Turncoats, simulate
from support import ROOT, answers

accuracy = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "accuracy.py")))
TURNCOATS = Scenario(
    items=3000, workers=40, crowd=Crowd(expert=1, normal=3), turncoats=Turncoats(share=0.2, type="sloppy")
)


@pytest.fixture(params=["live", "refitted"])
def learned(request):
    def learn(written, **options):
        aggregator = Aggregator(**options)
        for answer in answers(written):
            aggregator.learn_one(**answer)
        if request.param == "refitted":
            aggregator.refit()
        return aggregator

    return learn


def fed(frame, size=None, **options):
    engine = Engine(Settings.of("adaptive", **options))
    for part in frame.iter_slices(size or len(frame)):
        engine.feed(Batch("answer", DEFAULT_PROJECT, *(part[c].to_list() for c in accuracy.COLUMNS)), 0.0)
    return engine.project(DEFAULT_PROJECT)


def test_it_is_the_default(learned):
    assert learned("t a x").estimate("t").method == "adaptive"


def test_a_common_label_does_not_overturn_unanimous_votes(learned):
    assert learned("1 a x; 1 b x; 2 a x; 2 b x; 3 a x; 3 b x; 4 c y; 4 d y").predict_one(4) == "y"


def test_a_newcomer_alone_is_believed_less_than_two_who_agree(learned):
    aggregator = learned("t a x; t b x; u a y; u b y; s new y")
    alone = aggregator.estimate("s")
    assert (alone.label, alone.status) == ("y", "open")
    assert alone.confidence < aggregator.estimate("u").confidence


@pytest.mark.parametrize("size", [1, 3, 40])
def test_the_only_label_is_never_certain(learned, size):
    estimate = learned(";".join(f"{i} w{w} x" for i in range(size) for w in range(size))).estimate(0)
    assert estimate.label == "x"
    assert 0.5 < estimate.confidence < 1


def test_an_even_split_ends_unresolved(learned):
    estimate = learned("t a x; t b y; t c x; t d y; t e x; t f y", max_answers=6).estimate("t")
    assert (estimate.status, estimate.tied) == ("unresolved", True)


def test_three_strangers_who_agree_are_done_but_two_are_not(learned):
    assert learned("t a x; t b x").estimate("t").status == "open"
    assert learned("t a x; t b x; t c x").estimate("t").status == "done"


def test_unchecked_answers_earn_no_trust(learned):
    lone = ";".join(f"{n} {'ab'[n % 2]} {'xxyy'[n % 4]}" for n in range(400))
    assert learned(f"{lone}; t a x; t b x").estimate("t").status == "open"


def test_next_skips_what_a_worker_has_answered(learned):
    aggregator = learned("t a x")
    assert (aggregator.next("a"), aggregator.next("b")) == ([], ["t"])


def test_gold_alone_tells_who_to_believe(learned):
    gold = {f"g{n}": "xy"[n % 2] for n in range(20)}
    pairs = zip([*gold, "t"], ["xy", "yx"] * 11, strict=False)
    written = ";".join(
        f"{item} good {true}; {item} a {false}; {item} b {false}" for item, (true, false) in pairs
    )
    assert learned(written).predict_one("t") == "y"
    assert learned(written, gold=gold).predict_one("t") == "x"


def test_explain_shows_who_counted(learned):
    past = ";".join(
        f"{n} a {true}; {n} b {true}; {n} c {true}; {n} same x; {n} liar {false}"
        for n, (true, false) in enumerate(["xy", "yx"] * 15)
    )
    votes = learned(f"{past}; t a x; t same x; t liar x; t new x").explain("t").votes
    weights = {vote.worker: vote.weight for vote in votes}
    assert weights["a"] > 0.9 > weights["new"] > 0.3
    assert abs(weights["same"]) < 0.1
    assert weights["liar"] < -0.7


def test_every_answer_moves_a_large_item():
    aggregator, seen = Aggregator(refit_every=10**9), []
    aggregator.learn_many(["t"] * 100, range(100), ["x", "y"] * 50)
    for worker in range(100, 106):
        aggregator.learn_one("t", worker, "x")
        seen.append(aggregator.predict_proba_one("t")["x"])
    assert np.all(np.diff(seen) > 0)
    assert aggregator.predict_one("t") == "x"


def test_a_burst_does_not_overturn_a_large_majority():
    aggregator = Aggregator(refit_every=10**9)
    aggregator.learn_many(["t"] * 2000, range(2000), ["x"] * 2000)
    for worker in range(2000, 3000):
        aggregator.learn_one("t", worker, "y")
        assert aggregator.predict_one("t") == "x"


@pytest.mark.parametrize("option", [{"shrinkage": 0}, {"caution": -1}, {"pull": -1}, {"herding": 1e9}])
def test_impossible_options_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Aggregator(**option)


def test_turncoats_are_found_near_their_turn_and_nobody_else_is():
    crowd = simulate(TURNCOATS)
    project, turned = fed(crowd.answers), crowd.workers.drop_nulls("turns_at")["worker"]
    drifts = project.trackers["adaptive"].drifts()
    named = {project.ledger.workers.listed()[drift.worker] for drift in drifts}
    assert named <= set(turned)
    assert len(drifts) == len(named) >= 0.8 * len(turned)  # a weak worker has little to fall from
    for drift in drifts:
        assert drift.before > drift.after + 0.15
        assert drift.row == pytest.approx(len(crowd.answers) / 2, rel=0.15)
    assert fed(crowd.answers, 7).trackers["adaptive"].drifts() == drifts
    assert fed(crowd.answers, drift=False).trackers["adaptive"].drifts() == []


def test_an_old_record_vouches_for_old_answers_only_also_after_a_refit():
    crowd, aggregator = simulate(TURNCOATS), Aggregator()
    aggregator.learn_many(*crowd.answers.select(accuracy.COLUMNS))
    aggregator.refit()
    turncoat = crowd.workers.drop_nulls("turns_at")["worker"][0]
    items = crowd.answers.filter(worker=turncoat)["item"]
    early, late = (
        next(vote.weight for vote in aggregator.explain(item).votes if vote.worker == turncoat)
        for item in (items[0], items[-1])
    )
    assert early > 0.2 > -0.1 > late


@pytest.mark.parametrize("run", [aggregate, lambda frame, **options: accuracy.live(frame, **options)[0]])
def test_handling_drift_pays(run):
    frame, truth, *_ = simulate(TURNCOATS)
    handled, ignored = (accuracy.score(run(frame, drift=on), truth).accuracy for on in (True, False))
    assert 100 - handled < 0.85 * (100 - ignored)


@pytest.mark.parametrize("columns", [accuracy.COLUMNS, [*accuracy.COLUMNS, "time"]])
def test_the_order_of_a_files_rows_changes_nothing(columns):
    frame = simulate(TURNCOATS).answers.select(columns)
    ordered, shuffled = aggregate(frame), aggregate(frame.sample(fraction=1, shuffle=True, seed=0))
    assert ordered["label"].equals(shuffled["label"])
    assert np.allclose(ordered["confidence"], shuffled["confidence"], atol=1e-4)


def test_a_steady_crowd_never_imports_river():
    program = """if True:
        import sys, stream_agg, stream_agg_replay as replay
        frame = replay.simulate(replay.Scenario(items=20_000, workers=200)).answers
        stream_agg.aggregate(frame)
        stream_agg.Aggregator().learn_many(*frame.select("item", "worker", "label"))
        sys.exit("river" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", program], timeout=300).returncode == 0


@pytest.mark.parametrize("scenario", accuracy.INDEPENDENT.values(), ids=accuracy.INDEPENDENT)
def test_an_independent_crowd_is_believed_as_far_as_it_deserves(scenario):
    frame, truth, *_ = simulate(scenario)
    em = accuracy.score(aggregate(frame, "em"), truth)
    for estimates in aggregate(frame), accuracy.live(frame)[0]:
        assert accuracy.score(estimates, truth).calibration_error <= 3
        assert accuracy.score(estimates, truth).accuracy >= em.accuracy - 1


@pytest.mark.parametrize("kind", ["uniform_spammer", "random_spammer"])
def test_spammers_do_no_more_harm_than_under_em(kind):
    frame, truth, *_ = simulate(Scenario(items=4000, crowd=Crowd(expert=10, normal=50, **{kind: 40})))
    own, em = (accuracy.score(aggregate(frame, method), truth).accuracy for method in ("adaptive", "em"))
    assert own >= em - 0.5


def test_gold_exposes_a_mistake_that_the_whole_crowd_shares():
    frame, truth, *_ = simulate(Scenario(items=2000, answers_per_item=9))
    other = pl.col("label").replace({"yes": "no", "no": "yes"})
    truth = truth.with_columns(pl.when(pl.int_range(pl.len()) % 5 == 0).then(other).otherwise("label"))
    gold, rest = dict(truth.head(200).rows()), truth.tail(-200)
    without, given = (accuracy.score(aggregate(frame, gold=g), rest).calibration_error for g in (None, gold))
    assert given < without / 2


def test_real_crowds(shared):
    crowds = accuracy.load(shared / "crowds")
    whole = np.array([accuracy.score(aggregate(c.answers), c.truth) for c in crowds])
    live = np.array([accuracy.score(accuracy.live(c.stream())[0], c.truth) for c in crowds])
    assert whole[:, 0].mean() >= 83.0
    assert whole[:, 1].mean() <= 7.3
    assert live[:, 0].mean() >= whole[:, 0].mean() - 0.3
    assert np.all(whole[:, 0] >= [accuracy.majority(c.answers, c.truth) - 2 for c in crowds])
