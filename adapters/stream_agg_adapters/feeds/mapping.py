"""Any JSON, turned into lines of the protocol by naming where each field is."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from stream_agg import wire
from stream_agg.errors import InputError
from stream_agg.events import text

Field = Literal["item", "worker", "label", "time", "id", "project"]


class FieldMapping(msgspec.Struct, forbid_unknown_fields=True):
    """A path is keys and list positions joined by dots. Under `each`, one that starts with `$.` is read
    from the whole message."""

    fields: dict[Field, str] = {}
    each: str | None = None
    where: dict[str, str | int | bool] = {}

    def __post_init__(self) -> None:
        if missing := [name for name in ("item", "worker", "label") if name not in self.fields]:
            raise ValueError(f"fields needs a path for {' and '.join(missing)}")


class Lines:
    """Splits messages into lines, through a mapping if there is one."""

    def __init__(self, mapping: FieldMapping | None, report: dict[str, Any]) -> None:
        self._mapping, self._report = mapping, report
        if mapping and mapping.where:
            report["filtered_out"] = 0

    def of(self, message: bytes) -> Sequence[bytes]:
        lines = wire.split_message(message)
        if not self._mapping:
            return lines
        return [mapped for line in lines if line.strip() for mapped in self._mapped(line, self._mapping)]

    def _mapped(self, line: bytes, mapping: FieldMapping) -> Iterator[bytes]:
        """Only mapped fields get any further, so a kept rejection cannot show a secret from another."""
        try:
            whole = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            yield _refused("the message is not valid JSON")
            return
        records = _at(mapping.each, whole, whole) if mapping.each else [whole]
        is_list = isinstance(records, list)
        # A message of another kind has no such list, and is told by the conditions on the whole of it.
        where = [(path, want) for path, want in mapping.where.items() if is_list or path.startswith("$.")]
        for record in records if is_list else [None]:
            if not all(_matches(_at(path, record, whole), want) for path, want in where):
                self._report["filtered_out"] += 1
            elif not is_list:
                yield _refused(f"the message has no list at {mapping.each}")
            else:
                found = {name: _at(path, record, whole) for name, path in mapping.fields.items()}
                yield msgspec.json.encode(found)


def _refused(reason: str) -> bytes:
    return msgspec.json.encode({"op": wire.BAD, "label": reason})


def _matches(value: object, wanted: object) -> bool:
    try:
        return text(value, "value") == text(wanted, "value")
    except InputError:
        return False


def _at(path: str, record: Any, whole: Any) -> Any:
    value = whole if path.startswith("$.") else record
    path = path.removeprefix("$.")
    if isinstance(value, dict) and path in value:  # a key may hold dots itself
        return value[path]
    for key in path.split("."):
        if isinstance(value, list):
            value = value[int(key)] if key.isdecimal() and int(key) < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value
