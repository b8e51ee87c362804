"""A real log goes through a real server, and labels are read while it flows."""

import subprocess

import polars as pl

from stream_agg import aggregate
from stream_agg.methods import method_names
from support import COMMAND, eventually


def test_a_real_log_is_queried_while_it_flows(shared, serve, tmp_path):
    folder = shared / "crowds/med_cause"
    answers, truth = (pl.read_csv(folder / name, infer_schema=False) for name in ("answers.csv", "truth.csv"))
    truth.head(40).write_csv(gold := tmp_path / "gold.csv")
    methods = [word for name in method_names() for word in ("--method", name)]
    server = serve(*methods, "--gold", gold, "--refit-every", "200ms")
    times = answers["time"].cast(pl.Float64)
    speed, first_item = (times.max() - times.min()) / 4, answers["item"][times.arg_min()]
    replay = [*COMMAND, "replay", folder / "answers.csv", "--to", server.address, "--speed", str(speed)]

    counts, during_refits = set(), 0
    with server.client() as client, subprocess.Popen(replay, stdout=subprocess.DEVNULL) as replaying:
        eventually(lambda: client.get(first_item).answers)
        while replaying.poll() is None:
            assert all(client.get(first_item, method).answers for method in method_names())
            stats = client.stats()
            counts.add(stats["answers"])
            during_refits += any(method["refitting"] for method in stats["methods"].values())
        client.refit()
        live = {method: pl.DataFrame(list(client.export(method))) for method in method_names()}

    assert (replaying.returncode, len(counts) > 3, during_refits > 0) == (0, True, True)
    for method, table in live.items():
        whole = aggregate(answers, method, gold=truth.head(40))
        assert table["answers"].equals(whole["answers"])
        assert table["label"].eq_missing(whole["label"]).mean() >= (
            1 if method in ("md", "hp", "elice") else 0.97
        )
