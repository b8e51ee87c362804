"""Amazon Mechanical Turk: the batch results file."""

from collections.abc import Iterator
from typing import Any

from stream_agg_adapters.platforms.export import (
    TIME,
    Export,
    Platform,
    Row,
    Translate,
    decoded,
    is_true,
    maybe_json,
    required,
    status_of,
)
from stream_agg_adapters.platforms.responses import Response, labels_of, not_a_label

_STATUSES = ("submitted", "approved", "rejected")
_FORM = "Answer.taskAnswers"  # the whole form as JSON


def _radio_groups(export: Export, columns: list[str]) -> dict[str, tuple[str, str]]:
    """For each column that is one option of a question, such as `Answer.age.under_30`, those two names."""
    flags = {column for column in columns if column.count(".") > 1}
    for row in export.rows if flags else ():
        flags = {column for column in flags if (row[column] or "true").lower() in ("true", "false")}
    parts = {column: column.removeprefix("Answer.").rpartition(".") for column in flags}
    return {column: (question, option) for column, (question, _, option) in parts.items()}


def _unwrapped(value: Any) -> Any:
    """Amazon's classifier elements put their answer under `label` or `labels`."""
    if isinstance(value, dict) and len(value) == 1 and not value.keys().isdisjoint(("label", "labels")):
        return next(iter(value.values()))
    return value


def _translator(export: Export) -> Translate:
    columns = [column for column in export.columns if column.startswith("Answer.") and column != _FORM]
    options = _radio_groups(export, columns)

    def translate(row: Row) -> Iterator[Response | str]:
        # `Reject` is where a requester marks a row before uploading the file again.
        if status_of(row, "AssignmentStatus", _STATUSES) == "rejected" or row.get("Reject"):
            yield "rejected"
            return
        form: dict[str, Any] = {}
        for part in decoded(row, _FORM) if row.get(_FORM) else ():
            form |= part
        for column in columns:
            if (cell := row[column]) is None or cell == "{}":  # how an empty text box is written
                continue
            if column in options:
                question, option = options[column]
                form.setdefault(question, {})[option] = is_true(cell)
            else:
                question = column.removeprefix("Answer.").removesuffix(".label").removesuffix(".labels")
                value = maybe_json(cell)
                form[question] = cell.split("|") if isinstance(value, str) else value
        cells = {question: labels_of(_unwrapped(value)) for question, value in form.items()}
        yield Response(
            item=required(row, export.item or "HITId"),
            worker=required(row, export.worker or "WorkerId"),
            answers={question: labels for question, labels in cells.items() if labels is not None},
            time=row[TIME],
            id=row.get("AssignmentId") or "",
            unread=[not_a_label(question) for question, labels in cells.items() if labels is None],
        )

    return translate


PLATFORM = Platform(
    name="mturk",
    signatures=(("HITId", "WorkerId", "Answer.*"), ("WorkerId", "AssignmentStatus", "Answer.*")),
    columns=("AssignmentId", "Reject", _FORM, "Input.*"),
    times=("SubmitTime",),
    translator=_translator,
    date_order="mdy",
)
