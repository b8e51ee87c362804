"""Tables for a terminal."""

from collections.abc import Mapping, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_agg.results import WorkerReport


def show_workers(reports: Mapping[str, Sequence[WorkerReport]]) -> None:
    for project, workers in reports.items():
        table = Table(
            "worker",
            "answers",
            "accuracy",
            "interval",
            "gold",
            "type",
            title=_plain(project),
            box=SIMPLE_HEAD,
        )
        for w in sorted(workers, key=lambda w: 1 if w.accuracy_high is None else w.accuracy_high):
            table.add_row(
                _plain(w.worker),
                f"{w.answers:,}",
                "" if w.accuracy is None else f"{w.accuracy:.0%}",
                "" if w.accuracy is None else f"{w.accuracy_low:.0%} to {w.accuracy_high:.0%}",
                "" if w.gold_accuracy is None else f"{w.gold_accuracy:.0%} of {w.gold_answers:,}",
                w.type + (", banned" if w.banned else ""),
            )
        Console().print(table)


def _plain(name: str) -> Text:
    """Neither markup nor a terminal's control codes."""
    return Text(name if name.isprintable() else repr(name))
