"""Columns of text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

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


def values(column: Sequence[str]) -> set[str]:
    return set(column.names if type(column) is Coded else column)


def distinct(column: Sequence[str]) -> Iterable[str]:
    """The values of a column, in order of appearance."""
    return column.names if type(column) is Coded else dict.fromkeys(column)
