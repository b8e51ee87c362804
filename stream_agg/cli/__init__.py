"""The command line: wiring only. Commands import what is heavy when they run."""

from stream_agg.cli.app import main

__all__ = ["main"]
