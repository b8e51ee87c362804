"""Commands that ask a running server."""

import logging
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from stream_agg.cli import options as o
from stream_agg.cli import shared
from stream_agg.errors import InputError, UnreachableError
from stream_agg.service.address import DEFAULT_ADDRESS
from stream_agg.service.client import Client

log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 1

OneProject = Annotated[
    str | None,
    Option("--project", metavar="NAME", help="Default: the server's default project, or its only one."),
]
EveryProject = Annotated[str | None, Option("--project", metavar="NAME", help="Default: every project.")]
Running = Annotated[
    str | None, Option("--method", metavar="NAME", help="One that the server runs. Default: its first.")
]
Workers = Annotated[list[str], Argument(metavar="WORKER...", help="Worker ids.")]


def _print(value: Any) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def query(
    items: Annotated[list[str], Argument(metavar="ITEM...", help="Item ids.")],
    explain: Annotated[bool, Option("--explain", help="Add each vote, and how much it counted.")] = False,
    method: Running = None,
    project: OneProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Print the current estimate of each item, as a line of JSON."""
    with Client(connect, project=project, **shared.access(token_file, tls_ca)) as client:
        known = client.request("projects")
        if project and project not in known["projects"]:
            log.warning("the server has no project %r", project)
        if not project:
            if len(known["projects"]) > 1 and known["default"] not in known["projects"]:
                raise InputError(f"give --project, one of: {', '.join(known['projects'][:20])}")
            client.project = known["projects"][0] if len(known["projects"]) == 1 else None
        for item in items:
            _print(client.explain(item, method) if explain else client.get(item, method))


def watch(
    after: Annotated[
        int | None, Option(metavar="ID", help="Start after this notice; 0 gives all. Default: now.")
    ] = None,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Print label changes, status changes and drift alerts as they happen. It reconnects, and misses none."""
    client = Client(connect, project=project, **shared.access(token_file, tls_ca))
    after, connected = client.request("watch", after=after)["after"], True
    client.close()
    log.info("watching after notice %s", after)
    while True:
        try:
            notices, connected = client.watch(after), True
            for notice in notices:
                _print(notice)
                after = notice.id
        except UnreachableError as error:
            if connected:
                log.warning("%s; reconnecting", error)
            connected = False
            time.sleep(_RECONNECT_SECONDS)


def workers(
    out: o.Out = None,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Report on each worker: a table on a terminal, worst first, and otherwise CSV."""
    from stream_agg.tables import worker_table
    from stream_agg_adapters.files import check_writable, write_table

    check_writable(out)
    with Client(connect, **shared.access(token_file, tls_ca)) as client:
        reports = {}
        for client.project in _projects(client, project):  # noqa: B020
            reports[client.project] = client.workers()
    if out or not sys.stdout.isatty():
        write_table(worker_table(reports), out)
    else:
        from stream_agg.cli.display import show_workers

        show_workers(reports)


def _projects(client: Client, chosen: str | None) -> list[str]:
    known: list[str] = client.request("projects")["projects"]
    if chosen and chosen not in known:
        raise InputError(
            f"the server has no project {chosen!r}; it has: {', '.join(known[:20]) or 'none yet'}"
        )
    return [chosen] if chosen else known


def export(
    answers: Annotated[
        bool, Option("--answers", help="Write the journal instead, as a log that aggregate and replay read.")
    ] = False,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="With --answers: read this data folder, with no server.")
    ] = None,
    out: o.Out = None,
    method: Running = None,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Write every item's current label as CSV, with the columns of aggregate."""
    from stream_agg.tables import EVENT_SCHEMA, LABEL_SCHEMA, read_lines
    from stream_agg_adapters.files import check_writable, write_table

    check_writable(out)
    lines: Iterable[bytes]
    if data:
        from stream_agg.service.journal import JournalReader, log_lines

        if not answers:
            raise InputError("--data goes with --answers; for labels, pass that log to aggregate")
        lines = (log_lines(entry, project) for entry in JournalReader(data).entries())
    else:
        client = Client(connect, project=project, **shared.access(token_file, tls_ca))
        _projects(client, project)
        lines = (line + b"\n" for line in client.export_lines(method, answers=answers))
    table = read_lines(lines, EVENT_SCHEMA if answers else LABEL_SCHEMA)
    if answers:  # an answer that was sent again under its id changed nothing
        resent = ~table.select("op", "project", "id", "time").to_struct().is_first_distinct()
        table = table.filter(~(resent & table["id"].is_not_null() & (table["op"] == "answer")))
    write_table(table, out)


def ban(
    names: Workers,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Stop counting workers' answers, past and future. The answers are kept."""
    _set_ban("ban", names, project, Client(connect, **shared.access(token_file, tls_ca)))


def unban(
    names: Workers,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Count banned workers' answers again."""
    _set_ban("unban", names, project, Client(connect, **shared.access(token_file, tls_ca)))


def _set_ban(op: str, names: list[str], project: str | None, client: Client) -> None:
    with client:
        known = client.request("projects")
        projects = [project] if project else known["projects"] or [known["default"]]
        for name in names:
            if not set(projects) & set(client.request("projects", worker=name)["projects"]):
                log.warning("%r has given no answer so far", name)
        before = client.stats()["answers"]
        client.send({"op": op, "project": each, "worker": name} for each in projects for name in names)
        client.sync()
        after = client.stats()["answers"]
    log.info("%sned %s; %s answers count now, %s before", op, ", ".join(names), f"{after:,}", f"{before:,}")


def stats(
    rejected: Annotated[
        bool, Option("--rejected", help="Print the latest refused lines instead, with reasons.")
    ] = False,
    project: EveryProject = None,
    connect: o.Connect = DEFAULT_ADDRESS,
    token_file: o.TokenFile = None,
    tls_ca: o.TlsCa = None,
) -> None:
    """Print counts, and the state of each method and feed, as JSON."""
    with Client(connect, project=project, **shared.access(token_file, tls_ca)) as client:
        for value in client.request("rejected", count=10_000)["rejected"] if rejected else [client.stats()]:
            _print(value)
