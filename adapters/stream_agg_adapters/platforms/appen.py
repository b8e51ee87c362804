"""Appen, once Figure Eight and CrowdFlower: the full report."""

from collections.abc import Iterator

from stream_agg.errors import InputError
from stream_agg_adapters.platforms.export import (
    TIME,
    Export,
    Platform,
    Row,
    Translate,
    answer_columns,
    is_true,
    required,
)
from stream_agg_adapters.platforms.responses import Choices, Response


def _lines(row: Row, columns: dict[str, str]) -> Choices:
    """Checkboxes are joined by line breaks."""
    cells = {question: row[column].splitlines() for question, column in columns.items() if row[column]}
    return {q: list(dict.fromkeys(filter(None, map(str.strip, lines)))) for q, lines in cells.items()}


def _translator(export: Export) -> Translate:
    if "_trusted_judgments" in export.columns and "_worker_id" not in export.columns:
        raise InputError("this is the aggregated report, which has no workers; download the full report")
    item, worker = export.item or "_unit_id", export.worker or "_worker_id"
    by_lower_case = {column.lower(): column for column in export.columns}
    candidates = [
        column
        for column in export.columns
        if not column.startswith(("_", "(column ")) and not column.lower().endswith(("_gold", "_gold_reason"))
    ]
    questions = {question: question for question in answer_columns(export, item, candidates)}
    gold = {q: column for q in questions if (column := by_lower_case.get(f"{q.lower()}_gold"))}

    def translate(row: Row) -> Iterator[Response | str]:
        if is_true(row.get("_tainted")):
            yield "tainted"
            return
        yield Response(
            item=required(row, item),
            worker=required(row, worker),
            answers=_lines(row, questions),
            time=row[TIME],
            id=row.get("_id") or "",
            gold=_lines(row, gold) if is_true(row.get("_golden") or "true") else {},
        )

    return translate


PLATFORM = Platform(
    name="appen",
    signatures=(("_unit_id", "_worker_id"), ("_unit_id", "_trusted_judgments")),
    columns=("_id", "_tainted", "_golden", "_started_at", "_channel", "_trust", "_missed"),
    times=("_created_at",),
    translator=_translator,
    date_order="mdy",
)
