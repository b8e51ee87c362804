import time

import msgspec
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream_agg
from stream_agg import InputError
from stream_agg.methods.em import DawidSkene
from stream_agg_replay import Scenario, simulate
from stream_agg_replay.results import Spread
from stream_agg_replay.sweep import Sweep, replay
from stream_agg_replay.timeline import Source, Timeline

CROWD = simulate(Scenario(items=300, answers_per_item=7, workers=25, gold=0.1), 2)


def play(answers=CROWD.answers, truth=CROWD.truth, gold=None, **sweep):
    known = (None if frame is None else Source(frame) for frame in (truth, gold))
    return replay(Timeline.of(Source(answers)), *known, Sweep(**{"refit_cost": 0, "points": 50, **sweep}))


def log(written):
    rows = [(*row.split()[:3], float(row.split()[3])) for row in written.split(";")]
    return pl.DataFrame(rows, ["item", "worker", "label", "time"], orient="row")


def labels(**known):
    return pl.DataFrame({"item": list(known), "label": list(known.values())})


def test_measures_on_a_log_small_enough_to_work_out():
    answers = log("a u no 0; b u yes 1; a v yes 2; a w yes 4; b v no 5; b w no 10")
    (run,) = play(answers, labels(a="yes", b="yes"), methods=["md"]).runs
    curve = {point.time: point.accuracy for point in run.accuracy_over_time}
    assert (curve[0], curve[1], curve[4], curve[10]) == (0, 0.5, 1, 0.5)
    assert (run.accuracy, run.answers_bought, run.refits) == (0.5, 6, 0)
    assert run.calibration_error == pytest.approx(2 / 3 - 0.5)
    assert run.time_to_right.median == (2 if curve[2] == 1 else 4)  # the tie at 2 falls either way


def test_right_means_right_for_good():
    answers = log("a p yes 0; a q no 1; a r no 2; a s no 3; a t yes 7; a u yes 7; a v yes 7")
    assert play(answers, labels(a="yes"), methods=["md"]).runs[0].time_to_right == Spread(7, 7)


def test_answers_wait_for_the_refit_in_flight_and_then_for_their_own():
    answers = log("a u x 0; a v x 1; b u y 2; b v y 3; b w y 4")
    (run,) = play(answers, labels(a="x"), methods=["em"], refit_every=["2"], refit_cost=10).runs
    assert run.refits == 2  # from 1 to 11, and from 11 to 21
    assert run.fit_latency.median == 17  # of 11, 10, 19, 18 and 17


def test_a_timed_refit_falls_due_in_a_pause():
    answers = log("a u x 0; a v x 1; b u y 100")
    (run,) = play(answers, labels(a="x"), methods=["em"], refit_every=["5s"], refit_cost=1).runs
    assert (run.refits, run.fit_latency.median) == (2, 5)  # of 6, 5 and 1


def test_a_slow_refit_costs_accuracy_on_the_way_but_not_at_the_end():
    quick, slow = (play(methods=["em"], refit_every=["5s"], refit_cost=cost).runs[0] for cost in (0, 1000))
    majority = play(methods=["md"]).runs[0]
    assert slow.live_accuracy == pytest.approx(majority.live_accuracy, abs=0.01)
    assert quick.live_accuracy > slow.live_accuracy + 0.02
    assert slow.accuracy == pytest.approx(quick.accuracy, abs=0.01)


def test_a_measured_refit_is_charged_what_it_took(monkeypatch):
    fit = DawidSkene.fit
    monkeypatch.setattr(DawidSkene, "fit", lambda *arguments: time.sleep(0.05) or fit(*arguments))
    answers = log("a u x 0; a v x 100; a w x 200")
    (run,) = play(answers, labels(a="x"), methods=["em"], refit_every=["1"], refit_cost=None).runs
    assert run.fit_latency.median >= 0.05
    assert run.estimate_latency.median > 0


@pytest.mark.parametrize("method", ["adaptive", "em", "glad", "hp"])
def test_free_refits_give_the_labels_of_the_python_api(method):
    live = stream_agg.Aggregator(method, gold=dict(CROWD.gold.rows()), refit_every=170, window=900)
    live.learn_many(*CROWD.answers.iter_columns())
    live.refit()
    result = play(
        truth=live.export(), gold=CROWD.gold, methods=[method], refit_every=["170"], windows=["900"]
    )
    assert result.runs[0].accuracy == 1


def test_truth_never_reaches_the_methods_and_gold_is_not_scored():
    opposite = CROWD.truth.with_columns(pl.col("label").replace({"yes": "no", "no": "yes"}))
    honest, lied_to = (play(truth=truth, gold=CROWD.gold) for truth in (CROWD.truth, opposite))
    assert honest.scored_items == 270
    for one, other in zip(honest.runs, lied_to.runs, strict=True):
        assert one.answers_bought == other.answers_bought
        assert one.accuracy + other.accuracy == pytest.approx(1)


def test_with_fixed_costs_a_run_repeats_exactly():
    first, again = (msgspec.to_builtins(play(refit_cost=0.5, fixed_budgets=True)) for _ in range(2))
    for result in (first, again):
        for run in result["runs"] + result["fixed_budgets"]:
            assert run.pop("processor_seconds") > 0
    assert first == again


