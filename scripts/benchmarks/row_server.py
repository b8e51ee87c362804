"""The baseline of socket ingest: decodes each line, and inserts it as a SQLite row, in synced batches."""

import asyncio
import sqlite3
import sys

import msgspec


class Answer(msgspec.Struct, gc=False):
    item: str = ""
    worker: str = ""
    label: str = ""
    project: str = ""
    op: str = ""


async def main(path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE answers (p, i, w, l)"
    )
    decode = msgspec.json.Decoder(Answer).decode_lines

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        rest = b""
        while data := await reader.read(1 << 18):
            whole, _, rest = (rest + data).rpartition(b"\n")
            lines = decode(whole)
            with database:
                rows = [(a.project, a.item, a.worker, a.label) for a in lines if not a.op]
                database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)
            if len(rows) < len(lines):
                writer.write(b'{"ok":true}\n')

    server = await asyncio.start_server(serve, "127.0.0.1", 0, limit=1 << 18)
    print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
