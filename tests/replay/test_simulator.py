import numpy as np
import polars as pl
import pytest

from stream_agg import InputError
from stream_agg_replay import Arrivals, Crowd, Scenario, Turncoats, Wave, simulate
from stream_agg_replay.scenario import examples

PAPER = {"expert": (0.9, 1), "normal": (0.6, 0.9), "sloppy": (0.1, 0.4), "random_spammer": (0.4, 0.6)}


def judged(crowd):
    answers = crowd.answers.join(crowd.truth.rename({"label": "truth"}), on="item", maintain_order="left")
    answers = answers.with_columns(right=pl.col("label") == pl.col("truth"))
    return answers.join(crowd.workers, on="worker", maintain_order="left")


def test_measured_sensitivity_and_specificity_fall_in_the_papers_ranges():
    answers = judged(simulate(Scenario(items=8000, workers=60, answers_per_item=60), 1))
    measured = answers.group_by("worker", "type", "sensitivity", "specificity").agg(
        yes=pl.col("right").filter(truth="yes").mean(), no=pl.col("right").filter(truth="no").mean()
    )
    assert measured["type"].n_unique() == 5
    for _, kind, sensitivity, specificity, *rates in measured.rows():
        assert rates == pytest.approx([sensitivity, specificity], abs=0.03)
        ranges = [(0, 0.2), (0.8, 1)] if kind == "uniform_spammer" else [PAPER[kind]] * 2
        for rate, (low, high) in zip(sorted(rates), ranges, strict=True):
            assert low - 0.03 <= rate <= high + 0.03


def test_with_more_labels_workers_are_as_accurate_as_they_are_said_to_be():
    scenario = Scenario(items=6000, labels=4, label_shares=(70, 10, 10, 10), workers=20, answers_per_item=20)
    crowd = simulate(scenario)
    measured = judged(crowd).group_by("worker", "accuracy").agg(pl.col("right").mean())
    assert measured["right"].to_list() == pytest.approx(measured["accuracy"].to_list(), abs=0.03)
    assert (
        judged(crowd)
        .filter(type="uniform_spammer")
        .select(pl.col("label") == pl.col("favourite"))["label"]
        .all()
    )
    assert (crowd.truth["label"] == "c1").mean() == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("name", examples())
def test_every_example_keeps_its_promises(name):
    scenario, crowd = Scenario.load(name), simulate(name)
    assert crowd.answers["item"].value_counts()["count"].unique().to_list() == [scenario.answers_per_item]
    assert crowd.answers.select("item", "worker").is_unique().all()
    assert crowd.answers["time"].is_sorted()
    assert len(crowd.answers) / crowd.answers["time"][-1] == pytest.approx(scenario.arrivals.rate, rel=0.1)
    assert len(crowd.gold.join(crowd.truth, on=["item", "label"])) == round(scenario.gold * scenario.items)


def test_a_seed_fixes_the_crowd():
    first, again, other = (simulate("spammer-wave", seed) for seed in (3, 3, 4))
    assert all(map(pl.DataFrame.equals, first, again))
    assert not first.answers.equals(other.answers)


def test_work_is_even_or_heavy_tailed():
    def loads(**keys):
        return simulate(Scenario(items=2000, **keys)).answers["worker"].value_counts(sort=True)["count"]

    even, tailed = loads(items_per_worker=20), loads(workers=500, activity=1.5)
    assert len(even) == 500 and 19 <= even.min() <= even.max() <= 21
    assert tailed[:50].sum() > tailed.sum() / 2


def test_bursts_make_the_gaps_uneven():
    def unevenness(burst):
        gaps = np.diff(simulate(Scenario(arrivals=Arrivals(burst=burst))).answers["time"])
        return gaps.std() / gaps.mean()

    assert unevenness(1) == pytest.approx(1, abs=0.1)
    assert unevenness(20) > 4


def test_hard_items_make_good_workers_guess():
    def right(difficulty):
        return judged(simulate(Scenario(items=4000, crowd=Crowd(expert=1), difficulty=difficulty)))[
            "right"
        ].mean()

    assert right(0.4) == pytest.approx(0.6 * right(0) + 0.4 * 0.5, abs=0.02)


def test_a_wave_comes_and_goes():
    crowd = simulate(Scenario(crowd=Crowd(normal=1), wave=Wave(share=0.5, start=0.4, end=0.6)))
    spam = judged(crowd)["type"] == "uniform_spammer"
    assert not spam[:2000].any() and not spam[3000:].any()
    assert spam[2000:3000].mean() == pytest.approx(0.5, abs=0.05)


def test_colluders_give_one_answer():
    answers = judged(simulate(Scenario(labels=3, crowd=Crowd(normal=1, colluder=1)))).filter(type="colluder")
    assert answers.group_by("item").agg(pl.col("label").n_unique())["label"].max() == 1
    assert answers["right"].mean() == pytest.approx(0.3, abs=0.05)


def test_turncoats_get_worse_when_they_are_said_to():
    crowd = simulate(Scenario(items=4000, crowd=Crowd(expert=1), turncoats=Turncoats(share=0.4)))
    late = (pl.col("time") >= pl.col("turns_at")).fill_null(False).alias("late")
    assert crowd.workers["turns_into"].count() == 20
    assert dict(judged(crowd).group_by(late).agg(pl.col("right").mean()).rows()) == pytest.approx(
        {False: 0.95, True: 0.5}, abs=0.04
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("itmes = 5", "unknown key itmes; did you mean items"),
        ("[crowd]\nspamer = 1", "unknown key crowd.spamer"),
        ("[crowd]\nexpert = 1\nitems = 5", r"move it above the first \[table\]"),
        ("gold = 5", "gold: expected float <= 1"),
        ("gold = nan", "gold: expected"),
        ("items = 'many'", "items: expected int, got str"),
        ("[arrivals]\nrate = 0", "arrivals.rate"),
        ("[wave]\ntype = 'bot'", "wave.type must be one of"),
        ("[wave]\nstart = 0.9", "wave.start must come before"),
        ("labels = ['a', 'A']", "labels must be"),
        ("label_shares = [1, 2, 3]", "label_shares needs"),
        ("workers = 3", "answers_per_item is 5, but there are only 3 workers"),
        ("items = 40_000_000", "past the limit"),
        ("[crowd]", "crowd needs"),
        ("items = ", "line 1|end of document"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, message):
    path = tmp_path / "crowd.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=f"crowd.toml: .*({message})"):
        Scenario.load(path)


def test_a_scenario_built_in_python_is_checked_too():
    with pytest.raises(InputError, match="difficulty"):
        simulate(Scenario(difficulty=2))
