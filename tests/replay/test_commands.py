import json
import os
import shlex
import socket

import polars as pl
import pytest

from stream_agg_replay import Scenario, simulate
from stream_agg_replay.paper import METHODS, experiments
from stream_agg_replay.paper_report import report, tables
from stream_agg_replay.saving import save
from support import cli, program

OWN_METHOD = """
from stream_agg.methods.md import MajorityDecision

class Mine(MajorityDecision):
    name = "mine"
"""


def succeeds(*arguments, **options):
    done = cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def crowd(tmp_path):
    save(simulate(Scenario(items=300, workers=25, gold=0.1)), tmp_path)
    return tmp_path


def test_a_copy_of_an_example_simulates_like_the_example(tmp_path):
    (tmp_path / "mine.toml").write_text(succeeds("simulate", "collusion", "--show"))
    succeeds("simulate", "mine.toml", "--seed", 4, "--out", "crowd", cwd=tmp_path)
    for name, frame in simulate("collusion", 4)._asdict().items():
        assert pl.read_csv(tmp_path / f"crowd/{name}.csv", schema=frame.schema).equals(frame)
    again = cli("simulate", "--out", "crowd", cwd=tmp_path)
    assert again.returncode == 2 and "exists already" in again.stderr


def test_replay_and_a_real_server_end_with_the_same_labels(crowd, serve):
    server = serve("--method", "md", "--method", "hp")
    sent = succeeds("replay", "answers.csv", "--gold", "gold.csv", "--to", server.address, cwd=crowd)
    assert "Sent 1,530 events" in sent
    with server.client() as client:
        client.ban("w3")
        client.retract(*pl.read_csv(crowd / "answers.csv").row(7)[:2])
        client.gold("t9", "no")
    succeeds("export", "--answers", "--out", "journal.jsonl", "--connect", server.address, cwd=crowd)
    for method in ("md", "hp"):
        with server.client() as client:
            pl.DataFrame(list(client.export(method))).drop_nulls("label").write_csv(crowd / "served.csv")
        arguments = ["journal.jsonl", "--truth", "served.csv", "--method", method, "--json"]
        result = json.loads(succeeds("replay", *arguments, cwd=crowd))
        assert result["scored_items"] > 260 and result["runs"][0]["accuracy"] == 1


def test_the_recommended_command_runs_and_delivers_what_was_measured(crowd, serve):
    (crowd / "my method.py").write_text(OWN_METHOD)
    files = ["answers.csv", "--truth", "truth.csv", "--gold", "gold.csv", "--json"]
    result = json.loads(succeeds("replay", *files, "--method", "my method.py", "--method", "em", cwd=crowd))
    command = shlex.split(result["best"]["serve"])
    assert command[:4] == ["stream-agg", "serve", "--method", "em"]
    server = serve(*command[2:], cwd=crowd)
    delivery = json.loads(succeeds("replay", *files, "--to", server.address, "--speed", 100, cwd=crowd))
    assert delivery["seconds"] >= result["duration"] / 100
    assert 0 < delivery["latency"]["median"] <= delivery["latency"]["p99"]
    assert delivery["accuracy"] > 0.6
    with server.client() as client:
        client.refit()
        served = {row["item"]: row["label"] for row in client.export()}
    truth = pl.read_csv(crowd / "truth.csv").join(pl.read_csv(crowd / "gold.csv"), on="item", how="anti")
    accuracy = sum(served[item] == label for item, label in truth.rows()) / len(truth)
    assert accuracy == pytest.approx(result["runs"][result["best"]["run"]]["accuracy"], abs=0.02)


def test_refused_lines_are_named_by_their_place_in_the_file(tmp_path, serve):
    (tmp_path / "log.csv").write_text("item,worker,label,time\na,u,yes,3\na,v,maybe,2\na,w,no,1\n")
    server = serve("--method", "md", "--labels", "yes,no")
    done = cli("replay", "log.csv", "--to", server.address, "--speed", 20, cwd=tmp_path)
    assert done.returncode == 2 and "log.csv, line 3: label 'maybe'" in done.stderr
    with server.client() as client:
        assert client.stats()["answers"] == 2


def test_a_server_that_is_not_there_is_an_error_without_a_traceback(crowd):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = cli("replay", crowd / "answers.csv", "--to", f"127.0.0.1:{unused.getsockname()[1]}")
    assert done.returncode == 1 and done.stderr.startswith("error: no reply from the server")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["answers.csv", "--to", "127.0.0.1:0", "--method", "em"], "--method has no effect with --to"),
        (["answers.csv", "--speed", "0"], "--speed must be above 0"),
        (["answers.csv", "--report", "answers.csv"], "already reads or writes"),
        (["mixed", "--truth", "truth.csv"], "a scenario brings its own"),
        (["missing.toml"], "the example scenarios are"),
        (["spammer_wave"], "the example scenarios are"),
    ],
)
def test_bad_usage_is_explained(crowd, arguments, message):
    done = cli("replay", *arguments, cwd=crowd)
    assert done.returncode == 2 and message in done.stderr


def test_the_report_stands_alone_and_keeps_text_as_text(crowd):
    from playwright.sync_api import sync_playwright

    name, method = "<img src=x onerror=document.title=1>.csv", "_$\\bad{$<b>.py"
    (crowd / "answers.csv").rename(crowd / name)
    (crowd / method).write_text(OWN_METHOD)
    options = ["--method", method, "--method", "adaptive", "--report", "r.html", "--plot", "p.png"]
    assert "There is no --truth" in succeeds("replay", name, *options, cwd=crowd)
    assert (crowd / "p.png").read_bytes().startswith(b"\x89PNG")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=quiet).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((crowd / "r.html").as_uri())
        assert page.inner_text("h1") == f"Replay of {name}"
        assert shlex.split(page.inner_text("pre"))[3] == method
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]


def test_a_real_log_on_its_own_timestamps(shared):
    folder = shared / "crowds/med_cause"
    arguments = [folder / "answers.csv", "--truth", folder / "truth.csv", "--method", "md", "--method", "em"]
    result = json.loads(succeeds("replay", *arguments, "--json"))
    assert (result["clock"], result["scored_items"]) == ("time", 975)
    assert all(0.75 < run["accuracy"] < 0.78 for run in result["runs"])


def test_the_demo_shows_a_gain_and_leaves_nothing_behind(tmp_path):
    output = succeeds("demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    majority, adaptive = (float(line.split("%")[0].split()[-1]) for line in output.splitlines()[2:4])
    assert adaptive > majority + 5
    assert "spammers found" in output
    assert not list(tmp_path.iterdir())


def test_the_papers_experiments():
    findings = experiments(runs=2)
    assert [curves.figure for curves in findings.figures] == [3, 4, 5, 6, 7, 7, 8, 8]
    assert len(findings.seconds) == 9 and len(tables(findings)) == 11
    for curves in findings.figures:
        assert all(len(curves.mean[m]) == len(curves.error[m]) == len(curves.values) for m in METHODS)
    assert findings.figures[0].mean["em"][-1] > findings.figures[0].mean["md"][0]
    assert report(findings).count("<img") == 4
