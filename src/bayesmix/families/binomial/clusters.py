"""The binomial's tuned kernel.

A row's score starts from that of a row without a success, so its cost follows its non-zeros.
Single successes and trials, as in a table of zeros and ones, need products in place of log-gammas.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from bayesmix.data.dataset import Dataset
from bayesmix.families import kernel as operations
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gamma
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH


class Coins(NamedTuple):
    starts: Array
    columns: Array
    counts: Array
    trials: Array
    a: float
    b: float
    log_beta: float
    most_factors: int  # that a product can take and stay within a double's range
    learned: Array
    sampled: Array
    by_slot: Array  # successes, slots x columns
    by_column: Array  # the same, transposed
    tosses: Array
    all_failing: Array  # (joining, leaving) x slots: the score of a row without a success
    cached_trials: Array  # the trials for which that holds


def kernel(data: Dataset, a: float, b: float) -> Kernel:
    counts = data.counts
    rows = (counts.indptr, counts.indices, counts.data.astype(float), data.trials.astype(float))
    span = np.log10((a + b + 2.0 * data.trials.sum() + 1) / min(a, b, 1))
    fixed = (*rows, a, b, float(betaln(a, b)), max(int(290 / max(span, 1)), 1))

    def make(capacity: int) -> Coins:
        return Coins(
            *fixed,
            learned=lanes.zeros(0),
            sampled=lanes.zeros((0, 0)),
            by_slot=lanes.zeros((capacity, lanes.padded(data.width))),
            by_column=lanes.zeros((data.width, capacity)),
            tosses=lanes.zeros(capacity),
            all_failing=lanes.zeros((2, capacity)),
            cached_trials=lanes.full((2, capacity), -1.0),
        )

    entries, repeated = counts.nnz / len(data), np.count_nonzero(counts.data > 1) / len(data)
    eight_scores = 2 * entries + 30 * repeated
    all_failing = (0.2 if data.trials.max() == 1 else 2.0) * data.width
    costs = Costs(
        score=2 + eight_scores / WIDTH,
        place=100 + eight_scores + 2 * entries + all_failing,
        bytes=16.0 * data.width,
    )
    return Kernel(
        make, costs, np.argsort(data.trials, kind="stable")
    )  # rows of equal trials share `all_failing`


@compiled
def _log_factors(prior: float, top: Any, count: float) -> Any:
    """log of the product of prior + j over the `count` whole j below `top`, leaving out negative j."""
    return log_gamma(prior + top) - log_gamma(prior + lanes.maximum(top - count, 0.0))


@inlined
def _factor(prior: float, top: Any) -> Any:
    """That product for a count of one."""
    exists = lanes.above(top, 0.0)
    return (prior + (top - 1.0)) * exists + (1.0 - exists)


@compiled
def _all_failing(s: Coins, slot: int, tosses: float, trials: float) -> float:
    """`tosses` include the row's. Where the row has a success, `_score` undoes the column's term."""
    width, sums, product, factors = len(s.by_column), lanes.splat(0.0), lanes.splat(1.0), 0
    for low in range(0, width, WIDTH):
        tails = (tosses - lanes.load(s.by_slot, slot * s.by_slot.shape[1] + low)) * lanes.first(width - low)
        if trials == 1:
            product, factors = product * _factor(s.b, tails), factors + 1
            if factors == s.most_factors:
                sums, product, factors = sums + lanes.log(product), lanes.splat(1.0), 0
        else:
            sums += _log_factors(s.b, tails, trials)
    both = lanes.last(_log_factors(s.a + s.b, lanes.splat(tosses), trials))
    return lanes.total(sums + lanes.log(product)) - width * both


@operations.score.register(Coins)
def _score(s: Coins, row: int, own: int, low: int, high: int, out: Array) -> None:
    trials, capacity = s.trials[row], len(s.tosses)
    for slot in range(low, high):
        way = np.int64(slot == own)
        if s.cached_trials[way, slot] != trials:
            s.cached_trials[way, slot] = trials
            s.all_failing[way, slot] = _all_failing(s, slot, s.tosses[slot] + (1 - way) * trials, trials)
    for at in range(low, high, WIDTH):
        is_own = lanes.unit(own - at)
        is_other = 1.0 - is_own
        sums = is_other * lanes.load(s.all_failing, at) + is_own * lanes.load(s.all_failing, capacity + at)
        tosses = lanes.load(s.tosses, at) + (is_other - is_own) * trials
        product, factors = lanes.splat(1.0), 0
        for entry in range(np.uint64(s.starts[row]), np.uint64(s.starts[row + 1])):
            count, held = s.counts[entry], lanes.load(s.by_column, s.columns[entry] * capacity + at)
            heads, tails = held + is_other * count, tosses - held + is_own * count
            if count == 1:
                product, factors = product * ((s.a + (heads - 1.0)) / _factor(s.b, tails)), factors + 1
                if factors == s.most_factors:
                    sums, product, factors = sums + lanes.log(product), lanes.splat(1.0), 0
            else:
                sums += _log_factors(s.a, heads, count) - _log_factors(s.b, tails, count)
        lanes.store(out, at, sums + lanes.log(product))


@operations.move.register(Coins)
def _move(s: Coins, row: int, slot: int, sign: int) -> None:
    s.tosses[slot] += sign * s.trials[row]
    s.cached_trials[0, slot] = s.cached_trials[1, slot] = -1.0
    for entry in range(np.uint64(s.starts[row]), np.uint64(s.starts[row + 1])):
        column, place = np.uint32(s.columns[entry]), np.uint64(slot)
        s.by_slot[place, column] += sign * s.counts[entry]
        s.by_column[column, place] = s.by_slot[place, column]


@operations.clear.register(Coins)
def _clear(s: Coins, slot: int) -> None:
    if s.tosses[slot]:
        s.tosses[slot], s.cached_trials[0, slot], s.cached_trials[1, slot] = 0.0, -1.0, -1.0
        for column in range(len(s.by_column)):
            if s.by_slot[slot, column]:
                s.by_slot[slot, column] = s.by_column[column, slot] = 0.0


@operations.refresh.register(Coins)
def _refresh(s: Coins, labels: Array, sizes: Array, rng: Any) -> None:
    """Whole numbers gather no rounding errors, so nothing needs rebuilding."""


@operations.evidence.register(Coins)
def _evidence(s: Coins, first: int, second: int) -> float:
    width, stride = len(s.by_column), s.by_slot.shape[1]
    tosses, sums = s.tosses[first] + s.tosses[second], lanes.splat(0.0)
    if tosses == 0:
        return 0.0
    for low in range(0, width, WIDTH):
        heads = lanes.load(s.by_slot, first * stride + low) + lanes.load(s.by_slot, second * stride + low)
        sums += (log_gamma(s.a + heads) + log_gamma(s.b + (tosses - heads))) * lanes.first(width - low)
    return lanes.total(sums) - width * (lanes.last(log_gamma(lanes.splat(s.a + s.b + tosses))) + s.log_beta)
