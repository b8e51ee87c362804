"""The votes of some items, packed for a method to read."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, kernel, prefetch
from stream_agg.ledger.rows import Records

_CHAINS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Votes:
    """Sparse and sorted by item: item `i` has the votes `starts[i]:starts[i + 1]`, oldest first."""

    starts: Ints
    workers: Ints  # per vote, in range(n_workers)
    labels: Ints  # per vote, in range(n_labels)
    rows: Ints  # per vote, its row in the ledger, which is its place in order of arrival
    gold: Ints  # per item, its gold label or -1
    item_codes: Ints  # per item, its code in the ledger
    worker_codes: Ints  # per worker, the same
    n_labels: int

    @property
    def n_items(self) -> int:
        return len(self.gold)

    @property
    def n_workers(self) -> int:
        return len(self.worker_codes)

    @property
    def items(self) -> Ints:
        """Per vote, its item."""
        return np.repeat(np.arange(self.n_items, dtype=np.int32), np.diff(self.starts))

    def where(self, chosen: Flags) -> "Votes":
        """Only the chosen votes. Items and workers keep their numbers, even if none of theirs is left."""
        starts = np.append(0, np.cumsum(chosen))[self.starts].astype(np.int32)
        return replace(
            self,
            starts=starts,
            workers=self.workers[chosen],
            labels=self.labels[chosen],
            rows=self.rows[chosen],
        )

    def split(self, parts: int) -> list["Votes"]:
        """Shards of whole items with about as many votes each, which number their workers alike."""
        cuts = np.searchsorted(self.starts, np.arange(parts) * len(self.rows) // parts).tolist()
        return [self._shard(first, stop) for first, stop in pairwise([*cuts, self.n_items])]

    def _shard(self, first: int, stop: int) -> "Votes":
        votes = slice(self.starts[first], self.starts[stop])
        return replace(
            self,
            starts=self.starts[first : stop + 1] - self.starts[first],
            workers=self.workers[votes],
            labels=self.labels[votes],
            rows=self.rows[votes],
            gold=self.gold[first:stop],
            item_codes=self.item_codes[first:stop],
        )


@dataclass(frozen=True, slots=True)
class Window:
    """The ledger at one moment, safe to read from another thread, and the part of it that is recent."""

    rows: Records
    times: Floats  # per row; NaN where the answer gave none
    live: Flags
    items: Records
    n_workers: int
    n_labels: int
    first_row: int = 1
    regolded: tuple[Ints, ...] = ()  # items whose gold changed since `first_row`

    def recent_items(self) -> Ints:
        """The items with votes that were touched since `first_row`."""
        recent = self.items["newest"] >= self.first_row
        for items in self.regolded:
            recent[items] = True
        return np.flatnonzero(recent & (self.items["answers"] > 0)).astype(np.int32)

    def votes(self, items: Ints | None = None) -> Votes:
        """Every vote of the given items, by default of the recent ones."""
        if items is None:
            items = self.recent_items()
        chosen = self.items.take(items)
        starts = np.zeros(len(items) + 1, np.int32)
        np.cumsum(chosen["answers"], out=starts[1:])
        workers, labels, rows = np.empty((3, starts[-1]), np.int32)
        _gather(self.rows, self.live, chosen["newest"].copy(), starts[1:].copy(), workers, labels, rows)
        codes = np.empty(min(self.n_workers, len(rows)), np.int32)
        met = _renumber(workers, np.zeros(self.n_workers, np.int32), codes)
        return Votes(starts, workers, labels, rows, chosen["gold"].copy(), items, codes[:met], self.n_labels)


@kernel
def _gather(
    rows: Records, live: Flags, cursors: Ints, ends: Ints, workers: Ints, labels: Ints, found: Ints
) -> None:
    """Walks many item chains in step, so that their cache misses overlap."""
    for first in range(0, len(cursors), _CHAINS_AT_ONCE):
        for item in range(first + _CHAINS_AT_ONCE, min(first + 2 * _CHAINS_AT_ONCE, len(cursors))):
            prefetch(rows, cursors[item])
        walking = True
        while walking:
            walking = False
            for item in range(first, min(first + _CHAINS_AT_ONCE, len(cursors))):
                row = cursors[item]
                if row:
                    walking = True
                    cursors[item] = rows[row]["earlier_on_item"]
                    prefetch(rows, cursors[item])
                    prefetch(live, cursors[item])
                    if live[row]:
                        ends[item] -= 1
                        vote = ends[item]
                        workers[vote], labels[vote], found[vote] = (
                            rows[row]["worker"],
                            rows[row]["label"],
                            row,
                        )


@kernel
def _renumber(workers: Ints, places: Ints, codes: Ints) -> int:
    """Number only the workers who appear, so that a fit costs nothing for the others."""
    met = 0
    for vote in range(len(workers)):
        code = workers[vote]
        if not places[code]:
            codes[met] = code
            met += 1
            places[code] = met
        workers[vote] = places[code] - 1
    return met
