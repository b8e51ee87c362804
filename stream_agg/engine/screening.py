"""Finds the events that must be refused, before anything is stored or applied."""

from collections.abc import Mapping

from stream_agg.engine.settings import Settings
from stream_agg.events import Batch, Rejection
from stream_agg.ledger import Ledger
from stream_agg.ledger.columns import distinct, values
from stream_agg.ledger.labels import Labels
from stream_agg.limits import MAX_PROJECTS


class Screen:
    """For one group of batches that will be applied together. It remembers what it has let through, and
    changes no ledger, so a group that then fails to be stored leaves no trace."""

    def __init__(self, settings: Settings, ledgers: Mapping[str, Ledger]) -> None:
        self._settings = settings
        self._ledgers = ledgers
        self._new_projects: dict[str, Labels] = {}
        self._new_labels: dict[str, dict[str, str]] = {}

    @property
    def brings_news(self) -> bool:
        return bool(self._new_projects) or any(self._new_labels.values())

    def rejections(self, batch: Batch) -> list[Rejection]:
        if batch.project in self._ledgers:
            labels = self._ledgers[batch.project].labels
        elif batch.project in self._new_projects:
            labels = self._new_projects[batch.project]
        elif len(self._ledgers) + len(self._new_projects) < MAX_PROJECTS:
            labels = self._new_projects[batch.project] = Labels(self._settings.labels_of(batch.project))
        else:
            reason = f"project {batch.project!r} is past the limit of {MAX_PROJECTS:,} projects"
            return [Rejection(position, reason) for position in range(len(batch))]
        if not labels.declared and labels.codes.keys() >= values(batch.labels):
            return []
        admitted = self._new_labels.setdefault(batch.project, {})
        reasons = {
            label: why for label in distinct(batch.labels) if (why := labels.objection(label, admitted))
        }
        if not reasons:
            return []
        return [
            Rejection(position, reasons[label])
            for position, label in enumerate(batch.labels)
            if label in reasons
        ]
