"""No input may crash or stall a server. The fixture checks its log and its exit status."""

import json
import socket
from contextlib import suppress
from urllib.parse import quote, urlencode

from hypothesis import given, settings
from hypothesis import strategies as st

from stream_agg.events import REQUIRED

REQUESTS = "get explain next uncertain alerts projects rejected stats refit workers worker sync auth"
FIELDS = ["project", "item", "worker", "label", "time", "id", "method", "count", "after", "answers", "token"]
PATHS = "/items/{} /items/{}/votes /workers /workers/{} /workers/{}/next /uncertain /alerts /export /page/{}"

scalars = st.sampled_from(["a", "b", "A", "md", 1, 1.0]) | st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(st.characters(), max_size=8)
)
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.text(max_size=2), scalars, max_size=2)
objects = st.builds(
    lambda op, odd: {"op": op, "project": "fuzz", "item": "a", "worker": "a", "label": "a", "id": 1} | odd,
    st.sampled_from([*REQUIRED, *REQUESTS.split()]),
    st.dictionaries(st.sampled_from(["op", *FIELDS]), values, max_size=4),
).map(lambda line: json.dumps(line).encode())
spliced = st.builds(
    lambda line, at, noise: line[:at] + noise + line[at + 1 :],
    objects,
    st.integers(0, 99),
    st.binary(max_size=2),
)
lines = st.lists(objects | spliced | st.binary(), max_size=20)


@settings(max_examples=150)
@given(lines)
def test_socket_lines(tcp, sent):
    numbers = [reply["line"] for reply in tcp.talk(*sent) if "error" in reply]
    assert numbers == sorted(set(numbers))


@settings(max_examples=100)
@given(lines, st.sampled_from([b"%b", b"[%b]"]))
def test_http_bodies(tcp, sent, shape):
    status, reply = tcp.http("/answers", shape % (b"\n" if shape == b"%b" else b",").join(sent))
    assert status == (422 if reply["rejected"] else 200)


@settings(max_examples=150)
@given(st.sampled_from(PATHS.split()), st.binary(), st.dictionaries(st.sampled_from(FIELDS), scalars))
def test_http_queries(tcp, path, name, query):
    query = urlencode({"project": "fuzz"} | query, errors="surrogatepass")
    assert tcp.http(f"{path.format(quote(name, safe=''))}?{query}")[0] in (200, 400, 403, 404)


@settings(max_examples=150)
@given(st.booleans(), st.integers(0, 140), st.binary())
def test_raw_bytes(tcp, http, at, noise):
    request = (
        b"POST /answers?project=fuzz HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    )
    with tcp.connect(http) as connection:
        connection.sendall(request[:at] + noise + request[at:] if http else noise)
        with suppress(ConnectionError):
            connection.shutdown(socket.SHUT_WR)
            connection.makefile("rb").read()
    assert tcp.http("/healthz")[0] == 200
