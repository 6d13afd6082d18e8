"""The categorical's tuned kernel: a row's score is a product of one ratio of counts for each cell."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmix.families import kernel as operations
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.lanes import WIDTH


class Classes(NamedTuple):
    starts: Array
    outcomes: Array  # of each cell that is not missing, among the levels of all columns
    column_of: Array  # each outcome
    concentration: float
    prior_totals: Array  # of each column
    rising: Array  # [n]: the log of concentration * (concentration + 1) * ... with n factors
    most_factors: int  # that a product can take and stay within a double's range
    learned: Array
    sampled: Array
    counts: Array  # outcomes x slots
    answered: Array  # columns x slots


def kernel(rows: Any, sizes: Array, concentration: float) -> Kernel:
    n, entries = rows.shape[0], rows.nnz / rows.shape[0]
    rising = special.gammaln(concentration + np.arange(n + 1)) - math.lgamma(concentration)
    span = max(math.log10(n + concentration * sizes.max()), -math.log10(concentration), 1)
    cells = (
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.int32),
        np.repeat(np.arange(len(sizes)), sizes),
    )
    fixed = (*cells, concentration, concentration * sizes, rising, max(int(140 / span), 1))

    def make(capacity: int) -> Classes:
        tables = (lanes.zeros((rows, capacity)) for rows in (int(sizes.sum()), len(sizes)))
        return Classes(*fixed, lanes.zeros(0), lanes.zeros((0, 0)), *tables)

    return Kernel(make, Costs(score=1 + entries / 8, place=60 + 4 * entries, bytes=8.0 * (sizes + 1).sum()))


@operations.move.register(Classes)
def _move(s: Classes, row: int, slot: int, sign: int) -> None:
    for entry in range(np.uint64(s.starts[row]), np.uint64(s.starts[row + 1])):
        outcome = np.uint32(s.outcomes[entry])
        s.counts[outcome, np.uint64(slot)] += sign
        s.answered[np.uint64(s.column_of[outcome]), np.uint64(slot)] += sign


@operations.clear.register(Classes)
def _clear(s: Classes, slot: int) -> None:
    for outcome in range(len(s.counts)):
        s.counts[outcome, slot] = s.answered[s.column_of[outcome], slot] = 0.0


@operations.refresh.register(Classes)
def _refresh(s: Classes, labels: Array, sizes: Array, rng: Any) -> None:
    """Whole numbers gather no rounding errors, so nothing needs rebuilding."""


@operations.score.register(Classes)
def _score(s: Classes, row: int, own: int, low: int, high: int, out: Array) -> None:
    capacity, end = s.counts.shape[1], s.starts[row + 1]
    for at in range(low, high, WIDTH):
        is_own, logs = lanes.unit(own - at), lanes.splat(0.0)
        for start in range(s.starts[row], end, s.most_factors):
            above = below = lanes.splat(1.0)
            for entry in range(np.uint64(start), np.uint64(min(start + s.most_factors, end))):
                outcome = s.outcomes[entry]
                column = s.column_of[np.uint32(outcome)]
                above *= lanes.load(s.counts, outcome * capacity + at) - is_own + s.concentration
                below *= (
                    lanes.load(s.answered, column * capacity + at)
                    - is_own
                    + s.prior_totals[np.uint64(column)]
                )
            logs += lanes.log(above / below)
        lanes.store(out, at, logs)


@operations.evidence.register(Classes)
def _evidence(s: Classes, first: int, second: int) -> float:
    value = 0.0
    for outcome in range(len(s.counts)):
        value += s.rising[np.uint64(s.counts[outcome, first] + s.counts[outcome, second])]
    for column, total in enumerate(s.prior_totals):
        value -= math.lgamma(total + s.answered[column, first] + s.answered[column, second]) - math.lgamma(
            total
        )
    return value
