"""`adaptive` on a stream."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, padded
from stream_agg.ledger import Ledger, Votes, Window
from stream_agg.ledger.rows import Records, Tables
from stream_agg.methods.adaptive import drift, online
from stream_agg.methods.adaptive.crowd import blank_sums
from stream_agg.methods.adaptive.model import SCRATCH_ROWS, Singles
from stream_agg.methods.contract import Drift, Fitter, Params, Tracker, weights_alone

if TYPE_CHECKING:
    from stream_agg.methods.adaptive.method import Adaptive

_DRIFT_HISTORY = 2_000  # a suspect's latest answers that ADWIN reads


class _State(NamedTuple):
    """`records` is always the sum of the `shares` of the items that each record's counted rows are on."""

    counted: Flags
    verdicts: drift.Verdicts
    items: Records
    shares: Singles
    probabilities: Singles
    workers: Records
    lineage: Records
    screens: Records
    records: Singles


class _Refit(NamedTuple):
    window: Window
    n_drifts: int  # known when the window was frozen
    items: Ints
    probabilities: Singles
    shares: Singles  # of every item: one outside the window no longer vouches for anyone
    params: Params


class AdaptiveTracker(Tracker):
    """An answer scores its item again and updates its voters' records. Refits carry what was learned about
    workers back to their earlier items, and learn what the crowd shares."""

    refits = True

    def __init__(self, ledger: Ledger, method: "Adaptive") -> None:
        self._ledger = ledger
        self._method = method
        records, self._shared = method.blank(1, 2)
        self._state = _State(
            counted=np.zeros(0, np.bool_),
            verdicts=np.zeros(0, np.int8),
            items=np.zeros(0, online.ITEM),
            shares=np.zeros((0, 2), np.float32),
            probabilities=np.zeros((0, 2), np.float32),
            workers=np.zeros(0, online.WORKER),
            lineage=np.zeros(1, online.LINEAGE),
            screens=np.zeros(1, drift.SCREEN),
            records=records,
        )
        self._drifts: list[Drift] = []
        self._drift_records: list[int] = []  # the record that each drift started
        self._laid_out: tuple[Tables | None, int] = None, 0
        self._arguments: tuple[Any, ...] = ()

    def apply(self, changes: Ints) -> None:
        self._make_room()
        while len(changes):
            done, suspects = online.follow(changes, True, self._method.drift, *self._arguments)
            if not suspects:
                return
            for worker in self._arguments[-1][online.SUSPECTS, :suspects].tolist():
                self._examine(worker)
            changes = changes[done:]

    def probabilities(self, items: Ints) -> Floats:
        self._make_room()
        return self._state.probabilities.take(items, 0)[:, : self._laid_out[1]].astype(np.float64)

    def weights(self, votes: Votes) -> Floats:
        self._make_room()
        owners = self._records_of(votes.rows)
        records, alone = self._state.records[owners], np.arange(len(owners), dtype=np.int32)
        online.credit_rows(-votes.rows, self._ledger.tables.rows, alone, self._state.shares, records)
        shared = self._method.without_context(self._shared)
        votes = replace(votes, workers=alone, worker_codes=owners, n_labels=records.shape[2])
        return weights_alone(votes, lambda singles: self._method.score(singles, Params(records, shared)))

    def drifts(self) -> list[Drift]:
        return self._drifts

    def prepare(self, window: Window) -> Callable[[Fitter], _Refit]:
        self._make_room()
        method, drifts = self._method, self._drifts.copy()
        first_records, later_records = self._state.workers["first_record"].copy(), self._drift_records.copy()
        shares, records = (
            np.zeros(old.shape, old.dtype) for old in (self._state.shares, self._state.records)
        )

        def refit(fit: Fitter) -> _Refit:
            votes = window.votes()
            owners = np.append(first_records[votes.worker_codes], np.array(later_records, np.int32))
            if not votes.n_items:
                nothing = Params(records, method.blank(0, votes.n_labels).shared)
                return _Refit(window, len(drifts), votes.item_codes, shares[:0], shares, nothing)
            votes = drift.split_records(votes, drifts)
            scored, params = fit(method, votes, None)
            shared = params.shared
            del params  # with many labels the records are large
            credited = method.resume(votes, scored, shared)
            shares[votes.item_codes], records[owners] = credited.probabilities, credited.sums.workers
            return _Refit(window, len(drifts), votes.item_codes, scored, shares, Params(records, shared))

        return refit

    def install(self, result: _Refit) -> None:
        self._state = self._state._replace(shares=result.shares, records=result.params.workers)
        self._shared = result.params.shared
        self._lay_out()
        state, tables, frozen = self._state, self._ledger.tables, result.window
        state.probabilities[result.items] = padded(
            result.probabilities, state.shares[: len(result.items)].shape
        )
        tables.unsettled[result.items] = True

        # The fit knows neither the drifts nor the changes that came while it ran.
        was_counted = padded(frozen.live, (self._ledger.n_rows,))
        changed = np.flatnonzero(was_counted != state.counted[: len(was_counted)]).astype(np.int32)
        regolded = np.flatnonzero(frozen.items["gold"] != tables.items["gold"][: len(frozen.items)])
        touched = [changed, state.items["newest"][regolded]]
        for found, record in list(zip(self._drifts, self._drift_records, strict=True))[result.n_drifts :]:
            touched.append(self._hand_over(found, record, was_counted))
        if len(changed):
            self._credit(np.where(state.counted[changed], changed, -changed), self._records_of(changed))
        self._score_again(np.concatenate(touched))

    def state(self) -> dict[str, Any]:
        self._make_room()
        rows, items = self._ledger.n_rows, len(self._ledger.items)
        used = (rows, rows, items, items, items, len(self._ledger.workers), *[self._n_records] * 3)
        return {
            "arrays": [array[:size].copy() for array, size in zip(self._state, used, strict=True)],
            "shared": self._shared.copy(),
            "drifts": [list(found) for found in self._drifts],
            "drift_records": self._drift_records.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        arrays = zip(state["arrays"], self._state, strict=True)
        self._state = _State(*(saved.astype(blank.dtype, copy=False) for saved, blank in arrays))
        self._shared, self._drift_records = state["shared"], list(state["drift_records"])
        self._drifts = [Drift(*found) for found in state["drifts"]]
        self._laid_out = None, 0

    @property
    def _n_records(self) -> int:
        return 1 + int(self._state.lineage["since"][0])

    def _examine(self, worker: int) -> None:
        """If the suspect did get worse, their answers since then become a record of their own."""
        earlier = int(self._state.workers["record"][worker])
        rows = self._latest_rows(worker, int(self._state.lineage["since"][earlier]), _DRIFT_HISTORY)
        rows = rows[self._state.verdicts[rows] != drift.UNJUDGED]
        for found in drift.confirm(worker, rows, self._state.verdicts[rows])[-1:]:
            record = self._n_records
            self._drifts.append(found)
            self._drift_records.append(record)
            self._lay_out()
            state = self._state
            state.lineage["since"][0] = state.workers["record"][worker] = record
            state.lineage[record] = found.row, earlier
            self._score_again(self._hand_over(found, record, state.counted))

    def _hand_over(self, found: Drift, record: int, counted: Flags) -> Ints:
        """Moves the credit for the rows since a drift to its record, and returns those rows."""
        rows = self._latest_rows(found.worker, found.row, self._ledger.n_rows)
        rows = rows[counted[rows]]
        self._credit(-rows, np.full(len(rows), self._state.lineage["earlier"][record], np.int32))
        self._credit(rows, np.full(len(rows), record, np.int32))
        return rows

    def _latest_rows(self, worker: int, since: int, most: int) -> Ints:
        earlier, row = (
            self._ledger.tables.rows["earlier_by_worker"],
            self._state.workers["newest"].item(worker),
        )
        found: list[int] = []
        while row >= max(since, 1) and len(found) < most:
            found.append(row)
            row = earlier.item(row)
        return np.array(found[::-1], np.int32)

    def _records_of(self, rows: Ints) -> Ints:
        owners = np.empty_like(rows)
        online.find_records(rows, self._ledger.tables.rows, self._state.workers, self._state.lineage, owners)
        return owners

    def _credit(self, changes: Ints, owners: Ints) -> None:
        online.credit_rows(changes, self._ledger.tables.rows, owners, self._state.shares, self._state.records)

    def _score_again(self, rows: Ints) -> None:
        """Each item that one of these rows is on, once."""
        if len(rows := rows[rows > 0]):
            items, firsts = np.unique(self._ledger.tables.rows["item"][rows], return_index=True)
            online.follow(rows[firsts], False, False, *self._arguments)
            self._ledger.tables.unsettled[items] = True

    def _make_room(self) -> None:
        tables, n_labels = self._laid_out
        if tables is not self._ledger.tables or n_labels != len(self._ledger.labels.names):
            self._lay_out()

    def _lay_out(self) -> None:
        """Sizes the arrays like the ledger's, and gathers the kernel's arguments once for many answers."""
        tables, n_labels = self._laid_out = self._ledger.tables, len(self._ledger.labels)
        rows, items, width = len(tables.rows), len(tables.items), max(n_labels, 2)
        records = 1 + len(tables.workers) + (1 << len(self._drifts).bit_length())
        by_row, by_item, by_record = [(rows,)] * 2, [(items,), *[(items, width)] * 2], [(records,)] * 2
        shapes = (*by_row, *by_item, tables.workers.shape, *by_record, (records, 3, width))
        self._state = state = _State(*map(padded, self._state, shapes))
        self._shared = padded(self._shared, blank_sums(width).shape)
        crowd = self._method.crowd(self._shared)
        # The crowd's errors date from the last fit, so an item's own are not taken out.
        crowd.per_error[:] = 0
        scratch, moves = np.empty((SCRATCH_ROWS, width)), np.empty((1, width), np.float32)
        buffers = scratch, moves, np.empty(rows), np.empty((online.BUFFER_ROWS, max(rows, 64)), np.int32)
        self._arguments = (tables.rows, tables.items, *state, *crowd, *buffers)
