"""The paper's experiments as tables, and as an HTML page."""

from typing import NamedTuple

from matplotlib.figure import Figure

from stream_agg_replay.figures import legend, looks, percent, styled
from stream_agg_replay.page import image, page, table, tag
from stream_agg_replay.paper import METHODS, TIME, Curves, Findings, Ranking


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def tables(findings: Findings) -> list[Table]:
    """Table 3, one for each figure, and the ranking."""
    times = [[size, *(f"{1000 * row[m]:.2f}" for m in METHODS)] for size, row in findings.seconds.items()]
    found = [Table("Table 3. Milliseconds for one fit", ["questions x workers", *METHODS], times)]
    for curves in findings.figures:
        rows = [
            [str(value), *(f"{100 * curves.mean[method][n]:.1f}" for method in METHODS)]
            for n, value in enumerate(curves.values)
        ]
        found.append(Table(f"{_title(curves)}: accuracy, %", [curves.varied.lower(), *METHODS], rows))
    ranks = [
        [
            r.category,
            ", ".join(r.paper),
            ", ".join(r.here),
            f"{[*r.scores].index('adaptive') + 1} of {len(r.scores)}",
        ]
        for r in findings.rankings
    ]
    scores = [[r.category, *(_score(r, method) for method in METHODS)] for r in findings.rankings]
    return [
        *found,
        Table("The means behind the ranking: milliseconds, or accuracy in %", ["category", *METHODS], scores),
        Table("Ranking: winner, second best, worst", ["category", "paper", "here", "adaptive"], ranks),
    ]


def report(findings: Findings) -> str:
    times, *numbers, scores, ranking = tables(findings)
    parts = [
        tag(
            "p",
            "Nguyen, Nguyen, Tran and Aberer, An Evaluation of Aggregation Techniques in Crowdsourcing "
            f"(2013), run again. Each value is the mean of {findings.runs} simulated crowds, "
            "and bars are 95% intervals.",
        )
    ]
    for shown in (ranking, scores, times):
        parts += [tag("h2", shown.title), table(shown.header, shown.rows)]
    parts.append(tag("h2", "Figures 3 to 8"))
    with styled():
        for pair in zip(findings.figures[::2], findings.figures[1::2], strict=True):
            parts.append(image(_plot(pair), " and ".join(map(_title, pair))))
    for shown in numbers:
        parts += [tag("h2", shown.title), table(shown.header, shown.rows)]
    return page("The paper's experiments", parts)


def _score(ranking: Ranking, method: str) -> str:
    return f"{ranking.scores[method] * (1000 if ranking.category == TIME else 100):.2f}"


def _title(curves: Curves) -> str:
    return f"Figure {curves.figure}. {curves.title}"


def _plot(pair: tuple[Curves, Curves]) -> Figure:
    figure = Figure(figsize=(9.6, 4))
    for axes, curves in zip(figure.subplots(1, 2, sharey=True), pair, strict=True):
        for n, (method, look) in enumerate(looks(METHODS).items()):
            places = [value + 0.12 * (n - 3.5) for value in curves.values]  # apart, so that all bars show
            bars = [1.96 * error for error in curves.error[method]]
            axes.errorbar(places, curves.mean[method], bars, fmt="none", ecolor=look["color"], elinewidth=0.7)
            axes.plot(places, curves.mean[method], ms=4, lw=1.1, label=method, **look)
        axes.set(title=_title(curves), xlabel=curves.varied, xticks=curves.values)
        percent(axes.yaxis)
    figure.axes[0].set_ylabel("Accuracy")
    legend(figure, [line for line in axes.lines if line.get_label() in METHODS])
    return figure
