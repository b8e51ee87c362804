import json
import zipfile

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stream_agg.errors import InputError
from stream_agg_adapters import atomic, check_writable, read, write_table

EXTENSIONS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "csv.gz", "tsv.gz", "jsonl.gz", "json.gz"]
TEXTS = st.text("=+-@'\",;|\t\n 12a[{é", min_size=1, max_size=6).map(str.strip).filter(bool)


@pytest.mark.parametrize("extension", EXTENSIONS)
@given(rows=st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4))
@example(rows=[("=1+1", "'=1+1", "-1"), ("'-1", "{=A1}", "007"), ('a, "b"', "http://a", "NA")])
def test_what_is_written_reads_back(tmp_path, extension, rows):
    path = tmp_path / f"a.{extension}"
    write_table(pl.DataFrame(rows, ["item", "worker", "label"], orient="row"), path)
    assert read(path).rows() == rows


def test_formulas_stay_text_and_numbers_stay_numbers(capfd):
    labels = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =A1", "-1", "+2.5", "-1e3", "-", "a=b"]
    write_table(pl.DataFrame({"=name": pl.Series(labels, dtype=pl.Categorical)}))
    escaped = ["'" + label for label in ["=name", *labels[:5]]]
    assert capfd.readouterr().out.splitlines() == escaped + labels[5:]


def test_a_workbook_holds_no_formula_or_link(tmp_path):
    write_table(
        pl.DataFrame({"=a": ["=1+1", "{=A1}", "http://a"], "n": [0.5, float("nan"), None]}),
        tmp_path / "a.xlsx",
    )
    sheet = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "=1+1" in sheet
    assert "<f" not in sheet
    assert "hyperlink" not in sheet


def test_nested_columns_are_json_in_flat_formats(tmp_path):
    confusion = {"x": {"x": 0.9, "y": 0.1}}
    frame = pl.DataFrame({"worker": ["a", "b"], "confusion": [confusion, None], "seen": [["x"], []]})
    write_table(frame, tmp_path / "a.csv")
    write_table(frame, tmp_path / "a.json")
    flat = pl.read_csv(tmp_path / "a.csv")
    assert json.loads(flat["confusion"][0]) == confusion
    assert flat.row(1) == ("b", None, "[]")
    assert json.loads((tmp_path / "a.json").read_text())[0]["confusion"] == confusion


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.DataFrame({"n": range(1_048_576)}), "1,048,575 rows"),
        (pl.DataFrame({"n": ["x" * 40_000]}), "32,767"),
    ],
)
def test_a_workbook_past_its_limits_leaves_the_old_file(tmp_path, frame, message):
    path = tmp_path / "a.xlsx"
    path.write_text("old")
    with pytest.raises(InputError, match=message):
        write_table(frame, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_atomic_replaces_only_at_the_end_and_keeps_the_mode(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    path.chmod(0o600)
    with atomic(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.txt", "end its name"),
        ("a.xlsx.gz", "end its name"),
        ("no/a.csv", "does not exist"),
        ("d.csv", "a folder"),
    ],
)
def test_bad_paths_are_refused_before_any_work(tmp_path, name, message):
    (tmp_path / "d.csv").mkdir()
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)
