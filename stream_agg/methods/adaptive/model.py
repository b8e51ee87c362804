"""The steps that score one item, shared by whole fits and by single answers.

A worker's record is three expected counts per label, so it grows with the labels and not with their square.
Each item credits its voters' records with a share per label. Those shares are kept, so that the item can be
taken out of the records again while it is scored.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agg.arrays import Floats, Ints, inlined
from stream_agg.methods.adaptive.crowd import Rule

Singles = NDArray[Any]  # float32, which halves the memory that many labels take
Code = int | np.uint32  # an unsigned index skips the test for wraparound

# A record's rows: the label was true and given, true and not given, given and not true.
HITS, MISSES, FALSE_PICKS = range(3)
# The rows of scratch space, each one value per label.
ODDS, LOG_ODDS, COUNTS, SUPPORT, SURPRISES, SQUARES, USUAL_ERRORS, ERROR_SCALE, SCRATCH_ROWS = range(9)

_ACCURACY_SHRINKAGE, _ERROR_SHRINKAGE = 3.0, 5.0  # as multiples of `Rule.shrinkage`
_LEAST_LIKELIHOOD, _VOTES_PER_PRODUCT = 1e-8, 16  # together they keep a product from underflowing
_HERD_LIMIT = 0.1  # keeps the size of a large majority from ceasing to count
_SIZE_DISCOUNT = 0.4  # the same lead from more votes is a more contested item
_LEAST_DOUBT = 1e-7
_VOTES_IN_A_LEAD = 25  # a lead of more is cut short by the least probability, and must not be overturned
_ROUNDING = 1e-5  # a smaller lead is a tie
_LEAST_PROBABILITY, _LEAST_ODDS = 1e-30, 1e-120


@inlined
def credit(records: Singles, record: Code, given: Code, shares: Singles, item: Code, sign: float) -> None:
    wrong = 0.0
    for true in range(shares.shape[1]):
        share = shares[item, true] * sign if true != given else 0.0
        records[record, MISSES, true] += share
        wrong += share
    records[record, HITS, given] += shares[item, given] * sign
    records[record, FALSE_PICKS, given] += wrong


@inlined
def weigh(
    records: Singles,
    record: Code,
    given: Code,
    shares: Singles,
    item: Code,
    rule: Rule,
    errors: Floats,
    per_error: Floats,
    herd: float,
    scratch: Floats,
) -> float:
    """Multiplies the ODDS by one vote's likelihood under two models: the worker's own confusion, and
    their mean hit rate with the crowd's errors. Returns their skill: 0 at chance, 1 if never wrong."""
    n_labels, herd = shares.shape[1], herd + _LEAST_LIKELIHOOD
    hits = misses = mass = 0.0
    for true in range(n_labels):
        hits += records[record, HITS, true]
        misses += records[record, MISSES, true]
        mass += shares[item, true]
    own_hit = np.float64(shares[item, given])
    hits, misses = max(hits - own_hit, 0.0), max(misses - mass + own_hit, 0.0)
    picks = max(records[record, FALSE_PICKS, given] - mass + own_hit, 0.0)
    assumed = _ACCURACY_SHRINKAGE * rule.shrinkage
    assumed_hits = rule.shrinkage * (hits + assumed * rule.accuracy) / (hits + misses + assumed)
    assumed_misses, assumed_errors = rule.shrinkage - assumed_hits, _ERROR_SHRINKAGE * rule.shrinkage

    rates = 0.0
    for true in range(n_labels):
        right = true == given
        share = np.float64(shares[item, true])
        hit = max(records[record, HITS, true] - (share if right else 0.0), 0.0) + assumed_hits
        miss = max(records[record, MISSES, true] - (0.0 if right else share), 0.0) + assumed_misses
        rate = hit / (hit + miss)
        own_errors = share * scratch[COUNTS, given] * per_error[true]
        usual = max(errors[given, true] - own_errors, 0.0) * scratch[ERROR_SCALE, true]
        possible = max(misses - records[record, FALSE_PICKS, true], picks)
        error = (picks + assumed_errors * usual) / (possible + assumed_errors)
        scratch[ODDS, true] *= (rate if right else (1 - rate) * error) + herd
        surprise = right - rate
        scratch[SURPRISES, true] += surprise
        scratch[SQUARES, true] += surprise * surprise
        rates += rate
        scratch[USUAL_ERRORS, true] = usual
    balanced = rates / n_labels
    for true in range(n_labels):
        wrong = (1 - balanced) * scratch[USUAL_ERRORS, true] + herd
        scratch[ODDS, true] *= balanced + herd if true == given else wrong
    return float((rates - 1) / (n_labels - 1))


@inlined
def clear(scratch: Floats) -> None:
    for label in range(scratch.shape[1]):
        scratch[ODDS, label] = scratch[ERROR_SCALE, label] = 1.0
        scratch[LOG_ODDS, label] = scratch[COUNTS, label] = scratch[SUPPORT, label] = 0.0
        scratch[SURPRISES, label] = scratch[SQUARES, label] = 0.0


