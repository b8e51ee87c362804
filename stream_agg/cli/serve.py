"""The `serve` command."""

import logging
import signal
import ssl
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stream_agg.cli import config as configuration
from stream_agg.cli import options as o
from stream_agg.cli import shared
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, Event, text
from stream_agg.service.address import DEFAULT_ADDRESS, Address, find_token

if TYPE_CHECKING:
    from stream_agg.service.server import ServerOptions

log = logging.getLogger(__name__)

DEFAULT_DATA = "stream-agg-data"


def serve(
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help=f"HOST:PORT or a Unix socket's path. Default: {DEFAULT_ADDRESS}."),
    ] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Also serve HTTP and the live page here.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="DIR", help=f"The journal's folder. Default: ./{DEFAULT_DATA}.")
    ] = None,
    source: Annotated[
        list[str] | None,
        Option(
            metavar="URL",
            help="A live feed: mqtt://HOST:PORT/TOPIC, a Label Studio project's URL, zooniverse, argilla "
            "or webhook. Repeatable.",
        ),
    ] = None,
    method: o.Methods = None,
    gold: o.Gold = None,
    labels: o.Labels = None,
    repeats: o.Repeats = None,
    project: Annotated[
        str | None, Option(metavar="NAME", help="The project of lines that name none.")
    ] = None,
    window: Annotated[
        str | None,
        Option(
            metavar="N|TIME", help="Refit on the items of the last 50000 answers or 15m. Default: 1000000."
        ),
    ] = None,
    refit_every: Annotated[
        str | None,
        Option(
            metavar="N|TIME",
            help="Such as 1000 or 5s. Default: as the window grows, and a second after a pause.",
        ),
    ] = None,
    done_at: o.DoneAt = None,
    max_answers: o.MaxAnswers = None,
    token_file: o.TokenFile = None,
    tls_cert: Annotated[
        str | None, Option(metavar="FILE", help="Serve both ports over TLS with this certificate.")
    ] = None,
    tls_key: Annotated[str | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    scheduler: o.Scheduler = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="These options, and feeds, from a file.")
    ] = None,
) -> None:
    """Take answers live, journal them, and answer queries."""
    given = {name: value for name, value in locals().items() if name != "config" and value != []}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the event loop takes over
    c = configuration.load(config, **given)
    settings = shared.settings(
        c.method,
        c.done_at,
        labels=c.labels,
        project_labels={name: table.labels for name, table in c.projects.items()},
        repeats=c.repeats,
        window=c.window,
        refit_every=c.refit_every,
        max_answers=c.max_answers,
    )
    from stream_agg.service import server

    server.run(settings, _server_options(c, config.parent if config and not source else None))


def _server_options(c: configuration.Config, sources_folder: Path | None) -> "ServerOptions":
    from stream_agg.service.server import ServerOptions
    from stream_agg_adapters.feeds import make_sources

    project = text(c.project or DEFAULT_PROJECT, "--project")
    sources = make_sources([c.source] if isinstance(c.source, str) else c.source, sources_folder)
    options = ServerOptions(
        data=Path(c.data or DEFAULT_DATA),
        listen=Address.parse(c.listen or DEFAULT_ADDRESS),
        http=Address.parse(c.http) if c.http else None,
        project=project,
        token=find_token(Path(c.token_file) if c.token_file else None),
        tls=_tls(c.tls_cert, c.tls_key),
        gold=_gold(c.gold, project if c.project or not any(s.names_projects for s in sources) else None),
        sources=sources,
    )
    if c.scheduler is None:
        return options
    from stream_agg.cluster.refits import ClusterFitter

    cluster = ClusterFitter(c.scheduler)
    return replace(options, fit=cluster.fit, sources=[*options.sources, cluster])


def _gold(path: str | None, project: str | None) -> list[Event]:
    """`project` is that of rows that name none; None where no feed would send answers to the default one."""
    if not path:
        return []
    from stream_agg_adapters.files import read_labels

    frame = read_labels(path).frame
    if project is None and "project" not in frame:
        raise InputError(
            f"--gold {path}: this feed has a project for each question, so name the question "
            "with --project, or in a project column"
        )
    rows = frame.iter_rows(named=True)
    return [Event("gold", str(row.get("project", project)), row["item"], label=row["label"]) for row in rows]


def _tls(certificate: str | Path | None, key: str | Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise InputError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = (
            "they are not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise InputError(f"--tls-cert {certificate} and --tls-key {key}: {cause}") from None
    return context
