"""`--scheduler` against a real cluster, compared with the same command in one process."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.main import get_command

from stream_agg.cli.app import app
from stream_agg.errors import InputError, ServerError, UnreachableError
from stream_agg_replay import Scenario, simulate
from support import cli, eventually

METHODS = ["md", "hp", "elice", "em", "slme", "glad", "iter", "adaptive"]
HEADER = "item,worker,label\n"


def aggregate(*arguments):
    get_command(app).main(["aggregate", *map(str, arguments)], standalone_mode=False)


def labels_in(*paths):
    read = [
        pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)
        for path in paths
    ]
    return pl.concat(read).cast({"confidence": float, "answers": int}).sort("project", "item")


def write_parts(folder, *texts):
    folder.mkdir()
    for n, text in enumerate(texts):
        (folder / f"part-{n}.csv").write_text(text, encoding="utf-8")
    return folder


@pytest.fixture
def spread(cluster):
    """Runs the command on the cluster, with shards so small that even a few answers are split."""
    import dask

    def run(*arguments, shard=3):
        with dask.config.set({"stream-agg.shard-answers": shard}):
            aggregate(*arguments, "--scheduler", cluster.scheduler.address)

    return run


@pytest.fixture
def same(spread, tmp_path):
    def check(folder, *options, shard=3):
        aggregate(*sorted(folder.iterdir()), *options, "--out", tmp_path / "one.parquet")
        spread(folder, *options, "--out", tmp_path / "out", shard=shard)
        found = labels_in(*(tmp_path / "out").iterdir())
        assert_frame_equal(found, labels_in(tmp_path / "one.parquet"), abs_tol=1e-4)
        return found

    return check


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Three Parquet parts in which every item's answers are scattered, and gold beside them."""
    folder = tmp_path_factory.mktemp("crowd")
    made = simulate(Scenario(items=1200, labels=3, answers_per_item=5, workers=40, gold=0.1), 7)
    (folder / "parts").mkdir()
    for n, part in enumerate(made.answers.sample(fraction=1, shuffle=True, seed=1).iter_slices(2000)):
        part.write_parquet(folder / "parts" / f"{n}.parquet")
    made.gold.write_csv(folder / "gold.csv")
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_shards_give_the_labels_of_one_process(same, crowd, tmp_path, method):
    method += ":max_iter=8" if method in ("em", "slme", "glad") else ""
    found = same(crowd / "parts", "--method", method, "--gold", crowd / "gold.csv", shard=2100)
    assert len(found) == 1200
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 3


DYING = """
import os, signal
from dataclasses import dataclass
from pathlib import Path
from distributed import get_worker
from stream_agg.methods import glad

@dataclass(frozen=True)
class Dying(glad.Glad):
    def sweep(self, votes, params, last):
        trace = Path({trace!r})
        with trace.open("a") as file:
            file.write("x")
        if trace.stat().st_size >= 10 and not trace.with_suffix(".killed").exists():
            trace.with_suffix(".killed").write_text(get_worker().address)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().sweep(votes, params, last)
"""


def test_a_worker_killed_in_the_fourth_round_changes_nothing(cluster, spread, crowd, tmp_path):
    """`glad` carries each item's ease from round to round, so the lost shards' history must be redone."""
    (tmp_path / "dying.py").write_text(DYING.format(trace=str(tmp_path / "trace")))
    for name, method in (("killed", tmp_path / "dying.py"), ("calm", "glad")):
        spread(crowd / "parts", "--method", f"{method}:max_iter=6", "--out", tmp_path / name, shard=2100)
    assert (tmp_path / "trace.killed").read_text() not in cluster.nthreads()
    assert (tmp_path / "trace").stat().st_size > 3 * 6 + 1
    assert labels_in(*(tmp_path / "killed").iterdir()).equals(labels_in(*(tmp_path / "calm").iterdir()))


