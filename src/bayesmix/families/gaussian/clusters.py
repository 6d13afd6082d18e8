"""The Gaussian's operations for the collapsed sampler, in standard units.

A cluster's log evidence is size_terms[n] - (dof + n * step) / 2 * log|scale|, and one more row
multiplies the determinant by 1 + stretch * (its squared distance). With a known spread the scale's
trace takes the place of that whole second term.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesmix.families import kernel
from bayesmix.families.gaussian.algebra import Conjugate
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

_KINDS = ("full", "diag", "spherical", "known")
_FULL, _DIAG, _SPHERICAL, _KNOWN = range(4)
_OFFSET, _STRETCH, _EXPONENT, _LOG_DETERMINANT = range(4)


class _Clusters(NamedTuple):
    kind: int
    rows: Array
    mean: Array
    precision: float
    dof: float
    step: float
    scale: Array  # its lower triangle by rows if full, otherwise its diagonal
    size_terms: Array
    sampled: Array
    sizes: Array
    sums: Array  # slots x d
    products: Array  # slots x len(scale)
    is_stale: Array  # slots whose entries below are out of date
    centres: Array  # d x slots
    whitening: Array  # len(scale) x slots: the inverse of the scale's Cholesky factor
    student: Array  # 4 x slots
    factor: Array
    gaps: Array


def factory(kind: str, rows: Array, prior: Conjugate, size_terms: Array) -> Callable[[int], _Clusters]:
    d = rows.shape[1]
    scale = prior.scale[np.tril_indices(d)] if kind == "full" else prior.scale
    step = float(d if kind == "spherical" else 1)
    fixed = (_KINDS.index(kind), rows, prior.mean, prior.precision, prior.dof, step, scale, size_terms)
    return lambda capacity: _Clusters(
        *fixed,
        sampled=lanes.zeros((1, 1)),
        sizes=lanes.zeros(capacity, np.int64),
        sums=lanes.zeros((capacity, d)),
        products=lanes.zeros((capacity, len(scale))),
        is_stale=lanes.full(capacity, True, np.bool_),
        centres=lanes.zeros((d, capacity)),
        whitening=lanes.zeros((len(scale), capacity)),
        student=lanes.zeros((4, capacity)),
        factor=lanes.zeros(len(scale)),
        gaps=lanes.zeros(d * WIDTH),
    )


@kernel.move.register(_Clusters)
def _move(s: _Clusters, row: int, slot: int, sign: int) -> None:
    s.sizes[slot] += sign
    s.is_stale[slot] = True
    keep, place = 1.0 * (s.sizes[slot] > 0), 0  # an emptied slot sheds its rounding errors
    for i in range(len(s.mean)):
        value = sign * s.rows[row, i]
        s.sums[slot, i] = keep * (s.sums[slot, i] + value)
        for j in range(0 if s.kind == _FULL else i, i + 1):
            s.products[slot, place] = keep * (s.products[slot, place] + value * s.rows[row, j])
            place += 1


@kernel.clear.register(_Clusters)
def _clear(s: _Clusters, slot: int) -> None:
    if s.sizes[slot]:
        s.sizes[slot], s.is_stale[slot] = 0, True
        for i in range(len(s.mean)):
            s.sums[slot, i] = 0.0
        for place in range(len(s.scale)):
            s.products[slot, place] = 0.0


@inlined
def _factorise(s: _Clusters, first: int, second: int, other: float) -> float:
    """Put the Cholesky factor of the posterior scale in `factor`; return its log determinant.

    `other` is 1 to pool the second slot's rows with the first's, and 0 to leave them out.
    """
    n, d, factor, place = s.sizes[first] + other * s.sizes[second], len(s.mean), s.factor, 0
    pull, share, trace = s.precision * n / (s.precision + n), 1.0 / max(n, 1.0), 0.0
    for i in range(d):
        s.gaps[i] = (s.sums[first, i] + other * s.sums[second, i]) * share
        for j in range(0 if s.kind == _FULL else i, i + 1):
            scatter = s.products[first, place] + other * s.products[second, place] - n * s.gaps[i] * s.gaps[j]
            added = scatter + pull * (s.gaps[i] - s.mean[i]) * (s.gaps[j] - s.mean[j])
            factor[place], trace, place = s.scale[place] + added, trace + added, place + 1
    if s.kind >= _SPHERICAL:
        variance = 1.0 if s.kind == _KNOWN else s.scale[0] + max(trace, 0.0)
        for i in range(d):
            factor[i] = math.sqrt(variance)
        return trace if s.kind == _KNOWN else math.log(variance)
    log_determinant = 0.0
    for i in range(d):
        start = i * (i + 1) // 2
        diagonal = start + i if s.kind == _FULL else i
        for j in range(i if s.kind == _FULL else 0):
            above = j * (j + 1) // 2
            for m in range(j):
                factor[start + j] -= factor[start + m] * factor[above + m]
            factor[start + j] /= factor[above + j]
            factor[diagonal] -= factor[start + j] ** 2
        pivot = max(factor[diagonal], 1e-14 * s.scale[diagonal])  # positive, but for rounding
        factor[diagonal], log_determinant = math.sqrt(pivot), log_determinant + math.log(pivot)
    return log_determinant


@kernel.evidence.register(_Clusters)
def _evidence(s: _Clusters, first: int, second: int) -> float:
    n = s.sizes[first] + s.sizes[second]
    weight = 1.0 if s.kind == _KNOWN else s.dof + n * s.step
    return s.size_terms[n] - weight / 2 * _factorise(s, first, second, 1.0)


@inlined
def _set_student(s: _Clusters, slot: int, sign: int) -> None:
    """The terms of the score for a row that joins (sign 1) or is already in the slot (sign -1)."""
    n = s.sizes[slot]
    offset = sign * (s.size_terms[n + sign] - s.size_terms[n])
    s.student[_STRETCH, slot] = sign * (s.precision + n) / (s.precision + n + sign)
    if s.kind == _KNOWN:
        s.student[_OFFSET, slot], s.student[_EXPONENT, slot] = offset, -sign / 2
    else:
        s.student[_OFFSET, slot] = offset - s.step / 2 * s.student[_LOG_DETERMINANT, slot]
        s.student[_EXPONENT, slot] = -sign * (s.dof + (n + sign) * s.step) / 2


@compiled
def _bring_up_to_date(s: _Clusters, slot: int) -> None:
    s.student[_LOG_DETERMINANT, slot], s.is_stale[slot] = _factorise(s, slot, slot, 0.0), False
    _set_student(s, slot, 1)
    for i in range(len(s.mean)):
        s.centres[i, slot] = (s.sums[slot, i] + s.precision * s.mean[i]) / (s.precision + s.sizes[slot])
        start = i * (i + 1) // 2
        diagonal = start + i if s.kind == _FULL else i
        s.whitening[diagonal, slot] = 1.0 / s.factor[diagonal]
        for j in range(i if s.kind == _FULL else 0):
            value = 0.0
            for m in range(j, i):
                value -= s.factor[start + m] * s.whitening[m * (m + 1) // 2 + j, slot]
            s.whitening[start + j, slot] = value * s.whitening[diagonal, slot]


@kernel.score.register(_Clusters)
def _score(s: _Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    capacity, d = len(s.sizes), len(s.mean)
    for slot in range(np.uint64(low), np.uint64(high)):
        if s.is_stale[slot]:
            _bring_up_to_date(s, np.int64(slot))
    if own >= 0:
        _set_student(s, own, -1)
    for at in range(low, high, WIDTH):
        stretch = lanes.load(s.student, _STRETCH * capacity + at)
        growth = lanes.splat(0.0)
        distance = lanes.splat(0.0)
        product = lanes.splat(1.0)
        place = at
        for i in range(d):
            gap = s.rows[row, i] - lanes.load(s.centres, i * capacity + at)
            white = lanes.splat(0.0)
            if s.kind == _FULL:
                lanes.store(s.gaps, i * WIDTH, gap)
                for j in range(i):
                    white += lanes.load(s.whitening, place) * lanes.load(s.gaps, j * WIDTH)
                    place += capacity
            white += lanes.load(s.whitening, place) * gap
            place += capacity
            if s.kind == _DIAG:
                product *= lanes.maximum(1.0 + stretch * white * white, 1e-30)
                if i % 8 == 7:  # one logarithm serves eight columns
                    growth, product = growth + lanes.log(product), lanes.splat(1.0)
            else:
                distance += white * white
        if s.kind == _KNOWN:
            growth = stretch * distance
        else:
            growth += lanes.log(lanes.maximum(product + stretch * distance, 1e-300))
        exponent = lanes.load(s.student, _EXPONENT * capacity + at)
        lanes.store(out, at, lanes.load(s.student, _OFFSET * capacity + at) + exponent * growth)
    if own >= 0:
        _set_student(s, own, 1)
