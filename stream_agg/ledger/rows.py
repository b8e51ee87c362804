"""The ledger's arrays, and the kernels that keep "one worker, one vote" true in them.

Every answer is a row, appended and never moved. Row 0 is unused, so that 0 ends a chain and a change
can be written as +row (it starts to count) or -row (it stops).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_agg.arrays import Flags, Floats, Ints, inlined, kernel, prefetch

Records = NDArray[Any]

ROW = np.dtype(
    [
        ("item", "i4"),
        ("worker", "i4"),
        ("earlier_on_item", "i4"),
        ("earlier_by_worker", "i4"),
        ("rival", "i4"),  # the earlier row of the same item and worker
        ("winner", "i4"),  # in a pair's newest row: the row that is its vote
        ("label", "i2"),
        ("state", "i1"),
        ("has_floor", "?"),
    ],
    align=True,
)
ITEM = np.dtype([("newest", "i4"), ("answers", "i4"), ("gold", "i4")], align=True)
WORKER = np.dtype([("newest", "i4"), ("answers", "i4"), ("banned", "?")], align=True)
ID = np.dtype([("time", "f8"), ("row", "i4"), ("seen", "?")], align=True)
TOTALS = np.dtype([(name, "i8") for name in ("rows", "answers", "repeats", "duplicates", "changes")])

GONE, OUTVOTED, CHOSEN = 0, 1, 2  # a row's state
LAST, FIRST, ALL = 0, 1, 2  # which of a worker's answers on an item are chosen
NO_GOLD = -1
AHEAD = 8  # answers between asking for memory and needing it


class Tables(NamedTuple):
    rows: Records
    times: Floats
    floors: Floats  # where `has_floor`: the pair was retracted up to this time
    live: Flags  # chosen, and the worker is not banned
    slots: Ints  # open hash table from (item, worker) to the pair's newest row
    items: Records
    unsettled: Flags  # items whose estimate may have moved since the standings last looked
    workers: Records
    totals: Records


@inlined
def _home(slots: Ints, item: int, worker: int) -> int:
    key = np.uint64(item) << np.uint64(32) | np.uint64(worker)
    key = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(key >> np.uint64(32)) & (len(slots) - 1))


@inlined
def _slot(rows: Records, slots: Ints, item: int, worker: int) -> int:
    slot = _home(slots, item, worker)
    while slots[slot] and (rows[slots[slot]]["item"] != item or rows[slots[slot]]["worker"] != worker):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def index_pairs(rows: Records, old: Ints, slots: Ints) -> None:
    """Into a larger table. The pairs in `old` differ, so none needs comparing."""
    for n in range(len(old)):
        prefetch(rows, old[min(n + 4 * AHEAD, len(old) - 1)])
        if old[n]:
            slot = _home(slots, rows[old[n]]["item"], rows[old[n]]["worker"])
            while slots[slot]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = old[n]


@inlined
def _choose(rows: Records, totals: Records, changes: Ints, row: int, state: int) -> None:
    if (state == CHOSEN) != (rows[row]["state"] == CHOSEN):
        changes[totals[0]["changes"]] = row if state == CHOSEN else -row
        totals[0]["changes"] += 1
    rows[row]["state"] = state


@inlined
def _beats(times: Floats, newer: int, older: int, repeats: int) -> bool:
    """Arrival decides where either time is missing, because NaN is never less."""
    return bool(times[newer] < times[older]) == (repeats == FIRST)


@inlined
def _append(rows: Records, floors: Floats, slots: Ints, totals: Records, item: int, worker: int) -> int:
    row: int = totals[0]["rows"]
    totals[0]["rows"] += 1
    slot = _slot(rows, slots, item, worker)
    rival, new = slots[slot], rows[row]
    slots[slot] = row
    new["item"], new["worker"], new["rival"], new["winner"] = item, worker, rival, rows[rival]["winner"]
    if rows[rival]["has_floor"]:
        new["has_floor"], floors[row] = True, floors[rival]
    return row


@kernel
def _elect(rows: Records, times: Floats, totals: Records, changes: Ints, newest: int, repeats: int) -> None:
    """Choose a pair's vote again after a loss, and unlink the rows that are gone."""
    winner = 0 if rows[newest]["state"] == GONE else newest
    newer, row = newest, rows[newest]["rival"]
    while row:
        if rows[row]["state"] == GONE:
            rows[newer]["rival"] = rows[row]["rival"]
        else:
            newer = row
            if not winner or not _beats(times, winner, row, repeats):
                winner = row
        row = rows[row]["rival"]
    if winner and repeats != ALL:
        _choose(rows, totals, changes, winner, CHOSEN)
    rows[newest]["winner"] = winner


@inlined
def _withdraw(
    rows: Records, times: Floats, slots: Ints, totals: Records, changes: Ints, row: int, repeats: int
) -> None:
    _choose(rows, totals, changes, row, GONE)
    newest = slots[_slot(rows, slots, rows[row]["item"], rows[row]["worker"])]
    if rows[newest]["winner"] == row:
        _elect(rows, times, totals, changes, newest, repeats)


