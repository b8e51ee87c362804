import copy
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_agg import Aggregator, InputError, aggregate
from stream_agg_replay import simulate
from support import answers

ROWS = answers("u a y; t a x; t b x; t c y; u b y")


def labels(table):
    return dict(zip(table["item"], table["label"], strict=True))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_comes_back_as_its_own_kind(kind):
    table = aggregate(kind(ROWS), method="em", max_iter=5, tol=0)
    assert type(table) is kind
    assert list(table.columns) == ["project", "item", "label", "confidence", "answers", "status"]
    assert (list(table["item"]), list(table["label"]), list(table["answers"])) == (
        ["t", "u"],
        ["x", "y"],
        [3, 2],
    )


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(ROWS).rename(columns={"item": "task"}),
        pd.DataFrame(ROWS, dtype=object, index=[5, 5, 3, 2, 1]),
        pd.DataFrame(ROWS).astype("category"),
        pd.DataFrame(ROWS).rename(columns=str.upper).assign(id=1),
        pl.DataFrame(ROWS).cast(pl.Categorical),
        pl.DataFrame(ROWS).with_columns(pl.all() + " "),
    ],
)
def test_frames_as_people_have_them(frame):
    assert labels(aggregate(frame, "md")) == {"t": "x", "u": "y"}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_numbers_and_booleans_become_text(kind):
    frame = kind({"item": [1.0, 1.0, 2.5], "worker": [1, 2, 1], "label": [True, True, False]})
    assert labels(aggregate(frame, "md", gold={2.5: True})) == {"1": "true", "2.5": "true"}


def test_a_column_of_mixed_kinds():
    frame = pd.DataFrame({"item": [1, "1", " 1", 2], "worker": list("abca"), "label": [1, "1", 1.0, True]})
    assert aggregate(frame, "md")[["item", "label", "answers"]].values.tolist() == [
        ["1", "1", 3],
        ["2", "true", 1],
    ]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("column", [["x", None], ["x", " "], [1.0, float("nan")], [1, None]])
def test_a_missing_value_names_its_row(kind, column):
    with pytest.raises(InputError, match="row 1: label is missing"):
        aggregate(kind({"item": ["t", "u"], "worker": ["a", "a"], "label": column}))


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match="no column 'worker'; it has: item, who, label"):
        aggregate(pl.DataFrame(ROWS).rename({"worker": "who"}))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "times", [[20, 10], ["2024-01-02", "2024-01-01T23:00:00Z"], [datetime(2024, 1, 2), datetime(2024, 1, 1)]]
)
def test_time_decides_which_answer_is_last(kind, times):
    frame = kind({"item": ["t", "t"], "worker": ["a", "a"], "label": ["late", "early"], "time": times})
    assert labels(aggregate(frame, "md")) == {"t": "late"}
    aggregator = Aggregator("md")
    aggregator.learn_many(frame["item"], frame["worker"], frame["label"], frame["time"])
    assert aggregator.predict_one("t") == "late"


def test_projects_and_gold_in_a_frame():
    frame = pl.DataFrame(ROWS).with_columns(project=pl.Series(list("qpppq")))
    gold = pl.DataFrame({"project": ["p"], "item": ["t"], "label": ["y"]})
    assert aggregate(frame, "md", gold=gold).select("project", "item", "label").rows() == [
        ("p", "t", "y"),
        ("q", "u", "y"),
    ]
    with pytest.raises(InputError, match="several projects"):
        aggregate(frame, "md", gold={"t": "y"})


def test_gold_as_a_pandas_series():
    assert labels(aggregate(pd.DataFrame(ROWS), "md", gold=pd.Series({"u": "x"}))) == {"t": "x", "u": "x"}


@pytest.mark.parametrize("method", ["hp", "elice"])
def test_a_batch_without_the_gold_it_needs_stops(method):
    with pytest.raises(InputError, match="--gold"):
        aggregate(pl.DataFrame(ROWS), method)


def test_too_many_labels_or_cells_are_refused():
    frame = pl.DataFrame({"item": range(2000), "worker": range(2000), "label": range(2000)})
    with pytest.raises(InputError, match=r"row 1000: .* limit of 1,000 labels"):
        aggregate(frame)
    with pytest.raises(InputError, match="use adaptive or slme"):
        aggregate(frame.head(1000), "em")


def test_an_unseen_item_has_no_estimate():
    aggregator = Aggregator()
    assert (aggregator.estimate("t"), aggregator.predict_one("t"), aggregator.predict_proba_one("t")) == (
        None,
        None,
        {},
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((["t", "u"], ["a"], ["x", "y"]), "differ in length: 2, 1, 2"),
        ((["t", "u"], ["a", None], ["x", "y"]), "row 1: worker is missing"),
        ((["t", "u"], ["a", "b"], ["x", "X"]), "row 1: label 'X' may be another spelling of 'x'"),
        ((["t", "u"], ["a", "b"], ["x", ["y"]]), "row 1: label must be text or a number, not list"),
        (("tu", "ab", "xy"), "takes columns"),
    ],
)
def test_a_refused_call_changes_nothing(columns, message):
    aggregator = Aggregator()
    with pytest.raises(InputError, match=message):
        aggregator.learn_many(*columns)
    assert aggregator.export().is_empty()
    aggregator.learn_many(np.array(["t"]), iter([1]), ("X",))
    assert aggregator.predict_one("t") == "X"


def test_declared_labels_that_differ_only_by_case_stay_apart():
    aggregator = Aggregator("md", labels=["a", "A", "Other"])
    aggregator.learn_many(list("tuv"), [1, 1, 1], ["a", "A", "OTHER"])
    assert aggregator.export()["label"].to_list() == ["a", "A", "Other"]
    with pytest.raises(InputError, match="not one of those declared"):
        aggregator.learn_one("t", 2, "b")


def test_a_whole_number_written_as_a_decimal_is_ambiguous_until_labels_are_declared():
    frame = pl.DataFrame(answers("t a 1; t b 1; u a 2"))
    with pytest.raises(InputError, match=r"gold row 0: label '1.0' may be another spelling of '1'"):
        aggregate(frame, gold={"u": "1.0"})
    assert labels(aggregate(frame, gold={"u": "1.0"}, labels=[1, 2])) == {"t": "1", "u": "1"}


def test_composed_and_decomposed_accents_are_the_same_text():
    rows = answers("caf\u00e9 a th\u00e9; cafe\u0301 b the\u0301")
    singly, together = Aggregator("md"), Aggregator("md")
    for row in rows:
        singly.learn_one(**row)
    together.learn_many(*pl.DataFrame(rows))
    for table in (singly.export(), together.export(), aggregate(pl.DataFrame(rows), "md")):
        assert table.select("item", "label", "confidence").rows() == [("caf\u00e9", "th\u00e9", 1)]


def test_probabilities_are_columns():
    table = aggregate(
        pl.DataFrame(ROWS).with_columns(project=pl.Series(list("qpppq"))), "md", probabilities=True
    )
    assert table.select("item", "p_x", "p_y").rows() == [
        ("t", pytest.approx(2 / 3), pytest.approx(1 / 3)),
        ("u", None, 1),
    ]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_goes_on_as_the_original_does(copied):
    crowd, original = simulate("mixed").answers, Aggregator(["adaptive", "em", "hp"])
    original.learn_many(*crowd.head(150))
    twin = copied(original)
    for aggregator in (original, twin):
        aggregator.learn_many(*crowd.slice(150))
    assert all(twin.export(method).equals(original.export(method)) for method in ("adaptive", "em", "hp"))
