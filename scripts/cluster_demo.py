"""Labels more answers than any process may hold, on a local Dask cluster, and prints each process's peak.

Linux only: the peaks are the kernel's own high-water marks. Any process that passes the cap is killed, and
the demonstration fails. The comparison in one process, at the end, has no cap.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import distributed
import numpy as np
import polars as pl

PART_ANSWERS = 250_000
PER_ITEM, CROWD = 5, 2_000
LABELS = pl.Series(["positive", "negative", "neutral", "off-topic"])
MB = 10**6


class Processes:
    """Starts processes, and keeps each under the cap."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.started: dict[str, subprocess.Popen[bytes]] = {}
        self.peaks: dict[str, int] = {}
        threading.Thread(target=self._watch, daemon=True).start()

    def start(
        self, name: str, *arguments: object, log: int | None = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        # As Dask's nanny sets it, so that freed memory goes back to the system.
        environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
        command = [sys.executable, "-m", *map(str, arguments)]
        self.started[name] = subprocess.Popen(command, stderr=log, env=environment)
        return self.started[name]

    def _watch(self) -> None:
        while True:
            for name, process in list(self.started.items()):
                with suppress(OSError, IndexError):
                    if process.returncode is None:
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        self.peaks[name] = int(status.split("VmHWM:")[1].split()[0]) * 1024
                        if self.peaks[name] > self.cap and not name.startswith("one process"):
                            process.kill()
            time.sleep(0.02)


def write_answers(folder: Path, answers: int, seed: int) -> pl.DataFrame:
    """An item's answers lie in five different parts. Returns the truth."""
    random, n_items = np.random.default_rng(seed), answers // PER_ITEM
    truth, first_worker = random.integers(len(LABELS), size=n_items), random.integers(CROWD, size=n_items)
    accuracy = np.where(random.random(CROWD) < 0.2, 1 / len(LABELS), random.uniform(0.55, 0.95, CROWD))
    stride = random.integers(1, CROWD // PER_ITEM, size=n_items)
    name = pl.format("review-{}", pl.col("item").cast(pl.String).str.zfill(8))
    folder.mkdir()
    for start in range(0, n_items * PER_ITEM, PART_ANSWERS):
        rows = np.arange(start, min(start + PART_ANSWERS, n_items * PER_ITEM))
        turn, items = np.divmod(rows, n_items)
        workers = (first_worker[items] + turn * stride[items]) % CROWD
        slip = random.integers(1, len(LABELS), size=len(rows)) * (
            random.random(len(rows)) > accuracy[workers]
        )
        labels = LABELS.gather((truth[items] + slip) % len(LABELS))
        pl.DataFrame({"item": items, "worker": workers, "label": labels, "time": rows}).with_columns(
            item=name,
            worker=pl.format("worker-{}", "worker"),
            time=(pl.lit(datetime(2026, 1, 1)) + pl.duration(seconds=pl.col("time") // 10)).dt.to_string(
                "%FT%TZ"
            ),
        ).write_csv(folder / f"part-{start // PART_ANSWERS:05}.csv")
    return pl.DataFrame({"item": np.arange(n_items), "truth": LABELS.gather(truth)}).with_columns(item=name)


@contextmanager
def cluster(processes: Processes, workers: int, scratch: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    limits = "--nthreads", 1, "--no-nanny", "--memory-limit", processes.cap, "--local-directory", scratch
    try:
        processes.start("scheduler", "dask", "scheduler", "--port", port, *local)
        for n in range(workers):
            processes.start(f"worker {n + 1}", "dask", "worker", address, *limits, *local)
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address
    finally:
        for process in processes.started.values():
            process.kill()
            process.wait()


def kill_mid_fit(address: str, command: subprocess.Popen[bytes], worker: subprocess.Popen[bytes]) -> None:
    with distributed.Client(address) as client:
        while command.poll() is None:
            keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
            if sum("update" in str(key) for key in keys) >= 3:
                worker.send_signal(signal.SIGKILL)
                print("killed worker 1 in round 3 or later", flush=True)
                return
            time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, default=30_000_000)
    parser.add_argument("--cap", type=int, default=1000, help="megabytes for each process")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--method", action="append", help="repeatable; default: adaptive")
    parser.add_argument("--kill", action="store_true", help="kill a worker during the last method's fit")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    methods, processes, seconds = given.method or ["adaptive"], Processes(given.cap * MB), {}

    def run(name: str, *arguments: object, address: str | None = None) -> None:
        started = time.perf_counter()
        command = processes.start(name, "stream_agg", "aggregate", *arguments, log=None)
        if address:
            kill_mid_fit(address, command, processes.started["worker 1"])
        if command.wait():
            sys.exit(f"{name} failed; peaks in bytes: {processes.peaks}")
        seconds[name] = time.perf_counter() - started

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        truth = write_answers(folder / "answers", given.answers, given.seed)
        parts = sorted((folder / "answers").iterdir())
        size = sum(part.stat().st_size for part in parts)
        print(
            f"{given.answers:,} answers, {len(parts)} parts, {size / MB:,.0f} MB; cap {given.cap:,} MB",
            flush=True,
        )
        with cluster(processes, given.workers, folder) as address:
            for n, method in enumerate(methods):
                options = "--method", method, "--scheduler", address, "--out", folder / f"labels-{n}"
                killing = given.kill and n == len(methods) - 1
                run(f"command, {method}", folder / "answers", *options, address=address if killing else None)
        within_cap = max(processes.peaks.values()) <= processes.cap
        for n, method in enumerate(methods):
            run(f"one process, {method}", *parts, "--method", method, "--out", folder / "alone.parquet")
            alone = pl.read_parquet(folder / "alone.parquet").select("item", alone="label")
            both = pl.read_csv(folder / f"labels-{n}" / "*.csv").join(alone, on="item").join(truth, on="item")
            assert len(both) == len(truth)
            print(
                f"{method}: {(both['label'] != both['alone']).sum():,} of {len(both):,} labels differ; "
                f"accuracy {(both['label'] == both['truth']).mean():.4%} on the cluster, "
                f"{(both['alone'] == both['truth']).mean():.4%} in one process"
            )
    for name, peak in processes.peaks.items():
        print(f"{name:32}{peak / MB:8,.0f} MB" + (f"{seconds[name]:8.0f} s" if name in seconds else ""))
    if not within_cap:
        sys.exit("a process passed the cap")


if __name__ == "__main__":
    main()
