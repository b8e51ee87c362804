"""What a platform says about its export files, and helpers for reading their cells."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_agg.errors import InputError
from stream_agg_adapters.platforms.responses import Response

Row = dict[str, Any]  # stripped text, or None where empty; lists and objects are JSON text
Translate = Callable[[Row], Iterable[Response | str]]  # text is the reason for leaving something out

TIME = "\0time"  # where a row has its time, as Unix seconds

_ENOUGH_REPEATS = 30


@dataclass(frozen=True)
class Export:
    """The rows of every file from one platform, and what the user chose."""

    columns: Sequence[str]
    rows: Iterable[Row]  # can be gone through more than once
    item: str | None = None
    worker: str | None = None
    questions: Sequence[str] = ()


@dataclass(frozen=True)
class Platform:
    name: str  # as in --format
    signatures: Sequence[Sequence[str]]  # any one set of columns marks an export; "x*" is a prefix
    columns: Sequence[str]  # others that it reads, so that they are found in any letter case
    times: Sequence[str]  # the first of these that a file has
    translator: Callable[[Export], Translate]
    date_order: str | None = None


def required(row: Row, column: str) -> str:
    if (value := row.get(column)) is None:
        raise InputError(f"{column} is missing")
    return str(value)


def is_true(cell: str | None) -> bool:
    return cell is not None and cell.lower() in ("true", "t", "1", "yes")


def status_of(row: Row, column: str, known: Sequence[str]) -> str:
    """In lower case. An empty one is the first of those known."""
    status = str(row.get(column) or known[0])
    if status.lower() not in known:
        raise InputError(f"{column} {status[:40]!r} is not one of {', '.join(known)}")
    return status.lower()


def decoded(row: Row, column: str) -> Any:
    try:
        return msgspec.json.decode(required(row, column))
    except (msgspec.DecodeError, RecursionError):
        raise InputError(f"{column} is not valid JSON; was the cell cut short?") from None


def maybe_json(cell: str) -> Any:
    """A list or object where the cell holds one, else its text."""
    try:
        return msgspec.json.decode(cell) if cell[0] in "[{" else cell
    except (msgspec.DecodeError, RecursionError):
        return cell


def answer_columns(
    export: Export, item: str, candidates: Sequence[str], known: Iterable[str] = ()
) -> list[str]:
    """Tell answers from a task's inputs where the header does not: only answers differ within an item."""
    candidates = [column for column in candidates if column not in (item, export.worker)]
    if export.questions:
        return [column for column in candidates if column in export.questions]
    firsts: dict[str, Row] = {}
    differences: Counter[str] = Counter()
    repeats = 0
    for row in export.rows:
        first = firsts.setdefault(row[item], row)
        if first is not row:
            repeats += 1
            differences.update(column for column in candidates if row[column] != first[column])
    answers = {*known, *differences}
    values = {column: {row[column] for row in firsts.values()} for column in candidates}
    filled = [column for column in candidates if column in answers or values[column] - {None}]
    if repeats < _ENOUGH_REPEATS:
        # A column that never differs may be a question on which the few who met agreed.
        others = (values[column] for column in filled if column not in answers)
        doubtful = any(None in seen or len(seen) < len(firsts) for seen in others)
    else:
        doubtful = max(differences.values(), default=0) < 2  # a single difference may be an edited input
    if len(filled) <= 1:
        return filled
    if doubtful or not answers:
        raise InputError(
            "nothing says which columns are answers; choose one, or several joined by commas, "
            f"with --label among {', '.join(map(repr, filled))}"
        )
    return [column for column in filled if column in answers]