def test_the_cluster_lets_go_of_earlier_rounds(cluster, spread, crowd, tmp_path, monkeypatch):
    from stream_agg.cluster.link import Link

    rounds, result = [], Link.result

    def held(kind):
        return sum(str(key).lstrip("_").startswith(kind) for key in set().union(*cluster.has_what().values()))

    def checked(link, futures):
        if hasattr(found := result(link, futures), "moved"):
            rounds.append(found)
            eventually(lambda: [held("step"), held("add"), held("update")] == [3, 1, 1], 10)
        return found

    monkeypatch.setattr(Link, "result", checked)
    spread(crowd / "parts", "--method", "glad:max_iter=6,tol=0", "--out", tmp_path / "out", shard=2100)
    assert len(rounds) == 6
    eventually(lambda: held("") == 0)


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [("last", ["b", "a", "b", "b"]), ("first", ["a", "b", "a", "a"])],
)
def test_repeats_across_parts_go_by_time_and_else_by_file_and_row(same, tmp_path, caplog, repeats, expected):
    caplog.set_level(logging.INFO)
    folder = write_parts(
        tmp_path / "in",
        "Task;Annotator;Answer;Time\n007;w;a;\n7;w;a;2024-01-02\ncafé;w;a;\n",
        "item,worker,label,time\n007,w,b,\n7,w,b,2024-01-01\nNA,w,a,\nNA,w,b,\ncafe\u0301,w,b,\n",
    )
    found = same(folder, "--method", "md", "--repeats", repeats, shard=2)
    assert found.select("item", "label").rows() == list(
        zip(["007", "7", "NA", "café"], expected, strict=True)
    )
    assert caplog.text.count("4 repeats") == 2


def test_ties_statuses_declared_labels_and_all_repeats(same, tmp_path):
    tied = [HEADER + "".join(f"t{n},{worker},{label}\n" for n in range(12)) for worker, label in ("ux", "vY")]
    folder = write_parts(tmp_path / "in", *tied, HEADER + "s,u,X\ns,u,x\ns,v,x\nlone,u,y\n", HEADER)
    options = "--labels", "y,x,z", "--repeats", "all", "--max-answers", 1, "--done-at", 0.34
    assert set(same(folder, *options, shard=10)["status"]) == {"done", "unresolved"}
    assert set(same(folder, "--method", "md", *options, shard=10)["label"]) == {"x", "y"}


def test_projects_large_and_small_with_their_gold(same, tmp_path):
    large = "".join(f"big,i{n % 6},w{n // 6},{'ab'[n % 4 == 0]}\n" for n in range(18))
    folder = write_parts(
        tmp_path / "in",
        "project," + HEADER + large + "p,i0,w0,A\n",
        "project," + HEADER + "q,i0,w0,c\np,i0,w1,A\n",
        HEADER + "i0,w0,d\n",
    )
    gold = tmp_path / "gold.csv"
    gold.write_text("project,item,label\nbig,i1,new\np,i0,B\nnone,i0,x\nbig,unanswered,a\n")
    assert set(same(folder, "--gold", gold, shard=7)["project"]) == {"big", "default", "p", "q"}
    gold.write_text("item,label\ni1,b\n")
    (folder / "part-2.csv").unlink()
    found = same(folder, "--gold", gold, "--project", "big", shard=7)
    assert found.filter(status="gold").select("project", "item").rows() == [("big", "i1")]


def test_retractions_gold_lines_and_ids(same, tmp_path):
    header = "op,item,worker,label,id\n"
    first = header + "answer,a,u,x,k1\nanswer,b,u,x,k2\nanswer,c,u,y,k3\ngold,c,,x,\n"
    folder = write_parts(tmp_path / "in", first, header + "retract,a,u,,\nanswer,b,u,y,k2\n")
    assert same(folder)["label"].to_list() == [None, "x", "x"]
    (folder / "part-1.csv").write_text(header + "answer,d,u,y,k1\nanswer,b,u,y,k2\n")  # now ids are per file
    assert same(folder)["label"].to_list() == ["x", "y", "x", "y"]


def test_workers_who_get_worse_are_noticed_across_shards(same, tmp_path):
    turning = {"items": 1500, "workers": 12, "answers_per_item": 5, "turncoats": {"share": 0.5}}
    answers = simulate(msgspec.convert(turning, Scenario), 1).answers.sample(fraction=1, shuffle=True, seed=1)
    folder = write_parts(tmp_path / "in", answers.write_csv())
    aggregate(folder / "part-0.csv", "--method", "adaptive:drift=false", "--out", tmp_path / "steady.csv")
    assert not same(folder, shard=2500)["label"].equals(labels_in(tmp_path / "steady.csv")["label"])


