"""Seating rows at a fixed pool of components, with the weights integrated out.

The pool holds the clusters' parameters and spare ones from the prior, which share the weight of a new
cluster. This is Neal's algorithm 8 with reuse (Favaro & Teh 2013): one table of log-likelihoods serves
several scans, and a cluster that empties leaves its parameters as a spare.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.choice import choose
from bayesmix.priors.base import Law, update_alpha
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, entry_point, inlined
from bayesmix.support.compiler.lanes import WIDTH

_EXCHANGE_EVERY = 4  # scans
_CUT_OFF = 1e-250  # masses that add up to less may have been raised to their floor
#: A pair of clusters takes this many steps in the logit of its share, with sizes between these two.
_SHARE_STEPS, _LEAST_STEP, _MOST_STEP = 3, 0.3, 3.0
_PAIRS_A_CLUSTER = 2
_MOST_LOGIT = 40.0  # so that a product of eight rows' masses cannot underflow


class Pool(NamedTuple):
    """Each array has a place for every component, of which there are whole vectors."""

    table: Array  # rows x components of log-likelihoods
    masses: Array  # the likelihoods to the power, over each row's largest
    sizes: Array
    weights: Array
    log_weights: Array
    scores: Array
    sums: Array  # components x components: each cluster's log-likelihood under each one's parameters
    places: Array
    rows: Array  # of a pair of clusters; this and the next have a place for every row
    leanings: Array  # the first one's part of each of those rows' two masses

    @classmethod
    def of(cls, n: int, count: int) -> Pool:
        tables, (sizes, places) = np.empty((2, n, count)), np.zeros((2, count), int)
        sums, by_row = np.zeros((count, count + 1)), (np.zeros(n + 1, np.uint32), np.zeros(n + WIDTH))
        return cls(*tables, sizes, *np.zeros((3, count)), sums, places, *by_row)  # type: ignore[call-arg]


@compiled
def _exponentiate(pool: Pool, power: float) -> None:
    for row in range(len(pool.table)):
        logs, peak = pool.table[row], -1e300
        for value in logs:
            peak = max(peak, value)
        for low in range(0, len(logs), WIDTH):
            gaps = lanes.maximum((lanes.load(logs, low) - peak) * power, lanes.splat(-650.0))
            lanes.store(pool.masses[row], low, lanes.exp(gaps))


@compiled
def _weigh_spares(pool: Pool, law: Law, clusters: int) -> None:
    opening = math.exp(law.log_open[clusters]) / max(len(pool.sizes) - clusters, 1)
    for slot in range(len(pool.sizes)):
        pool.weights[slot] = pool.sizes[slot] + law.offset if pool.sizes[slot] else opening


@compiled
def _draw_by_logs(pool: Pool, logs: Array, power: float, own: int, rng: Generator) -> int:
    for slot in range(len(pool.scores)):
        pool.scores[slot] = power * logs[slot]
        pool.log_weights[slot] = math.log(pool.weights[slot]) if pool.weights[slot] > 0 else -math.inf
    if not pool.scores[own] > -math.inf:  # a start that is impossible is left wherever that helps
        pool.scores[own] = -1e200
    chosen = choose(pool.scores, pool.log_weights, len(pool.scores), rng.random())
    return chosen if chosen < len(pool.scores) else own


@inlined
def _draw_by_masses(masses: Array, weights: Array, scores: Array, uniform: float) -> int:
    """Or -1, if the components that may take the row are so unlikely that their masses were cut off."""
    total, chosen = 0.0, 0
    for low in range(0, len(scores), WIDTH):
        sums = lanes.running_sum(lanes.load(masses, low) * lanes.load(weights, low)) + total
        lanes.store(scores, low, sums)
        total = lanes.last(sums)
    for low in range(0, len(scores), WIDTH):
        chosen += lanes.count_at_most(lanes.load(scores, low), uniform * total)
    return chosen if total > _CUT_OFF and chosen < len(scores) else -1


@compiled
def _scan(pool: Pool, law: Law, labels: Array, power: float, clusters: int, rng: Generator) -> int:
    """It returns the number of clusters."""
    sizes, weights = pool.sizes, pool.weights
    _weigh_spares(pool, law, clusters)
    for row in range(len(labels)):
        slot = labels[row]
        for change in (-1, 1):
            if change == 1:
                slot = _draw_by_masses(pool.masses[row], weights, pool.scores, rng.random())
                if slot < 0:
                    slot = _draw_by_logs(pool, pool.table[row], power, labels[row], rng)
                labels[row] = slot
            sizes[slot] += change
            weights[slot] = sizes[slot] + law.offset
            if sizes[slot] == (change == 1):
                clusters += change
                _weigh_spares(pool, law, clusters)
    return clusters


@compiled
def _exchange(pool: Pool, labels: Array, power: float, rng: Generator) -> None:
    """Each cluster draws its parameters from among its own and the spare ones."""
    sizes, places, count = pool.sizes, pool.places, len(pool.sizes)
    for slot in range(count):
        places[slot] = slot
        for other in range(count):
            pool.sums[slot, other] = 0.0
    for row in range(len(labels)):
        for other in range(count):
            pool.sums[labels[row], other] += pool.table[row, other]
    for row in range(len(labels)):  # the order of the clusters must not depend on their slots
        slot = labels[row]
        if pool.sums[slot, -1] == 0:
            pool.sums[slot, -1] = 1.0
            for other in range(count):
                pool.weights[other] = sizes[other] == 0 or other == slot
            places[slot] = _draw_by_logs(pool, pool.sums[slot], power, slot, rng)
            sizes[slot], sizes[places[slot]] = 0, sizes[slot]
        labels[row] = places[slot]
    for slot in range(count):
        pool.sums[slot, -1] = 0.0


@compiled
def _log_share_density(leanings: Array, count: int, offset: float, logit: float) -> float:
    """With the labels summed out. Leanings of a half pad the vectors, and add a constant."""
    share, rest, logs = 1 / (1 + math.exp(-logit)), 1 / (1 + math.exp(logit)), lanes.splat(0.0)
    for start in range(0, count, 8 * WIDTH):  # one logarithm serves eight rows
        product = lanes.splat(1.0)
        for low in range(start, min(start + 8 * WIDTH, count), WIDTH):
            leaning = lanes.load(leanings, low)
            product *= share * leaning + rest * (1.0 - leaning)
        logs += lanes.log(product)
    return lanes.total(logs) + offset * math.log(share * rest)


@compiled
def _reshare(pool: Pool, law: Law, labels: Array, first: int, second: int, rng: Generator) -> None:
    """Move the first cluster's share of two clusters' rows, and then draw those rows' labels.

    A scan changes the sizes of clusters that overlap only by the square root of their rows.
    """
    rows, leanings, sizes, count = pool.rows, pool.leanings, pool.sizes, 0
    for row in range(len(labels)):
        rows[np.uint64(count)] = row
        count += (labels[row] == first) | (labels[row] == second)
    for place in range(np.uint64(count)):
        own, other = pool.masses[rows[place], np.uint64(first)], pool.masses[rows[place], np.uint64(second)]
        if own + other < _CUT_OFF:
            return
        leanings[place] = own / (own + other)
    lanes.store(leanings, count, lanes.splat(0.5))
    start = logit = math.log(
        rng.standard_gamma(sizes[first] + law.offset) / rng.standard_gamma(sizes[second] + law.offset)
    )
    if not abs(logit) < _MOST_LOGIT:
        return
    density = _log_share_density(leanings, count, law.offset, logit)
    for _ in range(_SHARE_STEPS):
        moved = logit + rng.standard_normal() * _LEAST_STEP * (_MOST_STEP / _LEAST_STEP) ** rng.random()
        there = _log_share_density(leanings, count, law.offset, moved)
        if abs(moved) < _MOST_LOGIT and there + rng.standard_exponential() > density:
            logit, density = moved, there
    if logit == start:
        return
    odds, size = math.exp(logit), 0
    for place in range(np.uint64(count)):
        mass = odds * leanings[place]
        leanings[place] = rng.random() * (mass + 1 - leanings[place]) < mass
        size += int(leanings[place])
    if 0 < size < count:
        sizes[first], sizes[second] = size, count - size
        for place in range(np.uint64(count)):
            labels[rows[place]] = first if leanings[place] else second


@compiled
def reshare_pairs(pool: Pool, law: Law, labels: Array, rng: Generator) -> None:
    clusters = 0
    for slot, size in enumerate(pool.sizes):
        pool.places[clusters] = slot
        clusters += size > 0
    for _ in range(_PAIRS_A_CLUSTER * (clusters - 1)):
        first = int(rng.random() * clusters)
        second = (first + 1 + int(rng.random() * (clusters - 1))) % clusters
        _reshare(pool, law, labels, pool.places[first], pool.places[second], rng)


@entry_point
def seat(pool: Pool, law: Law, labels: Array, power: float, scans: int, rng: Generator) -> tuple[int, int]:
    """Scan the rows, and number the clusters in order of appearance, with their old slots in `places`.

    It returns the number of clusters, and the number of scans that changed it.
    """
    clusters, changes = 0, 0
    _exponentiate(pool, power)
    for slot in range(len(pool.sizes)):
        pool.sizes[slot] = 0
    for label in labels:
        clusters += pool.sizes[label] == 0
        pool.sizes[label] += 1
    for scan in range(scans):
        before, clusters = clusters, _scan(pool, law, labels, power, clusters, rng)
        changes += clusters != before
        update_alpha(law, len(labels), clusters, rng)
        if scan % _EXCHANGE_EVERY == 0:
            _exchange(pool, labels, power, rng)
            reshare_pairs(pool, law, labels, rng)
    clusters = 0
    for row in range(len(labels)):
        slot = labels[row]
        if pool.sizes[slot] > 0:  # the sizes are spent, and now hold the new labels below zero
            pool.places[clusters], pool.sizes[slot] = slot, -clusters
            clusters += 1
        labels[row] = -pool.sizes[slot]
    return clusters, changes
