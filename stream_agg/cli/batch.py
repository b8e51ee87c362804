"""Commands that need no server."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stream_agg.cli import options as o
from stream_agg.cli import shared
from stream_agg.cli.shared import counted
from stream_agg.errors import InputError

log = logging.getLogger(__name__)


def aggregate(
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Answer logs or platform exports; - is standard input.")
    ],
    method: o.Method = None,
    gold: o.Gold = None,
    labels: o.Labels = None,
    repeats: o.Repeats = None,
    done_at: o.DoneAt = None,
    max_answers: o.MaxAnswers = None,
    out: o.Out = None,
    workers_out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a report on each worker.")
    ] = None,
    project: o.Project = None,
    item: o.Item = None,
    worker: o.Worker = None,
    label: o.Label = None,
    time: o.Time = None,
    format: o.Format = None,
    date_order: o.DateOrder = None,
    sheet: o.Sheet = None,
    worker_per_file: o.WorkerPerFile = False,
    scheduler: o.Scheduler = None,
) -> None:
    """Label whole files in one fit.

    With --scheduler, FILE may be a folder or a pattern of parts, and --out a folder for results in parts.
    """
    from stream_agg.batch import WholeLog
    from stream_agg_adapters.files import ReadOptions, check_writable, read_labels, read_log, write_table

    settings = shared.settings(method, done_at, labels=labels, repeats=repeats, max_answers=max_answers)
    shared.check_distinct([*files, gold], out, workers_out)
    reading = ReadOptions(
        item,
        worker,
        label,
        time,
        format,
        project,
        settings.labels or None,
        date_order,
        sheet,
        worker_per_file,
    )
    if scheduler is not None:
        if workers_out:
            raise InputError("--workers-out needs the whole log in one process: run it without --scheduler")
        from stream_agg.cluster import batch as cluster

        outcome = cluster.aggregate(scheduler, files, settings, reading, gold, out)
        shared.report_left_out(outcome.read)
        _report_uncounted(outcome.counts.__getitem__, settings.repeats)
        return
    for path in (out, workers_out):
        check_writable(path)
    whole, answers = WholeLog(settings), read_log(files, reading)
    shared.report_left_out(answers)
    whole.add(answers.frame, answers.place)
    if gold:
        known = read_labels(gold, reading)
        whole.add_gold(known.frame, known.place)
        if unanswered := whole.unanswered_gold():
            log.info("%s in %s had no answer", counted(unanswered, "item"), gold)
    _report_uncounted(whole.total, settings.repeats)
    table = whole.labels()
    if workers_out:
        write_table(whole.workers(), workers_out)
    write_table(table, out)


def _report_uncounted(total: Callable[[str], int], repeats: str) -> None:
    if repeated := total("repeats"):
        log.info(
            "%s: each worker's %s answer on an item counts (--repeats)", counted(repeated, "repeat"), repeats
        )
    if duplicates := total("duplicates"):
        log.info("left out %s: its id was seen before", counted(duplicates, "row"))


def check(
    method: Annotated[str, Argument(help="A method's name, or the .py file that defines one.")],
) -> None:
    """Run the conformance suite on a method of your own."""
    from stream_agg.checks import CHECKS

    checked, failures = shared.settings(method).methods[0], 0
    for run in CHECKS:
        try:
            run(checked)
            print(f"ok    {run.__name__}")
        except AssertionError as error:
            failures += 1
            print(f"FAIL  {run.__name__}: {error}")
    raise Exit(1 if failures else 0)
