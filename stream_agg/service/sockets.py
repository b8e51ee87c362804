"""Serves the line protocol on TCP or a Unix socket."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stream_agg.service.address import Address
from stream_agg.service.connection import BUFFER_BYTES, Connection
from stream_agg.service.core import Service
from stream_agg.service.ports import FULL, Port, Slot

_DRAIN_SECONDS = 4


@asynccontextmanager
async def listening(service: Service, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
    """On the way out, it still takes in what clients had already sent."""
    port = Port(FULL)
    clients: dict[asyncio.Task[None], Slot] = {}

    def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        slot = port.slots[writer.transport]
        task = asyncio.create_task(Connection(service, reader, writer, slot).serve())
        clients[task] = slot
        task.add_done_callback(clients.pop)

    bound = await port.open(
        address, tls, lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(BUFFER_BYTES), serve)
    )
    try:
        yield bound
    finally:
        port.close()
        for slot in clients.values():
            slot.shut(socket.SHUT_RD)
        if clients and (stalled := (await asyncio.wait(clients, timeout=_DRAIN_SECONDS))[1]):
            for task in stalled:
                clients[task].shut()
                task.cancel()
            await asyncio.wait(stalled)
