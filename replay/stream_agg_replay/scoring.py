"""Watches a project's labels from outside. Truth goes no further than this file."""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np

from stream_agg.arrays import Floats, Ints, grown
from stream_agg.engine import Project
from stream_agg.engine.standings import Standings
from stream_agg.ledger.labels import Labels
from stream_agg.ledger.rows import Records
from stream_agg_replay.results import Bin

_BINS = 10
_UNSCORED = -1
_ITEM = np.dtype(
    [
        ("truth", "i4"),
        ("seen", "?"),
        ("right", "?"),
        ("confidence", "f8"),
        ("first_answer", "f8"),
        ("last_answer", "f8"),
        ("right_since", "f8"),
    ],
    align=True,
)


class Key:
    """The right labels of one project's scored items."""

    def __init__(self, truth: Mapping[str, str], declared: Sequence[str]) -> None:
        self.labels = Labels(declared)
        self.codes = dict(zip(truth, self.labels.encode(list(truth.values())).tolist(), strict=True))


class Scoreboard:
    def __init__(self, project: Project, key: Key) -> None:
        self.seen = self.right = 0
        self._project, self._key, self._standings = project, key, Standings(project)
        self._items: Records = np.zeros(0, _ITEM)  # by the ledger's codes
        self._known = 0
        self._looked_at = -np.inf

    def note_answers(self, first_row: int, arrivals: Floats) -> None:
        """Of the ledger's rows from `first_row` on."""
        ledger = self._project.ledger
        self._make_room()
        items = ledger.tables.rows["item"][first_row : ledger.n_rows]
        arrivals = arrivals[len(arrivals) - len(items) :]  # a duplicate makes no row
        np.minimum.at(self._items["first_answer"], items, arrivals)
        self._items["last_answer"][items] = arrivals

    def look(self, now: float, after_refit: bool = False) -> None:
        """A change is dated by the item's latest answer, if that came since the last look."""
        self._make_room()
        items, decisions = self._standings.refresh()
        table = self._items
        scored = (table["truth"][items] != _UNSCORED) & (table["first_answer"][items] < np.inf)
        items, decisions = items[scored], decisions[scored]
        labels = np.append(self._key.labels.encode(self._project.ledger.labels.names), _UNSCORED)
        right, was_right = labels[decisions["label"]] == table["truth"][items], table["right"][items]
        self.seen += int((~table["seen"][items]).sum())
        self.right += int(right.sum() - was_right.sum())
        mended = items[right & ~was_right]
        answered = table["last_answer"][mended]
        table["right_since"][mended] = (
            now if after_refit else np.where(answered >= self._looked_at, answered, now)
        )
        table["seen"][items], table["right"][items] = True, right
        table["confidence"][items] = decisions["confidence"]
        self._looked_at = now

    def outcome(self) -> Records:
        """One record per scored item. One that never reached the ledger is wrong."""
        seen = self._items[self._items["seen"]]
        return np.append(seen, np.zeros(len(self._key.codes) - len(seen), _ITEM))

    def _make_room(self) -> None:
        if names := self._project.ledger.items.listed(self._known):
            new = slice(self._known, self._known + len(names))
            self._items, self._known = grown(self._items, new.stop), new.stop
            self._items["truth"][new] = list(map(self._key.codes.get, names, repeat(_UNSCORED)))
            self._items["first_answer"][new] = np.inf


def calibration(outcome: Records) -> tuple[float, list[Bin]]:
    """The gap between claimed and observed, averaged over ten equal bins by their sizes, and the bins."""
    places: Ints = np.minimum((outcome["confidence"] * _BINS).astype(np.int32), _BINS - 1)
    sizes, claimed, observed = (
        np.bincount(places, weights, _BINS) for weights in (None, outcome["confidence"], outcome["right"])
    )
    bins = [
        Bin(float(claimed[n] / sizes[n]), float(observed[n] / sizes[n]), int(sizes[n]))
        for n in np.flatnonzero(sizes)
    ]
    return float(np.abs(claimed - observed).sum() / len(outcome)), bins


def times_to_right(outcome: Records) -> Floats:
    right = outcome[outcome["right"]]
    waits: Floats = right["right_since"] - right["first_answer"]
    return waits
