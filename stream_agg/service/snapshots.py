"""Snapshots of the engine. They only shorten start-up: the journal is the truth."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

import stream_agg
from stream_agg.engine import Settings

FILE_NAME = "snapshot.npz"

_LAYOUT = 4  # raise it whenever any `state()` changes shape
_INLINE_BYTES = 1 << 16


class Snapshot(NamedTuple):
    entry: int  # the last journal entry that it covers
    checksum: int | None  # of that entry, which ties it to one journal
    notice: int  # the last that it covers
    fingerprint: str
    engine: dict[str, Any]
    announced: dict[str, Any]


def fingerprint(settings: Settings) -> str:
    """Whatever the saved arrays depend on. A snapshot with another is rebuilt."""
    methods = [(type(method).__qualname__, vars(method)) for method in settings.methods]
    shaping = methods, settings.labels, settings.project_labels, settings.repeats, settings.window
    return repr((_LAYOUT, stream_agg.__version__, *shaping))


def save(path: Path, snapshot: Snapshot) -> None:
    """A zip of arrays, whose checksums show damage, and one MessagePack outline that refers to them."""
    large: list[Any] = []

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        layout = np.lib.format.dtype_to_descr(value.dtype), value.shape
        if value.nbytes <= _INLINE_BYTES:  # a zip member each would make many small projects slow
            return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((*layout, value.tobytes())))
        large.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((*layout, len(large) - 1)))

    outline = np.frombuffer(msgspec.msgpack.encode(snapshot, enc_hook=refer), np.uint8)
    draft = path.with_suffix(".new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            np.savez(file, *large, outline=outline, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)  # on a full disk, the journal needs the room


def load(path: Path) -> Snapshot:
    with np.load(path, allow_pickle=False) as arrays:

        def resolve(code: int, reference: memoryview) -> Any:
            layout, shape, content = msgspec.msgpack.decode(reference)
            data = (
                arrays[f"arr_{content}"]
                if isinstance(content, int)
                else np.frombuffer(bytearray(content), np.uint8)
            )
            return np.ndarray(shape, _dtype(layout), data)

        return Snapshot(*msgspec.msgpack.decode(arrays["outline"].data, ext_hook=resolve))


def _dtype(layout: Any) -> Any:
    """Records come back aligned, as the kernels were compiled for them."""
    if isinstance(layout, str):
        return np.dtype(layout)
    return np.dtype([tuple(field) for field in layout if field[0]], align=True)
