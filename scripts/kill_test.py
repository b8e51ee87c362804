"""Kills a server under load at random moments, and checks that no acknowledged answer is lost or doubled.

python scripts/kill_test.py [--kills 50] [--seed N]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_agg import Client
from stream_agg.errors import UnreachableError
from stream_agg.events import Event

LABELS = ("cat", "dog", "fox")
MEAN_LIFE = 0.6  # seconds under load; the longer lives reach a snapshot


def answers(start: int, stop: int) -> list[Event]:
    """Part of one endless log, in which some workers answer an item twice."""
    return [
        Event(item=f"t{n // 5}", worker=f"w{n * n % 97}", label=LABELS[n**3 % 101 % 3], id=str(n))
        for n in range(start, stop)
    ]


@contextmanager
def started(folder: Path) -> Iterator[subprocess.Popen[str]]:
    """Under `--repeats all`, an answer that is applied twice counts twice."""
    options = ["--listen", "127.0.0.1:0", "--data", str(folder), "--method", "md", "--repeats", "all"]
    command = [sys.executable, "-m", "stream_agg", "serve", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server
        finally:
            server.kill()


def connect(server: subprocess.Popen[str]) -> Client:
    said = []
    for line in server.stderr or ():
        if line.startswith("listening on "):
            return Client(line.split()[-1])
        said.append(line)
    raise AssertionError(f"the server did not start:\n{''.join(said)}")


def run(kills: int, seed: int, folder: Path) -> int:
    """Returns the number of answers."""
    timing, sizes = random.Random(seed), random.Random(-seed)
    acknowledged = sent = 0
    for kill in range(kills):
        began = time.monotonic()
        with started(folder / "killed") as server:
            client = connect(server)
            start_up = time.monotonic() - began
            held = client.stats()["answers"]
            assert acknowledged <= held <= sent, f"{held} held, {acknowledged} acknowledged, {sent} sent"
            threading.Timer(timing.expovariate(1 / MEAN_LIFE), server.kill).start()
            with suppress(UnreachableError):
                while True:
                    sent = max(sent, acknowledged + round(10 ** sizes.uniform(0, 4)))
                    client.send(answers(acknowledged, sent))
                    client.sync()
                    acknowledged = sent
        if kill % 5 == 0:  # one more, during recovery
            with started(folder / "killed"):
                time.sleep(timing.uniform(0.5, 1) * start_up)

    with started(folder / "killed") as killed, started(folder / "unbroken") as unbroken:
        with connect(killed) as client, connect(unbroken) as reference:
            client.send(answers(acknowledged, sent))
            for start in range(0, sent, 100_000):
                reference.send(answers(start, min(sent, start + 100_000)))
            assert client.stats()["answers"] == reference.stats()["answers"] == sent
            assert {int(row["id"]) for row in client.export(answers=True)} == set(range(sent))
            assert list(client.export_lines()) == list(reference.export_lines()), "md differs"
        return sent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**6))
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        total = run(arguments.kills, arguments.seed, Path(scratch))
    print(
        f"{arguments.kills} kills under load: {total:,} answers, each counted once; md equals an unbroken run"
    )
