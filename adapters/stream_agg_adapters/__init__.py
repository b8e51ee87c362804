"""Live feeds and file formats, translated into events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_agg_adapters.files import (
        Log,
        ReadOptions,
        atomic,
        check_writable,
        read,
        read_labels,
        read_log,
        write_table,
    )

__all__ = ["Log", "ReadOptions", "atomic", "check_writable", "read", "read_labels", "read_log", "write_table"]


def __getattr__(name: str) -> object:
    # Files need polars, which the live feeds and `--help` should not wait for.
    if name in __all__:
        return getattr(import_module("stream_agg_adapters.files"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
