"""From probabilities to a label and a status."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.engine.settings import Settings
from stream_agg.ledger import Ledger
from stream_agg.ledger.rows import Records
from stream_agg.results import DONE, GOLD, NO_LABEL, NO_STATUS, OPEN, UNRESOLVED

DECISION = np.dtype(
    [("confidence", "f8"), ("answers", "i4"), ("label", "i2"), ("status", "i1"), ("tied", "?")], align=True
)

_TIE = 1e-6  # closer than this is rounding, which follows the order of the answers


class Judge:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._thresholds: Floats = np.empty(0)

    def decide(self, items: Ints, probabilities: Floats, with_status: bool) -> Records:
        """One `DECISION` per item. Rewrites the probabilities of gold items and of those without votes."""
        if len(self._thresholds) != probabilities.shape[1]:
            self._thresholds = np.array(
                [self._settings.threshold(label) for label in self._ledger.labels.names]
            )
        decisions = np.empty(len(items), DECISION)
        limit = self._settings.max_answers or 0
        if _decide(
            items, self._ledger.tables.items, probabilities, self._thresholds, limit, with_status, decisions
        ):
            tied = np.flatnonzero(decisions["tied"])
            decisions["label"][tied] = self._break_ties(items[tied], probabilities[tied])
        return decisions

    def _break_ties(self, items: Ints, probabilities: Floats) -> Ints:
        """By a hash of item and label: the same in every order of answers, and no label is favoured."""
        item_hashes = _hashes(self._ledger.items.decode(items))
        draws = item_hashes[:, None] << np.uint64(32) | _hashes(self._ledger.labels.names)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # a checksum alone is linear
            draws = (draws ^ draws >> np.uint64(29)) * np.uint64(multiplier)
        draws[probabilities < probabilities.max(axis=1, keepdims=True) - _TIE] = 0
        return draws.argmax(axis=1).astype(np.int32)  # type: ignore[no-any-return]


def _hashes(names: Iterable[str]) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    return np.fromiter(map(crc32, map(str.encode, names)), np.uint64)


@kernel
def _decide(
    items: Ints,
    table: Records,
    probabilities: Floats,
    thresholds: Floats,
    max_answers: int,
    with_status: bool,
    decisions: Records,
) -> int:
    ties = 0
    for n in range(len(items)):
        gold, answers = table[items[n]]["gold"], table[items[n]]["answers"]
        best, top, second = NO_LABEL, 0.0, -1.0
        for label in range(probabilities.shape[1]):
            if gold >= 0 or not answers:
                probabilities[n, label] = label == gold
            if probabilities[n, label] > top:
                best, top, second = label, probabilities[n, label], top if best >= 0 else -1.0
            elif best >= 0:
                second = max(second, probabilities[n, label])
        tied = best >= 0 and second >= top - _TIE
        if not with_status:
            status = NO_STATUS
        elif gold >= 0:
            status = GOLD
        elif best >= 0 and answers >= 2 and not tied and top >= thresholds[best]:
            status = DONE
        else:
            status = UNRESOLVED if 0 < max_answers <= answers else OPEN
        decision = decisions[n]
        decision["label"], decision["confidence"], decision["answers"] = best, min(top, 1.0), answers
        decision["status"], decision["tied"] = status, tied
        ties += tied
    return ties
