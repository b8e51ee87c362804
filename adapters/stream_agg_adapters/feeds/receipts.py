"""Tells an MQTT message that comes again from one that never reached the journal."""

from collections.abc import Iterable
from zlib import crc32

from paho.mqtt.client import MQTTMessage, topic_matches_sub

from stream_agg.sources import Notes
from stream_agg_adapters.feeds.broker import Broker

_SUM_BYTES = 4
_PAGE_BYTES = 1_024
_PAGES = 65_536 * _SUM_BYTES // _PAGE_BYTES


class Receipts:
    """For one connection. Under each of MQTT's packet numbers is a checksum of the last message stored."""

    def __init__(self, broker: Broker, notes: Notes) -> None:
        self._origin, self._notes = broker.origin, notes
        self._pages = [f"{broker.origin}/{broker.topic} receipts {page}" for page in range(_PAGES)]
        self._sums = bytearray().join(notes.get(name, bytes(_PAGE_BYTES)) for name in self._pages)
        heard = f"{broker.origin} heard "
        self._heard = [name.removeprefix(heard) for name in notes if name.startswith(heard)]
        self._now_heard = heard + broker.topic

    def new(self, messages: Iterable[MQTTMessage]) -> tuple[list[MQTTMessage], Notes]:
        """Those that are not stored yet, and the notes to store with them."""
        new, pages = [], set()
        notes: dict[str, bytes] = {}
        for message in messages:
            checksum = crc32(message.payload, 1).to_bytes(_SUM_BYTES)
            if message.retain:
                if not self._is_news(message.topic, checksum, notes):
                    continue
            elif self._now_heard not in self._notes:
                notes[self._now_heard] = b""
            if message.qos:
                at = message.mid * _SUM_BYTES
                if message.dup and self._sums[at : at + _SUM_BYTES] == checksum:
                    continue
                self._sums[at : at + _SUM_BYTES] = checksum
                pages.add(at // _PAGE_BYTES)
            new.append(message)
        for page in pages:
            notes[self._pages[page]] = bytes(self._sums[page * _PAGE_BYTES : (page + 1) * _PAGE_BYTES])
        return new, notes

    def _is_news(self, topic: str, checksum: bytes, notes: dict[str, bytes]) -> bool:
        """Retained messages come first at each subscription. Once live ones have followed, they are old."""
        name = f"{self._origin} retained {topic}"
        if any(topic_matches_sub(heard, topic) for heard in self._heard):
            return False
        if checksum == (notes.get(name) or self._notes.get(name)):
            return False
        notes[name] = checksum
        return True
