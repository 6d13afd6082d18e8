"""The operations that the collapsed sampler runs on a family's state, inside Numba.

A state is a NamedTuple of arrays: the rows, and statistics for a number of slots (a multiple of
`lanes.WIDTH`). A slot holds one cluster or is empty. Slots `draft` and `draft + 1`, in the last
group of lanes, hold the two sides of a proposed split. The field `learned` holds the hyperparameters
that the kernel learns itself, and `sampled`, in two dimensions, any other continuous variables.

A kernel must register `move` and `score`, and also `clear` and `evidence` unless it replaces all
that use them. The rest have defaults, to be replaced for speed or by a family with explicit
parameters. All densities leave out `Family.log_base_measure`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, large_operation, operation, required_operation
from bayesmix.support.compiler.lanes import WIDTH

NOWHERE = -1


class Costs(NamedTuple):
    """Moves are tuned by these counts of operations, never by the clock."""

    score: float  # to score a row in one cluster
    place: float  # to place a row in a proposed split
    bytes: float  # of one slot


class Kernel(NamedTuple):
    make: Callable[[int], Any]  # an empty state with so many slots
    costs: Costs
    order: Array | None = None  # of the rows in a scan, where one is faster
    #: Sparse counts whose shared words mark rows as alike, for a kernel that has `score_group`.
    words: Any = None
    #: The names and shapes of what is in `learned`.
    learns: dict[str, tuple[int, ...]] = {}  # noqa: RUF012
    has_sampled: bool = False
    #: For a family with explicit parameters: from the transpose of `sampled`, and a generator, to components.
    components: Any = None


def states_in(state: Any) -> list[Any]:
    """The states that a kernel is made of, in the order of its `learns`."""
    inner = [each for field in state if isinstance(field, tuple) for each in states_in(field)]
    return [state, *inner] if "learned" in getattr(state, "_fields", ()) else inner


@required_operation
def move(state: Any, row: int, slot: int, sign: int) -> None:
    """Add a row to a slot (sign 1) or take it out (sign -1)."""


@required_operation
def clear(state: Any, slot: int) -> None:
    """Empty a slot."""


@functools.partial(required_operation, inline=True)
def score(state: Any, row: int, own: int, low: int, high: int, out: Array) -> None:
    """out[low:high] = the row's log predictive in each slot, as if it were not in slot `own`."""


@compiled
def call_score(state: Any, row: int, own: int, low: int, high: int, out: Array) -> None:
    """`score` is inlined in the Gibbs scan. All other code shares this one copy, to keep compiling short."""
    score(state, row, own, low, high, out)


@required_operation
def evidence(state: Any, first: int, second: int) -> float:
    """The log marginal likelihood of the rows in two slots together."""
    raise NotImplementedError


@operation
def anticipate(state: Any, row: int, own: int, high: int) -> None:
    """A hint that this row is about to be scored."""


@large_operation
def density(state: Any, row: int, own: int, high: int, out: Array) -> None:
    """As `score`, but the normalised density of a new row, with no power."""
    call_score(state, row, own, 0, high, out)


@large_operation
def rebuild(state: Any, labels: Array, capacity: int) -> None:
    """Recompute every statistic from the labels and `sampled`."""
    for slot in range(capacity):
        clear(state, slot)
    for row in range(len(labels)):
        move(state, row, np.int64(labels[row]), np.int64(1))


@large_operation
def refresh(state: Any, labels: Array, sizes: Array, rng: Generator) -> None:
    """End a sweep: update `sampled`, and leave the state exactly as `rebuild` would make it."""
    rebuild(state, labels, len(sizes))


@large_operation
def total_evidence(state: Any, labels: Array, sizes: Array, top: int) -> float:
    """log p(data | partition), where no slot from `top` on is occupied."""
    value = 0.0
    for slot in range(top):
        if sizes[slot] > 0:
            value += evidence(state, slot, top)
    return value


