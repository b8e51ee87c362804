import http.client
import json
import signal
import socket
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from stream_agg.service.address import Address
from support import Server, program

TOKEN = "s3cret-of-the-tests"


class Door:
    """Raw access to a server's ports, whatever guards them."""

    def __init__(self, server, token=None, certificate=None):
        self.server, self.token, self.certificate = server, token, certificate
        self.tls = certificate and ssl.create_default_context(cafile=certificate)

    def client(self, **options):
        return self.server.client(token=self.token, tls=self.tls, **options)

    def connect(self, http=False):
        host, port, _ = Address.parse(urlsplit(self.server.url).netloc if http else self.server.address)
        connection = socket.socket(socket.AF_INET if port else socket.AF_UNIX)
        connection.settimeout(30)
        connection.connect((host, port) if port else host)
        return self.tls.wrap_socket(connection, server_hostname=host) if self.tls else connection

    def talk(self, *lines):
        """Every reply. Line 1 is the token, which a server without one takes too."""
        sent = [{"op": "auth", "token": self.token}, *lines, {"op": "get", "item": "the end"}]
        with self.connect() as connection, connection.makefile("rb") as replies:
            connection.sendall(b"".join(as_line(line) for line in sent))
            found = []
            while (reply := json.loads(replies.readline())).get("item") != "the end":
                found.append(reply)
        assert found[0] == {"ok": True}
        return found[1:]

    def open(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(urlsplit(self.server.url).netloc)
        connection.sock = self.connect(http=True)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        if isinstance(body, list):
            body = b"".join(map(as_line, body))
        with closing(connection.sock):  # the response keeps it open
            connection.request("GET" if body is None else "POST", path, body, headers)
            return connection.getresponse()

    def http(self, path, body=None, **headers):
        """The status, and the body, parsed if it is JSON."""
        with self.open(path, body, **headers) as response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()


def as_line(line):
    return (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n"


def _kept_running(folder, *arguments, **access):
    server = Server(folder / "data", "--http", "127.0.0.1:0", *arguments)
    yield Door(server, **access)
    assert server.stop(signal.SIGTERM) == 0
    said = "".join(server.log)
    assert "Traceback" not in said, said
    assert TOKEN not in said


@pytest.fixture(scope="session")
def tcp(tmp_path_factory):
    methods = ["--method", "adaptive", "--method", "md", "--method", "em"]
    yield from _kept_running(tmp_path_factory.mktemp("tcp"), *methods)


@pytest.fixture(scope="session")
def unix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")
    yield from _kept_running(folder, "--listen", folder / "s", "--method", "adaptive", "--method", "md")


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """With a token too."""
    folder = tmp_path_factory.mktemp("tls")
    certificate, key, token = folder / "cert.pem", folder / "key.pem", folder / "token"
    token.write_text(TOKEN + "\n")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-cert", certificate, "--tls-key", key, "--token-file", token]
    yield from _kept_running(
        folder, *options, "--method", "adaptive", "--method", "md", token=TOKEN, certificate=certificate
    )


@pytest.fixture(params=["tcp", "unix", "tls"])
def door(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def own(serve):
    """Starts a server that no other test uses, with HTTP."""
    return lambda *arguments, **options: Door(serve("--http", "127.0.0.1:0", *arguments, **options))


@pytest.fixture
def project():
    """A name under which a test has a shared server to itself."""
    return uuid4().hex


@pytest.fixture(scope="session")
def settled():
    """Answers by which five workers earn trust, and agree on the items s0 to s39."""
    return [
        {"item": f"s{item}", "worker": worker, "label": "xy"[item % 2], "id": f"{item}{worker}"}
        for item in range(40)
        for worker in "abcde"
    ]
