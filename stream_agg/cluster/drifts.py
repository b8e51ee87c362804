"""`adaptive`'s drift detection on shards: votes are judged by item, then shuffled by worker."""

from dataclasses import replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import polars as pl

from stream_agg.arrays import Floats
from stream_agg.cluster.link import Future, Link
from stream_agg.ledger import Votes
from stream_agg.methods.adaptive import Adaptive, drift
from stream_agg.methods.contract import Drift, Params

_SCHEMA = pl.Schema({"worker": pl.Int32, "time": pl.Float64, "place": pl.Int64, "verdict": pl.Int8})

Falls = list[tuple[int, float]]  # a worker, and the time from which they are worse


def split_at_drifts(
    link: Link, method: Adaptive, shards: list[Future], times: list[Future], params: Params
) -> list[Future] | None:
    """The shards with one more worker for each drift, or None if nobody drifts."""
    count = len(shards)
    judged = link.tasks(_judge, shards, times, range(count), [link.constant(params)] * count, method=method)
    frame = dd.from_delayed(judged, meta=pl.DataFrame(schema=_SCHEMA).to_pandas(), verify_meta=False)
    by_worker = link.partitions(frame.shuffle("worker", shuffle_method="p2p"))
    found = link.tasks(_find, by_worker, n_workers=len(params.workers), pace=count)
    del judged, frame, by_worker
    falls = [fall for some in link.result(found) for fall in some]
    return link.tasks(_split, shards, times, [link.constant(falls)] * count) if falls else None


def _judge(votes: Votes, times: Floats, shard: int, params: Params, method: Adaptive) -> Any:
    voters, verdicts = drift.judge_all(votes, params.workers, method.crowd(params.shared).rule)
    places = votes.rows.astype(np.int64) << 20 | shard  # settles equal times the same way in every run
    return pl.DataFrame([voters[votes.rows], times, places, verdicts[votes.rows]], _SCHEMA).to_pandas()


def _find(judged: Any, n_workers: int, pace: int) -> Falls:
    votes = pl.from_pandas(judged).sort("time", "place")
    voters, verdicts = (votes[column].to_numpy(writable=True) for column in ("worker", "verdict"))
    drifts = drift.find_among(voters, verdicts, np.arange(n_workers, dtype=np.int32), pace)
    return [(found.worker, votes["time"][found.row]) for found in drifts]


def _split(votes: Votes, times: Floats, falls: Falls) -> Votes:
    moments, places = np.unique(times, return_inverse=True)
    drifts = [Drift(worker, int(np.searchsorted(moments, time)), 0, 0) for worker, time in falls]
    return drift.split_records(replace(votes, rows=places.astype(np.int32)), drifts)
