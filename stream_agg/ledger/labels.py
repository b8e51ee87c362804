"""A project's labels, and the spellings that it accepts."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_agg.arrays import Ints
from stream_agg.ledger.columns import Coded, distinct
from stream_agg.limits import MAX_LABELS


def _folded(label: str) -> str:
    """Without letter case, or the ".0" that pandas and spreadsheets add to whole numbers."""
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", label.casefold())


class Labels:
    """Declared labels match in any letter case. With none declared, a second spelling is ambiguous."""

    def __init__(self, declared: Sequence[str] = ()) -> None:
        self.declared = tuple(declared)
        self.names: list[str] = []
        self.codes: dict[str, int] = {}  # every spelling met so far
        spellings = Counter(_folded(label) for label in declared)
        self._declared_as = {_folded(label): label for label in declared if spellings[_folded(label)] == 1}
        self._spelt: dict[str, str] = {}
        for label in declared:
            self.add(label)

    def __len__(self) -> int:
        return len(self.names)

    def objection(self, label: str, admitted: dict[str, str]) -> str | None:
        """Why `label` is refused, if it is. `admitted` collects new labels that are not yet added."""
        folded = _folded(label)
        if self.declared:
            if label in self.declared or folded in self._declared_as:
                return None
            return (
                f"label {label!r} is not one of those declared with --labels: {', '.join(self.declared[:20])}"
            )
        if label in self.codes:
            return None
        known = self._spelt.get(folded) or admitted.get(folded)
        if known is None:
            if len(self) + len(admitted) >= MAX_LABELS:
                return f"label {label!r} is past the limit of {MAX_LABELS:,} labels in a project"
            admitted[folded] = label
        elif known != label:
            return (
                f"label {label!r} may be another spelling of {known!r}; "
                "declare the labels with --labels, one spelling to merge them or both to keep them apart"
            )
        return None

    def add(self, spelling: str) -> None:
        """Never refuses: a stored answer keeps its label even if later declarations leave it out."""
        label = self._declared_as.get(_folded(spelling), spelling)
        if label not in self.codes:
            self.codes[label] = len(self.names)
            self.names.append(label)
            self._spelt.setdefault(_folded(label), label)
        self.codes[spelling] = self.codes[label]

    def encode(self, column: Sequence[str]) -> Ints:
        if type(column) is Coded:
            return self.encode(column.names)[column.codes]
        try:
            return np.fromiter(map(self.codes.__getitem__, column), np.int32, len(column))
        except KeyError:
            for spelling in distinct(column):
                self.add(spelling)
            return self.encode(column)
