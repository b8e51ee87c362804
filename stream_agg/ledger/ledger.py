"""Applies events to one project's tables, and reports which votes start or stop counting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stream_agg.arrays import Floats, Ints, grown, padded
from stream_agg.events import Batch, Repeats
from stream_agg.ledger import rows as r
from stream_agg.ledger.labels import Labels
from stream_agg.ledger.names import Names
from stream_agg.ledger.votes import Votes, Window

Listener = Callable[[Ints], None]

_RULES = {"last": r.LAST, "first": r.FIRST, "all": r.ALL}
_NO_CODES: Ints = np.empty(0, np.int32)
_NO_TIMES: Floats = np.empty(0)
_MOST_CHANGES_PER_ANSWER = 4  # an edit: its old row leaves, a rival returns and leaves, its new row enters


class Ledger:
    """`listener` hears every change as +row or -row, after the tables show it.

    A change of gold is heard as the item's votes leaving under the old gold and returning under the new.
    """

    def __init__(
        self, labels: Sequence[str] = (), repeats: Repeats = "last", listener: Listener | None = None
    ):
        self.items, self.workers, self.labels = Names(), Names(), Labels(labels)
        self.tables = r.Tables(
            rows=np.zeros(64, r.ROW),
            times=np.zeros(64),
            floors=np.zeros(64),
            live=np.zeros(64, np.bool_),
            slots=np.zeros(128, np.int32),
            items=np.zeros(0, r.ITEM),
            unsettled=np.zeros(0, np.bool_),
            workers=np.zeros(0, r.WORKER),
            totals=np.zeros(1, r.TOTALS),
        )
        self.totals["rows"] = 1
        self._ids, self._id_table = Names(), np.zeros(0, r.ID)
        self._encode_ids([""])  # code 0 is "no id"
        self._regolded: list[tuple[int, Ints]] = []
        self._rule = _RULES[repeats]
        self._listener = listener or (lambda changes: None)

    @property
    def totals(self) -> Any:
        return self.tables.totals[0]

    @property
    def n_rows(self) -> int:
        """The next row. Rows count from 1."""
        return int(self.tables.totals.item()[0])

    @property
    def has_gold(self) -> bool:
        return bool((self.tables.items["gold"][: len(self.items)] != r.NO_GOLD).any())

    def apply(self, batch: Batch) -> None:
        ids = _NO_CODES
        if batch.op == "withdraw":
            ids = self._encode_ids(batch.ids)
        elif len(batch.ids):
            batch, ids = self._without_duplicates(batch)
        times = np.array(batch.times, np.float64) if len(batch.times) else _NO_TIMES
        items, workers = self.items.encode(batch.items), self.workers.encode(batch.workers)
        labels = self.labels.encode(batch.labels)
        t = self._tables_with_room(len(items))
        match batch.op:
            case "answer":
                changes = np.empty(len(items) * _MOST_CHANGES_PER_ANSWER, np.int32)
                columns = items, workers, labels, times, ids
                self._listener(changes[: r.add_answers(*t, self._id_table, *columns, self._rule, changes)])
            case "retract":
                self._drop(r.retract_pairs, items, workers, times)
            case "withdraw":
                self._drop(r.withdraw_ids, self._id_table, ids, times)
            case "gold" | "ungold":
                self._set_gold(items, labels if batch.op == "gold" else r.NO_GOLD)
            case "ban" | "unban":
                t.workers["banned"][workers] = batch.op == "ban"
                rows = self.rows_by(workers)
                self._count(-rows if batch.op == "ban" else rows)

    def rows_by(self, workers: Ints) -> Ints:
        """The rows that are these workers' votes, banned or not, oldest first."""
        return self._chosen(self.tables.workers["newest"][np.unique(workers)], by_worker=True)

    def rows_on(self, items: Ints) -> Ints:
        """The same for items."""
        return self._chosen(self.tables.items["newest"][np.unique(items)], by_worker=False)

    def answered_items(self) -> Ints:
        """The items that were ever answered, also those that have lost every vote since."""
        return np.flatnonzero(self.tables.items["newest"]).astype(np.int32)

    def named_answers(self) -> dict[str, float]:
        """The id and time of each answer that has an id and still stands, for reconciling with its source."""
        table = self._id_table[: len(self._ids)]
        standing = np.flatnonzero(self.tables.rows["state"][table["row"]] != r.GONE).astype(np.int32)
        return dict(zip(self._ids.decode(standing), table["time"][standing].tolist(), strict=True))

    def votes(self, items: Ints | None = None) -> Votes:
        """The votes of some items as they are now, by default of all."""
        t = self.tables
        return Window(t.rows, t.times, t.live, t.items, len(self.workers), len(self.labels)).votes(items)

    def freeze(self, first_row: int = 1) -> Window:
        """Rows never move, so only what later events can change is copied: a few bytes per answer."""
        t = self.tables
        live, items = t.live[: self.n_rows].copy(), _copy(t.items[: len(self.items)])
        regolded = tuple(codes for row, codes in self._regolded if row > first_row)
        return Window(t.rows, t.times, live, items, len(self.workers), len(self.labels), first_row, regolded)

    def state(self) -> dict[str, Any]:
        t, rows = self.tables, self.n_rows
        floored = np.flatnonzero(t.rows["has_floor"][:rows])
        return {
            "names": [names.state() for names in (self.items, self.workers, self._ids)],
            "spellings": list(self.labels.codes),
            "rows": _copy(t.rows[:rows]),
            "times": t.times[:rows].copy(),
            "live": t.live[:rows].copy(),
            "slots": t.slots.copy(),
            "floored": floored,
            "floors": t.floors[floored],
            "items": _copy(t.items[: len(self.items)]),
            "workers": t.workers[: len(self.workers)].copy(),
            "ids": _copy(self._id_table[: len(self._ids)]),
            "totals": t.totals.copy(),
            "regolded": self._regolded.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for names, text in zip((self.items, self.workers, self._ids), state["names"], strict=True):
            names.restore(text)
        self.labels.encode(state["spellings"])
        floors = np.zeros(len(state["rows"]))
        floors[state["floored"]] = state["floors"]
        self.tables.totals[:] = state["totals"]
        self.tables = self.tables._replace(
            rows=state["rows"].astype(r.ROW, copy=False),
            times=state["times"],
            floors=floors,
            live=state["live"],
            slots=state["slots"],
            items=state["items"].astype(r.ITEM, copy=False),
            unsettled=np.ones(len(self.items), np.bool_),
            workers=state["workers"].astype(r.WORKER, copy=False),
        )
        self._id_table = state["ids"].astype(r.ID, copy=False)
        self._regolded = [(row, items) for row, items in state["regolded"]]

    def _tables_with_room(self, new_rows: int) -> r.Tables:
        t, rows = self.tables, self.n_rows + new_rows
        if rows > len(t.rows):
            # Spare rows cost no memory until they are used, whereas each copy touches all.
            shape, floored = (max(rows, 4 * len(t.rows)),), np.flatnonzero(t.floors)
            floors = np.zeros(shape)
            floors[floored] = t.floors[floored]
            columns = {name: padded(getattr(t, name), shape) for name in ("rows", "times", "live")}
            t = t._replace(floors=floors, **columns)
        if 2 * rows > len(t.slots):
            slots = np.zeros(1 << max(2 * rows, min(8 * rows, 4096)).bit_length(), np.int32)
            if self.n_rows > 1:
                r.index_pairs(t.rows, t.slots, slots)
            t = t._replace(slots=slots)
        if self.items.count > len(t.items):
            items = grown(t.items, len(self.items))
            items["gold"][len(t.items) :] = r.NO_GOLD
            t = t._replace(items=items, unsettled=padded(t.unsettled, items.shape))
        if self.workers.count > len(t.workers):
            t = t._replace(workers=grown(t.workers, len(self.workers)))
        self.tables = t
        return t

    def _encode_ids(self, ids: Sequence[str]) -> Ints:
        codes = self._ids.encode(ids)
        self._id_table = grown(self._id_table, len(self._ids))
        return codes

    def _without_duplicates(self, batch: Batch) -> tuple[Batch, Ints]:
        # Each op has its own ids, so a retraction may reuse its answer's. No clean id starts with a space.
        ids = batch.ids if batch.op == "answer" else [name and f" {batch.op} {name}" for name in batch.ids]
        codes, fresh = self._encode_ids(ids), np.empty(len(ids), np.bool_)
        r.note_ids(self._id_table, codes, np.array(batch.times, np.float64), fresh)
        if fresh.all():
            return batch, codes
        self.totals["duplicates"] += len(fresh) - fresh.sum()
        return batch.take(np.flatnonzero(fresh).tolist()), codes[fresh]

    def _drop(self, drop: Callable[..., None], *arguments: Any) -> None:
        changes = np.empty(3 * self.n_rows + 2 * len(arguments[1]), np.int32)
        self.totals["changes"] = 0
        drop(self.tables, *arguments, self._rule, changes)
        self._count(changes[: self.totals["changes"]])

    def _set_gold(self, items: Ints, labels: Ints | int) -> None:
        gold = self.tables.items["gold"]
        before = gold[items]
        gold[items] = labels
        after = gold[items]
        gold[items] = before
        changed = items[before != after]
        rows = self.rows_on(changed)
        self._count(-rows)
        gold[items] = after
        self.tables.unsettled[changed] = True
        self._count(rows)
        if len(rows):
            self._regolded.append((self.n_rows, changed))

    def _chosen(self, newest: Ints, by_worker: bool) -> Ints:
        if not newest.any():  # gold and bans that come before the answers then need no kernel
            return np.empty(0, np.int32)
        found = np.empty(self.n_rows, np.int32)
        return np.sort(found[: r.chosen_rows(self.tables.rows, newest, by_worker, found)])

    def _count(self, changes: Ints) -> None:
        t = self.tables
        if len(changes):
            kept = r.count_changes(t.rows, t.live, t.items, t.unsettled, t.workers, t.totals, changes)
            self._listener(changes[:kept])


def _copy(records: r.Records) -> r.Records:
    """numpy copies records field by field; as bytes it is several times quicker."""
    return records.view(np.uint8).copy().view(records.dtype)
