"""Text becomes dense integer codes here, once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from stream_agg.arrays import Ints


class Coded(Sequence[str]):
    """A text column that a data frame has already factorised, so that each distinct value is seen once."""

    def __init__(self, codes: Ints, names: list[str]) -> None:
        self.codes = codes
        self.names = names

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[str]:
        return map(self.names.__getitem__, self.codes.tolist())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.names[self.codes[index]]
        return list(Coded(self.codes[index], self.names))


def distinct(column: Sequence[str]) -> Iterable[str]:
    """The values of a column, in order of appearance."""
    return column.names if isinstance(column, Coded) else dict.fromkeys(column)


class Names:
    """Gives each new name the next code."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names: list[str] = []
        self._codes: defaultdict[str, int] = defaultdict()
        self._codes.default_factory = self._codes.__len__
        self.find = self._codes.get
        self.encode(names)

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, column: Sequence[str]) -> Ints:
        if isinstance(column, Coded):
            return self.encode(column.names)[column.codes]
        codes = np.fromiter(map(self._codes.__getitem__, column), np.int32, len(column))
        if new := len(self._codes) - len(self.names):
            self.names += list(islice(reversed(self._codes), new))[::-1]
        return codes

    def decode(self, codes: Ints) -> list[str]:
        return list(map(self.names.__getitem__, codes.tolist()))
