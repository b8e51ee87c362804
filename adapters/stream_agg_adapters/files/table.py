"""A file as columns of text, whatever it was saved as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from stream_agg.errors import InputError

ROW = "\0row"  # a row's number in its table, under a name that no file uses


@dataclass
class Table:
    name: str
    frame: pl.DataFrame  # ROW, and the file's columns: stripped text, null where empty
    locate: Callable[[int], str]  # from ROW to "line 17"; may be slow
    nested: dict[str, int] = field(default_factory=dict)  # first ROW where a column has a list or object
    titles: int = 0  # rows of text above the header

    @property
    def columns(self) -> list[str]:
        return [column for column in self.frame.columns if column != ROW]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.locate(row)}"

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(row)}: {cause}")


def distinct_names(header: Sequence[str | None]) -> list[str]:
    """Column names without padding. A blank one is named by its position, and a second `x` is `x (2)`."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        stem = name = (cell or "").strip() or f"(column {position})"
        if name == "*" or (name.startswith("^") and name.endswith("$")):  # patterns, to polars
            stem = name = f"({name})"
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem} ({copies})"
        names[name] = None
    return list(names)


def tidy(frame: pl.DataFrame, *, strip: bool = True) -> pl.DataFrame:
    """Number the rows of a frame of text, strip its cells and drop the rows that are empty."""
    if not frame.width:
        return pl.DataFrame(schema={ROW: pl.UInt32})
    if strip:
        frame = frame.select(pl.all().str.strip_chars())
        frame = frame.select(pl.when(pl.all() != "").then(pl.all()))
    if all(frame.null_count().row(0)):
        return frame.with_row_index(ROW).filter(pl.any_horizontal(pl.exclude(ROW).is_not_null()))
    return frame.with_row_index(ROW)


def listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
