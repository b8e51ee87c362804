"""What every platform's payload comes down to: one person's answers to the questions about one item."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from msgspec import Struct

from stream_agg.errors import InputError
from stream_agg.events import Event, Op, text

Choices = dict[str, list[str]]  # for each question, the labels chosen
Options = Mapping[str, Sequence[str]]  # for each multi-select question, all that can be chosen

NO_MULTI_SELECT: Options = MappingProxyType({})


class Response(Struct, gc=False):
    item: str
    worker: str
    answers: Choices
    time: float | None = None
    id: str = ""
    gold: Choices = {}
    unread: Sequence[str] = ()  # a reason for each part that is no label
    created: str = ""  # stays the same through edits, so it tells an edit from another server's id


def events_of(response: Response, multi_select: Options = NO_MULTI_SELECT, prefix: str = "") -> list[Event]:
    """A question is the project `prefix + question`. A multi-select is a yes/no `question:option` each.

    Answers carry the response's id. Gold carries none, or it would be taken for a repeat of the answer.
    """
    events = []
    parts: tuple[tuple[Op, Choices, str, str], ...] = (
        ("answer", response.answers, response.worker, response.id),
        ("gold", response.gold, "", ""),
    )
    for op, choices, worker, event_id in parts:
        for question, chosen in choices.items():
            if question in multi_select:
                labels = [(f"{question}:{o}", "yes" if o in chosen else "no") for o in multi_select[question]]
            elif len(chosen) > 1:
                raise InputError(
                    f"{question!r} has {len(chosen)} answers, but is not known as a multi-select"
                )
            else:
                labels = [(question, label) for label in chosen]
            for project, label in labels:
                events.append(
                    Event(op, prefix + project, response.item, worker, label, response.time, event_id)
                )
    return events


def labels_of(value: object) -> list[str] | None:
    """A JSON value as labels: itself, a list's members, or the keys that are true. None for other shapes."""
    if isinstance(value, dict):
        if not all(isinstance(ticked, bool) for ticked in value.values()):
            return None
        # A lone checkbox is a yes/no question, and unticked is an answer to it.
        value = list(value.values()) if len(value) == 1 else [key for key in value if value[key]]
    values = value if isinstance(value, list) else [value]
    if any(isinstance(member, list | dict) for member in values):
        return None
    return list(dict.fromkeys(text(v, "label") for v in values if v is not None and str(v).strip()))


def not_a_label(question: str) -> str:
    return f"answer to {question!r} that is not a label"
