"""The Gaussian kernel between sweeps: drawing its learned scale, and rebuilding its statistics."""

import math

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel as operations
from bayesmix.families.gaussian import learned_scale
from bayesmix.families.gaussian.clusters import (
    FULL,
    LOG_DETERMINANT,
    PRECISION,
    SPHERICAL,
    Clusters,
    centre_of,
    factorise,
    invert_factor,
)
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled
from bayesmix.support.compiler.lanes import WIDTH


@compiled
def _take_learned_scale(s: Clusters) -> None:
    units, log_determinant = s.learning.squared_units, 0.0
    for i in range(len(s.mean)):
        entry = min(i, len(units) - 1)
        s.scale[i * (i + 3) // 2 if s.kind == FULL else i] = value = s.learned[entry] / units[entry]
        log_determinant += math.log(value) * (i == entry)
    s.prior[LOG_DETERMINANT] = log_determinant
    if s.learning.moves_precision:
        s.prior[PRECISION] = learned_scale.PRECISION_A_SCALE * math.exp(log_determinant / len(units))
        for low in range(0, len(s.log_precisions), WIDTH):
            sizes = lanes.running_sum(lanes.splat(1.0)) + (low - 1.0)
            lanes.store(s.log_precisions, low, lanes.log(s.prior[PRECISION] + s.power * sizes))


@compiled
def _draw_precision(s: Clusters, slot: int, diagonal: Array, rng: Generator) -> float:
    """Draw a cluster's precision and mean. Add the first's diagonal; return the second's squared distance.

    The precision is G'G, where G is Bartlett's factor, transposed, times the whitening matrix.
    """
    d, held, distance, chi = len(s.mean), s.power * s.sizes[slot], 0.0, 0.0
    factorise(s, slot, slot, 0.0, 0.0)
    invert_factor(s)
    for i in range(d):
        if i == 0 or s.kind != SPHERICAL:
            chi = math.sqrt(2 * rng.standard_gamma((s.dof + held * s.step - i * (s.kind == FULL)) / 2))
        for m in range(i, d if s.kind == FULL else i + 1):
            s.gaps[m] = chi if m == i else rng.standard_normal()
        gap = rng.standard_normal() / math.sqrt(s.prior[PRECISION] + held)
        for j in range(0 if s.kind == FULL else i, d if s.kind == FULL else i + 1):
            entry = 0.0
            for m in range(max(i, j), d if s.kind == FULL else i + 1):
                entry += s.gaps[m] * s.factor[m * (m + 1) // 2 + j if s.kind == FULL else m]
            diagonal[j] += entry * entry
            gap += entry * (centre_of(s, slot, j) - s.mean[j])
        distance += gap * gap
    return distance


@operations.rebuild.register(Clusters)
def _rebuild(s: Clusters, labels: Array, capacity: int) -> None:
    if len(s.learned):
        _take_learned_scale(s)
    for slot in range(capacity):
        operations.clear(s, slot)
        s.is_stale[slot] = True
    for row in range(len(labels)):
        operations.move(s, row, np.int64(labels[row]), np.int64(1))


@operations.refresh.register(Clusters)
def _refresh(s: Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    if len(s.learned):
        d, clusters, distance = len(s.mean), 0.0, 0.0
        diagonal = s.gaps[d : 2 * d]
        for i in range(d):
            diagonal[i] = 0.0
        for slot in range(len(sizes)):
            if sizes[slot]:
                clusters, distance = clusters + 1, distance + _draw_precision(s, slot, diagonal, rng)
        means = clusters * d * s.learning.moves_precision
        spreads = learned_scale.Spreads(clusters * s.dof / 2, diagonal, means, distance)
        learned_scale.update(s.learned, s.learning.squared_units, spreads, rng)
    operations.rebuild(s, labels, len(sizes))
