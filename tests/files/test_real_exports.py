"""Files that the platforms really wrote, against counts made without this code."""

import json
from collections import Counter

import polars as pl
import pytest

from stream_agg.errors import InputError
from stream_agg_adapters import ReadOptions, read, read_log
from stream_agg_adapters.platforms.label_studio import response_of
from stream_agg_adapters.platforms.responses import events_of


@pytest.fixture
def exports(shared):
    return shared / "exports"


def counts(frame):
    """Answers, items, workers and labels."""
    answers = frame.filter(op="answer") if "op" in frame else frame
    item = [column for column in ("project", "item") if column in frame]
    assert not answers.select(*item, "worker").is_duplicated().any()
    return len(answers), answers.n_unique(item), answers["worker"].n_unique(), Counter(answers["label"])


def test_mturk(exports):
    frame = read(exports / "mturk_taskanswers.csv")
    expected = (1500, 500, 63, {"1": 796, "2": 601, "na": 103})
    assert counts(frame) == expected
    assert frame["project"].n_unique() == 10
    assert frame["time"][0] == 1606435203  # 16:00:03 PST on 26 November 2020
    by_pair = read(exports / "mturk_taskanswers.csv", item="Input.pair_id")
    assert counts(by_pair) == expected
    assert by_pair["item"].n_unique() == 50


def test_toloka(exports):
    log = read_log(exports / "toloka_assignments.tsv")
    assert counts(log.frame) == (2122, 300, 282, {"0": 249, "1": 514, "2": 660, "3": 699})
    assert log.left_out == {"expired": 171}
    gold = log.frame.filter(op="gold")["item"].to_list()
    assert len(gold) == 20
    assert len(log.frame.filter(pl.col("item").is_in(gold), op="answer")) == 1282


@pytest.mark.parametrize("label", [None, "selected_answer"])
def test_crowdflower_binary(exports, label):
    frame = read(exports / "crowdflower_binary.csv", label=label)
    assert counts(frame) == (1000, 50, 50, {"yes": 557, "No": 443})
    assert frame["time"][0] == 1534774116  # 14:08:36 on 20 August 2018


def test_crowdflower_multiselect(exports):
    frame = read(exports / "crowdflower_multiselect.csv")
    ticks = {
        "top_member_employee_of_org": 53,
        "places_of_residence": 40,
        "place_of_birth": 27,
        "origin": 19,
        "employee_or_member_of": 24,
        "NONE": 18,
        "place_of_headquarters": 5,
        "place_of_death": 4,
        "subsidiaries": 3,
        "alternate_names": 3,
        "founded_org": 3,
        "charges": 2,
        "cause_of_death": 1,
        "schools_attended": 1,
    }
    assert {project: counts(part) for (project,), part in frame.group_by("project")} == {
        f"relations:{option}": (150, 10, 67, {"yes": yes, "no": 150 - yes}) for option, yes in ticks.items()
    }


def test_zooniverse(exports):
    path = exports / "zooniverse_survey.csv"
    weather = {"Clear": 118, "Snow or Snow-Covered": 64, "Flooded": 50, "Raining": 12}
    animals = {"DEER": 91, "RACCOON": 63, "DUCKS": 37, "TURKEY": 21, "SQUIRREL": 17, "NOTHINGHERE": 10}
    animals |= {"COTTONTAILRABBIT": 3, "FOXRED": 1, "MUSKRAT": 1}
    assert counts(read(path, project="T2")) == (244, 94, 25, weather)
    assert counts(read(path, label="T3")) == (244, 94, 25, animals)
    assert Counter(read(path).filter(op="gold")["project"]) == {"T2": 37, "T3": 37}


@pytest.mark.parametrize("name", ["export.json", "export.min.json", "export.csv"])
def test_label_studio(exports, name):
    path = exports / "label_studio" / name
    assert counts(read(path, label="sentiment")) == (8, 6, 2, {"pos": 5, "Negative": 2, "NotInConfig": 1})
    others = read(path, label="topics,stars,tax").filter(worker="2")
    assert dict(others.select("project", "label").rows()) == {
        "topics:a": "yes",
        "topics:b": "no",
        "stars": "4",
        "tax": "Animal > Cat",
    }


def test_label_studio_json_needs_no_option(exports):
    log = read_log(exports / "label_studio/export.json", ReadOptions(item="text"))
    assert set(log.frame["project"]) == {"sentiment", "topics:a", "topics:b", "stars", "tax"}
    assert log.frame.filter(op="gold", project="topics:b").select("item", "label").rows() == [
        ("item 1", "no")
    ]
    assert log.left_out == {"skipped": 1, "draft": 1}


def test_label_studio_flat_lists_the_candidates(exports):
    with pytest.raises(InputError, match="--label among 'sentiment', 'stars', 'tax', 'text', 'topics'"):
        read(exports / "label_studio/export.csv")


def test_label_studio_webhook_and_export_agree(exports):
    bodies = (exports / "label_studio/webhooks.jsonl").read_text().splitlines()
    live = events_of(response_of(json.loads(bodies[7])["annotation"]), {"topics": ["a", "b"]})
    exported = read(exports / "label_studio/export.json").filter(id="2")
    answers = [(e.op, e.project, e.item, e.worker, e.label, e.time, e.id) for e in live if e.op == "answer"]
    assert answers == exported.rows()
    assert events_of(response_of(json.loads(bodies[3])["annotation"]), {}) == []  # a skip
