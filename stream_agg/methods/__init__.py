"""One file per method, and the contract that they share."""

from stream_agg.ledger import Votes
from stream_agg.methods.contract import Fit, Method, Params
from stream_agg.methods.registry import DEFAULT_METHOD, create, method_names
from stream_agg.methods.steps import shares

__all__ = ["DEFAULT_METHOD", "Fit", "Method", "Params", "Votes", "create", "method_names", "shares"]
