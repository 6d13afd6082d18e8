"""A pass on the CPU that scores, shares and adds up one row at a time.

It never holds rows x components, skips negligible shares, and compiles once for all shapes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesmix.inference.choice import NEGLIGIBLE, choose, peak_of
from bayesmix.inference.passes.terms import LEAST_SHARE, NO_WEIGHT, Rule, Scores, Totals
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point, inlined
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.threads import map_threads, stretches

_THREADS_FROM = 1e7  # multiplications in a pass
_AHEAD = 16  # entries by which rows of the tables are fetched early


class _Pass(NamedTuple):
    starts: Array
    columns: Array  # with _AHEAD more at the end
    values: Array
    slopes: Array  # features x slots
    offsets: Array
    power: float
    uniforms: Array
    labels: Array
    stats: Array  # features x slots
    sizes: Array
    scores: Array
    groups: Array  # the first slots of the lanes in which a row has a share


@inlined
def _score(p: _Pass, start: int, end: int) -> None:
    """Four groups of lanes at a time, summed in registers. Past the last group, it is repeated."""
    slots = len(p.offsets)
    for low in range(0, slots, 4 * WIDTH):
        i, j = low, min(low + WIDTH, slots - WIDTH)
        k, m = min(low + 2 * WIDTH, slots - WIDTH), min(low + 3 * WIDTH, slots - WIDTH)
        a = b = c = d = lanes.splat(0.0)
        for entry in range(np.uint64(start), np.uint64(end)):
            at, value = p.columns[entry] * slots, p.values[entry]
            coming = p.columns[entry + np.uint64(_AHEAD)] * slots
            lanes.prefetch(p.slopes, coming + i)
            lanes.prefetch(p.slopes, coming + j)
            lanes.prefetch(p.slopes, coming + k)
            lanes.prefetch(p.slopes, coming + m)
            a, b = a + value * lanes.load(p.slopes, at + i), b + value * lanes.load(p.slopes, at + j)
            c, d = c + value * lanes.load(p.slopes, at + k), d + value * lanes.load(p.slopes, at + m)
        lanes.store(p.scores, i, p.power * a)
        lanes.store(p.scores, j, p.power * b)
        lanes.store(p.scores, k, p.power * c)
        lanes.store(p.scores, m, p.power * d)


@inlined
def _share(p: _Pass, start: int, end: int, peak: float, negligible: float) -> float:
    """Add a row to the statistics by its responsibilities. Returns its weights' sum, over the peak."""
    slots, count, sums = len(p.offsets), 0, lanes.splat(0.0)
    for low in range(0, slots, WIDTH):
        logs = lanes.load(p.scores, low) + lanes.load(p.offsets, low) - peak
        if lanes.count_at_most(logs, -negligible) < WIDTH:
            masses = lanes.exp(logs) * lanes.above(logs, -LEAST_SHARE)
            lanes.store(p.scores, low, masses)
            p.groups[count], count, sums = low, count + 1, sums + masses
    total = lanes.total(sums)
    for low in p.groups[:count]:
        shares = lanes.load(p.scores, low) * (1.0 / total)
        lanes.store(p.sizes, low, lanes.load(p.sizes, low) + shares)
        shares *= p.power
        for entry in range(np.uint64(start), np.uint64(end)):
            at = p.columns[entry] * slots + low
            lanes.prefetch(p.stats, p.columns[entry + np.uint64(_AHEAD)] * slots + low)
            lanes.store(p.stats, at, lanes.load(p.stats, at) + p.values[entry] * shares)
    return total


@entry_point
def _visit(p: _Pass, rule: int, first_row: int, end_row: int) -> float:
    slots, log_likelihood = len(p.offsets), 0.0
    for row in range(first_row, end_row):
        start, end = p.starts[row], p.starts[row + 1]
        if rule != Rule.GIVEN.value:
            _score(p, start, end)
        if rule == Rule.DRAW.value:
            p.labels[row] = choose(p.scores, p.offsets, slots, p.uniforms[row])
        elif rule != Rule.GIVEN.value:
            peak = peak_of(p.scores, p.offsets, slots)
            if rule != Rule.HARD.value:
                negligible = NEGLIGIBLE if rule == Rule.SOFT.value else LEAST_SHARE
                log_likelihood += peak + math.log(_share(p, start, end, peak, negligible))
                continue
            best = 0
            while p.scores[best] + p.offsets[best] < peak:
                best += 1
            p.labels[row], log_likelihood = best, log_likelihood + peak
        label = np.uint32(p.labels[row])
        p.sizes[label] += 1.0
        for entry in range(np.uint64(start), np.uint64(end)):
            p.stats[np.uint32(p.columns[entry]), label] += p.power * p.values[entry]
    return log_likelihood


class NumbaPart:
    def __init__(self, features: Any) -> None:
        """From rows x features, dense or sparse."""
        self.n, width = features.shape
        size = features.size  # of a sparse array, its stored entries
        self.columns, self.values = np.zeros(size + _AHEAD, np.int32), np.zeros(size)
        if sparse.issparse(features):
            matrix = sparse.csr_array(features)
            self.starts = matrix.indptr.astype(np.int64)
            self.columns[:size], self.values[:] = matrix.indices, matrix.data
        else:
            self.starts = width * np.arange(self.n + 1)
            self.columns[:size].reshape(-1, width)[:] = np.arange(width)
            self.values.reshape(-1, width)[:] = features
        self.ranges = stretches(self.starts, width)

    def visit(self, scores: Scores, rule: Rule, given: Array) -> Totals:
        slopes, k = lanes.widened(scores.slopes), len(scores.offsets)
        slots = slopes.shape[1]
        offsets = np.full(slots, 2 * NO_WEIGHT)
        offsets[:k] = scores.offsets
        labels = given.astype("i4") if rule == Rule.GIVEN else np.empty(self.n * (rule >= Rule.HARD), "i4")
        uniforms = given if rule == Rule.DRAW else offsets

        def over(rows: tuple[int, int]) -> tuple[Array, Array, float]:
            stats, sizes = lanes.zeros(slopes.shape), lanes.zeros(slots)
            shared = (self.starts, self.columns, self.values, slopes, offsets, scores.power, uniforms, labels)
            work = _Pass(*shared, stats, sizes, lanes.empty(slots), lanes.empty(slots // WIDTH, np.int64))
            return stats, sizes, _visit(work, int(rule), *rows)

        is_long = len(self.values) * slots >= _THREADS_FROM
        results = map_threads(over, self.ranges if is_long else [(0, self.n)])
        stats, sizes, log_likelihood = next(results)
        for more in results:
            stats += more[0]
            sizes, log_likelihood = sizes + more[1], log_likelihood + more[2]
        return Totals(stats[:, :k], sizes[:k], log_likelihood, labels)
