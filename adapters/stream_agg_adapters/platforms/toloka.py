"""Toloka: the assignments file of a pool."""

from collections.abc import Iterator

from stream_agg.errors import InputError
from stream_agg_adapters.platforms.export import (
    TIME,
    Export,
    Platform,
    Row,
    Translate,
    maybe_json,
    required,
    status_of,
)
from stream_agg_adapters.platforms.responses import Response, labels_of, not_a_label

_ANSWERED = ("submitted", "approved", "accepted")
_UNANSWERED = ("rejected", "expired", "skipped", "active")
_TASK, _PAGE = "ASSIGNMENT:task_id", "ASSIGNMENT:assignment_id"


def _translator(export: Export) -> Translate:
    def fields(prefix: str) -> dict[str, str]:
        return {column.removeprefix(prefix): column for column in export.columns if column.startswith(prefix)}

    inputs, outputs, golden = fields("INPUT:"), fields("OUTPUT:"), fields("GOLDEN:")
    item_column = export.item or (_TASK if _TASK in export.columns else None)
    if not (item_column or inputs):
        raise InputError(f"there is neither {_TASK} nor an INPUT: column; name the item's column with --item")

    def cells(row: Row, columns: dict[str, str]) -> dict[str, list[str] | None]:
        return {question: labels_of(maybe_json(row[c])) for question, c in columns.items() if row[c]}

    def translate(row: Row) -> Iterator[Response | str]:
        if (status := status_of(row, "ASSIGNMENT:status", _ANSWERED + _UNANSWERED)) in _UNANSWERED:
            yield status
            return
        if item_column:
            item = required(row, item_column)
        elif not (item := " | ".join(row[column] or "" for column in inputs.values())).strip(" |"):
            raise InputError("every INPUT: cell is empty")
        answers = cells(row, outputs)
        yield Response(
            item=item.strip(),
            worker=required(row, export.worker or "ASSIGNMENT:worker_id"),
            answers={question: labels for question, labels in answers.items() if labels is not None},
            time=row[TIME],
            id=f"{row[_PAGE]}/{row[_TASK]}"
            if row.get(_PAGE) and row.get(_TASK)
            else "",  # a page has many tasks
            gold={question: labels for question, labels in cells(row, golden).items() if labels},
            unread=[not_a_label(question) for question, labels in answers.items() if labels is None],
        )

    return translate


PLATFORM = Platform(
    name="toloka",
    signatures=(("ASSIGNMENT:worker_id", "OUTPUT:*"),),
    columns=(_TASK, _PAGE, "ASSIGNMENT:status", "INPUT:*", "GOLDEN:*"),
    times=("ASSIGNMENT:submitted", "ASSIGNMENT:started"),
    translator=_translator,
)
