"""What the other voters on an item make of it, for judging a worker without their own vote."""

import math
from typing import NamedTuple

import numpy as np

from stream_agg.arrays import Flags, Floats, Ints, kernel
from stream_agg.ledger import Votes
from stream_agg.methods.adaptive.crowd import Rule
from stream_agg.methods.adaptive.method import Adaptive
from stream_agg.methods.adaptive.model import ODDS, SCRATCH_ROWS, Singles, clear, leader, normalise, weigh


class Peers(NamedTuple):
    """Per vote, from the probabilities that the other votes on its item give."""

    leader: Ints  # -1 if there is no other vote
    given: Floats  # the probability of this vote's label
    sureness: Floats  # the sum of the squared probabilities


def ask_peers(votes: Votes, trusted: Flags) -> Peers:
    """Only the `trusted` votes are heard, but every vote is judged."""
    method, heard = Adaptive(), votes.where(trusted)
    probabilities, (_, shared) = method.fit(heard, None)
    credited, crowd = method.resume(heard, probabilities, shared), method.crowd(shared)
    leaders, (given, sureness) = np.empty(len(trusted), np.int32), np.empty((2, len(trusted)))
    scratch, totals = np.empty((SCRATCH_ROWS, len(crowd.prior))), np.empty(len(crowd.prior))
    columns = votes.starts, votes.workers, votes.labels, trusted
    model = credited.sums.workers, credited.probabilities, crowd.rule, np.log(crowd.prior)
    _ask(*columns, *model, crowd.errors, crowd.per_error, scratch, totals, leaders, given, sureness)
    return Peers(leaders, given, sureness)


@kernel
def _ask(
    starts: Ints,
    voters: Ints,
    labels: Ints,
    trusted: Flags,
    records: Singles,
    shares: Singles,
    rule: Rule,
    log_prior: Floats,
    errors: Floats,
    per_error: Floats,
    scratch: Floats,
    totals: Floats,
    leaders: Ints,
    given: Floats,
    sureness: Floats,
) -> None:
    n_labels = len(totals)
    for item in range(len(shares)):
        heard = 0
        for label in range(n_labels):
            totals[label] = log_prior[label]
        for judging in (False, True):  # first add every vote up, then take each one out in turn
            for vote in range(starts[item], starts[item + 1]):
                clear(scratch)
                if trusted[vote]:
                    weigh(
                        records,
                        voters[vote],
                        labels[vote],
                        shares,
                        item,
                        rule,
                        errors,
                        per_error,
                        0.0,
                        scratch,
                    )
                if not judging:
                    heard += trusted[vote]
                    for label in range(n_labels):
                        totals[label] += math.log(scratch[ODDS, label]) / 2
                    continue
                top = -np.inf
                for label in range(n_labels):
                    top = max(top, totals[label])
                for label in range(n_labels):
                    scratch[ODDS, label] = math.exp(totals[label] - top) / math.sqrt(scratch[ODDS, label])
                normalise(scratch)
                leaders[vote] = leader(scratch)[0] if heard > trusted[vote] else -1
                given[vote], sureness[vote] = scratch[ODDS, labels[vote]], 0.0
                for label in range(n_labels):
                    sureness[vote] += scratch[ODDS, label] ** 2
