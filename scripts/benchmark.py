#!/usr/bin/env python3
"""Times each job beside its baseline, in one run, on a fresh crowd.

scripts/setup bench && .venv/bin/python scripts/benchmark.py [JOB...]
"""

import argparse
import secrets
from pathlib import Path

from benchmarks import batch, live, server
from benchmarks.crowds import Shape

JOBS = {
    "em": batch.em,
    "iter": batch.iterative,
    "md": batch.md,
    "glad": batch.glad,
    "methods": batch.methods,
    "command": batch.command,
    "start": batch.start,
    "learn-many": live.learn_many,
    "learn-one": live.learn_one,
    "scaling": live.scaling,
    "socket": server.socket_ingest,
    "latency": server.latency,
    "http": server.http_ingest,
    "mqtt": server.mqtt_ingest,
    "restart": server.restart,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {' '.join(JOBS)}; default: all")
    parser.add_argument("--answers", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--labels", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--per-item", type=int, default=5, help="answers per item; default: %(default)s")
    parser.add_argument("--projects", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    parser.add_argument(
        "--rte", type=Path, help="the folder of the RTE crowd, for glad; default: a simulated one"
    )
    given = vars(parser.parse_args())
    names = given.pop("jobs") or list(JOBS)
    if unknown := set(names) - JOBS.keys():
        parser.error(f"unknown job {unknown.pop()}")
    shape = Shape(**given)
    print(f"{shape}\n\n| Job | Ours | Baseline | Ratio | Note |\n|---|---|---|---|---|")
    for name in names:
        for row in JOBS[name](shape):
            ratio = row.baseline / row.ours if row.baseline else None
            shown = "" if ratio is None else f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"
            cells = (
                row.job,
                duration(row.ours),
                duration(row.baseline) if row.baseline else "",
                shown,
                row.note,
            )
            print(f"| {' | '.join(cells)} |", flush=True)


def duration(seconds: float) -> str:
    unit, size = next((unit, size) for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= size)
    return f"{seconds / (size or 1e-6):.3g} {unit}"


if __name__ == "__main__":
    main()
