"""Plain logs, as people save them."""

import gzip
import io
import subprocess
import sys

import polars as pl
import pytest
import xlsxwriter

from stream_agg.errors import InputError
from stream_agg_adapters import ReadOptions, read, read_labels, read_log

CLEAN = "item,worker,label\nt1,ann,cat\nt1,bob,big dog\n007,ann,NA\n"
ROWS = [("t1", "ann", "cat"), ("t1", "bob", "big dog"), ("007", "ann", "NA")]
LINES = "".join(f'{{"item":"{i}","worker":"{w}","label":"{label}"}}\n' for i, w, label in ROWS)
ARRAY = "[" + LINES.strip().replace("\n", ",\n") + "]"

SAME = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "mark.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "cr-around-lf.csv": "item,worker,label,text\r" + "".join(f'{",".join(r)},"a\n\nb"\r' for r in ROWS),
    "crcrlf.csv": CLEAN.replace("\n", "\r\r\n"),
    "blank.csv": "\n\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
    "title.csv": "Pets, batch 3\n\n" + CLEAN,
    "padded-title.csv": "Pets,,\nExported,by,Ann\n" + CLEAN,
    "title-of-commas.csv": "Pets, cats, dogs, birds\n" + CLEAN.replace(",", ";"),
    "padded.csv": CLEAN.replace(",", " , "),
    "padded-quotes.csv": CLEAN.replace("big dog", ' "big dog" '),
    "no-break-space.csv": CLEAN.replace("cat", "cat\xa0"),
    "names.csv": CLEAN.replace("item,worker,label", "Task ID,WorkerId,ANSWER"),
    "trailing.csv": CLEAN.replace("cat", "cat,,"),
    "joined.csv": CLEAN.replace("007", "\ufeffitem,worker,label\n007"),
    "id-is-item.csv": CLEAN.replace("item", "id"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines.log": LINES.replace("\n", "\r\n\r\n"),
    "array.json": ARRAY,
    "wrapped.json": f'{{"count": 3, "answers": {ARRAY}}}',
    "extras.jsonl": LINES.replace("}", ',"meta":{"a":[1]}}'),
}


@pytest.mark.parametrize("name", SAME)
def test_saved_another_way_reads_the_same(save, name):
    assert read(save(SAME[name], name)).rows() == ROWS


REFUSED = [
    ("a.csv", 'Title\n\nitem,worker,label\n"t\n1",a,x\n\nt2,,x\n', "a.csv, line 7: worker is missing"),
    ("a.csv", CLEAN + "Total: 3\n", "line 5: worker is missing; the row has only 'Total: 3'"),
    ("a.csv", CLEAN + "t,a,x,y\n", "line 5: 4 cells, but the header has 3"),
    ("a.csv", CLEAN + 't,a,"x\nu,a,y\n', "line 5: a quote"),
    ("a.csv", CLEAN.encode() + "t,a,café\n".encode("cp1252"), "line 5: .* not UTF-8; save it as UTF-8"),
    ("a.csv", CLEAN.encode("utf-16"), "save it as UTF-8"),
    ("a.csv", CLEAN.encode("utf-16-le"), "UTF-16"),
    ("a.csv", "\nnotes\n", "--label among 'notes'"),
    ("a.csv", " \n", "a.csv is empty"),
    ("a.csv", "t,a,x\nt,b,x\n", "add a header row"),
    ("a.csv", "item,worker,tone,topic\nt,a,x,y\n", "--label among 'tone', 'topic'"),
    ("a.csv", "item,worker,vote,rating\nt,a,x,1\n", "could be 'vote', 'rating'; choose with --label"),
    ("a.csv", "item,worker,label,label\nt,a,x,y\n", "could be 'label', 'label .2.'"),
    ("a.csv", "id,photo,worker,label\n1,p,a,x\n2,p,b,x\n", "--item among 'id', 'photo'"),
    ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
    ("a.jsonl", LINES * 100 + '\n{"item": \n', "line 302: not valid JSON"),
    ("a.jsonl", LINES * 100 + '{"item":"t","worker":"a","label":["x"]}', "line 301: label must be text"),
    ("a.jsonl", LINES + "\n3\n", "line 5: expected an object"),
    ("a.jsonl", LINES + '\n{"item":"t","worker":"a","label":null}', "line 5: label is missing"),
    ("a.jsonl", LINES + '{"op":"bann","worker":"a"}', "line 4: op 'bann' is not one of"),
    ("a.jsonl", LINES + '{"op":"withdraw"}', "line 4: id is missing"),
    ("a.json", ARRAY.replace('"bob"', "bob"), "line 2: not valid JSON"),
    ("a.json", ARRAY.replace('"bob"', '""'), "record 2: worker is missing"),
    ("a.json", ARRAY.replace('"bob"', "NaN"), "invalid character at 'NaN'"),
    ("a.parquet", b"PAR1 and no more", "not a readable Parquet file"),
    ("a.xlsx", b"PK\x03\x04 and no more", "not a readable workbook"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_refusals_name_the_place_and_the_cause(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content, name))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read(tmp_path)


def test_a_quote_inside_a_bare_cell_is_text(save):
    frame = read(save('item,worker,label\n5" nail,a,x\nt,a,y\n7" nail,a,z\n'))
    assert frame["item"].to_list() == ['5" nail', "t", '7" nail']


def test_a_padded_quote_far_down_the_file_is_a_quote(save):
    assert read(save(CLEAN + "t,a,x\n" * 100 + 't,b, "x"\n'))["label"][-1] == "x"


def test_json_values_become_text(save):
    values = ["1", '"1"', "1.0", '" 1 "', "true", "false", "2.5", '"[unsure]"']
    lines = [f'{{"item":1,"worker":"a","label":{value}}}' for value in values]
    expected = ["1", "1", "1", "1", "true", "false", "2.5", "[unsure]"]
    assert read(save("\n".join(lines[:-1]), "a.jsonl"))["label"].to_list() == expected[:-1]
    assert read(save("\n".join(lines), "a.jsonl"))["label"].to_list() == expected
    assert read(save(f"[{','.join(lines)}]", "a.json"))["label"].to_list() == expected


def test_labels_can_look_like_gaps_or_column_names(save):
    labels = ["NA", "None", "null", "task", "worker", "label", "NaN"]
    content = "item,worker,label\n" + "".join(f"t,w{n},{label}\n" for n, label in enumerate(labels))
    assert read(save(content))["label"].to_list() == labels


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "item,worker,label"), ("a.jsonl", ""), ("a.json", "[]")]
)
def test_no_rows_is_an_empty_log(save, name, content):
    frame = read(save(content, name), project="p")
    assert frame.is_empty()
    assert frame.schema == dict.fromkeys(["item", "worker", "label"], pl.String)