@operation
def record(state: Any, out: Array, at: int) -> int:
    """Write the learned hyperparameters from out[at] on, and return where they end."""
    for place, value in enumerate(state.learned):
        out[at + place] = value
    return at + len(state.learned)


@operation
def redraw(state: Any, row: int, own: int, target: int, rng: Generator) -> None:
    """Draw the row's missing cells given the cluster that it is about to join, or to stay in."""


@operation
def draft_add(state: Any, row: int, slot: int) -> None:
    move(state, row, slot, np.int64(1))


@large_operation
def draft_odds(state: Any, row: int, draft: int, scratch: Array) -> float:
    """How much better the first side of the draft predicts the row. Any rule is valid; a good one mixes."""
    call_score(state, row, NOWHERE, draft, draft + WIDTH, scratch)
    return scratch[draft] - scratch[draft + 1]


@operation
def draft_clear(state: Any, rows: Array, draft: int) -> None:
    clear(state, draft)
    clear(state, draft + 1)


@large_operation
def merge_gain(
    state: Any, rows: Array, cut: int, first: int, second: int, draft: int, rng: Generator
) -> float:
    """log p(data | rows together) - log p(data | rows[:cut] and rows[cut:] apart).

    The parts are in slots `first` and `second`. If those are the same, a split is proposed and the
    draft holds the parts. The first part is never the larger.
    """
    if first == second:
        first, second = draft, draft + 1
    empty = draft + 2
    return evidence(state, first, second) - evidence(state, first, empty) - evidence(state, second, empty)


@operation
def merge_cost(state: Any, cut: int, count: int, row_cost: float) -> float:
    """Operations that `merge_gain` takes for parts of `cut` and `count - cut` rows, if they matter."""
    return 0.0


@operation
def score_group(state: Any, rows: Array, own: int, high: int, out: Array) -> None:
    """As `score`, for several rows at once."""


@large_operation
def score_slots(state: Any, row: int, own: int, slots: Array, out: Array) -> None:
    """As `score`, but only out[slots] is needed. With explicit parameters, any rule is valid."""
    low = high = slots[0]
    for slot in slots:
        low, high = min(low, slot), max(high, slot)
    call_score(state, row, own, low & -WIDTH, (high + WIDTH) & -WIDTH, out)


@large_operation
def weigh(state: Any, rows: Array, slot: int, empty: int, is_proposed: bool, rng: Generator) -> float:
    """The log marginal likelihood of the rows of a slot.

    With explicit parameters it is log p(parameters, rows) - log q(parameters | rows), for the slot's
    own parameters, or for a draw from q that is set aside if the cluster `is_proposed`.
    """
    return evidence(state, slot, empty)


# For families with explicit parameters.


@operation
def chance_of_offer(state: Any, row: int, rng: Generator) -> float:
    """That this step offers a new cluster to a row that is not alone. The partition must have no say."""
    return 1.0


@operation
def offer(state: Any, row: int, spare: int, rng: Generator) -> None:
    """Draw as much of an empty slot's parameters as scoring the row needs."""


@operation
def offer_own(state: Any, row: int, own: int, rng: Generator) -> None:
    """In place of `offer`, for a row that is alone. Its slot must keep its parameters."""


@operation
def take_offer(state: Any, row: int, spare: int, rng: Generator) -> None:
    """Draw any parameters that the offer left out, since the row moves in."""


@operation
def adopt(state: Any, first: int, second: int) -> None:
    """Give the parts' slots the parameters that `merge_gain` proposed; one slot twice after a merge."""


@operation
def fit_launch(state: Any, rows: Array, slot: int) -> None:
    """Prepare `score_slots` for a slot that now holds these rows, and leave its parameters alone."""


@operation
def adopt_weighed(state: Any, slot: int) -> None:
    """Give a slot the parameters that `weigh` set aside for it."""


@operation
def settle(state: Any, rows: Array, slot: int, rng: Generator) -> None:
    """Give what is sampled for a slot values that are close to a draw given its rows."""


@operation
def relabel(state: Any, source: int, target: int) -> None:
    """Copy a cluster's parameters to another slot."""
