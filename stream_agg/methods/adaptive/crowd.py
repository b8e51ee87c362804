"""What the whole crowd shares, worked out from the sums of a round."""

from typing import NamedTuple

import numpy as np

from stream_agg.arrays import Floats

# The rows of the shared sums. From CONFUSION on there is one per given label, over the true labels.
FIGURES, CLASSES, CONFUSION = range(3)
# The cells of FIGURES. From GOLD_FIT on: the log likelihood of the gold items under each of DOUBTS.
COVARIANCE, VARIANCE, GOLD_FIT = range(3)
DOUBTS = np.array([0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0])

_FULL_CORRELATION = 0.055  # from here on a crowd is treated with full caution
_ASSUMED_VARIANCE = 20.0  # about fifty items: fewer say little about correlation
_ASSUMED_ANSWERS = 30.0  # behind the accuracy of a crowd that has not answered yet
_ASSUMED_ERRORS = 0.5  # in each cell of the crowd's confusion
_ASSUMED_ITEMS = 3.0  # of each class
_RAREST_CLASS = 0.02  # of an even share, so that a late label can still win
_CHOICE_CREDIT = 1 / 6  # agreement means more where there are more labels to choose from
_DOUBT_SPREAD = 0.35  # how far gold is expected to move the doubt


class Tuning(NamedTuple):
    """The options of `Adaptive` that shape its model."""

    shrinkage: float
    pull: float
    herding: float
    caution: float


class Rule(NamedTuple):
    """The numbers by which kernels score an item."""

    accuracy: float  # of the crowd
    shrinkage: float
    pull: float  # log odds that each vote adds to its label, whoever gave it
    herding: float
    doubt: float
    caution: float


class Crowd(NamedTuple):
    rule: Rule
    prior: Floats
    errors: Floats  # [given, true]: how the crowd's errors on a true label are spread
    per_error: Floats  # [true]: what one error adds to `errors`


def blank_sums(n_labels: int) -> Floats:
    return np.zeros((CONFUSION + n_labels, max(n_labels, GOLD_FIT + len(DOUBTS))))


def crowd_of(sums: Floats, tuning: Tuning, *, learning: bool = False) -> Crowd:
    """Rounds that are `learning` about workers lean on the plain votes; answers allow for herding."""
    n_labels = len(sums) - CONFUSION
    figures, classes, confusion = sums[FIGURES], sums[CLASSES, :n_labels], sums[CONFUSION:, :n_labels]
    correlation = max(0.0, float(figures[COVARIANCE] / (figures[VARIANCE] + _ASSUMED_VARIANCE)))
    dependence = min(1.0, correlation / _FULL_CORRELATION)
    hedge = dependence if figures[VARIANCE] else 1.0

    assumed = (n_labels + 1) / (2 * n_labels)  # halfway from chance to perfect
    accuracy = (confusion.trace() + _ASSUMED_ANSWERS * assumed) / (confusion.sum() + _ASSUMED_ANSWERS)
    errors = confusion + _ASSUMED_ERRORS
    np.fill_diagonal(errors, 0)
    per_error = 1 / errors.sum(axis=0)
    rule = Rule(
        accuracy=float(accuracy),
        shrinkage=float(tuning.shrinkage),
        pull=tuning.pull * hedge if learning else 0.0,
        herding=0.0 if learning else tuning.herding * correlation,
        doubt=_doubt(dependence, figures[GOLD_FIT : GOLD_FIT + len(DOUBTS)]),
        caution=tuning.caution / (n_labels - 1) ** _CHOICE_CREDIT,
    )
    prior = (classes + _ASSUMED_ITEMS + _RAREST_CLASS * classes.mean()) ** (1 - hedge / 2)
    return Crowd(rule, prior / prior.sum(), errors * per_error, per_error)


def _doubt(dependence: float, gold_fit: Floats) -> float:
    """The crowd's dependence, moved by as much as the gold items move a belief that is centred on it."""
    if not gold_fit.any():
        return dependence
    log_belief = -np.abs(DOUBTS - dependence) / _DOUBT_SPREAD
    before, after = np.exp(log_belief), np.exp(log_belief + gold_fit - gold_fit.max())
    return max(0.0, float(dependence + after @ DOUBTS / after.sum() - before @ DOUBTS / before.sum()))
