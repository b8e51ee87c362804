"""Gathers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

import stream_agg
from stream_agg.cli import batch, lab, remote, serve
from stream_agg.errors import InputError, ServerError, StorageError, UnreachableError

app = typer.Typer(
    name="stream-agg",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for command in (
    lab.demo,
    serve.serve,
    remote.query,
    remote.watch,
    remote.workers,
    remote.export,
    remote.ban,
    remote.unban,
    remote.stats,
    batch.aggregate,
    lab.replay,
    lab.simulate,
    lab.paper,
    batch.check,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stream-agg {stream_agg.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Aggregate crowd answers while the job runs: labels, honest confidence and worker quality."""


def main() -> None:
    gc.set_threshold(50_000)  # importing numba and polars makes many objects, and little garbage
    atexit.register(gc.freeze)  # nor need they be searched for garbage on the way out
    handler = logging.StreamHandler()
    for package in ("stream_agg", "stream_agg_adapters", "stream_agg_replay"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="stream-agg")
    except (InputError, StorageError, ServerError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, UnreachableError) else 2)
