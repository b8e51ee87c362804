"""Text becomes dense integer codes here, once.

A dictionary would do the same, but with many items it waits for memory three times per lookup, and keeps
150 bytes per name. This keeps the text in one array, and looks a whole column up at a time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agg.arrays import Ints, Longs, grown, kernel, prefetch
from stream_agg.ledger.columns import Coded

Text = NDArray[np.uint8]  # names in UTF-8, each followed by a zero byte

_ZERO_IN_A_NAME = "\udfff"  # half of a surrogate pair, which no text holds
_AHEAD = 16
_LOW_HALF = 0xFFFFFFFF


class Names:
    """Gives each new name the next code."""

    def __init__(self) -> None:
        self.count = 0
        self._text: Text = np.zeros(0, np.uint8)
        self._starts: Longs = np.zeros(2, np.int64)  # of each name in `_text`, and of the next
        self._slots: Longs = np.zeros(2, np.int64)  # an open hash table: hash << 32 | code + 1
        self._seed = hash(__name__)  # differs by process, so no input can aim at collisions

    def __len__(self) -> int:
        return self.count

    def encode(self, column: Sequence[str]) -> Ints:
        if type(column) is Coded:
            return self.encode(column.names)[column.codes]
        codes = np.empty(len(column), np.int32)
        if len(column):
            self._add(_packed(column), codes)
        return codes

    def find_all(self, column: Sequence[str]) -> Ints:
        """-1 for a name that is unknown, and stays so."""
        codes = np.empty(len(column), np.int32)
        _look_up(_packed(column), codes, False, self._seed, self._slots, self._text, self._starts, self.count)
        return codes

    def find(self, name: str) -> int | None:
        code: int = self.find_all((name,)).item()
        return None if code < 0 else code

    def decode(self, codes: Ints) -> list[str]:
        text = np.empty((self._starts[1:].take(codes) - self._starts.take(codes)).sum(), np.uint8)
        _gather(codes, self._text, self._starts, text)
        return _unpacked(text)

    def listed(self, first: int = 0) -> list[str]:
        """In the order of their codes."""
        return _unpacked(self._text[self._starts[first] : self._starts[self.count]])

    def state(self) -> Any:
        return self._text[: self._starts[self.count]].copy()

    def restore(self, text: Text) -> None:
        self._add(text.tobytes(), np.empty(len(text) - np.count_nonzero(text), np.int32))

    def _add(self, packed: bytes, codes: Ints) -> None:
        most = self.count + len(codes)
        if 2 * most > len(self._slots):
            slots = np.zeros(1 << (2 * most).bit_length(), np.int64)
            _move(self._slots, slots)
            self._slots, self._starts = slots, grown(self._starts, len(slots) // 2 + 1)
        self._text = grown(self._text, self._starts.item(self.count) + len(packed))
        self.count = _look_up(
            packed, codes, True, self._seed, self._slots, self._text, self._starts, self.count
        )


def _packed(column: Sequence[str]) -> bytes:
    joined = "\0".join(column)
    if joined.count("\0") >= len(column):
        joined = "\0".join([name.replace("\0", _ZERO_IN_A_NAME) for name in column])
    return joined.encode("utf-8", "surrogatepass") + b"\0"


def _unpacked(text: Text) -> list[str]:
    joined = str(text.data, "utf-8", "surrogatepass")
    names = joined.split("\0")[:-1]
    return [name.replace(_ZERO_IN_A_NAME, "\0") for name in names] if _ZERO_IN_A_NAME in joined else names


@kernel
def _look_up(
    packed: bytes, codes: Ints, adding: bool, seed: int, slots: Longs, text: Text, starts: Longs, count: int
) -> int:
    """Returns the new count of names."""
    mask, end = len(slots) - 1, 0
    for n in range(len(codes)):  # first every hash, so that slots can be fetched ahead
        mixed = np.uint64(seed)
        while packed[end]:
            mixed = (mixed ^ mixed >> np.uint64(32) ^ np.uint64(packed[end])) * np.uint64(0x9E3779B97F4A7C15)
            end += 1
        codes[n], end = mixed >> np.uint64(33), end + 1
    end = 0
    for n in range(len(codes)):
        prefetch(slots, codes[min(n + 2 * _AHEAD, len(codes) - 1)] & mask)
        likely = slots[codes[min(n + _AHEAD, len(codes) - 1)] & mask] & _LOW_HALF
        prefetch(starts, likely)
        likely = slots[codes[min(n + _AHEAD // 2, len(codes) - 1)] & mask] & _LOW_HALF
        prefetch(text, starts[max(likely - 1, 0)])
        start, hashed, code = end, np.int64(codes[n]), -1
        while packed[end]:
            end += 1
        slot, end = hashed & mask, end + 1
        while slots[slot] and code < 0:
            if slots[slot] >> 32 == hashed:
                code = (slots[slot] & _LOW_HALF) - 1
                for place in range(end - start):
                    if text[starts[code] + place] != packed[start + place]:
                        code = -1
                        break
            slot = (slot + 1) & mask
        if code < 0 and adding:
            code, count = count, count + 1
            slots[slot], starts[count] = hashed << 32 | count, starts[code] + end - start
            for place in range(end - start):
                text[starts[code] + place] = packed[start + place]
        codes[n] = code
    return count


@kernel
def _move(old: Longs, slots: Longs) -> None:
    for entry in old:
        if entry:
            slot = entry >> 32 & (len(slots) - 1)
            while slots[slot]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = entry


@kernel
def _gather(codes: Ints, text: Text, starts: Longs, gathered: Text) -> None:
    size = 0
    for code in codes:
        for place in range(starts[code], starts[code + 1]):
            gathered[size] = text[place]
            size += 1
