"""Aggregate crowd answers while the job runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_agg.aggregator import Aggregator
    from stream_agg.batch import aggregate, report_workers
    from stream_agg.checks import check_method
    from stream_agg.errors import InputError, ServerError
    from stream_agg.results import Estimate
    from stream_agg.service.client import AsyncClient, Client

__all__ = [
    "Aggregator",
    "AsyncClient",
    "Client",
    "Estimate",
    "InputError",
    "ServerError",
    "aggregate",
    "check_method",
    "report_workers",
]

_MODULES = {
    "Aggregator": "aggregator",
    "AsyncClient": "service.client",
    "Client": "service.client",
    "Estimate": "results",
    "InputError": "errors",
    "ServerError": "errors",
    "aggregate": "batch",
    "check_method": "checks",
    "report_workers": "batch",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Loads a name on first use, so that a client or `--help` never waits for numba."""
    if name == "__version__":
        return import_module("importlib.metadata").version("stream-agg")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value
