"""The look that all plots share."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

INK, FAINT = "#1f2933", "#7b8794"

_LOOKS = {
    "adaptive": ("#d1342f", "o"),
    "em": ("#2166ac", "s"),
    "md": ("#52606d", "D"),
    "hp": ("#e69f00", "^"),
    "elice": ("#8c6d31", "v"),
    "slme": ("#56b4e9", "x"),
    "glad": ("#009e73", "+"),
    "iter": ("#9a5fc7", "p"),
}
_MORE_LOOKS = (("#e7298a", "*"), ("#66a61e", "h"), ("#1b9e9e", "<"), ("#a6761d", ">"), ("#000000", "d"))
_STYLE: Any = {
    "font.size": 9.5,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#cbd2d9",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "grid.color": "#edf0f3",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 6,
    "svg.hashsalt": "stream-agg",
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are drawn and saved inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def looks(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Keywords for each method's lines. Markers are hollow and differ, so that equal results all show."""
    more = cycle(_MORE_LOOKS)
    chosen = {method: _LOOKS.get(method) or next(more) for method in dict.fromkeys(methods)}
    return {
        method: {"color": colour, "marker": marker, "mfc": colour if marker == "o" else "none", "mew": 1.3}
        for method, (colour, marker) in chosen.items()
    }


def percent(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5]))
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 4):g}%" if share < 1.00001 else "")


def legend(figure: Figure, lines: Iterable[Line2D]) -> None:
    lines = list(lines)
    labels = [str(line.get_label()) for line in lines]
    widths = [len(label) + 6 for label in labels]  # in characters, of which about 130 fit
    columns = len(labels) if sum(widths) <= 130 else max(1, 130 // max(widths))
    figure.legend(
        lines, labels, loc="outside upper left", ncols=columns, columnspacing=1.4, handletextpad=0.4
    )


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()
