"""What goes into a pass over the rows, how rows are shared out, and what comes back."""

import enum
from typing import Any, NamedTuple

from bayesmix.inference.choice import NEGLIGIBLE
from bayesmix.support.arrays import Array

#: The log weight of a component that has none.
NO_WEIGHT = -1e300
#: Below exp(-this), products with a share turn subnormal, and arithmetic slow.
LEAST_SHARE = 650.0


class Rule(enum.IntEnum):
    """How a row is shared among the components."""

    SOFT = 0  # by responsibilities, of which those that a prior would swamp may be dropped
    WHOLLY_SOFT = 1  # by every responsibility, however small
    HARD = 2  # to the best; the lowest index wins a tie
    DRAW = 3  # to one at random
    GIVEN = 4  # as labelled


class Scores(NamedTuple):
    """A row's log weights are power * statistics @ natural + log_weights."""

    natural: Any  # it may be None where the labels are given
    log_weights: Array
    power: float


class Totals(NamedTuple):
    sums: Array  # with the power applied
    sizes: Array
    log_likelihood: float  # summed over the components under a soft rule; of the best under the hard one
    labels: Array  # empty under a soft rule


def share_out(logs: Any, rule: Rule, given: Any) -> tuple[Array, Array, Array]:
    """From rows x components of log weights, in NumPy or JAX: the shares, log-likelihoods and labels."""
    xp, peaks = logs.__array_namespace__(), logs.max(axis=1)
    gaps = logs - peaks[:, None]
    mass = xp.where(gaps > -(NEGLIGIBLE if rule == Rule.SOFT else LEAST_SHARE), xp.exp(gaps), 0.0)
    if rule < Rule.HARD:
        total = mass.sum(axis=1)
        return mass / total[:, None], peaks + xp.log(total), xp.zeros(0, int)
    if rule == Rule.DRAW:
        cumulative = xp.cumsum(mass, axis=1)
        labels = xp.argmax((cumulative >= given[:, None] * cumulative[:, -1:]) & (mass > 0), axis=1)
    else:
        labels = given if rule == Rule.GIVEN else logs.argmax(axis=1)
    return (labels[:, None] == xp.arange(logs.shape[1])).astype(float), peaks, labels
