"""The collapsed sampler's kernel for any conjugate family, from its log normaliser alone.

A row's score in a cluster is the change in the log normaliser of each block that the row touches.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.families import kernel as operations
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, entry_point, inlined, required_operation
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.compiler.reference import by_reference
from bayesmix.support.compiler.vectors import vector


@required_operation
def log_normaliser(tag: Any, posterior: Any) -> Any:
    """The family's own, of a vector of lanes."""


def total_log_normaliser(tag: Any, posterior: Array, sizes: Array) -> float:
    """Summed over the blocks and components of places x blocks x components."""
    by_block = lanes.copy(posterior.transpose(1, 0, 2))
    by_block[..., posterior.shape[2] :] = by_block[..., :1]
    return float(_add_up(tag, by_block, sizes, posterior.shape[2], lanes.empty(WIDTH * len(posterior))))


@entry_point
def _add_up(tag: Any, posterior: Array, sizes: Array, k: int, scratch: Array) -> float:
    tag, total = by_reference(tag), lanes.splat(0.0)
    _, places, slots = posterior.shape
    for block, size in enumerate(sizes):
        for low in range(0, k, WIDTH):
            values = vector(scratch, size)
            for place in range(size):
                values[place] = lanes.load(posterior, (block * places + place) * slots + low)
            total += lanes.first(k - low) * log_normaliser(tag, values)
    return lanes.total(total)


class Tables(NamedTuple):
    tag: Any
    starts: Array  # the rows' statistics, as in a CSR array
    columns: Array
    values: Array
    prior: Array  # blocks x places
    index: Array
    block_sizes: Array
    power: float
    log_prior_normaliser: float
    learned: Array
    sampled: Array
    sizes: Array
    sums: Array  # statistics x slots
    normalisers: Array  # blocks x slots
    is_stale: Array  # for each group of lanes
    row: Array  # the statistics of the row being scored, written out
    scratch: Array


def kernel(tag: Any, rows: Any, prior: Array, index: Array, sizes: Array, power: float) -> Kernel:
    constant, (places, blocks), width = (
        total_log_normaliser(tag, prior[..., None], sizes),
        prior.shape,
        rows.shape[1],
    )
    entries = (rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data)
    fixed = (tag, *entries, prior.T.copy(), index.T.astype(np.int64, order="C"), sizes, power, constant)

    def make(capacity: int) -> Tables:
        return Tables(
            *fixed,
            learned=lanes.zeros(0),
            sampled=lanes.zeros((0, 0)),
            sizes=lanes.zeros(capacity, np.int64),
            sums=lanes.zeros((width, capacity)),
            normalisers=lanes.zeros((blocks, capacity)),
            is_stale=lanes.full(capacity // WIDTH, True, np.bool_),
            row=lanes.zeros(width),
            scratch=lanes.zeros(WIDTH * places),
        )

    group = 12.0 * sizes.sum()  # operations for eight clusters
    return Kernel(make, Costs(score=group / WIDTH, place=60 + 3 * group, bytes=8.0 * (width + blocks)))


@operations.move.register(Tables)
def _move(s: Tables, row: int, slot: int, sign: int) -> None:
    s.sizes[slot] += sign
    s.is_stale[slot // WIDTH], keep = (
        True,
        1.0 * (s.sizes[slot] > 0),
    )  # an emptied slot sheds its rounding errors
    for entry in range(s.starts[row], s.starts[row + 1]):
        s.sums[s.columns[entry], slot] = keep * (s.sums[s.columns[entry], slot] + sign * s.values[entry])


@operations.clear.register(Tables)
def _clear(s: Tables, slot: int) -> None:
    s.sizes[slot], s.is_stale[slot // WIDTH] = 0, True
    for statistic in range(len(s.sums)):
        s.sums[statistic, slot] = 0.0


@compiled
def _normaliser_with(s: Tables, block: int, low: int, weights: Any) -> Any:
    """Of eight slots, with the statistics in `row` added by these weights."""
    values, capacity = vector(s.scratch, s.block_sizes[block]), len(s.sizes)
    for place in range(len(values)):
        statistic = s.index[block, place]
        held = s.power * lanes.load(s.sums, statistic * capacity + low) + weights * s.row[statistic]
        values[place] = s.prior[block, place] + held
    return lanes.splat(log_normaliser(s.tag, values))


@compiled
def _weigh(s: Tables, row: int, own: int, low: int, high: int, weight: float, out: Array) -> None:
    """The log predictive of the row with its likelihood raised to `weight`."""
    capacity, nothing = len(s.sizes), lanes.splat(0.0)
    for entry in range(s.starts[row], s.starts[row + 1]):
        s.row[s.columns[entry]] = s.values[entry]
    for at in range(low, high, WIDTH):
        is_own, total = lanes.unit(own - at), nothing
        for block in range(len(s.block_sizes)):
            if s.is_stale[at // WIDTH]:
                lanes.store(s.normalisers, block * capacity + at, _normaliser_with(s, block, at, nothing))
            if not _is_touched(s, block):
                continue
            if weight == s.power:  # then the row's own slot holds the normaliser with the row
                signs, held = 1.0 - 2.0 * is_own, lanes.load(s.normalisers, block * capacity + at)
                total += signs * (_normaliser_with(s, block, at, signs * weight) - held)
            else:
                total += _normaliser_with(s, block, at, weight - is_own * s.power)
                total -= _normaliser_with(s, block, at, nothing - is_own * s.power)
        s.is_stale[at // WIDTH] = False
        lanes.store(out, at, total)
    for entry in range(s.starts[row], s.starts[row + 1]):
        s.row[s.columns[entry]] = 0.0


@inlined
def _is_touched(s: Tables, block: int) -> bool:
    place = 0
    while place < s.block_sizes[block] and s.row[s.index[block, place]] == 0:
        place += 1
    return place < s.block_sizes[block]


@operations.score.register(Tables)
def _score(s: Tables, row: int, own: int, low: int, high: int, out: Array) -> None:
    _weigh(s, row, own, low, high, s.power, out)


@operations.density.register(Tables)
def _density(s: Tables, row: int, own: int, high: int, out: Array) -> None:
    _weigh(s, row, own, 0, high, 1.0, out)


@operations.evidence.register(Tables)
def _evidence(s: Tables, first: int, second: int) -> float:
    total, low = lanes.splat(0.0), first - first % WIDTH
    for statistic in range(len(s.row)):
        s.row[statistic] = s.sums[statistic, second]
    for block in range(len(s.block_sizes)):
        total += _normaliser_with(s, block, low, lanes.splat(s.power))
    for statistic in range(len(s.row)):
        s.row[statistic] = 0.0
    return lanes.total(total * lanes.unit(first - low)) - s.log_prior_normaliser
