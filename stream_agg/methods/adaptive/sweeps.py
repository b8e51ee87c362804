"""The kernels of a whole fit."""

import numpy as np

from stream_agg.arrays import Floats, Ints, kernel
from stream_agg.methods.adaptive.crowd import CLASSES, CONFUSION, Rule
from stream_agg.methods.adaptive.model import (
    ODDS,
    SQUARES,
    SURPRISES,
    Singles,
    calibrate,
    credit,
    lean_on_votes,
    posterior,
    publish,
)


@kernel
def score_items(
    starts: Ints,
    voters: Ints,
    labels: Ints,
    records: Singles,
    shares: Singles,
    rule: Rule,
    prior: Floats,
    errors: Floats,
    per_error: Floats,
    calibrated: bool,
    scratch: Floats,
    skills: Floats,
    probabilities: Singles,
) -> tuple[float, float]:
    """Also returns the covariance and variance of the surprises on an item: how far each vote is more or
    less right than its worker's record predicts. Between independent workers the covariance is zero."""
    covariance = variance = 0.0
    for item in range(len(shares)):
        first, stop = starts[item], starts[item + 1]
        posterior(
            voters,
            labels,
            first,
            stop,
            records,
            shares,
            item,
            rule,
            prior,
            errors,
            per_error,
            scratch,
            skills,
        )
        n_votes = max(stop - first, 1)
        for true in range(len(prior)):
            weight = scratch[ODDS, true] / n_votes
            covariance += weight * (scratch[SURPRISES, true] ** 2 - scratch[SQUARES, true])
            variance += weight * (n_votes - 1) * scratch[SQUARES, true]
        if rule.pull:
            lean_on_votes(scratch, rule.pull)  # only now, or it would hide some of the covariance
        if calibrated:
            calibrate(scratch, n_votes, rule)
        publish(scratch, probabilities, item)
    return covariance, variance


@kernel
def tally(
    starts: Ints, voters: Ints, labels: Ints, gold: Ints, shares: Singles, records: Singles, sums: Floats
) -> None:
    """Turns probabilities into shares and credits them. Gold decides; a lone vote proves nothing."""
    for item in range(len(shares)):
        checked = starts[item + 1] - starts[item] > 1
        for true in range(shares.shape[1]):
            if gold[item] >= 0:
                shares[item, true] = true == gold[item]
            sums[CLASSES, true] += shares[item, true]
            if gold[item] < 0 and not checked:
                shares[item, true] = 0
        for vote in range(starts[item], starts[item + 1]):
            given = np.uint32(labels[vote])
            credit(records, np.uint32(voters[vote]), given, shares, item, 1.0)
            for true in range(shares.shape[1]):
                sums[CONFUSION + given, true] += shares[item, true]
