"""Progress and tables for the commands of the lab."""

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
    """Plain text that is never cut to fit, so that it reads the same in a file."""
    lines = [list(header), *rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for number, (name, *cells) in enumerate(lines, -1):
        mark = ("* " if number in marked else "  ") if marked else ""
        print(mark + "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))


def print_json(value: Any) -> None:
    print(msgspec.json.encode(value).decode())