def test_stopping_buys_what_a_buyer_who_asks_before_each_answer_would():
    live, bought = stream_agg.Aggregator("adaptive", refit_every=200, done_at=0.9), 0
    for item, worker, label, _ in CROWD.answers.rows():
        if not ((estimate := live.estimate(item)) and estimate.status == "done"):
            live.learn_one(item, worker, label)
            bought += 1
    sweep = {"methods": ["adaptive"], "refit_every": ["200"], "done_at": ["0.9"]}
    exact, coarse = (play(**sweep, points=points).runs for points in (10**6, 30))
    assert [run.answers_bought for run in exact] == [2100, bought]
    assert bought < 1800
    assert coarse[1].answers_bought == bought


def test_no_more_than_max_answers_are_bought():
    by_item = CROWD.answers.drop("time").sort("item")
    result = play(by_item, methods=["adaptive"], done_at=["1"], max_answers=3, fixed_budgets=True)
    assert result.runs[-1].answers_bought == 900
    assert [run.answers_bought for run in result.fixed_budgets] == [300, 900, 1500]


def test_online_methods_are_not_swept_over_what_they_ignore():
    result = play(methods=["md", "em"], windows=["500", "1m"], refit_every=["300", "20s"])
    assert [run.setting.method for run in result.runs] == ["md", "em", "em", "em", "em"]
    assert result.best.serve.startswith("stream-agg serve --method em --window ")


def test_without_truth_the_final_fit_stands_in():
    result = play(truth=None, methods=["md", "em"])
    assert result.scored_against == "the final fit of md"
    assert result.runs[0].accuracy == 1 > result.runs[1].accuracy


def test_projects_are_scored_together():
    answers = pl.concat(CROWD.answers.with_columns(project=pl.lit(name)) for name in "pq")
    wrong = CROWD.truth.with_columns(label=pl.lit("other"), project=pl.lit("q"))
    both = play(answers, pl.concat([CROWD.truth.with_columns(project=pl.lit("p")), wrong]), methods=["md"])
    assert both.runs[0].accuracy == pytest.approx(play(methods=["md"]).runs[0].accuracy / 2)
    with pytest.raises(InputError, match="give --truth a project column"):
        play(answers)


def test_truth_in_another_letter_case_needs_the_labels_declared():
    shouted = CROWD.truth.with_columns(pl.col("label").str.to_uppercase())
    with pytest.raises(InputError, match="--labels"):
        play(truth=shouted)
    assert (
        play(truth=shouted, methods=["md"], labels="Yes,No").runs[0].accuracy
        == play(methods=["md"]).runs[0].accuracy
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": ["hp"]}, "give --gold"),
        ({"methods": ["em"], "done_at": ["0.9"]}, "add --method adaptive"),
        ({"done_at": ["95"]}, "--done-at"),
        ({"refit_every": ["often"]}, "--refit-every"),
        ({"truth": labels(elsewhere="yes")}, "nothing to score"),
        ({"answers": CROWD.answers.clear()}, "holds no answers"),
    ],
)
def test_what_cannot_be_measured_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        play(**keys)


def test_arrival_is_by_time_then_by_receipt_then_by_rate():
    timed = log("a u x 30; a v x 10; a w x 20").with_columns(received=pl.Series([5.0, 6.0, 9.0]))
    by_time, by_receipt = Timeline.of(Source(timed)), Timeline.of(Source(timed.drop("time")))
    assert (by_time.events["worker"].to_list(), by_time.arrivals.tolist()) == (["v", "w", "u"], [0, 10, 20])
    assert by_time.place(0) == "row 1"
    assert (by_receipt.clock, by_receipt.arrivals.tolist()) == ("received", [0, 1, 4])
    assert Timeline.of(Source(timed), rate=2).arrivals.tolist() == [0, 0.5, 1]
    assert Timeline.of(Source(timed.drop("time", "received"))).arrivals.tolist() == [0, 0.01, 0.02]


FIELDS = {
    "answer": "item worker label id",
    "retract": "item worker",
    "withdraw": "id",
    "gold": "item label",
    "ban": "worker",
    "unban": "worker",
}
EVENTS = st.tuples(
    st.sampled_from(["answer"] * 6 + list(FIELDS)),
    *map(st.sampled_from, ("abcd", "uvw", "xy", [None, 1.0, 2.0, 3.0, 4.0])),
)


@given(st.lists(EVENTS, min_size=10, max_size=40), st.none() | st.integers(0, 9))
def test_any_history_in_any_order_ends_as_aggregate_does(events, shuffle):
    rows = [{"op": "answer", "item": "kept", "worker": "steady", "label": "x", "time": None, "id": "kept"}]
    for op, item, worker, label, moment in events:
        values = {"item": item, "worker": worker, "label": label, "id": f"{item}{worker}{label}"}
        rows.append({"op": op, "time": moment, **{field: values[field] for field in FIELDS[op].split()}})
    frame = pl.DataFrame(rows, schema_overrides={"time": pl.Float64})
    final = Source(stream_agg.aggregate(frame, "md").drop_nulls("label"))
    result = replay(Timeline.of(Source(frame), shuffle=shuffle), final, None, Sweep(["md"]))
    assert result.runs[0].accuracy == 1


def test_a_shuffle_is_seeded():
    first, again, other = (Timeline.of(Source(CROWD.answers), shuffle=seed).events for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert first.sort("time").equals(CROWD.answers)


def test_the_recommended_server_files_the_gold_under_the_logs_project():
    result = play(CROWD.answers.with_columns(project=pl.lit("p q")), gold=CROWD.gold, methods=["hp"])
    assert result.best.serve == "stream-agg serve --method hp --project 'p q'"
