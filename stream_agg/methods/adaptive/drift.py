"""Notices a worker who gets worse.

A vote gets a verdict once the other votes on its item clearly favour one label. A cheap screen over each
worker's verdicts names suspects, and river's ADWIN (Bifet and Gavalda 2007) decides. So nothing of ADWIN
needs saving, and a steady crowd seldom pays for importing river.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agg.arrays import Floats, Ints, inlined, kernel
from stream_agg.ledger import Votes
from stream_agg.ledger.rows import Records
from stream_agg.methods.adaptive.crowd import Rule
from stream_agg.methods.adaptive.model import HITS, MISSES, SCRATCH_ROWS, SUPPORT, Code, Singles
from stream_agg.methods.contract import Drift

Verdicts = NDArray[np.int8]

UNJUDGED, DISAGREES, AGREES = range(3)
# Verdicts since agreement began to slip are "recent"; once it recovers they join the "past".
SCREEN = np.dtype(
    [(name, "i4") for name in ("past", "past_agreed", "recent", "recent_agreed", "quiet_until")], align=True
)

_CLEAR_LEAD = 0.6  # in votes of an average worker
_SLIP = 0.15  # a smaller fall in agreement is no drift
_EVIDENCE = 9.0  # the least log likelihood ratio of a fall against none
_ADWIN_DELTA = 0.2  # lenient, because only suspects are tested
_ADWIN_CLOCK = 4


@inlined
def verdict(scratch: Floats, given: Code, skill: float, rule: Rule) -> int:
    """From the SUPPORT for each label, which includes this vote's `skill`."""
    n_labels = scratch.shape[1]
    best, top, second = 0, -np.inf, -np.inf
    for label in range(n_labels):
        support = scratch[SUPPORT, label] - (skill if label == given else 0.0)
        best = label if support > top else best
        top, second = max(top, support), max(second, min(top, support))
    clear = (top - second) * (n_labels - 1) > _CLEAR_LEAD * abs(rule.accuracy * n_labels - 1)
    return int(clear * (DISAGREES + (best == given)))


@inlined
def _log_likelihood(agreed: float, count: float) -> float:
    share = (agreed + 1e-9) / (count + 2e-9)
    return agreed * math.log(share) + (count - agreed) * math.log1p(-share)


@inlined
def _evidence(past_agreed: float, past: float, recent_agreed: float, recent: float) -> float:
    apart = _log_likelihood(past_agreed, past) + _log_likelihood(recent_agreed, recent)
    return apart - _log_likelihood(past_agreed + recent_agreed, past + recent)


@inlined
def suspect(screens: Records, record: Code, agrees: bool, rows_so_far: int) -> bool:
    """Page's cumulative sum, then a likelihood ratio test of the slip that it found."""
    screen = screens[record]
    screen["recent"] += 1
    screen["recent_agreed"] += agrees
    recent, agreed = screen["recent"], screen["recent_agreed"]
    shortfall = recent * ((screen["past_agreed"] + 1) / (screen["past"] + 2) - _SLIP) - agreed
    if shortfall <= 0:
        screen["past"] += recent
        screen["past_agreed"] += agreed
        screen["recent"] = screen["recent_agreed"] = screen["quiet_until"] = 0
    if shortfall <= 3 or agrees or recent < screen["quiet_until"]:
        return False
    needed = max(_EVIDENCE, 1.5 * math.log(rows_so_far) - 3)  # keeps false suspects rare in a job of any size
    if _evidence(screen["past_agreed"], screen["past"], agreed, recent) <= needed:
        return False
    screen["quiet_until"] = recent + recent // 8 + _ADWIN_CLOCK
    return True


def confirm(worker: int, rows: Ints, verdicts: Verdicts) -> list[Drift]:
    """The falls in one record's agreement, given its judged rows in order."""
    from river.drift import ADWIN

    agreed, drifts, start = verdicts == AGREES, [], 0
    detector: Any = ADWIN(delta=_ADWIN_DELTA, clock=_ADWIN_CLOCK)
    for seen, agrees in enumerate(agreed.astype(np.float64).tolist(), 1):
        detector.update(agrees)
        if detector.drift_detected and seen > start:
            stretch = agreed[start : 2 * seen - start]  # what follows, if known, places the fall better
            if cut := _steepest_fall(stretch):
                before, after = float(stretch[:cut].mean()), float(stretch[cut:].mean())
                start += cut
                drifts.append(Drift(worker, int(rows[start]), before, after))
            elif detector.estimation > agreed[start:seen].mean():  # a rise: later falls are measured from it
                start = seen
    return drifts


