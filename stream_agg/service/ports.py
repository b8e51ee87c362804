"""A listening port, and who may hold its connections. The socket and HTTP each have one."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec

from stream_agg.errors import InputError
from stream_agg.limits import MAX_CONNECTIONS
from stream_agg.results import Refusal
from stream_agg.service.address import Address

GREETING_SECONDS = 10  # for a TLS handshake, and then for the token
IDLE_SECONDS = 5  # after which a connection gives way to a new one, if the port is full
FULL = msgspec.json.encode(Refusal(f"the server is at its limit of {MAX_CONNECTIONS} connections", 0)) + b"\n"

_LINGER_SECONDS = 0.2  # closing on unread data would discard the refusal


class Slot:
    """One connection. It is idle while the server waits for the client, to write or to read."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.socket: socket.socket = transport.get_extra_info("socket")
        self.busy = False  # the client waits for the server: for a reply, or for notices
        self.used = False
        self.active = monotonic()

    def touch(self) -> None:
        self.used, self.active = True, monotonic()

    def is_idle(self) -> bool:
        waiting = not self.busy or self.transport.is_closing() or self.transport.get_write_buffer_size() > 0
        return waiting and monotonic() - self.active >= IDLE_SECONDS

    def shut(self, how: int = socket.SHUT_RDWR) -> None:
        with suppress(OSError):  # already gone
            self.socket.shutdown(how)


class Port:
    def __init__(self, refusal: bytes) -> None:
        """`refusal` is sent to a connection for which there is no room."""
        self.slots: dict[object, Slot] = {}  # by transport
        self._refusal = refusal

    async def open(
        self, address: Address, tls: ssl.SSLContext | None, protocol: Callable[[], asyncio.Protocol]
    ) -> Address:
        """Returns the address with the port that it really got."""
        admit = self._admit

        class Door(asyncio.Protocol):
            def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
                if admit(transport):
                    transport.set_protocol(admitted := protocol())
                    admitted.connection_made(transport)

        listener, self._address = _bind(address)
        tls = tls if address.port is not None else None
        self._server = await asyncio.get_running_loop().create_server(
            Door,
            sock=listener,
            backlog=2 * MAX_CONNECTIONS,
            ssl=tls,
            ssl_handshake_timeout=GREETING_SECONDS if tls else None,
        )
        return self._address._replace(tls=bool(tls))

    def close(self) -> None:
        """To new connections."""
        self._server.close()
        if self._address.port is None:
            Path(self._address.host).unlink(missing_ok=True)

    def _admit(self, transport: asyncio.Transport) -> bool:
        slot = Slot(transport)
        if len(self.slots) >= MAX_CONNECTIONS and not self._make_room():
            transport.write(self._refusal)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, slot.shut)
            return False
        self.slots[transport] = slot
        if self._address.port is not None:
            with suppress(OSError):  # already gone
                slot.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                slot.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return True

    def _make_room(self) -> bool:
        self.slots = {transport: slot for transport, slot in self.slots.items() if slot.socket.fileno() >= 0}
        if len(self.slots) >= MAX_CONNECTIONS and (idle := list(filter(Slot.is_idle, self.slots.values()))):
            leaving = self.slots.pop(min(idle, key=lambda slot: (slot.used, slot.active)).transport)
            if not leaving.transport.is_closing():
                leaving.transport.write(self._refusal)
            leaving.shut()
        return len(self.slots) < MAX_CONNECTIONS


def _bind(address: Address) -> tuple[socket.socket, Address]:
    try:
        if address.port is not None:
            family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(place, family=family)
            return listener, address._replace(port=listener.getsockname()[1])
        listener, path = socket.socket(socket.AF_UNIX), Path(address.host)
        with socket.socket(socket.AF_UNIX) as probe:
            if path.is_socket() and probe.connect_ex(address.host) == errno.ECONNREFUSED:
                path.unlink()  # left by a server that was killed
        listener.bind(address.host)
        path.chmod(0o600)  # before `listen`, so nobody else gets in first
        return listener, address
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"cannot listen on {address}: {reason}") from None
