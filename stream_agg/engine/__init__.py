"""The engine that the service, replay and batch aggregation all drive. It has no clock, thread or I/O."""

from stream_agg.engine.engine import Engine
from stream_agg.engine.project import Project
from stream_agg.engine.refits import RefitJob
from stream_agg.engine.settings import Settings, Span

__all__ = ["Engine", "Project", "RefitJob", "Settings", "Span"]
