"""Label Studio: annotations from its webhooks, its API, and its JSON, JSON-MIN and CSV exports."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from stream_agg.errors import InputError
from stream_agg.events import seconds, text
from stream_agg_adapters.platforms.export import (
    TIME,
    Export,
    Platform,
    Row,
    Translate,
    answer_columns,
    decoded,
    maybe_json,
    required,
)
from stream_agg_adapters.platforms.responses import (
    Choices,
    Options,
    Response,
    labels_of,
    not_a_label,
)

_OWN_COLUMNS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_REGION = {"start", "end", "x", "y", "points", "rle", "ranges", "sequence"}


def multi_select_of(label_config: str) -> Options:
    """The options of each question in a labelling interface that takes several choices."""
    try:
        controls = ElementTree.fromstring(label_config.strip() or "<View/>").iter("Choices")
    except ElementTree.ParseError as error:
        raise InputError(f"the labelling interface is not XML: {error}") from None
    options = {
        control.get("name", ""): [
            (c.get("alias") or c.get("value", "")).strip() for c in control.iter("Choice")
        ]
        for control in controls
        if control.get("choice") == "multiple"
    }
    return {question: labels for question, labels in options.items() if labels}  # none if tasks bring them


def response_of(annotation: Mapping[str, Any]) -> Response:
    answers: Choices = {}
    unread = []
    for entry in () if annotation.get("was_cancelled") else annotation.get("result") or ():
        if question := entry.get("from_name"):  # relations have none
            if (labels := _labels(entry.get("value"))) is None:
                unread.append(not_a_label(question))
            else:
                answers[question] = list(dict.fromkeys(answers.get(question, []) + labels))
    worker = annotation.get("completed_by")
    time = annotation.get("updated_at") or annotation.get("created_at")
    return Response(
        item=text(annotation.get("task"), "task"),
        worker=text(worker.get("id") if isinstance(worker, dict) else worker, "completed_by"),
        answers=answers,
        time=None if time is None else seconds(time),
        id="" if annotation.get("id") is None else text(annotation["id"], "id"),
        gold=dict(answers) if annotation.get("ground_truth") else {},
        unread=unread,
        created=str(annotation.get("created_at") or ""),
    )


def _labels(value: Any) -> list[str] | None:
    """The labels in a result's `value`. None for typed text, and for anything about a region of the item."""
    if not isinstance(value, dict) or not _REGION.isdisjoint(value):
        return None
    if "taxonomy" in value:
        return [" > ".join(text(node, "taxonomy") for node in path) for path in value["taxonomy"]]
    kind = next((kind for kind in ("choices", "rating", "number", "selected") if kind in value), None)
    return labels_of(value[kind]) if kind else None


def _translator(export: Export) -> Translate:
    return _flat_translator(export) if "annotation_id" in export.columns else _task_translator(export)


def _task_translator(export: Export) -> Translate:
    if export.worker:
        raise InputError("--worker does not apply to Label Studio's JSON, where the worker is completed_by")
    key = "annotations" if "annotations" in export.columns else "completions"

    def translate(task: Row) -> Iterator[Response | str]:
        fields = task | (decoded(task, "data") if export.item else {})
        item = text(fields.get(export.item or "id"), export.item or "id")
        annotations = decoded(task, key) if task[key] else []
        for annotation in annotations:
            yield "skipped" if annotation.get("was_cancelled") else response_of(annotation | {"task": item})
        yield from ["draft"] * len(decoded(task, "drafts") if task.get("drafts") else ())
        if not annotations:
            yield "task with no annotation"

    return translate


def _flat_translator(export: Export) -> Translate:
    item, worker = export.item or "id", export.worker or "annotator"
    candidates = [column for column in export.columns if column not in _OWN_COLUMNS]
    # Only an answer is written as a choice list, a rating or a taxonomy.
    shaped = (
        c for row in export.rows for c in candidates if row[c] and row[c][0] in "[{" and _shaped(row[c])
    )
    questions = answer_columns(export, item, candidates, shaped)

    def translate(row: Row) -> Iterator[Response | str]:
        if row["annotation_id"] is None and row.get("annotator") is None:
            yield "task with no annotation"
            return
        cells = {question: _flat_labels(row[question]) for question in questions if row[question]}
        yield Response(
            item=required(row, item),
            worker=required(row, worker),
            answers={question: labels for question, labels in cells.items() if labels is not None},
            time=row[TIME],
            id=row["annotation_id"] or "",
            unread=[not_a_label(question) for question, labels in cells.items() if labels is None],
            created=row.get("created_at") or "",
        )

    return translate


def _shaped(cell: str) -> bool:
    return not isinstance(maybe_json(cell), str) and bool(_flat_labels(cell))


def _flat_labels(cell: str) -> list[str] | None:
    value = maybe_json(cell)
    if isinstance(value, str):
        return [value]
    return _labels(value[0] if isinstance(value, list) and len(value) == 1 else value)


PLATFORM = Platform(
    name="label-studio",
    signatures=(
        ("id", "data", "annotations"),
        ("id", "data", "completions"),
        ("id", "annotator", "annotation_id", "lead_time"),
    ),
    columns=(*_OWN_COLUMNS, "drafts"),
    times=("updated_at", "created_at"),
    translator=_translator,
)