@pytest.mark.parametrize(
    ("second", "options", "says"),
    [
        (HEADER + "b,u,cat\n\nc,u,Cat\n", [], "part-1.csv, line 4"),
        (HEADER + "b,u,dog\n", ["--labels", "cat"], "part-1.csv, line 2"),
        (HEADER + "b,u,cat\nc,,cat\n", [], "line 3: worker is missing"),
        ("a,b,c\n1,2,3\n", [], "no column is named like"),
        (HEADER + "b,u,cat\n", ["--method", "hp"], "give --gold"),
        (HEADER + "b,u,cat\n", ["--item", "nope"], "--item 'nope'"),
    ],
)
def test_bad_input_gets_the_message_of_one_process(spread, tmp_path, second, options, says):
    folder = write_parts(tmp_path / "in", HEADER + "a,u,cat\n", second)
    with pytest.raises(InputError, match=says) as alone:
        aggregate(*sorted(folder.iterdir()), *options)
    with pytest.raises(InputError) as on_cluster:
        spread(folder, *options, "--out", tmp_path / "out", shard=1)
    assert str(on_cluster.value) == str(alone.value)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        ("op," + HEADER + "answer,a,u,x\nban,,u,\n", [], "line 3: .* not ban"),
        ("op,id," + HEADER + "answer,k,a,u,x\nanswer,k,b,u,x\n", [], "cannot follow the id 'k'"),
        ("project," + HEADER + "p,a,u,x\n", ["--project", "q"], "'q' is not one of 'p'"),
        ("HITId,AssignmentId,WorkerId,AssignmentStatus,Answer.x\nh,a,w,Approved,y\n", [], "mturk export"),
        (HEADER, ["--workers-out", "workers.csv"], "--workers-out"),
        (HEADER, ["-"], "standard input"),
        (HEADER, ["missing/*.csv"], "no such file"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused(spread, tmp_path, text, options, says):
    with pytest.raises(InputError, match=says):
        spread(write_parts(tmp_path / "in", text), *options)


def test_a_project_named_only_by_a_folder_is_refused(spread, tmp_path):
    with pytest.raises(InputError, match="only its folder names its project"):
        spread(write_parts(tmp_path / "project=a", HEADER + "a,u,x\n").parent)


PLUG_IN = """
from stream_agg.methods import md
class Own(md.MajorityDecision):
    name = "own"
    def {}(self, *arguments):
        raise ZeroDivisionError("no luck")
"""


def test_a_plug_in_with_its_own_fit_is_refused(spread, crowd, tmp_path):
    (tmp_path / "own.py").write_text(PLUG_IN.format("fit"))
    with pytest.raises(InputError, match="own cannot run on a cluster"):
        spread(crowd / "parts", "--method", tmp_path / "own.py")


def test_results_replace_an_earlier_run_whole_or_not_at_all(spread, tmp_path):
    folder, out = write_parts(tmp_path / "in", HEADER + "a,u,x\nb,u,y\nc,u,x\n"), tmp_path / "out"
    (folder / "_SUCCESS").touch()
    spread(folder, "--method", "md", "--out", out, shard=1)
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert len(before) == 3

    (tmp_path / "own.py").write_text(PLUG_IN.format("finish"))
    with pytest.raises(ServerError, match="ZeroDivisionError: no luck"):
        spread(folder, "--method", tmp_path / "own.py", "--out", out, shard=1)
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    spread(folder / "*.csv", "--method", "md", "--out", out)
    assert [path.name for path in out.iterdir()] == ["stream-agg-00001-of-00001.csv"]
    assert not list(tmp_path.glob(".*"))
    (out / "notes.txt").touch()
    for target, says in ((out, "notes.txt"), (folder, "mixed with"), (folder / "labels", "mixed with")):
        with pytest.raises(InputError, match=says):
            spread(folder / "part-0.csv" if target == folder else folder, "--out", target)


def test_a_log_without_answers_gives_an_empty_table(same, tmp_path):
    assert same(write_parts(tmp_path / "in", HEADER)).is_empty()


def test_a_worker_killed_during_the_shuffle_changes_nothing(same, crowd, tmp_path, monkeypatch):
    from stream_agg.cluster import batch

    read, killed = batch.read_part, tmp_path / "killed"

    def dying(part, options):
        if part.path.endswith("2.parquet") and not killed.exists():
            time.sleep(0.3)  # the other parts are on their way by now
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return read(part, options)

    monkeypatch.setattr(batch, "read_part", dying)
    same(crowd / "parts", "--method", "md", shard=2100)
    assert killed.exists()


def test_the_command_prints_one_sorted_table_without_out(cluster, tmp_path):
    write_parts(tmp_path / "in", HEADER + "b,u,x\n", HEADER + "a,u,y\n")
    done = cli("aggregate", "in", "--method", "md", "--scheduler", cluster.scheduler.address, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[1:] == ["default,a,y,1.0,1,", "default,b,x,1.0,1,"]


def test_a_missing_extra_is_named(tmp_path):
    hide = "import sys; sys.modules['distributed'] = None; from stream_agg.cli import main; main()"
    command = [sys.executable, "-c", hide, "aggregate", "a.csv", "--scheduler", "127.0.0.1:1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert ".[cluster]" in done.stderr


@pytest.mark.parametrize("address", ["", "nohost", "http://127.0.0.1:1", "127.0.0.1:port"])
def test_a_bad_address_is_refused(cluster, crowd, address):
    with pytest.raises(InputError, match="--scheduler must be"):
        aggregate(crowd / "parts", "--scheduler", address)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def local_cluster(port, workers):
    """In this process, so that it starts at once."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        scheduler_port=port,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )


def test_the_command_gives_up_on_a_cluster_that_is_away_or_empty(cluster, crowd, port, monkeypatch):
    monkeypatch.setattr("stream_agg.cluster.batch._PATIENCE", 0.5)
    monkeypatch.setattr("stream_agg.cluster.batch._CONNECT_SECONDS", 1)
    with pytest.raises(UnreachableError, match="no Dask scheduler answers"):
        aggregate(crowd / "parts", "--scheduler", f"127.0.0.1:{port}")
    with local_cluster(port, 0), pytest.raises(UnreachableError, match="no workers"):
        aggregate(crowd / "parts", "--scheduler", f"127.0.0.1:{port}")


def test_the_command_ends_when_it_loses_the_scheduler(cluster, crowd, port):
    with local_cluster(port, 0) as local:
        closing = threading.Thread(target=lambda: eventually(lambda: local.scheduler.tasks) and local.close())
        closing.start()
        with pytest.raises(UnreachableError, match="stopped answering"):
            aggregate(crowd / "parts", "--scheduler", f"127.0.0.1:{port}")
        closing.join()


def test_a_server_refits_on_shards_as_it_would_alone(cluster, serve, crowd, tmp_path):
    cluster.wait_for_workers(2, timeout=120)
    methods = ["--method", "em:max_iter=5", "--method", "adaptive", "--refit-every", "1000000"]
    small_shards = os.environ | {"DASK_STREAM_AGG__SHARD_ANSWERS": "2000"}
    remote = serve(*methods, "--scheduler", cluster.scheduler.address, env=small_shards)
    alone = serve(*methods, data=tmp_path / "alone")
    answers = pl.read_parquet(crowd / "parts").drop("time").to_dicts()
    started = cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    for server in (remote, alone):
        assert server.talk(*answers, {"op": "refit"})[0]["ok"]
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > started + 2 * 5 * 2
    for method in ("em", "adaptive"):
        with remote.client() as there, alone.client() as here:
            tables = [pl.DataFrame(client.export(method)) for client in (there, here)]
        assert_frame_equal(*tables, abs_tol=1e-4)


def test_a_server_answers_while_its_cluster_comes_and_goes(cluster, serve, port):
    server = serve("--method", "em", "--scheduler", f"127.0.0.1:{port}")

    def wait_for(state, cause=""):
        def shown():
            report = server.talk({"op": "stats"})[0]["sources"][0]
            return report["state"] == state and cause in report.get("error", "")

        eventually(shown)

    def answer(item):
        got, refit = server.talk(
            {"item": item, "worker": "u", "label": "x"},
            {"item": item, "worker": "v", "label": "x"},
            {"op": "get", "item": item},
            {"op": "refit"},
        )
        assert got["label"] == "x"
        return refit.get("error")

    assert "no Dask scheduler answers" in answer("before it exists")
    with local_cluster(port, 0) as local:
        wait_for("retrying", "no workers")
        assert "no workers" in answer("with no workers")
        local.scale(1)
        wait_for("connected")
        assert answer("connected") is None
    wait_for("retrying", "Dask scheduler")
    assert "last fit stays" in answer("away")
    with local_cluster(port, 1):
        wait_for("connected")
        assert answer("back") is None
    stats = server.talk({"op": "stats"})[0]["methods"]["em"]
    assert (stats["error"], stats["unfitted"]) == (None, 0)
    assert server.stop() == 0


def test_a_server_ends_at_once_while_its_refit_hangs(cluster, serve):
    server = serve("--method", "em", "--scheduler", cluster.scheduler.address)
    cluster.wait_for_workers(2, timeout=120)
    workers = cluster.run(os.getpid).values()
    try:
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        with server.connect() as connection:
            lines = {"item": "a", "worker": "u", "label": "x"}, {"op": "refit"}
            connection.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())
            eventually(lambda: any(cluster.processing().values()))
            assert server.talk({"op": "get", "item": "a"})[0]["label"] == "x"
            asked = time.monotonic()
            assert server.stop() == 0
        assert time.monotonic() - asked < 10
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
