"""The kernels that follow single answers.

They read only what the ledger never changes in a row, and keep their own view of which rows count: the
ledger's is already that of the whole batch.
"""

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, inlined, kernel, prefetch
from stream_agg.ledger.rows import Records
from stream_agg.methods.adaptive.crowd import Rule
from stream_agg.methods.adaptive.drift import AGREES, DISAGREES, Verdicts, suspect, verdict
from stream_agg.methods.adaptive.model import (
    ODDS,
    Code,
    Singles,
    calibrate,
    clear,
    credit,
    leader,
    normalise,
    posterior,
    publish,
    responsiveness,
    weigh,
)

# `length` is the rows that scoring it would visit; `stale` the changes since it was last scored whole.
ITEM = np.dtype([(name, "i4") for name in ("newest", "votes", "length", "stale")], align=True)
WORKER = np.dtype([(name, "i4") for name in ("newest", "first_record", "record")], align=True)
# A record holds its worker's rows from `since` on. Record 0 is unused, and its `since` counts the others.
LINEAGE = np.dtype([("since", "i4"), ("earlier", "i4")], align=True)
ROWS, VOTERS, LABELS, SUSPECTS, CHAINS, BUFFER_ROWS = range(6)

_SMALL_ITEM = 8  # scored whole on every change; larger ones once a third of their rows are new
_AHEAD = 10
_SETTLED = 0.3  # the most doubt on a large item that still judges a new vote


@inlined
def _record_of(workers: Records, lineage: Records, worker: int, row: int) -> int:
    record: int = workers[worker]["record"]
    while row < lineage[record]["since"]:
        record = lineage[record]["earlier"]
    return record


@inlined
def _nudge(scratch: Floats, probabilities: Singles, item: Code, power: float) -> None:
    """Multiplies an item's probabilities by the likelihood in ODDS, raised to `power`."""
    for label in range(scratch.shape[1]):
        scratch[ODDS, label] = probabilities[item, label] * scratch[ODDS, label] ** power
    normalise(scratch)
    publish(scratch, probabilities, item)


@kernel
def follow(
    changes: Ints,
    recount: bool,
    watch: bool,
    rows: Records,
    known: Records,
    counted: Flags,
    verdicts: Verdicts,
    items: Records,
    shares: Singles,
    probabilities: Singles,
    workers: Records,
    lineage: Records,
    screens: Records,
    records: Singles,
    rule: Rule,
    prior: Floats,
    errors: Floats,
    per_error: Floats,
    scratch: Floats,
    moves: Singles,
    skills: Floats,
    buffer: Ints,
) -> tuple[int, int]:
    """Applies changes until one raises suspicion of drift. Returns how many, and how many SUSPECTS.

    Without `recount` the rows only name items to score again. `known` is the ledger's table of items.
    """
    n_labels, found, voters, labels = len(prior), buffer[ROWS], buffer[VOTERS], buffer[LABELS]
    chains = buffer[CHAINS]
    chains[:_AHEAD] = 0
    for done in range(len(changes)):
        # Fetch ahead for the coming changes: their items, and one step further down each item's chain.
        coming = rows[abs(changes[min(done + _AHEAD, len(changes) - 1)])]
        chains[done % _AHEAD] = coming["earlier_on_item"]
        prefetch(rows, coming["earlier_on_item"])
        prefetch(items, coming["item"])
        prefetch(known, coming["item"])
        prefetch(shares, coming["item"])
        prefetch(probabilities, coming["item"])
        for age in range(2, _AHEAD, 2):
            row = chains[(done - age) % _AHEAD]
            prefetch(counted, row)
            prefetch(verdicts, row)
            chains[(done - age) % _AHEAD] = rows[row]["earlier_on_item"]
            prefetch(rows, rows[row]["earlier_on_item"])

        row, sign, suspects = abs(changes[done]), 1 if changes[done] > 0 else -1, 0
        code, given = np.uint32(rows[row]["item"]), np.uint32(rows[row]["label"])
        item, worker, gold = items[code], workers[rows[row]["worker"]], known[code]["gold"]
        if not worker["record"]:
            lineage[0]["since"] += 1
            worker["record"] = worker["first_record"] = lineage[0]["since"]
        record = np.uint32(_record_of(workers, lineage, rows[row]["worker"], row))
        if recount:
            counted[row] = sign > 0
            item["length"] += row > item["newest"]
            item["newest"], worker["newest"] = max(item["newest"], row), max(worker["newest"], row)
            item["votes"] += sign
            item["stale"] += 1
            credit(records, record, given, shares, code, float(sign))

        due = item["length"] <= _SMALL_ITEM or 3 * item["stale"] >= item["length"]
        if recount and not due and item["votes"] > (sign > 0):
            for label in range(n_labels):
                scratch[ODDS, label] = probabilities[code, label]
                moves[0, label] = shares[code, label] * (sign > 0)
            best, rest = leader(scratch)
            if watch and not verdicts[row] and rest < _SETTLED and record == worker["record"]:
                verdicts[row] = DISAGREES + (best == given)
                buffer[SUSPECTS, 0] = rows[row]["worker"]
                suspects += suspect(screens, record, best == given, worker["newest"])
            clear(scratch)
            weigh(records, record, given, moves, 0, rule, errors, per_error, 0.0, scratch)
            _nudge(scratch, probabilities, code, 0.5 * sign * responsiveness(rest, item["votes"], rule))
        else:
            n_votes, row, item["length"], item["stale"] = 0, item["newest"], 0, 0
            while n_votes < item["votes"]:
                if counted[row]:
                    found[n_votes], labels[n_votes] = row, rows[row]["label"]
                    voters[n_votes] = _record_of(workers, lineage, rows[row]["worker"], row)
                    n_votes += 1
                item["length"] += 1
                row = rows[row]["earlier_on_item"]
            posterior(
                voters,
                labels,
                0,
                n_votes,
                records,
                shares,
                code,
                rule,
                prior,
                errors,
                per_error,
                scratch,
                skills,
            )
            for label in range(n_labels):
                share = np.float32(label == gold if gold >= 0 else scratch[ODDS, label] * (n_votes > 1))
                moves[0, label], shares[code, label] = share - shares[code, label], share
            for vote in range(n_votes):
                row, record, given = found[vote], np.uint32(voters[vote]), np.uint32(labels[vote])
                credit(records, record, given, moves, 0, 1.0)
                voter = workers[rows[row]["worker"]]
                if watch and not verdicts[row] and record == voter["record"]:
                    verdicts[row] = verdict(scratch, given, skills[vote], rule)
                    if verdicts[row] and suspect(screens, record, verdicts[row] == AGREES, voter["newest"]):
                        buffer[SUSPECTS, suspects] = rows[row]["worker"]
                        suspects += 1
            calibrate(scratch, n_votes, rule)
            publish(scratch, probabilities, code)
        if suspects:
            return done + 1, suspects
    return len(changes), 0


@kernel
def credit_rows(some: Ints, rows: Records, owners: Ints, shares: Singles, records: Singles) -> None:
    """Credits +row, or takes back -row, in the record that `owners` gives for it."""
    for n in range(len(some)):
        row = rows[abs(some[n])]
        credit(records, owners[n], row["label"], shares, row["item"], 1.0 if some[n] > 0 else -1.0)


@kernel
def find_records(some: Ints, rows: Records, workers: Records, lineage: Records, owners: Ints) -> None:
    for n in range(len(some)):
        owners[n] = _record_of(workers, lineage, rows[some[n]]["worker"], some[n])
