import json
import socket
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from stream_agg import Client, ServerError
from stream_agg.errors import InputError, UnreachableError
from stream_agg.service.address import Address
from stream_agg.service.server import ServerOptions
from support import answers, cli


@pytest.mark.parametrize("address", ["0.0.0.0:7171", "[::]:7171", "example.org:7171"])
@pytest.mark.parametrize("port", ["listen", "http"])
def test_any_address_but_loopback_needs_a_token(address, port):
    ports = {"listen": Address.parse("7171"), port: Address.parse(address)}
    with pytest.raises(InputError, match="needs a token"):
        ServerOptions(Path("unused"), **ports)
    assert "secret" not in repr(ServerOptions(Path("unused"), token="secret", **ports))


def test_a_tls_address_is_never_served_in_the_clear(tmp_path):
    result = cli("serve", "--listen", "tls://127.0.0.1:0", "--data", tmp_path)
    assert result.returncode == 2
    assert "needs --tls-cert" in result.stderr


def test_files_are_private(unix):
    unix.talk(*answers("t a x"))
    files = [Path(unix.server.address), *unix.server.data.iterdir()]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert stat.S_IMODE(unix.server.data.stat().st_mode) == 0o700


@pytest.mark.parametrize("first", [{"op": "stats"}, {"op": "auth", "token": "guess"}, {"op": "auth"}, [[]]])
def test_nothing_passes_the_socket_without_the_token(tls, project, first):
    lines = [first, {"project": project, **answers("t a x")[0]}, {"op": "stats"}]
    with tls.connect() as connection:
        connection.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())
        (reply,) = map(json.loads, connection.makefile("rb"))
    assert "token" in reply["error"]
    assert tls.client(project=project).stats()["answers"] == 0


def test_clients_are_told_what_is_wrong(tls, tcp):
    for token, cause in ((None, "needs its token"), ("guess", "token is wrong")):
        client = tls.server.client(token=token, tls=tls.tls)
        for _ in range(2):
            with pytest.raises(ServerError, match=cause):
                client.stats()
    with pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"):
        tls.server.client(token=tls.token).stats()
    with pytest.raises(UnreachableError):
        Client(tls.server.address.removeprefix("tls://")).stats()
    with pytest.raises(UnreachableError, match="--http port"):
        Client(tcp.server.url.removeprefix("http://")).stats()


@pytest.mark.parametrize("path", ["/stats", "/metrics", "/export", "/events", "/rejected", "/answers"])
def test_http_needs_the_token(tls, path):
    for given in ("", "Bearer ", "Bearer guess", f"Basic {tls.token}"):
        assert tls.http(path, b"{}" if path == "/answers" else None, Authorization=given)[0] == 401


def test_a_misplaced_token_is_not_kept(tls):
    token = tls.token.encode()
    *_, kept = tls.talk(b'{"op":"auth","token":"%b"' % token, {"op": tls.token}, {"op": "rejected"})
    assert "[token]" in str(kept)
    assert tls.token not in str(kept)
    with tls.connect(http=True) as connection:  # the fixture checks the server's log
        connection.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer %b\r\n\r\n" % token)
        assert b" 400 " in connection.recv(100)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "example.org"},
        {"Host": "localhost.example.org", "Origin": "http://localhost.example.org"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_http_refuses_other_pages(tcp, project, headers):
    assert tcp.http("/stats", **headers)[0] == 403
    assert tcp.http(f"/answers?project={project}", answers("t a x"), **headers)[0] == 403
    assert tcp.http(f"/stats?project={project}", Host="localhost:1")[1]["answers"] == 0


def test_the_socket_drops_http(tcp, project):
    body = json.dumps({"project": project, **answers("t a x")[0]}).encode()
    with tcp.connect() as connection, suppress(ConnectionResetError):
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n%b\n" % body)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert tcp.client(project=project).stats()["answers"] == 0
