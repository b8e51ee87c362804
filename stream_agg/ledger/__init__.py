"""Who said what in one project, and which of it counts. Methods read it; only events change it."""

from stream_agg.ledger.columns import Coded
from stream_agg.ledger.ledger import Ledger
from stream_agg.ledger.votes import Votes, Window

__all__ = ["Coded", "Ledger", "Votes", "Window"]
