"""Small inputs on which other tools have gone wrong, under every method, live and in batch."""

import math
from collections import Counter

import polars as pl
import pytest

from stream_agg import Aggregator, InputError, aggregate
from stream_agg.methods import create, method_names
from support import answers, cli


@pytest.fixture(params=method_names())
def method(request):
    return request.param


def learned(method, written, **options):
    aggregator = Aggregator(method, **options)
    for answer in answers(written) if isinstance(written, str) else written:
        aggregator.learn_one(**answer)
    return aggregator


@pytest.fixture(params=["between refits", "refitted", "batch"])
def labels(request, method):
    """From answers to each item's (label, answers)."""

    def label(written, **options):
        if request.param == "batch":
            rows = answers(written)
            if create(method).needs_gold:
                options["gold"] = {"checked": rows[0]["label"]}
                rows.append({"item": "checked", "worker": "checker", "label": rows[0]["label"]})
            table = aggregate(pl.DataFrame(rows), method, **options)
        else:
            aggregator = learned(method, written, **options)
            if request.param == "refitted":
                aggregator.refit()
            table = aggregator.export()
        assert table["confidence"].is_between(0, 1).all()
        return {
            item: (label, count) for item, label, count in table.select("item", "label", "answers").rows()
        }

    return label


@pytest.mark.parametrize("common", [3, 300])
def test_a_common_label_does_not_overturn_unanimous_votes(labels, common):
    written = "".join(f"{item} a x; {item} b x;" for item in range(common)) + "rare c y; rare d y"
    assert labels(written)["rare"] == ("y", 2)


def test_repeating_an_answer_adds_no_votes(labels):
    assert labels("t a x; t a x; t a x; t b y; t c y")["t"] == ("y", 3)


def test_repeats_are_reported():
    run = cli(
        "aggregate", "-", "--method", "md", input="item,worker,label\nt,a,x\nt,a,x\nt,a,x\nt,b,y\nt,c,y\n"
    )
    assert "2 repeats" in run.stderr
    assert run.stdout.splitlines()[1].startswith("default,t,y,0.66")


def test_a_changed_answer_replaces_the_first(labels):
    assert labels("t a x; t a y")["t"] == ("y", 1)
    assert labels("t a x; t a y", repeats="first")["t"] == ("x", 1)


def test_a_tie_does_not_follow_the_order(method):
    estimates = []
    for written in ("t a x; t b y", "t b y; t a x"):
        aggregator = learned(method, written)
        estimates.append(aggregator.estimate("t"))
        aggregator.refit()
        estimates.append(aggregator.estimate("t"))
    assert all(estimate.tied for estimate in estimates)
    assert len({estimate.label for estimate in estimates}) == 1


def test_ties_favour_no_label():
    aggregator = learned("md", "".join(f"{item} a x; {item} b y; {item} c z;" for item in range(900)))
    assert all(250 < count < 350 for count in Counter(aggregator.export()["label"]).values())


def test_one_label_only(labels):
    assert labels("t a x; t b x; u a x")["u"] == ("x", 1)


def test_numbers_and_their_text_are_the_same(method):
    rows = [
        {"item": item, "worker": n, "label": label}
        for n, (item, label) in enumerate([(7, 1), ("7", "1"), (7.0, " 1 ")])
    ]
    estimate = learned(method, rows).estimate(7)
    assert (list(estimate.probabilities), estimate.answers) == (["1"], 3)


def test_text_that_looks_missing_is_text():
    run = cli(
        "aggregate", "-", input="item,worker,label\nt,a,NA\nt,b,NA\nt,c,EU\nu,a,None\nu,b,None\n007,a,NA\n"
    )
    assert [line.split(",")[1:3] for line in run.stdout.splitlines()[1:]] == [
        ["007", "NA"],
        ["t", "NA"],
        ["u", "None"],
    ]


def test_labels_named_like_columns(labels):
    found = labels("t a task; t b task; u a worker; u b worker; v a label; v b label")
    assert [found[item][0] for item in "tuv"] == ["task", "worker", "label"]


def test_true_and_false_are_labels(method):
    aggregator = Aggregator(method)
    aggregator.learn_many(list("ttuu"), ["a", "b"] * 2, [True, "true", False, False])
    assert (aggregator.predict_one("t"), aggregator.predict_one("u")) == ("true", "false")


def test_a_header_alone_gives_an_empty_result(method):
    table = aggregate(pl.DataFrame(schema={"item": str, "worker": str, "label": str}), method)
    assert (table.columns, len(table)) == (["project", "item", "label", "confidence", "answers", "status"], 0)


def test_a_header_alone_on_the_command_line():
    run = cli("aggregate", "-", input="item,worker,label\n")
    assert (run.returncode, run.stdout) == (0, "project,item,label,confidence,answers,status\n")


def test_a_worker_with_no_gold_answers(method):
    table = aggregate(pl.DataFrame(answers("g a x; g b y; t a x; t b y; t n y")), method, gold={"g": "x"})
    assert table["label"][0] == "x"
    assert table["label"][1] in ("x", "y")


def test_gold_in_another_letter_case_is_ambiguous(method):
    written = "g a cat; g b cat; t a cat; t b cat"
    with pytest.raises(InputError, match=r"'Cat'.*'cat'.*--labels"):
        aggregate(pl.DataFrame(answers(written)), method, gold={"g": "Cat"})
    with pytest.raises(InputError, match=r"'cat'.*'Cat'.*--labels"):
        learned(method, written, gold={"g": "Cat"})
    assert learned(method, written, gold={"g": "Cat"}, labels=["CAT", "dog"]).predict_one("t") == "CAT"


def test_banning_an_items_only_worker(method):
    aggregator = learned(method, "t s y; u a x")
    for refit in (lambda: None, aggregator.refit):
        aggregator.ban("s")
        refit()
        assert aggregator.predict_one("t") is None
        assert aggregator.export().select("item", "label", "answers").rows() == [
            ("t", None, 0),
            ("u", "x", 1),
        ]
        aggregator.unban("s")
        refit()
        assert aggregator.predict_one("t") == "y"


@pytest.mark.parametrize("name", ["iter", "em", "slme", "glad"])
def test_thousands_of_rounds_stay_finite(name):
    rows = answers(
        "".join(f"{item} {worker} {label};" for item, label in enumerate("xyxy") for worker in "abc")
    )
    table = aggregate(pl.DataFrame(rows), name, max_iter=2000, tol=0)
    assert table["label"].to_list() == list("xyxy")
    assert table["confidence"].is_finite().all()


def test_thousands_of_votes_on_one_item(method):
    aggregator = Aggregator(method)
    aggregator.learn_many(["t"] * 2001, range(2001), ["x"] * 2000 + ["y"])
    for refit in (lambda: None, aggregator.refit):
        refit()
        assert aggregator.predict_one("t") == "x"
        assert math.isclose(sum(aggregator.predict_proba_one("t").values()), 1, abs_tol=1e-6)


def test_a_rare_label_keeps_a_probability(method):
    aggregator = learned(method, "t a x; t b x; t c z; u a y")
    aggregator.refit()
    assert aggregator.predict_proba_one("t")["z"] > 1e-6
