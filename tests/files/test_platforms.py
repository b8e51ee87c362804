"""What the real exports do not show, in small files laid out as the platforms document."""

import csv
import io
import json

import pytest

from stream_agg.errors import InputError
from stream_agg.events import Event
from stream_agg_adapters import read, read_log
from stream_agg_adapters.platforms.responses import events_of
from stream_agg_adapters.platforms.zooniverse import response_of


def table(header, *rows):
    text = io.StringIO()
    cells = ([json.dumps(cell) if isinstance(cell, list) else cell for cell in row] for row in rows)
    csv.writer(text).writerows([header.split(), *cells])
    return text.getvalue()


def events(frame):
    return frame.drop("time", "id", strict=False).rows()


class TestMturk:
    HEADER = "HITId WorkerId AssignmentStatus "

    @pytest.mark.parametrize("spell", [str, str.upper, str.lower])
    def test_rejected_rows_and_remarks_are_counted(self, save, spell):
        header = spell(self.HEADER + "Answer.") + "tone.label " + spell("Answer.") + "comments"
        rows = [
            ("h", "a", "Approved", "x", "fun"),
            ("h", "b", "Rejected", "y", ""),
            ("h", "c", "Submitted", "", "{}"),
        ]
        log = read_log(save(table(header, *rows)))
        assert events(log.frame) == [("h", "a", "x")]
        assert log.left_out == {"rejected": 1, "no answer": 1, "remark in 'comments' (--label reads it)": 1}

    def test_radio_columns_and_checkboxes(self, save):
        header = self.HEADER + "Answer.age.young Answer.age.old Answer.pets"
        path = save(
            table(
                header,
                ("h", "a", "Approved", "FALSE", "TRUE", "cat|dog"),
                ("h", "b", "", "true", "false", "cat"),
            )
        )
        assert events(read(path, label="age")) == [("h", "a", "old"), ("h", "b", "young")]
        assert events(read(path, project="pets:dog")) == [
            ("pets:dog", "h", "a", "yes"),
            ("pets:dog", "h", "b", "no"),
        ]
        with pytest.raises(InputError, match="--label 'x' is not one of its questions: 'age', 'pets'"):
            read(path, label="x")

    def test_free_text_is_left_out_or_refused(self, save):
        rows = [("h", f"w{n}", "Approved", "x", f"because of reason {n}") for n in range(25)]
        path = save(table(self.HEADER + "Answer.tone Answer.why", *rows))
        assert read_log(path).left_out == {"answer to 'why', which is free text": 25}
        with pytest.raises(InputError, match="'why' is free text"):
            read(path, label="Answer.why")

    @pytest.mark.parametrize(
        ("cell", "message"), [('[{"q":', "not valid JSON"), ("[3]", "not laid out as mturk")]
    )
    def test_a_bad_cell_is_named(self, save, cell, message):
        with pytest.raises(InputError, match=f"a.csv, line 2: .*{message}"):
            read(save(table(self.HEADER + "Answer.taskAnswers", ("h", "a", "Approved", cell))))


def test_toloka_without_task_ids(save):
    header = "INPUT:left INPUT:right OUTPUT:best GOLDEN:best ASSIGNMENT:worker_id ASSIGNMENT:status"
    rows = [
        ("p", "q", "L", "R", "a", "APPROVED"),
        ("p", "q", "R", "R", "b", "SUBMITTED"),
        ("p", "r", "L", "", "c", "REJECTED"),
    ]
    log = read_log(save(table(header, *rows)))
    assert events(log.frame) == [
        ("answer", "p | q", "a", "L"),
        ("gold", "p | q", None, "R"),
        ("answer", "p | q", "b", "R"),
    ]
    assert log.left_out == {"rejected": 1}
    assert log.place(2) == "a.csv, line 3"


def test_an_unknown_status_is_refused(save):
    with pytest.raises(InputError, match="line 2: ASSIGNMENT:status 'Done' is not one of submitted"):
        read(save(table("INPUT:a OUTPUT:b ASSIGNMENT:worker_id ASSIGNMENT:status", ("p", "x", "a", "Done"))))


class TestAppen:
    def test_tainted_gold_and_dates(self, save):
        path = save(
            table(
                "_unit_id _worker_id _created_at _tainted _golden text tone tone_gold",
                (1, "a", "1/2/1970 00:00:00", "false", "true", "Hi", "x", "x"),
                (1, "b", "1/2/1970 00:00:00", "true", "true", "Hi", "y", "x"),
                (2, "a", "1/2/1970 00:00:00", "false", "true", "Ho", "y", "x\ny"),
            )
        )
        log = read_log(path)
        assert events(log.frame) == [
            ("answer", "1", "a", "x"),
            ("gold", "1", None, "x"),
            ("answer", "2", "a", "y"),
        ]
        assert log.left_out == {"tainted": 1, "gold that accepts several labels": 1}
        assert log.frame["time"][0] == 86400

    def test_candidates_are_listed_when_nothing_differs(self, save):
        with pytest.raises(InputError, match="--label among 'text', 'tone'"):
            read(save(table("_unit_id _worker_id text tone", (1, "a", "Hi", "x"), (2, "a", "Ho", "x"))))

    def test_one_edited_input_is_not_taken_for_the_answer(self, save):
        rows = [(1, f"w{n}", "Hi" if n else "Hi!", "x") for n in reversed(range(40))]
        with pytest.raises(InputError, match="--label among 'text', 'tone'"):
            read(save(table("_unit_id _worker_id text tone", *rows)))

    def test_the_aggregated_report_is_refused(self, save):
        with pytest.raises(InputError, match="download the full report"):
            read(save(table("_unit_id _unit_state _trusted_judgments tone", (1, "finalized", 3, "x"))))

    def test_files_share_the_options_of_a_multi_select(self, save):
        header = "_unit_id _worker_id pets"
        paths = [save(table(header, (1, "a", "cat\ndog"))), save(table(header, (1, "b", "cat")), "b.csv")]
        assert events(read(paths, project="pets:dog")) == [
            ("pets:dog", "1", "a", "yes"),
            ("pets:dog", "1", "b", "no"),
        ]