@kernel
def count_changes(
    rows: Records,
    live: Flags,
    items: Records,
    unsettled: Flags,
    workers: Records,
    totals: Records,
    changes: Ints,
) -> int:
    """Lets the changes take effect, moves those that do to the front, and returns how many they are.
    A banned worker's votes never start to count."""
    kept = 0
    for change in changes:
        row, counts = abs(change), change > 0
        item, worker = rows[row]["item"], rows[row]["worker"]
        if live[row] == counts or (counts and workers[worker]["banned"]):
            continue
        step = 1 if counts else -1
        live[row], unsettled[item] = counts, True
        items[item]["answers"] += step
        workers[worker]["answers"] += step
        totals[0]["answers"] += step
        changes[kept] = change
        kept += 1
    return kept


@kernel
def add_answers(
    rows: Records,
    times: Floats,
    floors: Floats,
    live: Flags,
    slots: Ints,
    items: Records,
    unsettled: Flags,
    workers: Records,
    totals: Records,
    ids: Records,
    item_of: Ints,
    worker_of: Ints,
    label_of: Ints,
    time_of: Floats,
    id_of: Ints,
    repeats: int,
    changes: Ints,
) -> int:
    totals[0]["changes"] = 0
    for n in range(len(item_of)):
        far, near = min(n + 2 * AHEAD, len(item_of) - 1), min(n + AHEAD, len(item_of) - 1)
        prefetch(slots, _home(slots, item_of[far], worker_of[far]))
        prefetch(rows, slots[_home(slots, item_of[near], worker_of[near])])
        prefetch(items, item_of[near])
        named = len(id_of) > 0 and id_of[n] > 0
        if named and ids[id_of[n]]["row"]:  # an edit
            _withdraw(rows, times, slots, totals, changes, ids[id_of[n]]["row"], repeats)
        item, worker = items[item_of[n]], workers[worker_of[n]]
        row = _append(rows, floors, slots, totals, item_of[n], worker_of[n])
        new = rows[row]
        new["label"], times[row] = label_of[n], time_of[n] if len(time_of) else np.nan
        new["earlier_on_item"], new["earlier_by_worker"] = item["newest"], worker["newest"]
        item["newest"] = worker["newest"] = row
        if named:
            ids[id_of[n]]["row"] = row
        if new["has_floor"] and times[row] <= floors[row]:
            continue
        new["state"] = OUTVOTED
        if new["winner"] and repeats != ALL:
            totals[0]["repeats"] += 1
            if not _beats(times, row, new["winner"], repeats):
                continue
            _choose(rows, totals, changes, new["winner"], OUTVOTED)
        new["winner"] = row
        _choose(rows, totals, changes, row, CHOSEN)
    return count_changes(rows, live, items, unsettled, workers, totals, changes[: totals[0]["changes"]])


@kernel
def retract_pairs(
    t: Tables, item_of: Ints, worker_of: Ints, time_of: Floats, repeats: int, changes: Ints
) -> None:
    """Drop each pair's answers up to the given time, and those that arrive late with such a time."""
    for n in range(len(item_of)):
        time = time_of[n] if len(time_of) else np.nan
        newest = _append(t.rows, t.floors, t.slots, t.totals, item_of[n], worker_of[n])
        if not np.isnan(time) and not (t.rows[newest]["has_floor"] and t.floors[newest] > time):
            t.rows[newest]["has_floor"], t.floors[newest] = True, time
        row = t.rows[newest]["rival"]
        while row:
            if not t.times[row] > time:
                _choose(t.rows, t.totals, changes, row, GONE)
            elif repeats != ALL:
                _choose(t.rows, t.totals, changes, row, min(t.rows[row]["state"], OUTVOTED))
            row = t.rows[row]["rival"]
        _elect(t.rows, t.times, t.totals, changes, newest, repeats)


@kernel
def withdraw_ids(t: Tables, ids: Records, id_of: Ints, time_of: Floats, repeats: int, changes: Ints) -> None:
    for n in range(len(id_of)):
        known, time = ids[id_of[n]], time_of[n] if len(time_of) else np.nan
        if known["seen"] and known["time"] > time:
            continue  # edited since
        if not known["seen"] or not np.isnan(time):
            known["seen"], known["time"] = True, time
        if known["row"]:
            _withdraw(t.rows, t.times, t.slots, t.totals, changes, known["row"], repeats)


@kernel
def note_ids(ids: Records, id_of: Ints, time_of: Floats, fresh: Flags) -> None:
    """An event is fresh unless its id was seen with a time that is no earlier. Code 0 is "no id"."""
    for n in range(len(id_of)):
        known, time = ids[id_of[n]], time_of[n] if len(time_of) else np.nan
        fresh[n] = id_of[n] == 0 or not known["seen"] or time > known["time"]
        if fresh[n]:
            known["seen"], known["time"] = True, time


@kernel
def chosen_rows(rows: Records, newest: Ints, by_worker: bool, found: Ints) -> int:
    """Lists the chosen rows on the chains of some items or workers, and returns how many."""
    count = 0
    for row in newest:
        while row:
            if rows[row]["state"] == CHOSEN:
                found[count] = row
                count += 1
            row = rows[row]["earlier_by_worker"] if by_worker else rows[row]["earlier_on_item"]
    return count