def find_all(votes: Votes, records: Singles, rule: Rule) -> list[Drift]:
    """The drifts in a whole log, taking its rows as the order of time."""
    return find_among(*judge_all(votes, records, rule), votes.worker_codes, 1)


def judge_all(votes: Votes, records: Singles, rule: Rule) -> tuple[Ints, Verdicts]:
    """Each row's voter and verdict."""
    hits, misses = records[:, HITS], records[:, MISSES]
    accuracy = (hits.sum(axis=1) + rule.accuracy) / ((hits + misses).sum(axis=1) + 1)
    rates = (hits + rule.shrinkage * accuracy[:, None]) / (hits + misses + rule.shrinkage)
    skills = (rates.sum(axis=1, dtype=np.float64) - 1) / (records.shape[2] - 1)

    size = int(votes.rows.max(initial=0)) + 1
    voters, verdicts = np.zeros(size, np.int32), np.zeros(size, np.int8)
    columns, scratch = (votes.starts, votes.workers, votes.labels), np.empty((SCRATCH_ROWS, records.shape[2]))
    _judge_all(*columns, votes.rows, skills, rule, scratch, voters, verdicts)
    return voters, verdicts


def find_among(voters: Ints, verdicts: Verdicts, worker_codes: Ints, pace: int) -> list[Drift]:
    """From all the rows of some workers, in order of time. They are one in `pace` of the log's rows."""
    screens, suspects = np.zeros(len(worker_codes), SCREEN), np.zeros(len(worker_codes), np.bool_)
    _screen_all(voters, verdicts, pace, screens, suspects)
    if not suspects.any():
        return []
    rows = np.flatnonzero(suspects[voters] & (verdicts != UNJUDGED)).astype(np.int32)
    rows = rows[np.argsort(voters[rows], kind="stable")]
    return [
        found
        for own in np.split(rows, np.flatnonzero(np.diff(voters[rows])) + 1)
        for found in confirm(int(worker_codes[voters[own[0]]]), own, verdicts[own])
    ]


def split_records(votes: Votes, drifts: list[Drift]) -> Votes:
    """The votes from each drift on belong to one more worker, numbered after the others in that order."""
    if not drifts:
        return votes
    drifted, since = np.array([(drift.worker, drift.row) for drift in drifts]).T
    moved = np.flatnonzero(np.isin(votes.worker_codes, drifted)[votes.workers])
    codes, order = votes.worker_codes[votes.workers[moved]].astype(np.int64), np.lexsort((since, drifted))
    place = np.searchsorted((drifted << 32 | since)[order], codes << 32 | votes.rows[moved], side="right") - 1
    after = (place >= 0) & (drifted[order[place]] == codes)
    workers = votes.workers.copy()
    workers[moved[after]] = votes.n_workers + order[place[after]]
    return replace(
        votes, workers=workers, worker_codes=np.append(votes.worker_codes, drifted.astype(np.int32))
    )


@kernel
def _steepest_fall(agreed: NDArray[np.bool_]) -> int:
    """Where a fall is likeliest, or 0 if the evidence for one is weak."""
    count, total = len(agreed), 0
    for agrees in agreed:
        total += agrees
    cut, strongest, before = 0, _EVIDENCE, 0
    for n in range(1, count):
        before += agreed[n - 1]
        evidence = _evidence(before, n, total - before, count - n)
        if evidence > strongest and before / n - (total - before) / (count - n) > _SLIP:
            cut, strongest = n, evidence
    return cut


@kernel
def _judge_all(
    starts: Ints,
    workers: Ints,
    labels: Ints,
    rows: Ints,
    skills: Floats,
    rule: Rule,
    scratch: Floats,
    voters: Ints,
    verdicts: Verdicts,
) -> None:
    for item in range(len(starts) - 1):
        for label in range(scratch.shape[1]):
            scratch[SUPPORT, label] = 0.0
        for vote in range(starts[item], starts[item + 1]):
            scratch[SUPPORT, labels[vote]] += skills[workers[vote]]
        for vote in range(starts[item], starts[item + 1]):
            voters[rows[vote]] = workers[vote]
            verdicts[rows[vote]] = verdict(scratch, labels[vote], skills[workers[vote]], rule)


@kernel
def _screen_all(
    voters: Ints, verdicts: Verdicts, pace: int, screens: Records, suspects: NDArray[np.bool_]
) -> None:
    for row in range(len(voters)):
        if verdicts[row] and suspect(screens, voters[row], verdicts[row] == AGREES, row * pace):
            suspects[voters[row]] = True