@inlined
def normalise(scratch: Floats) -> None:
    total = 0.0
    for label in range(scratch.shape[1]):
        total += scratch[ODDS, label]
    for label in range(scratch.shape[1]):
        scratch[ODDS, label] /= total


@inlined
def posterior(
    voters: Ints,
    labels: Ints,
    first: int,
    stop: int,
    records: Singles,
    shares: Singles,
    item: Code,
    rule: Rule,
    prior: Floats,
    errors: Floats,
    per_error: Floats,
    scratch: Floats,
    skills: Floats,
) -> None:
    """Leaves the item's probabilities in ODDS: the prior times the geometric mean of both models."""
    n_labels, n_votes = len(prior), stop - first
    clear(scratch)
    for vote in range(first, stop):
        scratch[COUNTS, np.uint32(labels[vote])] += 1
    for true in range(n_labels):  # what is left of the crowd's errors without this item's must sum to 1
        own_errors = shares[item, true] * (n_votes - scratch[COUNTS, true]) * per_error[true]
        scratch[ERROR_SCALE, true] = 1 / max(1 - own_errors, _LEAST_LIKELIHOOD)
    herding = rule.herding / (1 + _HERD_LIMIT * rule.herding * n_votes)
    for vote in range(first, stop):
        record, given = np.uint32(voters[vote]), np.uint32(labels[vote])
        herd = herding * (scratch[COUNTS, given] - 1)
        skill = weigh(records, record, given, shares, item, rule, errors, per_error, herd, scratch)
        skills[vote - first] = skill
        scratch[SUPPORT, given] += skill
        if n_votes > _VOTES_PER_PRODUCT and (stop - 1 - vote) % _VOTES_PER_PRODUCT == 0:
            for label in range(n_labels):
                scratch[LOG_ODDS, label] += math.log(scratch[ODDS, label])
                scratch[ODDS, label] = 1.0
    if n_votes > _VOTES_PER_PRODUCT:
        top = -np.inf
        for label in range(n_labels):
            top = max(top, scratch[LOG_ODDS, label])
        for label in range(n_labels):
            scratch[ODDS, label] = math.exp(scratch[LOG_ODDS, label] - top)
    for label in range(n_labels):
        scratch[ODDS, label] = math.sqrt(scratch[ODDS, label]) * prior[label]
    normalise(scratch)


@inlined
def lean_on_votes(scratch: Floats, pull: float) -> None:
    """Adds `pull` to a label's log odds for each of its votes."""
    most = 0.0
    for label in range(scratch.shape[1]):
        most = max(most, scratch[COUNTS, label])
    unvoted = math.exp(-pull * most)
    for label in range(scratch.shape[1]):
        count = scratch[COUNTS, label]
        scratch[ODDS, label] += _LEAST_ODDS
        scratch[ODDS, label] *= math.exp(pull * (count - most)) if count else unvoted
    normalise(scratch)


@inlined
def believed(lead: float, n_votes: int, rule: Rule, doubt: float) -> float:
    """The log odds to put on a label whose votes give it a `lead` in log odds over all the others.
    Under full doubt they grow only with the logarithm of the lead."""
    lead *= 1 + rule.herding * (n_votes - 1)  # herding chose the label; its discount is not taken twice
    if doubt == 0:
        return lead
    cautious = math.log1p(lead / n_votes**_SIZE_DISCOUNT) / rule.caution
    return lead / (1 + doubt * max(lead / cautious - 1, 0.0))


@inlined
def responsiveness(rest: float, n_votes: int, rule: Rule) -> float:
    """About the slope of `believed`, for an item whose other labels have the probability `rest`."""
    levelled = rule.caution * n_votes**_SIZE_DISCOUNT * max(1 / rest - 1, 1.0) ** (rule.caution * rule.doubt)
    damping = max(1 + rule.herding * n_votes, n_votes / _VOTES_IN_A_LEAD)
    return float(1 / (1 + rule.doubt * max(levelled - 1, 0.0)) / damping)


@inlined
def leader(scratch: Floats) -> tuple[int, float]:
    """The likeliest label, and the probability of all the others."""
    best, rest = 0, _LEAST_ODDS
    for label in range(1, scratch.shape[1]):
        rest += min(scratch[ODDS, label], scratch[ODDS, best])
        if scratch[ODDS, label] > scratch[ODDS, best]:
            best = label
    return best, rest


@inlined
def calibrate(scratch: Floats, n_votes: int, rule: Rule) -> None:
    """Changes how sure the ODDS are, never which label leads."""
    best, rest = leader(scratch)
    if scratch[ODDS, best] > rest * (1 + _ROUNDING):
        lead = believed(math.log(scratch[ODDS, best] / rest), n_votes, rule, rule.doubt)
        scratch[ODDS, best] = rest * math.exp(min(lead, 200.0))
        normalise(scratch)


@inlined
def publish(scratch: Floats, probabilities: Singles, item: Code) -> None:
    """No label is ever certain, or ruled out."""
    for label in range(scratch.shape[1]):
        probabilities[item, label] = min(max(scratch[ODDS, label], _LEAST_PROBABILITY), 1 - _LEAST_DOUBT)
