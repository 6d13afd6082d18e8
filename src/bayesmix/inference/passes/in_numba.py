"""A pass on the CPU that scores, shares and adds up one row at a time.

It never holds rows x components, skips negligible shares, and compiles once for all shapes.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.families.design import Linear
from bayesmix.inference.choice import NEGLIGIBLE, choose, peak_of
from bayesmix.inference.passes.terms import LEAST_SHARE, NO_WEIGHT, Rule, Scores, Totals
from bayesmix.support.arrays import Array, pad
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
    factors: Array
    pairs: Array
    natural: Array  # statistics x slots
    log_weights: Array
    power: float
    uniforms: Array
    labels: Array
    sums: Array  # statistics x slots
    sizes: Array
    scores: Array
    groups: Array  # the first slots of the lanes in which a row has a share
    row_columns: Array  # where there are products, they and the row's other entries are written here
    row_values: Array


@inlined
def _score(p: _Pass, columns: Array, values: Array, start: int, end: int) -> None:
    """Four groups of lanes at a time, summed in registers. Past the last group, it is repeated."""
    slots = len(p.log_weights)
    if slots == WIDTH:  # two sums hide the latency of each
        a = b = lanes.splat(0.0)
        for entry in range(np.uint64(start), np.uint64(end - (end - start) % 2), np.uint64(2)):
            after = entry + np.uint64(1)
            a += values[entry] * lanes.load(p.natural, columns[entry] * WIDTH)
            b += values[after] * lanes.load(p.natural, columns[after] * WIDTH)
        if (end - start) % 2:
            a += values[end - 1] * lanes.load(p.natural, columns[end - 1] * WIDTH)
        lanes.store(p.scores, 0, p.power * (a + b))
        return
    for low in range(0, slots, 4 * WIDTH):
        i, j = low, min(low + WIDTH, slots - WIDTH)
        k, m = min(low + 2 * WIDTH, slots - WIDTH), min(low + 3 * WIDTH, slots - WIDTH)
        a = b = c = d = lanes.splat(0.0)
        for entry in range(np.uint64(start), np.uint64(end)):
            at, value = columns[entry] * slots, values[entry]
            coming = columns[entry + np.uint64(_AHEAD)] * slots
            lanes.prefetch(p.natural, coming + i)
            lanes.prefetch(p.natural, coming + j)
            lanes.prefetch(p.natural, coming + k)
            lanes.prefetch(p.natural, coming + m)
            a, b = a + value * lanes.load(p.natural, at + i), b + value * lanes.load(p.natural, at + j)
            c, d = c + value * lanes.load(p.natural, at + k), d + value * lanes.load(p.natural, at + m)
        lanes.store(p.scores, i, p.power * a)
        lanes.store(p.scores, j, p.power * b)
        lanes.store(p.scores, k, p.power * c)
        lanes.store(p.scores, m, p.power * d)


@inlined
def _share(
    p: _Pass, columns: Array, values: Array, start: int, end: int, peak: float, negligible: float
) -> float:
    """Add a row to the statistics by its responsibilities. Returns its weights' sum, over the peak."""
    slots, count, sums = len(p.log_weights), 0, lanes.splat(0.0)
    for low in range(0, slots, WIDTH):
        logs = lanes.load(p.scores, low) + lanes.load(p.log_weights, low) - peak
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
            at = columns[entry] * slots + low
            if slots > WIDTH:
                lanes.prefetch(p.sums, columns[entry + np.uint64(_AHEAD)] * slots + low)
            lanes.store(p.sums, at, lanes.load(p.sums, at) + values[entry] * shares)
    return total


@inlined
def _write_out(p: _Pass, row: int) -> int:
    """Put the row's products and its other entries in `row_values`, and return how many they are."""
    count, factors = p.pairs.shape[1], p.factors[row]
    for at in range(count):
        p.row_values[at] = factors[np.uint64(p.pairs[0, at])] * factors[np.uint64(p.pairs[1, at])]
    for entry in range(p.starts[row], p.starts[row + 1]):
        p.row_columns[count], p.row_values[count] = p.columns[entry], p.values[entry]
        count += 1
    return count


