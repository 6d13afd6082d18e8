"""The overdispersed family's state, which holds each cluster's parameters."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.families import kernel as operations
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.families.overdispersed import bags
from bayesmix.families.overdispersed.bags import Bags, Pool, log_likelihood, set_total
from bayesmix.families.overdispersed.pairs import pairs_of
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled
from bayesmix.support.compiler.lanes import WIDTH

TINY = 1e-300
_DRAFT_PRIOR_ROWS = 3.0  # each side of a draft starts from the pooled fit, with this many rows' weight
_FITTED_SCORES = 2.5  # offers of fitted parameters cost each row as much as this many scores, on average
FITTING_WORK = 300.0  # operations for each word in a fit, which also passes over every distinct pair
#: Of `offered`. The value is a fitted offer's log weight, or else the total of the parameters not yet drawn.
SLOT, VALUE, IS_FITTED = range(3)


class Clusters(NamedTuple):
    rows: Bags
    width: int
    shapes: Array  # of each parameter's prior, and then their total
    rate: float
    log_prior_normaliser: float
    power: float
    pooled: Array  # the fit of one cluster to all rows
    draft_prior: float
    fitted_share: float  # of the rows in a scan, which get a fitted offer
    alphas: Array  # a vector of parameters for each slot
    learned: Array
    sampled: Array  # a view of those, without their totals
    sizes: Array
    offered: Array
    # The rest is scratch.
    by_slot: Array  # rows
    ends: Array  # of each slot's rows in those
    pool: Pool
    draft_masses: Array  # each side's parameters, times its rate
    draft_rates: Array
    proposed: Array  # for the first part, the second, and their union
    fitted: Array  # modes, curvatures and steps
    spill: Array
    launches: Array  # for a jump: the mode given each slot's rows at the launch
    launch_rates: Array
    weighed: Array  # and the parameters proposed for each slot


def kernel(counts: Any, shapes: Array, rate: float, pooled: Array, power: float) -> Kernel:
    (n, width), total = counts.shape, pooled.sum()
    rows, make_pool = bags.bags_of(pairs := pairs_of(counts), n, width, power)
    rate_a_row = np.mean(special.digamma(total + counts.sum(axis=1)) - special.digamma(total))
    draft_prior = float(_DRAFT_PRIOR_ROWS * rate_a_row + rate)
    vector, prior = (np.concatenate([x, [x.sum()], np.ones(-(width + 1) % WIDTH)]) for x in (pooled, shapes))
    normaliser = float(np.sum(special.gammaln(shapes) - shapes * math.log(rate)))
    score = 11 + (counts.nnz + 4 * np.count_nonzero(counts.data > 1)) / n
    fitted_share = float(_FITTED_SCORES * score / (FITTING_WORK * (width + WIDTH) + 3 * len(pairs.distinct)))

    def vectors(count: int) -> Array:
        return lanes.copy(np.broadcast_to(vector, (count, len(vector))))

    def make(capacity: int) -> Clusters:
        alphas = vectors(capacity)
        return Clusters(
            *(rows, width, prior, rate, normaliser, power, vector, draft_prior, fitted_share, alphas),
            learned=lanes.zeros(0),
            sampled=alphas[:, :width],
            sizes=lanes.zeros(capacity, np.int64),
            offered=lanes.full(3, [-1.0, 0.0, 0.0]),
            by_slot=lanes.zeros(n, np.int32),
            ends=lanes.zeros(capacity, np.int64),
            pool=make_pool(),
            draft_masses=lanes.copy(draft_prior * vectors(2)),
            draft_rates=lanes.full(2, draft_prior),
            proposed=vectors(3),
            fitted=vectors(3),
            spill=lanes.zeros(2 * WIDTH),
            launches=lanes.zeros(alphas.shape),
            launch_rates=lanes.zeros(capacity),
            weighed=lanes.zeros(alphas.shape),
        )

    return Kernel(make, Costs(score, place=60 + 5 * score, bytes=32.0 * width), has_sampled=True)


@compiled
def draw_gamma(shape: float, rate: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape) / rate, TINY)


@compiled
def log_prior(s: Clusters, alpha: Array) -> float:
    """In log parameters."""
    sums = lanes.splat(0.0)
    for low in range(0, s.width, WIDTH):
        sums += lanes.load(s.shapes, low) * lanes.log(lanes.load(alpha, low)) * lanes.first(s.width - low)
    return lanes.total(sums) - s.rate * alpha[s.width] - s.log_prior_normaliser


@operations.move.register(Clusters)
def _move(s: Clusters, row: int, slot: int, sign: int) -> None:
    s.sizes[slot] += sign


@operations.rebuild.register(Clusters)
def _rebuild(s: Clusters, labels: Array, capacity: int) -> None:
    for slot in range(capacity):
        s.sizes[slot] = 0
        set_total(s.alphas[slot], s.width)
    for label in labels:
        s.sizes[label] += 1


@operations.score.register(Clusters)
def _score(s: Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    for slot in range(low, high):
        is_option = s.sizes[slot] > 0 or slot == s.offered[SLOT]
        out[slot] = log_likelihood(s.rows, row, s.alphas[slot], 1.0) if is_option else 0.0
    if s.offered[IS_FITTED] and s.offered[SLOT] >= 0:
        out[int(s.offered[SLOT])] = s.offered[VALUE]
    s.offered[SLOT] = -1


@operations.density.register(Clusters)
def _density(s: Clusters, row: int, own: int, high: int, out: Array) -> None:
    operations.call_score(s, row, own, np.int64(0), high, out)
    for slot in range(high):
        out[slot] /= s.power


@operations.relabel.register(Clusters)
def _relabel(s: Clusters, source: int, target: int) -> None:
    bags.copy_vector(s.alphas[source], s.alphas[target])


@operations.total_evidence.register(Clusters)
def _total_evidence(s: Clusters, labels: Array, sizes: Array, top: int) -> float:
    value = 0.0
    for row, slot in enumerate(labels):
        value += log_likelihood(s.rows, row, s.alphas[slot], 1.0)
    for slot in range(top):
        if sizes[slot]:
            value += log_prior(s, s.alphas[slot])
    return value
