"""Reports on workers."""

from collections.abc import Callable

from stream_agg.ledger import Ledger
from stream_agg.results import WorkerReport


def worker_reports(ledger: Ledger, only: str | None = None) -> Callable[[], list[WorkerReport]]:
    """Freezes the ledger now, and returns work for any thread: a report on every worker who has answered,
    banned ones too, sorted by name, or on `only` that one."""
    raise NotImplementedError
