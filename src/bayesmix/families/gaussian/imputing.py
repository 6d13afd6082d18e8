"""The Gaussian's kernel for rows with missing cells.

The chain carries a value for each missing cell. A row's cluster is drawn with those cells summed
out, and the cells are then drawn given the cluster, so that they never hold a row in place.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel as operations
from bayesmix.families.gaussian.clusters import DIAG, FULL, KNOWN, PRECISION, SPHERICAL
from bayesmix.families.kernel import Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gamma
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.compiler.vectors import factorise, vector


class Imputing(NamedTuple):
    complete: Any  # the kernel of the completed rows, which has its own copy of them
    orders: Array  # rows x d: the observed columns, and then the missing ones
    starts: Array  # of each row's cells in `sampled`
    learned: Array
    sampled: Array
    # The rest is scratch for eight slots, with the columns in the row's order.
    centres: Array
    innovations: Array
    pivots: Array
    matrix: Array


def kernel(complete: Kernel, missing: Array) -> Kernel:
    d, starts = missing.shape[1], np.append(0, np.cumsum(missing.sum(axis=1)))
    orders = np.argsort(missing, axis=1, kind="stable").astype(np.int32)

    def make(capacity: int) -> Imputing:
        state = complete.make(capacity)
        scratch = (lanes.zeros(WIDTH * size) for size in (d, d, d, len(state.scale)))
        own = state._replace(rows=state.rows.copy())
        return Imputing(own, orders, starts, lanes.zeros(0), lanes.zeros((1, int(starts[-1]))), *scratch)

    costs = complete.costs._replace(place=complete.costs.place * (1 + 2 * missing.any(axis=1).mean()))
    return complete._replace(make=make, costs=costs, has_sampled=True)


@inlined
def _observed(s: Imputing, row: int) -> int:
    return s.orders.shape[1] - (s.starts[row + 1] - s.starts[row])


@compiled
def _condition(s: Imputing, row: int, own: int, at: int, rounded: float) -> tuple[Any, Any]:
    """Factorise the Student predictive of eight slots, without the row, and whiten its observed cells.

    The row's own rounding counts if `rounded` is 1. Returns the degrees of freedom, and the ratio of the
    mean's precision to one more.
    """
    c, order, d = s.complete, s.orders[row], s.orders.shape[1]
    capacity, precision, is_own = len(c.sizes), c.prior[PRECISION], lanes.unit(own - at)
    centres, innovations, pivots = vector(s.centres, d), vector(s.innovations, d), vector(s.pivots, d)
    matrix, n, pooled, place = vector(s.matrix, len(c.scale)), lanes.load(c.sizes, at) - is_own, c.scale[0], 0
    has_others = lanes.above(n, lanes.splat(0.0))
    for a in range(d):
        i = order[a]
        held = lanes.load(c.sums, i * capacity + at) - is_own * c.rows[row, i]
        centres[a] = (held + precision * c.mean[i]) / (precision + n)
        for b in range(0 if c.kind == FULL else a, a + 1):
            j = order[b]
            entry = max(i, j) * (max(i, j) + 1) // 2 + min(i, j) if c.kind == FULL else np.int64(i)
            products = has_others * lanes.load(c.products, entry * capacity + at)
            added = products - is_own * has_others * (c.rows[row, i] * c.rows[row, j])
            added += precision * c.mean[i] * c.mean[j] - (precision + n) * centres[a] * centres[b]
            if len(c.roundings) and a == b:
                added += (rounded - is_own * has_others) * c.roundings[row, i]
            if a == b:  # taking a wild row out leaves noise, which may be negative
                added = lanes.maximum(added, lanes.maximum(1e-15 * products, lanes.splat(0.0)))
            matrix[place], pooled, place = c.scale[entry] + added, pooled + added, place + 1
    if c.kind == FULL:
        factorise(matrix, d)
    for a in range(d):
        pivot = matrix[a * (a + 3) // 2 if c.kind == FULL else a]
        pivots[a] = (
            lanes.splat(1.0)
            if c.kind == KNOWN
            else lanes.maximum(pooled if c.kind == SPHERICAL else pivot, 1e-300)
        )
        gap = c.rows[row, order[a]] - centres[a]
        for b in range(a if c.kind == FULL else 0):
            gap -= matrix[a * (a + 1) // 2 + b] * innovations[b]
        innovations[a] = gap
    return c.dof + n * c.step - (d - 1) * (c.kind == FULL), (precision + n) / (precision + n + 1.0)


@compiled
def _log_determinant(s: Imputing) -> Any:
    total = lanes.splat(0.0)
    for a in range(1 if s.complete.kind == SPHERICAL else s.orders.shape[1]):
        total += lanes.log(lanes.load(s.pivots, a * WIDTH))
    return total


@compiled
def _marginal(s: Imputing, row: int, own: int, low: int, high: int, out: Array, rounded: float) -> None:
    observed, kind, d = _observed(s, row), s.complete.kind, s.orders.shape[1]
    innovations, pivots = vector(s.innovations, d), vector(s.pivots, d)
    together = 1 if kind == DIAG else max(observed, 1)  # cells that share one Student distribution
    for at in range(low, high, WIDTH):
        logs = lanes.splat(0.0)
        if rounded:
            _condition(s, row, own, at, 0.0)
            logs = _log_determinant(s)
        dof, shrinkage = _condition(s, row, own, at, rounded)
        if rounded:
            logs = (logs - _log_determinant(s)) * (dof + (d - 1) * (kind == FULL)) / 2
        for start in range(0, observed, together):
            distance = lanes.splat(0.0)
            for a in range(start, start + together):
                distance += shrinkage * innovations[a] * innovations[a] / pivots[a]
                logs += lanes.log(shrinkage / pivots[a]) / 2
            if kind == KNOWN:
                logs -= distance / 2
            else:
                logs += log_gamma((dof + together) / 2) - log_gamma(dof / 2) + together / 2 * math.log(2)
                logs -= (dof + together) / 2 * lanes.log(1.0 + distance)
        lanes.store(out, at, logs)


@operations.score.register(Imputing)
def _score(s: Imputing, row: int, own: int, low: int, high: int, out: Array) -> None:
    if s.starts[row + 1] > s.starts[row]:
        _marginal(s, row, own, low, high, out, 1.0 * (len(s.complete.roundings) > 0))
    else:
        operations.call_score(s.complete, row, own, low, high, out)


@operations.density.register(Imputing)
def _density(s: Imputing, row: int, own: int, high: int, out: Array) -> None:
    if s.starts[row + 1] > s.starts[row]:
        _marginal(s, row, own, 0, high, out, 1.0 * (len(s.complete.roundings) > 0 and own >= 0))
    else:
        operations.density(s.complete, row, own, high, out)


@operations.redraw.register(Imputing)
def _redraw(s: Imputing, row: int, own: int, target: int, rng: Generator) -> None:
    c, d, observed, lane = s.complete, s.orders.shape[1], _observed(s, row), target % WIDTH
    if observed == d:
        return
    dofs, shrinkages = _condition(s, row, own, target - lane, 1.0)
    dof, shrinkage = lanes.total(dofs * lanes.unit(lane)), lanes.total(shrinkages * lanes.unit(lane))
    distance, variance = 0.0, 1.0
    for a in range(0 if c.kind == DIAG else observed):
        distance, dof = (
            distance + shrinkage * s.innovations[a * WIDTH + lane] ** 2 / s.pivots[a * WIDTH + lane],
            dof + 1,
        )
    operations.move(c, row, own, np.int64(-1))
    for a in range(observed, d):
        if c.kind == DIAG or (a == observed and c.kind != KNOWN):
            variance = (1 + distance) / max(2 * rng.standard_gamma(dof / 2), 1e-12)
        gap = math.sqrt(variance * s.pivots[a * WIDTH + lane] / shrinkage) * rng.standard_normal()
        s.innovations[a * WIDTH + lane] = gap
        for b in range(a if c.kind == FULL else 0):
            gap += s.matrix[(a * (a + 1) // 2 + b) * WIDTH + lane] * s.innovations[b * WIDTH + lane]
        c.rows[row, s.orders[row, a]] = s.sampled[0, s.starts[row] + a - observed] = (
            s.centres[a * WIDTH + lane] + gap
        )
    operations.move(c, row, own, np.int64(1))


@operations.rebuild.register(Imputing)
def _rebuild(s: Imputing, labels: Array, capacity: int) -> None:
    for row in range(len(labels)):
        for cell in range(s.starts[row], s.starts[row + 1]):
            s.complete.rows[row, s.orders[row, cell - s.starts[row + 1]]] = s.sampled[0, cell]
    operations.rebuild(s.complete, labels, capacity)


@operations.settle.register(Imputing)
def _settle(s: Imputing, rows: Array, slot: int, rng: Generator) -> None:
    """Start each missing cell at the mean of its cluster's observed ones."""
    for i in range(s.orders.shape[1]):
        s.centres[i], s.pivots[i] = 0.0, 1e-9
    for row in rows:
        for i in s.orders[row, : _observed(s, row)]:
            s.centres[i], s.pivots[i] = s.centres[i] + s.complete.rows[row, i], s.pivots[i] + 1
    for row in rows:
        for cell in range(s.starts[row], s.starts[row + 1]):
            i = s.orders[row, cell - s.starts[row + 1]]
            s.sampled[0, cell] = s.centres[i] / s.pivots[i]


def _as_if_complete(operation: Any) -> None:
    @operation.register(Imputing)
    def forwarded(s: Imputing, *arguments: Any) -> Any:
        return operation(s.complete, *arguments)


for _each in (operations.move, operations.clear, operations.evidence, operations.refresh, operations.record):
    _as_if_complete(_each)
_as_if_complete(operations.draft_odds)
