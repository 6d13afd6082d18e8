"""What goes into a pass over the rows, and what comes out."""

import enum
from typing import NamedTuple

from bayesmix.support.arrays import Array

#: The log weight of a component that has none.
NO_WEIGHT = -1e300


class Rule(enum.IntEnum):
    """How a row is shared among the components."""

    SOFT = 0  # by responsibilities, of which those that a prior would swamp may be dropped
    WHOLLY_SOFT = 1  # by every responsibility, however small
    HARD = 2  # to the best; the lowest index wins a tie
    DRAW = 3  # to one at random
    GIVEN = 4  # as labelled


class Scores(NamedTuple):
    """A row's log weights are power * features @ slopes + offsets."""

    slopes: Array
    offsets: Array
    power: float


class Totals(NamedTuple):
    stats: Array  # with the power applied
    sizes: Array
    log_likelihood: float  # summed over the components under a soft rule; of the best under the hard one
    labels: Array  # empty under a soft rule
