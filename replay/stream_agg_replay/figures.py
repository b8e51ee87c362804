"""The look that all plots share."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

INK, FAINT = "#1f2933", "#7b8794"

_COLOURS = {
    "adaptive": "#d1342f",
    "em": "#2166ac",
    "md": "#52606d",
    "hp": "#e69f00",
    "elice": "#8c6d31",
    "slme": "#56b4e9",
    "glad": "#009e73",
    "iter": "#9a5fc7",
}
_MORE_COLOURS = ("#e7298a", "#66a61e", "#1b9e9e", "#a6761d", "#000000")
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
    "lines.markersize": 5,
    "svg.hashsalt": "stream-agg",
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are drawn and saved inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def colours(methods: Iterable[str]) -> dict[str, str]:
    more = cycle(_MORE_COLOURS)
    return {method: _COLOURS.get(method) or next(more) for method in dict.fromkeys(methods)}


def legend(figure: Figure, lines: Iterable[Line2D]) -> None:
    lines = list(lines)
    labels = [str(line.get_label()) for line in lines]
    columns = max(1, 125 // (max(map(len, labels)) + 6))
    figure.legend(lines, labels, loc="outside upper left", ncols=columns)


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()
