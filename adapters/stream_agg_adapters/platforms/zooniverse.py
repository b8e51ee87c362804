"""Zooniverse: classifications as Caesar posts them, and as the classification export has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from stream_agg.errors import InputError
from stream_agg.events import seconds, text
from stream_agg_adapters.platforms.export import (
    TIME,
    Export,
    Platform,
    Row,
    Translate,
    decoded,
    is_true,
    required,
)
from stream_agg_adapters.platforms.responses import (
    Choices,
    Response,
    labels_of,
    not_a_label,
)

Task = Mapping[str, Any]

_LOOKUP_FAILED = "unknown answer label"


def response_of(
    classification: Mapping[str, Any], answer_texts: Mapping[str, Sequence[str]] | None = None
) -> Response:
    annotations = classification.get("annotations") or {}
    tasks = _flattened(chain(*annotations.values()) if isinstance(annotations, dict) else annotations)
    picked = (task for task in tasks if not isinstance(task.get("value"), str))  # here, text was typed
    answers, unread = _answers((text(task.get("task"), "task"), task) for task in picked)
    for question, texts in (answer_texts or {}).items():
        if question in answers:
            by_index = {str(index): label for index, label in enumerate(texts)}
            if unknown := [index for index in answers[question] if index not in by_index]:
                raise InputError(f"{question} has the answer {unknown[0]!r}, but {len(texts)} answer texts")
            answers[question] = [by_index[index] for index in answers[question]]
    number = text(classification.get("id"), "id")
    user, time = classification.get("user_id"), classification.get("created_at")
    return Response(
        item=text(classification.get("subject_id"), "subject_id"),
        worker=_anonymous(number) if user is None else text(user, "user_id"),
        answers=answers,
        time=None if time is None else seconds(time),
        id=number,
        unread=unread,
    )


def response_of_extract(
    extract: Mapping[str, Any], answer_texts: Mapping[str, Sequence[str]] | None = None
) -> Response:
    """An extract of Caesar's question or survey extractor. The extractor's key names the question."""
    data = extract["data"] or {}
    counted = list(data) if all(type(count) is int and count == 1 for count in data.values()) else None
    task = {"task": extract["extractor_key"], "value": counted}
    classification = {"id": extract["classification_id"], "created_at": extract.get("classification_at")}
    return response_of({**extract, **classification, "annotations": [task]}, answer_texts)


def _anonymous(classification_id: str) -> str:
    """With nothing to tell anonymous people apart, each classification is by someone new."""
    return f"not-logged-in-{classification_id}"


def _flattened(tasks: Iterable[Task]) -> Iterator[Task]:
    """A combo task holds other tasks as its value."""
    for task in tasks:
        value = task.get("value")
        if isinstance(value, list) and value and all(isinstance(v, dict) and "task" in v for v in value):
            yield from _flattened(value)
        else:
            yield task


def _answers(tasks: Iterable[tuple[str, Task]]) -> tuple[Choices, list[str]]:
    answers, unread = {}, []
    for question, task in tasks:
        value = task.get("value")
        if (
            isinstance(value, list)
            and len(value) == 1
            and isinstance(value[0], dict)
            and "option" in value[0]
        ):
            value = value[0].get("label", value[0].get("value"))  # a dropdown
        elif isinstance(value, list):
            value = [v.get("choice", v) if isinstance(v, dict) else v for v in value]  # perhaps a survey
        if (labels := labels_of(value)) is None or _LOOKUP_FAILED in labels:
            unread.append(not_a_label(question))
        elif value is not None:
            answers[question] = labels
    return answers, unread


def _wording(row: Row, task: Task) -> tuple[str, str, str]:
    return text(task.get("task"), "task"), row.get("workflow_id") or "", str(task.get("task_label") or "")


def _question_names(rows: Iterable[Row]) -> dict[tuple[str, str, str], str]:
    """A task key names a question, with its workflow and first version where the key has several meanings."""
    meanings: dict[str, dict[tuple[str, str, str], str]] = {}
    for row in rows:
        try:
            for task in _flattened(decoded(row, "annotations")):
                wording = _wording(row, task)
                meanings.setdefault(wording[0], {}).setdefault(wording, row.get("workflow_version") or "")
        except (InputError, AttributeError, TypeError):
            continue  # translating the row names its place
    names = {}
    for key, versions in meanings.items():
        workflows = [workflow for _, workflow, _ in versions]
        for wording, version in versions.items():
            name = key if len(versions) == 1 else f"{key}@{wording[1]}"
            names[wording] = name if workflows.count(wording[1]) == 1 else f"{name}v{version}"
    return names


def _translator(export: Export) -> Translate:
    names = _question_names(export.rows)

    def translate(row: Row) -> Iterator[Response | str]:
        tasks = list(_flattened(decoded(row, "annotations")))
        wordings = [_wording(row, task) for task in tasks]
        answers, unread = _answers(zip(map(names.__getitem__, wordings), tasks, strict=True))
        number = required(row, "classification_id")
        worker = row.get(export.worker or "user_name")
        is_nameless = worker in (None, "not-logged-in", "not-logged-in-") or (
            worker == "NA" and export.worker == "user_id"  # as R saves a blank
        )
        yield Response(
            item=required(row, export.item or "subject_ids"),
            worker=_anonymous(number) if is_nameless else str(worker),
            answers=answers,
            time=row[TIME],
            id=number,
            gold=dict(answers) if is_true(row.get("gold_standard")) else {},
            unread=unread,
        )

    return translate


PLATFORM = Platform(
    name="zooniverse",
    signatures=(("classification_id", "user_name", "annotations", "subject_ids"),),
    columns=("user_id", "workflow_id", "workflow_version", "gold_standard"),
    times=("created_at",),
    translator=_translator,
)
