import asyncio
import getpass
import json
import socket
import subprocess
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest

from stream_agg.engine import Settings
from stream_agg.service import queries
from stream_agg.service.address import Address
from stream_agg.service.server import ServerOptions, running
from stream_agg.wire import Line
from stream_agg_adapters.feeds import make_sources
from support import eventually, program


class Mosquitto:
    """A real broker on a free loopback port."""

    def __init__(self, folder, settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / f"mosquitto-{self.port}.conf"
        lines = [f"user {getpass.getuser()}", "max_queued_messages 0", "set_tcp_nodelay true"]
        lines += [f"listener {self.port} 127.0.0.1", *(settings or ["allow_anonymous true"])]
        self._config.write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            [program("mosquitto"), "-c", self._config], stderr=subprocess.DEVNULL
        )
        eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def mosquitto(tmp_path):
    started = []

    def start(*settings):
        started.append(Mosquitto(tmp_path, settings))
        return started[-1]

    yield start
    for broker in started:
        broker.stop()


@pytest.fixture
async def start(tmp_path):
    """Runs a server in this process on the sources given, after stopping the one before. Same data folder."""
    stack = AsyncExitStack()

    async def start(*sources, gold=(), method="md", **settings):
        await stack.aclose()
        anywhere = Address("127.0.0.1", 0)
        feeds = make_sources(sources, tmp_path)
        options = ServerOptions(
            tmp_path / "data", anywhere, anywhere, token="t" * 20, gold=gold, sources=feeds
        )
        server = await stack.enter_async_context(running(Settings.of(method, **settings), options))
        session = await stack.enter_async_context(aiohttp.ClientSession(f"http://{server.http}"))
        return Fed(server.service, session)

    start.stop = stack.aclose
    yield start
    await stack.aclose()


class Fed:
    def __init__(self, service, session):
        self.service, self._session = service, session
        self.report = service.sources[0].report

    def votes(self, project="default"):
        """Sorted, each as "item worker label"."""
        found = self.service.engine.project(project)
        items = found.ledger.items.listed()
        return sorted(f"{i} {v.worker} {v.label}" for i in items for v in found.explain(i, None, 0).votes)

    def rejections(self):
        return [row.error for row in self.service.journal.rejections(100)]

    def everything_shown(self):
        return repr([queries.stats(self.service, Line()), self.service.journal.rejections(100)])

    async def post(self, path, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        async with self._session.post(path, data=data, headers=headers) as response:
            return response.status, await response.json(content_type=None)

    async def until(self, check, seconds=20):
        deadline = time.monotonic() + seconds
        while not check():
            assert time.monotonic() < deadline, f"it never happened: {self.report}"
            await asyncio.sleep(0.01)

    async def connected(self):
        await self.until(lambda: all(s.report["state"] == "connected" for s in self.service.sources))
        return self