def test_options_name_columns_in_any_case(save):
    path = save("Results,for,May\nPhoto,Who,Tone,label\np,a,warm,x\n")
    assert read(path, item="photo", worker="WHO", label="tone").rows() == [("p", "a", "warm")]
    with pytest.raises(InputError, match="--label 'mood' is not one of its columns: 'Photo'"):
        read(path, item="photo", worker="who", label="mood")


def test_places_across_files_and_standard_input(save, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n" + LINES.encode())))
    log = read_log([save('Title\nitem,worker,label\n"t\n1",a,x\n\nu,a,y\n'), "-"])
    assert [log.place(row) for row in range(3)] == [
        "a.csv, line 3",
        "a.csv, line 6",
        "standard input, line 2",
    ]
    assert log.left_out == {"title above the header": 1}


def test_parquet_types_become_text(tmp_path):
    path = tmp_path / "a.parquet"
    pl.DataFrame(
        {"task": [1.0, 2.5], "worker": [7, 8], "label": [True, False], "x": [[1], []]}
    ).write_parquet(path)
    assert read(path).rows() == [("1", "7", "true"), ("2.5", "8", "false")]
    with pytest.raises(InputError, match="row 1: x must be text or a number"):
        read(path, label="x")


def test_workbook_with_notes_a_title_and_typed_cells(tmp_path):
    path = tmp_path / "a.xlsx"

    def write(*titles):
        with xlsxwriter.Workbook(path) as book:
            book.add_worksheet("Notes").write(0, 0, "Read me")
            for title in titles:
                sheet = book.add_worksheet(title)
                rows = [
                    ["Pets"],
                    [],
                    ["Item", "Worker", "Label"],
                    [123456789012345, "a", True],
                    [],
                    ["007", 2, 2.5],
                ]
                for number, row in enumerate(rows):
                    sheet.write_row(number + 1, 1, row)

    write("May")
    log = read_log(path)
    assert log.frame.rows() == [("123456789012345", "a", "true"), ("007", "2", "2.5")]
    assert log.place(1).endswith("sheet 'May', row 7")
    write("May", "June")
    with pytest.raises(InputError, match="sheet 'May', 'June'; choose with --sheet"):
        read(path)
    assert len(read(path, sheet="June")) == 2


def test_one_file_for_each_worker(save):
    paths = [save("id,label\n1,x\n2,y\n", "ann.csv"), save('{"id":1,"label":"y"}', "bob.jsonl")]
    assert read(paths, worker_per_file=True).rows() == [
        ("1", "ann", "x"),
        ("2", "ann", "y"),
        ("1", "bob", "y"),
    ]


@pytest.mark.parametrize(("label", "rows"), [("I think it is number {}", 30), ("{}", 3000)])
def test_a_column_that_is_no_label_is_refused(save, label, rows):
    content = "item,worker,answer\n" + "".join(f"t{n // 3},w{n % 3},{label.format(n)}\n" for n in range(rows))
    with pytest.raises(InputError, match=f"column 'answer' is .* {rows:,} different values.*--label"):
        read(save(content))


def test_long_labels_on_which_people_agree_are_labels(save):
    rows = (f"t{n // 3},w{n % 3},lesser spotted bird of kind {n // 3}\n" for n in range(300))
    assert read(save("item,worker,label\n" + "".join(rows)))["label"].n_unique() == 100


class TestMatrix:
    ANSWERS = (
        ("t1", "ann", "1"),
        ("t1", "bob", "2"),
        ("t2", "ann", "2"),
        ("t3", "ann", "1"),
        ("t3", "bob", "1"),
    )

    @pytest.mark.parametrize(
        "content",
        [
            "item,ann,bob\nt1,1,2\nt2,2,\nt3,1,1\n",
            ",ann,bob\nt1,1,2.0\nt2,2,\nt3,1,1.0\n",
            "Votes\n,Task,ann,bob,truth\n0,t1,1,2,1\n1,t2,2,,2\n2,t3,1,1,1\n",
            "worker,t1,t2,t3\nann,1,2,1\nbob,2,,1\n",
        ],
    )
    def test_is_recognised(self, save, content):
        assert tuple(sorted(read(save(content)).rows())) == self.ANSWERS

    def test_labels_like_column_names_do_not_move_the_header(self, save):
        assert len(read(save("item,ann,bob\nt1,image,text\nt2,text,image\n"))) == 4

    def test_any_text_can_name_a_column(self, save):
        assert read(save("item,*,^a$\nt,x,x\n"))["worker"].to_list() == ["(*)", "(^a$)"]

    def test_a_doubtful_one_needs_the_option(self, save):
        path = save("item,ann,bob\nt1,x,y\n")
        with pytest.raises(InputError, match="--format wide"):
            read(path)
        assert read(path, format="wide").rows() == [("t1", "ann", "x"), ("t1", "bob", "y")]

    def test_na_needs_declared_labels(self, save):
        path = save("item,ann,bob\nt1,1,2\nt2,2,NA\nt3,1,1\n")
        with pytest.raises(InputError, match=r"line 3: 'NA' may be a label or mean no answer.*--labels"):
            read(path)
        assert tuple(read(path, labels=["1", "2"]).rows()) == self.ANSWERS
        assert len(read(path, labels=["1", "2", "NA"])) == 6


class TestGold:
    @pytest.mark.parametrize("header", ["item,label", "Task;Truth", "question,gt", "id,gold", "item,tone"])
    def test_usual_names(self, save, header):
        path = save(header + ("\nt;x\n" if ";" in header else "\nt,x\n"))
        options = ReadOptions(item="HITId", label="Answer.tone", format="mturk")  # those of the answers
        assert read_labels(path, options).frame.rows() == [("gold", "t", None, "x")]

    def test_a_gold_column_wins_over_label_unless_it_is_a_flag(self, save):
        assert read_labels(save("item,label,gold\nt,x,y\n")).frame["label"][0] == "y"
        with pytest.raises(InputError, match="could be 'gold', 'label'"):
            read_labels(save("item,label,gold\nt,x,TRUE\n"))

    def test_a_conflict_names_both_places(self, save):
        with pytest.raises(InputError, match=r"line 5: item 't' is 'y' here, but 'x' at a\.csv, line 2"):
            read_labels(save("item,label\nt,x\nu,y\nt,x\nt,y\n"))

    def test_projects_do_not_conflict(self, save):
        path = save("project,item,label\np,t,x\nq,t,y\n")
        assert len(read_labels(path).frame) == 2
        assert read_labels(path, ReadOptions(project="q")).frame.rows() == [("gold", "q", "t", None, "y")]


def test_imports_stay_light(save):
    code = (
        "import sys, stream_agg_adapters.platforms.label_studio; assert 'polars' not in sys.modules;"
        f"stream_agg_adapters.read({save(CLEAN)!r});"
        "assert not {'numba', 'pandas', 'aiohttp'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
