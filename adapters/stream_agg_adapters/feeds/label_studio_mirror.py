"""What we know of one Label Studio project, and the events that each new fact about it calls for.

Webhooks and polls both report here, in any order. The later `updated_at` wins, and a deletion is final.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_agg.errors import InputError
from stream_agg.events import Event
from stream_agg.sources import Sink, gold_note
from stream_agg_adapters.feeds.hooks import expecting
from stream_agg_adapters.feeds.questions import translate
from stream_agg_adapters.platforms.label_studio import response_of
from stream_agg_adapters.platforms.responses import Options


class _Known(NamedTuple):
    task: str
    time: float
    projects: frozenset[str]  # those in which it has an answer


@dataclass
class Changes:
    events: list[Event] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    notes: dict[str, bytes] = field(default_factory=dict)
    tasks: set[str] = field(default_factory=set)  # whose ground truth may have moved


class Mirror:
    """An answer's id is `scope`, its task and its annotation, so a restart rebuilds this from the answers."""

    def __init__(
        self, sink: Sink, scope: str, prefix: str, multi_select: Options, questions: Collection[str]
    ) -> None:
        self._sink, self._scope, self._translation = sink, scope, (multi_select, prefix, questions)
        self._known: dict[str, _Known] = {}
        self._on_task: defaultdict[str, set[str]] = defaultdict(set)
        self._truths: dict[str, dict[str, tuple[float, dict[str, str]]]] = {}  # by task and annotation
        self._deleted: set[str] = set()
        self._unreadable: set[str] = set()
        self._sets: dict[frozenset[str], frozenset[str]] = {}  # one copy of each
        self._changes = Changes()
        self.projects: set[str] = set()
        for project in sink.projects():
            for answer, time in sink.held(project).items():
                if answer.startswith(f"{scope} "):
                    _, task, number = answer.split(" ")
                    known = self._known.get(number, _Known(task, time, frozenset()))
                    self._remember(number, task, min(time, known.time), known.projects | {project})
        self.doubted = set(self._known)  # not seen where they should be, but not yet shown to be deleted
        self.listed: set[str] = set()  # tasks

    def see(self, annotation: Mapping[str, Any], is_current: bool = False) -> None:
        """`is_current`: no later news of its task has come. Only then can it undo a mark of ground truth
        without a later time, as happens when another annotation gets the mark."""
        number = str(annotation.get("id"))
        self.doubted.discard(number)
        try:
            with expecting(f"annotation {number[:20]}"):
                response = response_of(annotation)
                task, time = str(int(response.item)), response.time
                if time is None or not response.id.isdecimal():
                    raise InputError("id or updated_at is missing")
        except InputError as error:
            if number not in self._unreadable:
                self._unreadable.add(number)
                self._changes.reasons.append(str(error))
            return
        known = self._known.get(number)
        is_new = not known or time > known.time
        if number in self._deleted or (known and time < known.time):
            return
        response.id = self._id(task, number)
        events, reasons = translate(response, *self._translation)
        answers = {event.project: event for event in events if event.op == "answer"}
        had = known.projects if known else frozenset()
        self._changes.events += [event for project, event in answers.items() if is_new or project not in had]
        if is_new:
            self._changes.events += [
                Event("withdraw", p, time=time, id=response.id) for p in had - set(answers)
            ]
            self._changes.reasons += reasons
        self._remember(number, task, time, frozenset(answers) if is_new else had.union(answers))
        if is_new or is_current:
            gold = {event.project: event.label for event in events if event.op == "gold"}
            self._mark(task, number, time, gold if annotation.get("ground_truth") else None, not is_current)

    def see_task(self, task: str, annotations: Iterable[Mapping[str, Any]], is_current: bool) -> None:
        self.listed.add(task)
        self._changes.tasks.add(task)
        self.doubted.update(self._on_task.get(task, ()))
        for annotation in annotations:
            self.see(annotation, is_current)

    def doubt_unlisted(self) -> None:
        for task in self._on_task.keys() - self.listed:
            self.doubted |= self._on_task[task]

    def delete(self, number: str) -> None:
        self._deleted.add(number)
        self.doubted.discard(number)
        if known := self._known.pop(number, None):
            self._changes.events += [
                Event("withdraw", p, id=self._id(known.task, number)) for p in known.projects
            ]
            self._on_task[known.task].discard(number)
            self._mark(known.task, number, known.time, None, False)

    def delete_task(self, task: str) -> None:
        self.listed.discard(task)
        for number in list(self._on_task.get(task, ())):
            self.delete(number)

    def take_changes(self) -> Changes:
        """They must be stored before any more are taken, or this mirror must be dropped."""
        changes, self._changes = self._changes, Changes()
        for task in changes.tasks:
            if self.doubted.isdisjoint(self._on_task.get(task, ())):
                self._settle_gold(task, changes)
        return changes

    def _id(self, task: str, number: str) -> str:
        return f"{self._scope} {task} {number}"

    def _remember(self, number: str, task: str, time: float, projects: frozenset[str]) -> None:
        self._known[number] = _Known(task, time, self._sets.setdefault(projects, projects))
        self._on_task[task].add(number)
        self.projects |= projects

    def _mark(self, task: str, number: str, time: float, gold: dict[str, str] | None, ousts: bool) -> None:
        truths = self._truths.pop(task, {})
        truths.pop(number, None)
        if gold is not None:
            truths = {n: truth for n, truth in truths.items() if not ousts or truth[0] > time}
            truths[number] = time, gold
        if truths:
            self._truths[task] = truths
        self._changes.tasks.add(task)

    def _settle_gold(self, task: str, changes: Changes) -> None:
        """Gold that has no note of ours was set some other way, and is left alone."""
        truths = self._truths.get(task)
        wanted = max(truths.values(), key=lambda truth: truth[0])[1] if truths else {}
        for project in self.projects:
            note, label = gold_note(project, task), wanted.get(project)
            ours = self._sink.notes.get(note)
            if ours == (label and label.encode()) or (not ours and self._sink.gold(project, task)):
                continue
            if ours:
                changes.events.append(Event("ungold", project, task))
            if label:
                changes.events.append(Event("gold", project, task, label=label))
                changes.notes[note] = label.encode()
