"""Commands that simulate and measure."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stream_agg.cli import shared
from stream_agg.cli.lab_display import print_json, print_table, progress_bar
from stream_agg.cli.replaying import Json, Report, Seed, replay

__all__ = ["demo", "paper", "replay", "simulate"]

log = logging.getLogger(__name__)


def demo(seed: Seed = 0) -> None:
    """Watch a simulated crowd go through a real server. It needs no files, and ends by itself."""
    import asyncio

    from stream_agg_replay.demo import demo

    _clean_up_when_terminated()
    shared.announce_compiling()
    with progress_bar(plain_lines=4) as progress:
        lines = asyncio.run(demo(seed, progress))
    print(*lines, sep="\n")


def simulate(
    scenario: Annotated[
        str, Argument(help="A scenario's .toml, or an example's name: see --list.")
    ] = "mixed",
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Write answers, truth, gold and workers here. Default: answers to standard output.",
        ),
    ] = None,
    format: Annotated[
        str, Option(metavar="NAME", help="Of the files in --out: csv, tsv, jsonl, json, parquet or xlsx.")
    ] = "csv",
    seed: Seed = 0,
    show: Annotated[bool, Option("--show", help="Print the scenario's TOML, as a copy to edit.")] = False,
    listing: Annotated[bool, Option("--list", help="List the example scenarios.")] = False,
) -> None:
    """Write a simulated log, its truth and its gold."""
    from stream_agg_adapters.files import write_table
    from stream_agg_replay import Scenario, simulate
    from stream_agg_replay.saving import save
    from stream_agg_replay.scenario import examples, scenario_text

    if listing:
        for name in examples():
            print(f"{name:14}{Scenario.load(name).description}")
    elif show:
        Scenario.load(scenario)
        print(scenario_text(scenario), end="")
    elif out:
        log.info("wrote %s", ", ".join(map(str, save(simulate(scenario, seed), out, format))))
    else:
        write_table(simulate(scenario, seed).answers)
        log.info("--out DIR also writes the truth, the gold and the workers' types")


def paper(
    quick: Annotated[bool, Option("--quick", help="5 runs of each setting, not 100.")] = False,
    seed: Seed = 0,
    report: Report = None,
    json: Json = False,
) -> None:
    """Run the experiments of Nguyen, Nguyen, Tran and Aberer (2013) again."""
    from stream_agg_adapters.files import atomic, check_writable
    from stream_agg_replay import paper_report
    from stream_agg_replay.paper import experiments

    check_writable(report, table=False)
    _clean_up_when_terminated()
    shared.announce_compiling()
    with progress_bar() as progress:
        findings = experiments(5 if quick else 100, seed, progress)
    if report:
        with atomic(report) as temporary:
            temporary.write_text(paper_report.report(findings), encoding="utf-8")
    if json:
        print_json(findings)
    else:
        print(f"Means of {findings.runs} runs.")
        for table in paper_report.tables(findings):
            print(f"\n{table.title}")
            print_table(table.header, table.rows)


def _clean_up_when_terminated() -> None:
    """By default SIGTERM would leave temporary folders and child processes behind."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
