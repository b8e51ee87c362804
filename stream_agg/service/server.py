"""Puts a server together: the service, its ports and its feeds."""

import asyncio
import gc
import logging
import random
import signal
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stream_agg.engine import Settings
from stream_agg.engine.refits import fit_here
from stream_agg.errors import InputError
from stream_agg.events import DEFAULT_PROJECT, Event
from stream_agg.methods.contract import Fitter
from stream_agg.service import sockets
from stream_agg.service.address import TOKEN_VARIABLE, Address
from stream_agg.service.core import Service
from stream_agg.sources import Source, gold_note

log = logging.getLogger(__name__)

_FIRST_RETRY, _LONGEST_RETRY = 0.25, 30.0


@dataclass(frozen=True)
class ServerOptions:
    data: Path
    listen: Address
    http: Address | None = None
    project: str = DEFAULT_PROJECT  # of lines that name none
    token: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    gold: Sequence[Event] = ()
    sources: Sequence[Source] = ()
    fit: Fitter = fit_here

    def __post_init__(self) -> None:
        for address in filter(None, (self.listen, self.http)):
            if address.tls and not self.tls:
                raise InputError(f"{address} needs --tls-cert and --tls-key")
            if not address.is_local and not self.token:
                raise InputError(
                    f"{address} can be reached from other machines, so it needs a token: "
                    f"set {TOKEN_VARIABLE} or give --token-file"
                )
        for source in self.sources:
            if source.webhooks() and not self.http:
                raise InputError(f"the source {source.name} receives webhooks, so it needs --http")


class Running(NamedTuple):
    service: Service
    address: Address
    http: Address | None


@asynccontextmanager
async def running(settings: Settings, options: ServerOptions) -> AsyncIterator[Running]:
    """Ports open only once the journal is replayed and the kernels are compiled. Leaving drains them."""
    async with AsyncExitStack() as stack:
        service = Service(
            settings, options.data, project=options.project, token=options.token, fit=options.fit
        )
        await stack.enter_async_context(service)
        service.sources = options.sources
        await _add_gold(service, options.gold)
        http = None
        if options.http:
            from stream_agg.service import web  # aiohttp is slow to import

            http = await stack.enter_async_context(web.listening(service, options.http, options.tls))
        address = await stack.enter_async_context(sockets.listening(service, options.listen, options.tls))
        feeds = [asyncio.create_task(_keep_running(source, service)) for source in options.sources]
        try:
            yield Running(service, address, http)
        finally:
            for feed in feeds:
                feed.cancel()
            await asyncio.gather(*feeds, return_exceptions=True)


def run(settings: Settings, options: ServerOptions) -> None:
    """Until SIGTERM or SIGINT."""
    asyncio.run(_serve(settings, options))


async def _serve(settings: Settings, options: ServerOptions) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(settings, options) as (service, address, http):
        gc.freeze()  # or each full collection would stop the loop to search all that was imported
        log.info("journal in %s, with %s events", options.data.resolve(), f"{service.engine.seq:,}")
        if http:
            log.info("live page on %s://%s/", "https" if http.tls else "http", http._replace(tls=False))
        log.info("listening on %s", address)
        stopped = asyncio.create_task(stop.wait())
        for task in (await asyncio.wait([stopped, *service.tasks], return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()  # a server that cannot commit must end, not hang


async def _add_gold(service: Service, gold: Sequence[Event]) -> None:
    """Only what differs or was a feed's, so that restarts do not grow the journal."""
    new = [
        event
        for event in gold
        if service.gold(event.project, event.item) != event.label
        or gold_note(event.project, event.item) in service.notes
    ]
    for refusal in await service.submit(new, "--gold"):
        raise InputError(f"--gold, item {new[refusal.line - 1].item!r}: {refusal.error}")


async def _keep_running(source: Source, service: Service) -> None:
    delay = _FIRST_RETRY
    while True:
        started = time.monotonic()
        try:
            return await source.run(service)
        except Exception as error:  # whatever a platform does, the other feeds and the queries go on
            reason = str(error) or type(error).__name__
            if source.report.get("error") != reason:
                log.warning("%s: %s; retrying", source.name, reason)
            source.report.update(state="retrying", error=reason, retries=source.report.get("retries", 0) + 1)
        delay = (
            _FIRST_RETRY if time.monotonic() - started > _LONGEST_RETRY else min(2 * delay, _LONGEST_RETRY)
        )
        await asyncio.sleep(delay * random.uniform(0.5, 1))
