"""The command `replay`."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from stream_agg.cli import options as o
from stream_agg.cli import shared
from stream_agg.cli.lab_display import print_json, print_table, progress_bar
from stream_agg.errors import InputError, ServerError

if TYPE_CHECKING:
    from stream_agg_adapters.files import ReadOptions
    from stream_agg_replay.results import Replay
    from stream_agg_replay.timeline import Source, Timeline

log = logging.getLogger(__name__)

Json = Annotated[bool, Option("--json", help="Print every figure as JSON, in place of tables.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a self-contained report.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="Equal seeds give equal crowds.")]

_IMAGES = (".png", ".svg", ".pdf")


class _Inputs(NamedTuple):
    answers: "Source"
    truth: "Source | None"
    gold: "Source | None"


def replay(
    files: Annotated[
        list[str],
        Argument(metavar="LOG_OR_SCENARIO...", help="Answer logs, a scenario's .toml, or an example's name."),
    ],
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="The right labels (item,label). No method sees them.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A method or a .py file. Repeatable. Default: adaptive, em, md; hp with gold.",
        ),
    ] = None,
    window: Annotated[
        list[str] | None, Option(metavar="N|TIME", help="A window to try, such as 50000 or 15m. Repeatable.")
    ] = None,
    refit_every: Annotated[
        list[str] | None,
        Option(
            metavar="N|TIME", help="An interval to try, such as 1000 or 5s. Repeatable. Default: by the log."
        ),
    ] = None,
    done_at: Annotated[
        list[str] | None,
        Option(
            metavar="P",
            help="A confidence at which to stop buying, such as 0.95 or 0.9,cat=0.99. Repeatable.",
        ),
    ] = None,
    max_answers: Annotated[
        int | None, Option(metavar="N", help="When stopping, also stop at this many answers on an item.")
    ] = None,
    refit_cost: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Charge each refit this long, such as 50ms, for a repeatable run. Default: measured.",
        ),
    ] = None,
    points: Annotated[
        int | None,
        Option(metavar="N", min=1, help="How often labels are scored along the way. Default: 500."),
    ] = None,
    speed: Annotated[
        float | None,
        Option(metavar="X", help="Play at X times the log's pace. Default: as fast as possible."),
    ] = None,
    rate: Annotated[
        float | None,
        Option(metavar="N", help="Answers per second, in place of the log's times. Without times: 100."),
    ] = None,
    shuffle: Annotated[int | None, Option(metavar="SEED", help="Put the answers in random order.")] = None,
    seed: Seed = 0,
    report: Report = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also write the frontier alone: .png, .svg or .pdf.")
    ] = None,
    json: Json = False,
    to: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Send the log to this server, or to mqtt://HOST:PORT/TOPIC, instead."),
    ] = None,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
    gold: o.Gold = None,
    labels: o.Labels = None,
    repeats: o.Repeats = None,
    project: o.Project = None,
    item: o.Item = None,
    worker: o.Worker = None,
    label: o.Label = None,
    time: o.Time = None,
    format: o.Format = None,
    date_order: o.DateOrder = None,
    sheet: o.Sheet = None,
    worker_per_file: o.WorkerPerFile = False,
) -> None:
    """Compare settings on a log or a simulated crowd, or feed it to a server."""
    given = {name for name, value in locals().items() if value is not None and value != []}
    own = {"method", "window", "refit_every", "done_at", "max_answers", "refit_cost", "points", "repeats"}
    if idle := given & ({*own, "report", "plot"} if to else {"token_file", "tls_ca"}):
        raise InputError(f"--{min(idle).replace('_', '-')} has no effect {'with' if to else 'without'} --to")
    if speed is not None and not 1e-6 <= speed < math.inf:
        raise InputError(f"--speed must be above 0, not {speed}")
    if plot and plot.suffix.lower() not in _IMAGES:
        raise InputError(f"--plot {plot}: end its name with {', '.join(_IMAGES)}")
    from stream_agg_adapters.files import ReadOptions, check_writable
    from stream_agg_replay.timeline import Timeline

    shared.check_distinct([*files, truth, gold], report, plot)
    for path in (report, plot):
        check_writable(path, table=False)
    declared = [name.strip() for name in labels.split(",")] if labels else None
    reading = ReadOptions(
        item, worker, label, time, format, project, declared, date_order, sheet, worker_per_file
    )
    inputs = _read(files, truth, gold, reading, seed)
    timeline = Timeline.of(inputs.answers, rate, shuffle)
    if speed:
        from stream_agg_replay.wording import duration

        log.info("at this speed the log takes %s", duration(timeline.duration / speed))
    if to:
        return _send(to, timeline, inputs, speed, json, shared.access(token_file, tls_ca))
    from stream_agg_replay import sweep

    shared.announce_compiling()
    chosen = sweep.Sweep(
        method or (),
        window or (),
        refit_every or (),
        done_at or (),
        max_answers,
        labels,
        repeats or "last",
        None if refit_cost is None else sweep.seconds_of(refit_cost),
        speed,
        points or sweep.DEFAULT_POINTS,
        fixed_budgets=bool(report or json),
    )
    kept = {"--gold": gold, "--labels": labels, "--repeats": repeats, "--project": project}
    options = [word for name, value in kept.items() if value for word in (name, str(value))]
    with progress_bar() as progress:
        result = sweep.replay(
            timeline,
            inputs.truth,
            inputs.gold,
            chosen,
            name=", ".join(files),
            serve_options=options,
            progress=progress,
        )
    _write(result, report, plot)  # first, since a reader such as `head` may close the pipe
    return print_json(result) if json else _print(result)


def _read(
    files: list[str], truth: Path | None, gold: Path | None, reading: "ReadOptions", seed: int
) -> _Inputs:
    import polars as pl

    from stream_agg_adapters.files import Log, read_labels, read_log
    from stream_agg_replay import simulate
    from stream_agg_replay.scenario import is_scenario
    from stream_agg_replay.timeline import Source

    def source(read: Log) -> Source:
        shared.report_left_out(read)
        return Source(read.frame, read.place)

    if not any(map(is_scenario, files)):
        answers = source(read_log(files, reading))
        return _Inputs(
            answers, *(source(read_labels(path, reading)) if path else None for path in (truth, gold))
        )
    if len(files) > 1 or truth or gold:
        raise InputError("a scenario brings its own answers, truth and gold: give no other file with it")
    named = {"project": pl.lit(reading.project)} if reading.project else {}
    return _Inputs(*(Source(frame.with_columns(**named)) for frame in simulate(files[0], seed)[:3]))


def _print(result: "Replay") -> None:
    from stream_agg_replay import wording

    print(*wording.summary(result), "", sep="\n")
    print_table(wording.COLUMNS, (wording.row(run, result) for run in result.runs), result.recommended)
    print(f"\n{wording.KEY}")
    for sentence, command in wording.recommendations(result):
        print(f"\n{sentence}\n  {command}")


def _write(result: "Replay", report: Path | None, plot: Path | None) -> None:
    if report or plot:
        from stream_agg_adapters.files import atomic
        from stream_agg_replay import report as pages
    if report:
        with atomic(report) as temporary:
            temporary.write_text(pages.report(result), encoding="utf-8")
    if plot:
        with atomic(plot) as temporary:
            temporary.write_bytes(pages.frontier_image(result, plot.suffix[1:].lower()))


def _send(
    to: str, timeline: "Timeline", inputs: _Inputs, speed: float | None, json: bool, access: dict[str, Any]
) -> None:
    import asyncio

    from stream_agg_replay import remote, wording

    with progress_bar() as progress:
        schedule = remote.Schedule(timeline, inputs.gold, speed, lambda share: progress(share, "sending"))
        if to.lower().startswith(("mqtt://", "mqtts://")):
            delivery = asyncio.run(remote.to_broker(to, schedule))
        else:
            delivery = asyncio.run(remote.to_server(to, schedule, inputs.truth, **access))
    print_json(delivery) if json else print(*wording.delivered(delivery), sep="\n")
    if delivery.refused:
        listed = "".join(f"\n  {reason}" for reason in delivery.first_refusals)
        raise ServerError(
            f"the server refused {shared.counted(delivery.refused, 'line')}, and kept the rest:{listed}"
        )
