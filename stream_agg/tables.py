"""Results as polars frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_agg.events import DEFAULT_PROJECT
from stream_agg.results import NO_LABEL, STATUSES, Decided, WorkerReport

LABEL_SCHEMA = pl.Schema(
    {"project": str, "item": str, "label": str, "confidence": float, "answers": int, "status": str}
)
EVENT_SCHEMA = pl.Schema(
    {
        "op": str,
        "project": str,
        "item": str,
        "worker": str,
        "label": str,
        "time": float,
        "id": str,
        "received": float,
    }
)


def read_lines(lines: Iterable[bytes], schema: pl.Schema) -> pl.DataFrame:
    """A server's export as a frame."""
    data = b"".join(lines)
    table = pl.read_ndjson(data, schema=schema) if data else pl.DataFrame(schema=schema)
    if "op" in schema:
        return table.with_columns(
            pl.col("op").fill_null("answer"), pl.col("project").fill_null(DEFAULT_PROJECT)
        )
    return table


def label_table(parts: Iterable[Decided]) -> pl.DataFrame:
    """The columns `project,item,label,confidence,answers,status`, sorted by project and item."""
    projects: list[str] = []
    items: list[str] = []
    labels: list[str | None] = [None]
    columns: dict[str, list[Any]] = {name: [] for name in LABEL_SCHEMA if name != "item"}
    probabilities = []
    for part in parts:
        label = part.decisions["label"].astype(np.int64)
        columns["project"].append(np.full(len(label), len(projects)))
        columns["label"].append(np.where(label == NO_LABEL, 0, label + len(labels)))
        columns["confidence"].append(np.where(label == NO_LABEL, np.nan, part.decisions["confidence"]))
        columns["answers"].append(part.decisions["answers"])
        columns["status"].append(part.decisions["status"])
        projects.append(part.project)
        items += part.items
        labels += part.labels
        if part.probabilities is not None:
            probabilities.append(
                pl.DataFrame(part.probabilities, [f"p_{name}" for name in part.labels], orient="row")
            )
    joined = {name: np.concatenate(arrays or [np.zeros(0, int)]) for name, arrays in columns.items()}
    table = pl.DataFrame(
        {
            "project": pl.Series(projects, dtype=pl.String).gather(joined["project"]),
            "item": pl.Series(items, dtype=pl.String),
            "label": pl.Series(labels, dtype=pl.String).gather(joined["label"]),
            "confidence": pl.Series(joined["confidence"].astype(np.float64), nan_to_null=True),
            "answers": pl.Series(joined["answers"], dtype=pl.Int64),
            "status": pl.Series(STATUSES, dtype=pl.String).gather(joined["status"]),
        }
    )
    if probabilities:
        by_label = pl.concat(probabilities, how="diagonal")
        table = table.hstack(by_label.select(sorted(by_label.columns)))
    return table.sort(["project", "item"] if len(projects) > 1 else "item")


def worker_table(reports: Mapping[str, Sequence[WorkerReport]]) -> pl.DataFrame:
    """One row per project and worker. The tables inside a report become JSON text."""
    rows = [
        [project, *(msgspec.json.encode(v).decode() if isinstance(v, dict | list) else v for v in values)]
        for project in sorted(reports)
        for values in map(msgspec.structs.astuple, reports[project])
    ]
    schema = ["project", *WorkerReport.__struct_fields__]
    return pl.DataFrame(rows, schema=schema, orient="row", infer_schema_length=None)
