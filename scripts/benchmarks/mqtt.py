"""MQTT ingest against a subscriber that only counts. Both drain a backlog, so no publisher sets the pace."""

import asyncio
import getpass
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiomqtt
import msgspec

from stream_agg.engine import Settings
from stream_agg.service.address import Address
from stream_agg.service.server import ServerOptions, running
from stream_agg_adapters.feeds import make_sources
from stream_agg_adapters.feeds.mqtt import publish
from stream_agg_replay import Scenario, simulate

_HOST = "127.0.0.1"
_PATIENCE_SECONDS = 600


def measure(answers: int, seed: int) -> tuple[float, float]:
    """Our seconds, with the journal and the default method on, and the baseline's. One answer per message."""
    scenario = Scenario(items=-(-answers // 5), labels=4, answers_per_item=5, workers=2_000)
    rows = simulate(scenario, seed).answers.select("item", "worker", "label").to_dicts()
    messages = [msgspec.json.encode(row) for row in random.Random(seed).sample(rows, answers)]
    with tempfile.TemporaryDirectory() as folder, _mosquitto(Path(folder)) as port:
        ours = asyncio.run(asyncio.wait_for(_ours(port, messages, Path(folder)), _PATIENCE_SECONDS))
        return ours, asyncio.run(asyncio.wait_for(_bare(port, messages), _PATIENCE_SECONDS))


@contextmanager
def _mosquitto(folder: Path) -> Iterator[int]:
    if not (program := shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")):
        raise SystemExit("the MQTT benchmark needs mosquitto")
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    config = folder / "mosquitto.conf"
    config.write_text(
        f"user {getpass.getuser()}\nmax_queued_messages 0\nset_tcp_nodelay true\n"
        f"max_inflight_messages 1000\nlistener {port} {_HOST}\nallow_anonymous true\n"
    )
    with subprocess.Popen([program, "-c", config], stderr=subprocess.PIPE, text=True) as broker:
        try:
            next(line for line in broker.stderr or () if "running" in line)
            yield port
        finally:
            broker.kill()


async def _each(messages: list[bytes]) -> AsyncIterator[bytes]:
    for message in messages:
        yield message


async def _ours(port: int, messages: list[bytes], folder: Path) -> float:
    url = f"mqtt://{_HOST}:{port}/ours"
    options = ServerOptions(folder / "data", Address(_HOST, 0), sources=make_sources([url]))
    async with running(Settings.of("adaptive"), options):
        while options.sources[0].report["state"] != "connected":
            await asyncio.sleep(0.01)
    await publish(url, _each(messages))
    async with running(Settings.of("adaptive"), options) as server:
        started = time.perf_counter()
        while server.service.engine.seq < len(messages):
            await asyncio.sleep(0.005)
        return time.perf_counter() - started


async def _bare(port: int, messages: list[bytes]) -> float:
    async with aiomqtt.Client(_HOST, port, identifier="bare", clean_session=False) as client:
        await client.subscribe("bare", qos=1)
    await publish(f"mqtt://{_HOST}:{port}/bare", _each(messages))
    started = time.perf_counter()
    async with aiomqtt.Client(_HOST, port, identifier="bare", clean_session=False) as client:
        for _ in messages:
            await anext(client.messages)
        return time.perf_counter() - started
