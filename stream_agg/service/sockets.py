"""Listens on TCP or a Unix socket."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from stream_agg.errors import InputError
from stream_agg.limits import MAX_CONNECTIONS
from stream_agg.service.address import Address
from stream_agg.service.connection import READ_BYTES, Connection, too_many
from stream_agg.service.core import Service

DRAIN_SECONDS = 5


def bind(address: Address) -> tuple[socket.socket, Address]:
    """A listening socket, and its address with the port that it really got."""
    try:
        if address.port is not None:
            family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(place, family=family, backlog=MAX_CONNECTIONS)
            return listener, address._replace(port=listener.getsockname()[1])
        listener, path = socket.socket(socket.AF_UNIX), Path(address.host)
        with socket.socket(socket.AF_UNIX) as probe:
            if path.is_socket() and probe.connect_ex(address.host):
                path.unlink()  # left by a server that was killed
        listener.bind(address.host)
        path.chmod(0o600)  # before `listen`, so nobody else gets in first
        listener.listen(MAX_CONNECTIONS)
        return listener, address
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"cannot listen on {address}: {reason}") from None


@asynccontextmanager
async def listening(service: Service, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
    """On the way out, it still takes in what clients had already sent."""
    clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        try:
            if len(clients) >= MAX_CONNECTIONS:
                writer.write(too_many(MAX_CONNECTIONS))
                return
            clients[task] = writer
            connection = writer.get_extra_info("socket")
            if connection.family != socket.AF_UNIX:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            await Connection(service, reader, writer).serve()
        except (OSError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            clients.pop(task, None)
            writer.close()

    listener, bound = bind(address)
    start = asyncio.start_unix_server if address.port is None else asyncio.start_server
    server = await start(serve, sock=listener, ssl=tls, limit=READ_BYTES, backlog=MAX_CONNECTIONS)
    try:
        yield bound
    finally:
        server.close()
        for writer in clients.values():
            with suppress(OSError, AttributeError):  # already gone
                writer.get_extra_info("socket").shutdown(socket.SHUT_RD)
        if clients and (stalled := (await asyncio.wait(clients, timeout=DRAIN_SECONDS))[1]):
            for task in stalled:
                task.cancel()
            await asyncio.wait(stalled)
        if address.port is None:
            Path(address.host).unlink(missing_ok=True)
