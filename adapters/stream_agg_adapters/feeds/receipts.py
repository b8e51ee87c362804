"""Tells an MQTT redelivery of a stored message from one of a message that never reached the journal."""

from collections.abc import Iterable
from zlib import crc32

from paho.mqtt.client import MQTTMessage

from stream_agg.sources import Notes

_SUM_BYTES = 4
_PAGE_BYTES = 1_024
_PAGES = 65_536 * _SUM_BYTES // _PAGE_BYTES


class Receipts:
    """For each of MQTT's packet numbers, a checksum of the last message stored under it."""

    def __init__(self, name: str, notes: Notes) -> None:
        self._names = [f"{name} receipts {page}" for page in range(_PAGES)]
        self._sums = bytearray().join(notes.get(name, bytes(_PAGE_BYTES)) for name in self._names)

    def new(self, messages: Iterable[MQTTMessage]) -> tuple[list[MQTTMessage], Notes]:
        """Those that are not stored yet, and the notes to store with them."""
        new, pages = [], set()
        for message in messages:
            if message.qos:
                at, checksum = message.mid * _SUM_BYTES, crc32(message.payload, 1).to_bytes(_SUM_BYTES)
                if message.dup and self._sums[at : at + _SUM_BYTES] == checksum:
                    continue
                self._sums[at : at + _SUM_BYTES] = checksum
                pages.add(at // _PAGE_BYTES)
            new.append(message)
        return new, {
            self._names[p]: bytes(self._sums[p * _PAGE_BYTES : (p + 1) * _PAGE_BYTES]) for p in pages
        }
