"""Real servers on loopback, each with a fresh journal."""

import http.client
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.batch import COMMAND
from benchmarks.crowds import Row, Shape, best, crowd, timed
from stream_agg import Client

LOAD = 50_000  # answers a second
LOAD_SECONDS = 15


class Server(NamedTuple):
    address: str
    http: str
    start_seconds: float


@contextmanager
def _process(*command: object, **options: Any) -> Iterator[Server]:
    """Killed at the end, so that it leaves no fresh snapshot."""
    started, web = time.perf_counter(), ""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stderr
            for line in process.stderr:
                if line.startswith("live page on"):
                    web = line.split("/")[2]
                if line.startswith("listening on"):
                    yield Server(line.split()[-1], web, time.perf_counter() - started)
                    return
            raise SystemExit(f"the server did not start: {line}")
        finally:
            process.kill()


def running(data: Path, *arguments: str, **options: Any) -> Any:
    return _process(*COMMAND, "serve", "--listen", "127.0.0.1:0", "--data", data, *arguments, **options)


def _baseline(data: Path) -> Any:
    return _process(sys.executable, Path(__file__).with_name("row_server.py"), data)


def _on_fresh(start: Callable[[Path], Any], work: Callable[[Server], object]) -> float:
    with tempfile.TemporaryDirectory() as folder, start(Path(folder, "data")) as server:
        return timed(partial(work, server))


def _connect(address: str) -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _send(lines: bytes, server: Server) -> None:
    with _connect(server.address) as connection:
        connection.sendall(lines)
        connection.sendall(b'{"op":"sync"}\n')
        assert connection.recv(100).startswith(b'{"ok":true')


def _chunks(shape: Shape, size: int) -> list[bytes]:
    return [part.write_ndjson().encode() for part in crowd(shape).iter_slices(size)]


def socket_ingest(shape: Shape) -> Iterator[Row]:
    send = partial(_send, *_chunks(shape, shape.answers))
    times = best(partial(_on_fresh, running, send), partial(_on_fresh, _baseline, send))
    yield Row("Socket ingest", *times, f"{shape.answers / times[0]:,.0f} answers a second")


def http_ingest(shape: Shape) -> Iterator[Row]:
    bodies = _chunks(shape, 1_000)

    def post(server: Server) -> None:
        connection = http.client.HTTPConnection(server.http)
        for body in bodies:
            connection.request("POST", "/answers", body)
            assert connection.getresponse().read().startswith(b'{"ok":true')

    start = lambda data: running(data, "--http", "127.0.0.1:0")  # noqa: E731
    times = best(partial(_on_fresh, start, post), partial(_on_fresh, start, partial(_send, b"".join(bodies))))
    yield Row("HTTP ingest", *times, f"{shape.answers / times[0]:,.0f} answers a second")


def mqtt_ingest(shape: Shape) -> Iterator[Row]:
    from benchmarks.mqtt import measure

    ours, baseline = measure(answers := min(shape.answers, 50_000), shape.seed)
    yield Row("MQTT ingest", ours, baseline, f"{answers / ours:,.0f} answers a second")


def _load(address: str, chunks: list[bytes]) -> None:
    """One chunk each millisecond, on schedule whether or not the server keeps up."""
    with _connect(address) as connection:
        started = time.perf_counter()
        for number, chunk in enumerate(chunks):
            time.sleep(max(0, started + number / 1000 - time.perf_counter()))
            connection.sendall(chunk)


def _round_trips(address: str, seconds: float) -> list[float]:
    trips, end = [], time.perf_counter() + seconds
    with _connect(address) as connection, connection.makefile("rb") as replies:
        while (started := time.perf_counter()) < end:
            item = b'"probe %d"' % (len(trips) // 5)
            answer = b'{"item":%b,"worker":"probe %d","label":"c1"}\n' % (item, len(trips) % 50)
            connection.sendall(answer + b'{"op":"get","item":%b}\n' % item)
            assert b'"answers"' in replies.readline()
            trips.append(time.perf_counter() - started)
            time.sleep(0.002)
    return trips


def latency(shape: Shape) -> Iterator[Row]:
    chunks = _chunks(shape._replace(answers=LOAD * LOAD_SECONDS), LOAD // 1000)
    methods = ("--method", "adaptive", "--method", "em", "--method", "glad")
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), *methods) as server:
        idle = _round_trips(server.address, 5)
        load = multiprocessing.get_context("fork").Process(target=_load, args=(server.address, chunks))
        load.start()
        loaded = _round_trips(server.address, LOAD_SECONDS)
        with Client(server.address) as client:
            stats = client.stats()
        load.join()
    ours, baseline = (float(np.quantile(trips, 0.99)) for trips in (loaded, idle))
    fits = " and ".join(f"{stats['methods'][name]['fits']} of `{name}`" for name in ("em", "glad"))
    note = f"{ours / baseline:.1f} times as long; median {np.median(loaded) * 1e3:.2f} ms; refits: {fits}"
    yield Row("Answer then `get`, p99", ours, baseline, note)


def restart(shape: Shape) -> Iterator[Row]:
    size = 5 * shape.answers
    with tempfile.TemporaryDirectory() as folder:
        with running(data := Path(folder)) as server:
            _send(*_chunks(shape._replace(answers=size), size), server)
        for job in ("after SIGKILL", "with no snapshot"):
            with running(data) as server, Client(server.address) as client:
                seconds = server.start_seconds + timed(lambda: client.get("t"))
                assert client.stats()["answers"] == size
            yield Row(f"Restart with {size:,} answers, {job}", seconds)
            (data / "snapshot.npz").unlink(missing_ok=True)