@entry_point
def _visit(p: _Pass, rule: int, first_row: int, end_row: int) -> float:
    slots, log_likelihood = len(p.log_weights), 0.0
    for row in range(first_row, end_row):
        columns, values, start, end = p.columns, p.values, p.starts[row], p.starts[row + 1]
        if p.pairs.shape[1]:
            columns, values, start, end = p.row_columns, p.row_values, 0, _write_out(p, row)
        if rule != Rule.GIVEN.value:
            _score(p, columns, values, start, end)
        if rule == Rule.DRAW.value:
            p.labels[row] = choose(p.scores, p.log_weights, slots, p.uniforms[row])
        elif rule != Rule.GIVEN.value:
            peak = peak_of(p.scores, p.log_weights, slots)
            if rule != Rule.HARD.value:
                negligible = NEGLIGIBLE if rule == Rule.SOFT.value else LEAST_SHARE
                log_likelihood += peak + math.log(_share(p, columns, values, start, end, peak, negligible))
                continue
            best = 0
            while p.scores[best] + p.log_weights[best] < peak:
                best += 1
            p.labels[row], log_likelihood = best, log_likelihood + peak
        label = np.uint32(p.labels[row])
        p.sizes[label] += 1.0
        for entry in range(np.uint64(start), np.uint64(end)):
            p.sums[np.uint32(columns[entry]), label] += p.power * values[entry]
    return log_likelihood


class NumbaPart:
    def __init__(self, design: Linear) -> None:
        explicit, (self.n, width) = design.explicit, design.shape
        self.design, self.starts = design, explicit.indptr.astype(np.int64)
        self.columns = pad(explicit.indices.astype(np.int32, copy=False), explicit.nnz + _AHEAD)
        longest = design.n_products + int(np.diff(self.starts).max())
        self.row_columns = pad(design.pairs[2].astype(np.int32), longest + _AHEAD if design.n_products else 0)
        self.ranges = stretches(self.starts + design.n_products * np.arange(self.n + 1), width)

    def visit(self, scores: Scores, rule: Rule, given: Array) -> Totals:
        design, k = self.design, len(scores.log_weights)
        slots, is_given = lanes.padded(k), rule == Rule.GIVEN
        natural = np.zeros((0, slots)) if is_given else lanes.widened(scores.natural)
        log_weights = np.full(slots, 2 * NO_WEIGHT)
        log_weights[:k] = scores.log_weights
        labels = given.astype("i4") if is_given else np.empty(self.n * (rule >= Rule.HARD), "i4")
        entries = (self.starts, self.columns, design.explicit.data, design.factors, design.pairs)
        shared = (
            *entries,
            natural,
            log_weights,
            scores.power,
            given if rule == Rule.DRAW else log_weights,
            labels,
        )

        def over(rows: tuple[int, int]) -> tuple[Array, Array, float]:
            sums, own = lanes.zeros((design.shape[1], slots)), lanes.zeros(2 * slots + len(self.row_columns))
            scratch = (np.empty(slots // WIDTH + 16, np.int64), self.row_columns.copy(), own[2 * slots :])
            work = _Pass(*shared, sums, own[:slots], own[slots : 2 * slots], *scratch)
            return sums, own[:slots], _visit(work, int(rule), *rows)

        is_long = design.n_entries * slots >= _THREADS_FROM
        results = map_threads(over, self.ranges if is_long else [(0, self.n)])
        sums, sizes, log_likelihood = next(results)
        for more in results:
            sums += more[0]
            sizes, log_likelihood = sizes + more[1], log_likelihood + more[2]
        return Totals(sums[:, :k], sizes[:k], log_likelihood, labels)
