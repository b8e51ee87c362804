"""Telling a column of labels from one of comments or measurements."""

import polars as pl

from stream_agg.limits import MAX_LABELS

SAMPLE = 20_000  # answers: enough to tell, and quick whatever the file's size


def why_not_labels(values: pl.Series, least: int = 20) -> str | None:
    """What is wrong with these answers to one question as labels, judged from at least `least` of them."""
    values = values.head(SAMPLE).drop_nulls()
    distinct = values.unique(maintain_order=True)
    is_prose = len(distinct) >= max(least, 0.8 * len(values)) and distinct.str.count_matches(
        r"\S+"
    ).sum() >= 3 * len(distinct)
    if not is_prose and len(distinct) <= MAX_LABELS:
        return None
    kind = "free text" if is_prose else f"not a label, of which a project can have {MAX_LABELS:,}"
    example = distinct[0][:60]
    return f"{kind}: {len(values):,} answers have {len(distinct):,} different values, such as {example!r}"
