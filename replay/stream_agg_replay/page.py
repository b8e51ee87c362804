"""Pieces of a self-contained HTML page. Every function here escapes the text that it is given."""

from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from html import escape
from typing import NewType

from matplotlib.figure import Figure

from stream_agg_replay.figures import rendered

Html = NewType("Html", str)

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff;
       max-width: 62rem; margin: 2.5rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin: 0 0 .4rem }
h2 { font-size: 1.15rem; margin: 2.6rem 0 .3rem }
p { margin: .4rem 0; color: #3e4c59 }
img { width: 100%; margin-top: .6rem }
pre { background: #f3f5f7; border-left: 3px solid #d1342f; padding: .6rem .9rem; margin: .3rem 0 1rem;
      white-space: pre-wrap; user-select: all }
.table { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse; width: 100%; font-size: .88rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .55rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e4e7eb }
th:first-child, td:first-child, .prose th, .prose td { text-align: left }
.prose td { white-space: normal; vertical-align: top }
th { border-bottom-color: #9aa5b1 }
.marked { background: #fdf1f0; font-weight: 600 }
"""


def page(title: str, parts: Iterable[Html]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}<style>{_STYLE}</style>"
    )
    return "\n".join(
        [f'<!doctype html>\n<html lang="en"><head>{head}</head><body>', tag("h1", title), *parts]
    )


def tag(name: str, text: str) -> Html:
    return Html(f"<{name}>{escape(text)}</{name}>")


def image(figure: Figure, description: str) -> Html:
    data = b64encode(rendered(figure, "svg")).decode()
    return Html(f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">')


def table(
    header: Iterable[str], rows: Iterable[Sequence[str]], marked: Collection[int] = (), prose: bool = False
) -> Html:
    lines = ["<tr>" + "".join(tag("th", name) for name in header) + "</tr>"]
    for number, row in enumerate(rows):
        opening = '<tr class="marked">' if number in marked else "<tr>"
        lines.append(opening + "".join(tag("td", cell) for cell in row) + "</tr>")
    return Html(f'<div class="table{" prose" * prose}"><table>{"".join(lines)}</table></div>')
