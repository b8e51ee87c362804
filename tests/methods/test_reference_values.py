import polars as pl
import pytest

from stream_agg import Aggregator, aggregate
from stream_agg_replay import Scenario, simulate


def read(path):
    return pl.read_csv(path, infer_schema=False)


def test_the_anaesthetists_of_dawid_and_skene(shared):
    answers, expected = (read(shared / "anaesthetists" / name) for name in ("answers.csv", "em_labels.csv"))
    table = aggregate(answers, "em", repeats="all", smoothing=0)
    assert dict(table.select("item", "label").rows()) == dict(expected.rows())

    live = Aggregator("em", repeats="all", smoothing=0, refit_every=10**6)
    live.learn_many(answers["item"], answers["worker"], answers["label"])
    live.refit()
    posteriors = pl.DataFrame([live.predict_proba_one(item) for item in expected["item"]])
    assert [round(posteriors[label].mean(), 2) for label in sorted(posteriors.columns)] == [
        0.40,
        0.42,
        0.11,
        0.07,
    ]


@pytest.mark.parametrize(
    ("method", "gold_items", "least"),
    [
        ("em", 0, 0.92),
        ("slme", 0, 0.92),
        ("glad", 0, 0.915),
        ("iter", 0, 0.90),
        ("hp", 40, 0.905),
        ("elice", 40, 0.905),
    ],
)
@pytest.mark.parametrize("streamed", [False, True], ids=["batch", "streamed"])
def test_accuracy_on_rte(shared, method, gold_items, least, streamed):
    answers, truth = (read(shared / "crowds/rte" / name) for name in ("answers.csv", "truth.csv"))
    truth = truth.sample(fraction=1, shuffle=True, seed=0)
    gold, rest = dict(truth.head(gold_items).rows()), truth.slice(gold_items)
    if streamed:
        live = Aggregator(method, gold=gold)
        live.learn_many(*answers.sample(fraction=1, shuffle=True, seed=0))
        table = live.export()
    else:
        table = aggregate(answers, method, gold=gold)
    scored = rest.join(table, on="item", how="left")
    assert scored["label"].eq_missing(scored["label_right"]).mean() >= least


@pytest.mark.parametrize("method", ["em", "slme", "glad", "iter", "adaptive"])
@pytest.mark.parametrize("workers", [3000, 100_000])
def test_a_crowd_of_passers_by_is_labelled_about_as_well_as_by_majority(method, workers):
    answers, truth, *_ = simulate(Scenario(items=2000, answers_per_item=3, workers=workers))
    majority, own = (
        aggregate(answers, name).join(truth, on=["item", "label"]).height for name in ("md", method)
    )
    assert own >= 0.95 * majority