class TestZooniverse:
    HEADER = "classification_id user_name workflow_id workflow_version gold_standard annotations subject_ids"

    def test_a_task_key_with_two_meanings_is_two_projects(self, save):
        def row(number, workflow, version, wording):
            return (
                number,
                "a",
                workflow,
                version,
                "",
                [{"task": "T0", "task_label": wording, "value": "Yes"}],
                9,
            )

        rows = [
            row(1, 7, "5.7", "Cat?"),
            row(2, 7, "5.8", "Cat?"),
            row(3, 7, "5.70", "Dog?"),
            row(4, 8, "1.1", "Cat?"),
        ]
        assert read(save(table(self.HEADER, *rows)))["project"].to_list() == [
            "T0@7v5.7",
            "T0@7v5.7",
            "T0@7v5.70",
            "T0@8",
        ]

    def test_combos_drawings_anonymous_people_and_disputed_gold(self, save):
        def row(number, label):
            tasks = [{"task": "T1", "value": label}, {"task": "T2", "value": [{"x": 1, "y": 2}]}]
            return number, "", 7, "1.1", "true", [{"task": "T0", "value": tasks}], 9

        log = read_log(save(table(self.HEADER, row(1, "Yes"), row(2, "No"))))
        assert events(log.frame.drop("op")) == [
            ("9", "not-logged-in-1", "Yes"),
            ("9", "not-logged-in-2", "No"),
        ]
        assert log.left_out == {
            "answer to 'T2' that is not a label": 2,
            "gold that other gold contradicts": 2,
        }

    def test_a_dropdown_gives_its_label(self, save):
        tasks = [{"task": "T0", "value": [{"option": True, "value": "a1f", "label": "Peru"}]}]
        assert events(read(save(table(self.HEADER, (1, "a", 7, "1.1", "", tasks, 9)))).drop("op")) == [
            ("9", "a", "Peru")
        ]

    def test_a_classification_from_caesar(self):
        body = {"id": 5, "subject_id": 9, "user_id": None, "created_at": "1970-01-01T00:01:00Z"}
        body["annotations"] = {"T0": [{"task": "T0", "value": 0}]}
        assert events_of(response_of(body, None), {}) == [
            Event("answer", "T0", "9", "not-logged-in-5", "0", 60, "5")
        ]
        named = events_of(response_of(body | {"user_id": 3}, {"T0": ["Yes", "No"]}), {}, "w7/")
        assert named == [Event("answer", "w7/T0", "9", "3", "Yes", 60, "5")]


class TestLabelStudio:
    @staticmethod
    def export(task, created, value):
        result = [{"from_name": "tone", "value": value}, {"type": "relation"}]
        annotation = {"id": 1, "completed_by": {"id": 1}, "created_at": created, "result": result}
        return json.dumps([{"id": task, "data": {"text": "Hi"}, "annotations": [annotation]}])

    def test_separate_servers_are_not_merged(self, save):
        paths = [
            save(self.export(1, "2024-01-01T00:00:00Z", {"choices": ["x"]}), "ann.json"),
            save(self.export(4, "2024-01-02T00:00:00Z", {"choices": ["y"]}), "bob.json"),
        ]
        with pytest.raises(InputError, match=r"separate servers.*--worker-per-file"):
            read(paths)
        frame = read(paths, worker_per_file=True, item="text")
        assert events(frame.drop("op")) == [("Hi", "ann", "x"), ("Hi", "bob", "y")]
        assert frame["id"].n_unique() == 2

    def test_an_export_with_no_labels_is_refused(self, save):
        with pytest.raises(InputError, match=r"no question has labels.*'tone' that is not a label"):
            read(save(self.export(1, None, {"start": 0, "end": 2, "choices": ["x"]}), "a.json"))

    def test_the_answer_column_is_the_one_that_differs_within_a_task(self, save):
        rows = [(1, 1, 1, "", "Hi", "x"), (2, 2, 1, "", "Hi", "y"), (3, 1, 2, "", "Ho", "x")]
        frame = read(save(table("annotation_id annotator id lead_time text tone", *rows)))
        assert events(frame.drop("op")) == [("1", "1", "x"), ("1", "2", "y"), ("2", "1", "x")]


def test_a_format_that_does_not_fit_says_what_it_needs(save):
    with pytest.raises(InputError, match=r"--format toloka needs \(ASSIGNMENT:worker_id"):
        read(save("item,worker,label\nt,a,x\n"), format="toloka")
