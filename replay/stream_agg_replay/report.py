"""The HTML report of a replay."""

from stream_agg_replay import plots, wording
from stream_agg_replay.figures import rendered, styled
from stream_agg_replay.page import image, page, table, tag
from stream_agg_replay.results import Replay

_SECTIONS = (
    (
        plots.frontier,
        "Latency against accuracy",
        "Up and to the left is better. Each mark is one setting; the middle panel names its refit interval.",
    ),
    (plots.over_time, "Accuracy over time", "Each method at its best setting."),
    (
        plots.cost,
        "Answers bought against accuracy",
        "Under a stopping threshold, the log's answers to an item are passed over while it is done.",
    ),
    (
        plots.reliability,
        "Claimed against observed confidence",
        "Below the dotted line, a method claims more than it delivers. Larger dots hold more items.",
    ),
)


def report(replay: Replay) -> str:
    with styled():
        first, *others = (
            [tag("h2", title), tag("p", caption), image(plot(replay), title)]
            for plot, title, caption in _SECTIONS
        )
    parts = [tag("p", " ".join(wording.summary(replay))), *first]
    for sentence, command in wording.recommendations(replay):
        parts += [tag("p", sentence), tag("pre", command)]
    parts += [part for section in others for part in section]
    parts += [
        tag("h2", "Every setting"),
        table(wording.COLUMNS, (wording.row(run, replay) for run in replay.runs), replay.recommended),
        table(["column", "meaning"], wording.COLUMNS.items(), prose=True),
    ]
    return page(f"Replay of {replay.source}", parts)


def frontier_image(replay: Replay, kind: str) -> bytes:
    """`kind` is png, svg or pdf."""
    with styled():
        return rendered(plots.frontier(replay), kind)
