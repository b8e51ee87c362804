"""`stats` in Prometheus's format."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_GAUGES = {
    "answers": "Votes that count now",
    "items": "Items with a vote",
    "workers": "Workers with a vote",
    "banned": "Banned workers",
    "gold": "Gold items",
    "idle_seconds": "Time since the last event",
}
_COUNTERS = {
    "seq": ("events", "Events stored and applied"),
    "rejected": ("rejected", "Lines refused"),
    "last_notice": ("notices", "Notices published"),
}


class _Stats(Collector):
    def __init__(self, stats: dict[str, Any]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats, methods = self._stats, self._stats["methods"].items()
        for key, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"stream_agg_{key}", meaning, stats[key])
        for key, (name, meaning) in _COUNTERS.items():
            yield CounterMetricFamily(f"stream_agg_{name}", meaning, stats[key])
        yield GaugeMetricFamily(
            "stream_agg_journal_writable", "0 after a failed write", not stats["storage_error"]
        )
        for name, meaning, label, values in (
            ("items_by_status", "Items by status", "status", stats["status"]),
            (
                "unfitted_events",
                "Events that no fit covers yet",
                "method",
                {m: s["unfitted"] for m, s in methods},
            ),
            (
                "refit_seconds",
                "Length of the last refit",
                "method",
                {m: s["refit_seconds"] for m, s in methods},
            ),
            ("refit_failing", "1 after a failed refit", "method", {m: bool(s["error"]) for m, s in methods}),
            ("source_up", "0 while a feed is retrying", "source", _sources_up(stats["sources"])),
        ):
            family = GaugeMetricFamily(f"stream_agg_{name}", meaning, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family


def _sources_up(sources: list[dict[str, Any]]) -> dict[str, bool]:
    return {source["name"]: source["state"] not in ("starting", "retrying") for source in sources}


def exposition(stats: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Stats(stats))
    return generate_latest(registry)
