"""The default method: accurate, updated by every answer, and honest about its doubt."""

from stream_agg.methods.adaptive.method import Adaptive

__all__ = ["Adaptive"]
