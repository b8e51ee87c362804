"""Helpers shared by the tests."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from stream_agg import Client

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "stream_agg"]


def require(present, what):
    """Skip where something from outside the project is missing, except in CI, which must have it."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    require(path, f"the program {name}")
    return path


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Server:
    """`stream-agg serve` as a real process on a free loopback port. Its messages gather in `log`."""

    def __init__(self, data, *arguments, **options):
        command = [*COMMAND, "serve", "--listen", "127.0.0.1:0", "--data", *map(str, (data, *arguments))]
        self.data, self.log = data, []
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
        for line in self.process.stderr:
            self.log.append(line)
            if line.startswith("live page on "):
                self.url = line.split()[-1].rstrip("/")
            if line.startswith("listening on "):
                self.address = line.split()[-1]
                break
        else:
            pytest.fail(f"the server ended with status {self.process.wait()}:\n{''.join(self.log)}")
        self._reading = threading.Thread(target=self.log.extend, args=[self.process.stderr], daemon=True)
        self._reading.start()

    def client(self, **options):
        return Client(self.address, **options)

    def connect(self):
        host, port = self.address.rsplit(":", 1)
        return socket.create_connection((host, int(port)), timeout=30)

    def talk(self, *lines):
        """Sends lines (bytes or dictionaries) as `nc` would, and returns every reply."""
        with self.connect() as connection:
            for line in lines:
                connection.sendall((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
            connection.shutdown(socket.SHUT_WR)
            return [json.loads(reply) for reply in connection.makefile("rb")]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        status = self.process.wait(60)
        self._reading.join(10)
        return status


def answers(written):
    """From "item worker label; ..."."""
    rows = [row.split() for row in written.split(";") if row.strip()]
    return [dict(zip(("item", "worker", "label"), row, strict=True)) for row in rows]


def eventually(check, seconds=30):
    """Waits for `check` to return something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
