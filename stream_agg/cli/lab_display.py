"""Progress and tables for the commands of the lab."""

import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import msgspec

_REDRAW_SECONDS = 0.1


@contextmanager
def progress_bar(plain_lines: int = 0) -> Iterator[Callable[[float, str], None]]:
    """On standard error. Without a terminal there is no bar, only as many `plain_lines` as are asked for."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    # Drawn from the calling thread alone, which keeps it out of what is being timed.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task, drawn, printed = bar.add_task("", total=1), 0.0, 0

    def show(share: float, doing: str) -> None:
        nonlocal drawn, printed
        if not console.is_terminal:
            if int(share * plain_lines) > printed:
                printed = int(share * plain_lines)
                print(f"{share:4.0%}  {doing}", file=sys.stderr)
        elif time.monotonic() - drawn > _REDRAW_SECONDS:
            bar.update(task, completed=share, description=doing, refresh=True)
            drawn = time.monotonic()

    with bar if console.is_terminal else nullcontext():
        yield show


def print_table(header: Iterable[str], rows: Iterable[Sequence[str]], marked: Collection[int] = ()) -> None:
    """No cell is ever cut. Columns that do not fit the terminal go on in a second table below."""
    first, *others = ([*column] for column in zip(header, *rows, strict=True))
    if marked:
        first = [("* " if number in marked else "  ") + name for number, name in enumerate(first, -1)]
    names = [name.ljust(max(map(len, first))) for name in first]
    lines, room = names, shutil.get_terminal_size((1_000, 0)).columns
    for column in others:
        width = 2 + max(map(len, column))
        if lines is not names and len(lines[0]) + width > room:
            print(*lines, "", sep="\n")
            lines = names
        lines = [line + cell.rjust(width) for line, cell in zip(lines, column, strict=True)]
    print(*lines, sep="\n")


def print_json(value: Any) -> None:
    print(msgspec.json.encode(value).decode())
