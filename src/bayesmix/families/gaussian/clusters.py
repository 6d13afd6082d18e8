"""The Gaussian's tuned kernel, in standard units.

A cluster's log evidence is a term in its size, less (dof + weight * step) / 2 * log|scale|, where
the weight is its size times the power. One more row multiplies the determinant by 1 + stretch * (its
squared distance). With a known spread, the scale's trace takes the place of that second term.
Rounding adds its variance to the scale with each row, so a joining and a leaving row are then
whitened by different matrices.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmix.families import kernel as operations
from bayesmix.families.gaussian.covariances import StandardPrior
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import also_in_python, compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

KINDS = ("full", "diag", "spherical", "known")
FULL, DIAG, SPHERICAL, KNOWN = range(4)
# The rows of `student`, for a row that joins a slot. The next three are for one that is in it.
OFFSET, STRETCH, EXPONENT, LEAVING = range(4)
PRECISION, LOG_DETERMINANT = range(2)
_SMALL_DRAFT, _DRAFT_STRIDE = 64, 8  # rows


class Learning(NamedTuple):
    squared_units: Array  # of the scale's entries; empty if the scale is fixed
    moves_precision: bool


class Clusters(NamedTuple):
    kind: int
    mean: Array
    dof: float
    step: float  # how many cells of a row share one variance
    power: float
    gamma_terms: Array  # [n, 0]: the log-gammas in the evidence of n rows; [n, 1]: with one of power 1 more
    learning: Learning
    rounding: Array  # d
    roundings: Array  # rows x d, with 0 in missing cells; empty if nothing is rounded
    rows: Array
    scale: Array  # its lower triangle by rows if full, otherwise its diagonal
    prior: Array  # the mean's precision, and the scale's log determinant
    log_precisions: Array  # [n]: of the mean, given n rows
    learned: Array
    sampled: Array
    sizes: Array
    sums: Array  # d x slots
    products: Array  # len(scale) x slots
    is_stale: Array  # slots whose entries below are out of date
    centres: Array  # d x slots
    whitening: Array  # len(scale) x slots: the inverse of the scale's Cholesky factor
    leaving: Array  # what a leaving row adds to `whitening`, where cells are rounded
    student: Array  # 6 x slots
    factor: Array
    gaps: Array


def _gamma_terms(kind: str, d: int, dof: float, weights: Array) -> Array:
    if kind == "known":
        return 0 * weights
    step, count = (d, 1) if kind == "spherical" else (1, d)
    shifts = range(d) if kind == "full" else [0]
    logs = sum(special.gammaln((dof - i + step * weights) / 2) - math.lgamma((dof - i) / 2) for i in shifts)
    return logs * (count / len(shifts)) + weights * d / 2 * math.log(2)


def kernel(kind: str, rows: Array, prior: StandardPrior, power: float, learning: Learning) -> Kernel:
    n, d = rows.shape
    roundings = prior.rounding * ~np.isnan(rows[: n if prior.rounding.any() else 0])
    rows = np.nan_to_num(rows)
    scale = prior.scale[np.tril_indices(d)] if kind == "full" else prior.scale
    log_determinant = (
        np.linalg.slogdet(prior.scale)[1]
        if kind == "full"
        else np.log(scale[: 1 if kind == "spherical" else d]).sum()
    )
    gamma_terms = _gamma_terms(kind, d, prior.dof, power * np.arange(n + 2.0)[:, None] + [0, 1])
    fixed = (
        KINDS.index(kind),
        prior.mean,
        prior.dof,
        float(d if kind == "spherical" else 1),
        power,
        gamma_terms,
        learning,
        prior.rounding,
        roundings,
    )

    log_precisions = np.log(prior.precision + power * np.arange(lanes.padded(n + 2)))

    def make(capacity: int) -> Clusters:
        return Clusters(
            *fixed,
            rows=rows,
            scale=scale.copy(),
            prior=lanes.full(2, [prior.precision, log_determinant]),
            log_precisions=log_precisions.copy() if learning.moves_precision else log_precisions,
            learned=lanes.full(len(learning.squared_units), learning.squared_units),
            sampled=lanes.zeros((0, 0)),
            sizes=lanes.zeros(capacity, np.int64),
            sums=lanes.zeros((d, capacity)),
            products=lanes.zeros((len(scale), capacity)),
            is_stale=lanes.full(capacity, True, np.bool_),
            centres=lanes.zeros((d, capacity)),
            whitening=lanes.zeros((len(scale), capacity)),
            leaving=lanes.zeros((len(scale), capacity)),
            student=lanes.zeros((6, capacity)),
            factor=lanes.zeros(len(scale)),
            gaps=lanes.zeros(d * WIDTH),
        )

    products, factorising = (d * d, d**3 / 3) if kind == "full" else (d, d)
    factorising *= 3 if len(roundings) else 1
    costs = Costs(score=2 + 0.1 * products, place=60 + 2 * products + factorising, bytes=32.0 * products)
    return Kernel(make, costs, learns={"scale": learning.squared_units.shape} if len(learning[0]) else {})


def _also_for_one_column(function: Callable[..., None]) -> Callable[..., None]:
    """Inline a function twice. The compiler strips the loops and branches from the copy for one column."""
    body = inlined(function)

    def either(s: Clusters, *arguments: Any) -> None:
        if len(s.mean) == 1 and s.kind == FULL and len(s.roundings) == 0:
            body(s, *arguments)
        else:
            body(s, *arguments)

    return either


@operations.move.register(Clusters)
@_also_for_one_column
def _move(s: Clusters, row: int, slot: int, sign: int) -> None:
    s.sizes[slot] += sign
    s.is_stale[slot] = True
    keep = 1.0 * (s.sizes[slot] > 0)  # an emptied slot sheds its rounding errors
    place, at = np.uint64(0), np.uint64(slot)
    for i in range(len(s.mean)):
        value = sign * s.power * s.rows[row, i]
        s.sums[i, at] = keep * (s.sums[i, at] + value)
        for j in range(0 if s.kind == FULL else i, i + 1):
            s.products[place, at] = keep * (s.products[place, at] + value * s.rows[row, j])
            place += np.uint64(1)
        if len(s.roundings):
            s.products[place - np.uint64(1), at] += keep * sign * s.power * s.roundings[row, i]


@operations.draft_add.register(Clusters)
def _draft_add(s: Clusters, row: int, slot: int) -> None:
    """One more row changes a draft the less the larger it is, so it is factorised ever more seldom."""
    was_stale = s.is_stale[slot]
    operations.move(s, row, slot, np.int64(1))
    size = s.sizes[slot]
    stride = _DRAFT_STRIDE if size >= _SMALL_DRAFT else min(1 + size // (2 + 2 * len(s.mean)), _DRAFT_STRIDE)
    s.is_stale[slot] = was_stale or size % stride == 0


@operations.clear.register(Clusters)
def _clear(s: Clusters, slot: int) -> None:
    if s.sizes[slot]:
        s.sizes[slot], s.is_stale[slot] = 0, True
        for i in range(len(s.mean)):
            s.sums[i, slot] = 0.0
        for place in range(len(s.scale)):
            s.products[place, slot] = 0.0


@inlined
def _factorised(s: Clusters, first: int, second: int, other: float, rounded: float) -> float:
    """Put the Cholesky factor of the posterior scale in `factor`; return its log determinant.

    `other` is 1 to pool the second slot's rows with the first's, and 0 to leave them out.
    The rounding of `rounded` more rows is added.
    """
    n, d, factor, place = s.power * (s.sizes[first] + other * s.sizes[second]), len(s.mean), s.factor, 0
    pull, share, trace = s.prior[PRECISION] * n / (s.prior[PRECISION] + n), 1.0 / max(n, 1e-300), 0.0
    for i in range(d):
        s.gaps[i] = (s.sums[i, first] + other * s.sums[i, second]) * share
        for j in range(0 if s.kind == FULL else i, i + 1):
            scatter = s.products[place, first] + other * s.products[place, second] - n * s.gaps[i] * s.gaps[j]
            added = scatter + pull * (s.gaps[i] - s.mean[i]) * (s.gaps[j] - s.mean[j])
            added += rounded * s.rounding[i] * (i == j)
            factor[place], trace, place = s.scale[place] + added, trace + added, place + 1
    if s.kind >= SPHERICAL:
        variance = 1.0 if s.kind == KNOWN else s.scale[0] + max(trace, 0.0)
        for i in range(d):
            factor[i] = math.sqrt(variance)
        return trace if s.kind == KNOWN else math.log(variance)
    log_determinant = 0.0
    for i in range(d):
        start = i * (i + 1) // 2
        diagonal = start + i if s.kind == FULL else i
        for j in range(i if s.kind == FULL else 0):
            above, value = j * (j + 1) // 2, factor[start + j]
            for m in range(j):
                value -= factor[start + m] * factor[above + m]
            factor[start + j] = value / factor[above + j]
            factor[diagonal] -= factor[start + j] ** 2
        squares = abs(s.products[diagonal, first] + other * s.products[diagonal, second])
        pivot = max(factor[diagonal], 1e-14 * s.scale[diagonal] + 1e-15 * squares)  # anything less is noise
        factor[diagonal], log_determinant = math.sqrt(pivot), log_determinant + math.log(pivot)
    return log_determinant


@compiled
def factorise(s: Clusters, first: int, second: int, other: float, rounded: float) -> float:
    """One copy for all callers but the scan's, whose own copy sheds the terms that are zero."""
    return _factorised(s, first, second, other, rounded)


@operations.evidence.register(Clusters)
def _evidence(s: Clusters, first: int, second: int) -> float:
    n, after = s.sizes[first] + s.sizes[second], factorise(s, first, second, 1.0, 0.0)
    value = s.gamma_terms[n, 0] - len(s.mean) / 2 * (s.log_precisions[n] - s.log_precisions[0])
    if s.kind == KNOWN:
        return value - after / 2
    return value + (s.dof * s.prior[LOG_DETERMINANT] - (s.dof + s.power * n * s.step) * after) / 2


@inlined
def _set_student(
    s: Clusters, slot: int, first_row: int, weight: float, gammas: float, log_determinant: float
) -> None:
    """The terms of the score for a row that joins with this weight, or leaves if the weight is negative."""
    n, sign = s.sizes[slot], -1 if first_row == LEAVING else 1
    held = s.power * n
    shrinkage = (s.prior[PRECISION] + held) / (s.prior[PRECISION] + (held + weight))
    is_tabled = abs(weight) == s.power
    log_shrinkage = s.log_precisions[n] - s.log_precisions[n + sign] if is_tabled else math.log(shrinkage)
    offset = sign * (gammas + len(s.mean) / 2 * log_shrinkage)
    s.student[first_row + STRETCH, slot] = weight * shrinkage
    if s.kind == KNOWN:
        s.student[first_row + OFFSET, slot], s.student[first_row + EXPONENT, slot] = offset, -sign / 2
    else:
        s.student[first_row + OFFSET, slot] = offset - abs(weight) * s.step / 2 * log_determinant
        s.student[first_row + EXPONENT, slot] = -sign * (s.dof + (held + weight) * s.step) / 2


@inlined
def invert_factor(s: Clusters) -> None:
    """In place, row by row."""
    for i in range(len(s.mean)):
        start = i * (i + 1) // 2
        diagonal = start + i if s.kind == FULL else i
        inverse = 1.0 / s.factor[diagonal]
        for j in range(i if s.kind == FULL else 0):
            value = 0.0
            for m in range(j, i):
                value -= s.factor[start + m] * s.factor[m * (m + 1) // 2 + j]
            s.gaps[j] = value * inverse
        for j in range(i if s.kind == FULL else 0):
            s.factor[start + j] = s.gaps[j]
        s.factor[diagonal] = inverse


@inlined
def centre_of(s: Clusters, slot: int, i: int) -> float:
    return (s.sums[i, slot] + s.prior[PRECISION] * s.mean[i]) / (s.prior[PRECISION] + s.power * s.sizes[slot])


@also_in_python
@_also_for_one_column
def bring_up_to_date(s: Clusters, slot: int, is_fitted: bool) -> None:
    """Unless `is_fitted`, the slot scores a joining row by its plain density, with no power or rounding."""
    log_determinant, n, s.is_stale[slot] = _factorised(s, slot, slot, 0.0, 0.0), s.sizes[slot], False
    joined = s.gamma_terms[n + 1, 0] if is_fitted else s.gamma_terms[n, 1]
    _set_student(s, slot, 0, s.power if is_fitted else 1.0, joined - s.gamma_terms[n, 0], log_determinant)
    if n:
        _set_student(
            s, slot, LEAVING, -s.power, s.gamma_terms[n - 1, 0] - s.gamma_terms[n, 0], log_determinant
        )
    for i in range(len(s.mean)):
        s.centres[i, slot] = centre_of(s, slot, i)
    for side in range(2 if len(s.roundings) and n else 1):
        if len(s.roundings):
            growth = (
                factorise(s, slot, slot, 0.0, -s.power if side else s.power * is_fitted) - log_determinant
            )
            s.student[side * LEAVING + OFFSET, slot] += s.student[side * LEAVING + EXPONENT, slot] * growth
        invert_factor(s)
        for place in range(len(s.scale)):
            if side:
                s.leaving[place, slot] = s.factor[place] - s.whitening[place, slot]
            else:
                s.whitening[place, slot] = s.factor[place]


@inlined
def _whitening(s: Clusters, place: int, is_own: Any, differs: bool) -> Any:
    entry = lanes.load(s.whitening, place)
    return entry + is_own * lanes.load(s.leaving, place) if differs else entry


@inlined
def _student(s: Clusters, term: int, at: int, is_own: Any) -> Any:
    capacity = len(s.sizes)
    joining, leaving = (
        lanes.load(s.student, term * capacity + at),
        lanes.load(s.student, (term + LEAVING) * capacity + at),
    )
    return (1.0 - is_own) * joining + is_own * leaving


@operations.score.register(Clusters)
@_also_for_one_column
def _score(s: Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    capacity, d = len(s.sizes), len(s.mean)
    for slot in range(np.uint64(low), np.uint64(high)):
        if s.is_stale[slot]:
            bring_up_to_date(s, np.int64(slot), True)
    for at in range(low, high, WIDTH):
        is_own, differs = lanes.unit(own - at), len(s.roundings) > 0 and at <= own < at + WIDTH
        stretch = _student(s, STRETCH, at, is_own)
        growth = lanes.splat(0.0)
        distance = lanes.splat(0.0)
        product = lanes.splat(1.0)
        place = at
        for i in range(d):
            gap = s.rows[row, i] - lanes.load(s.centres, i * capacity + at)
            white = lanes.splat(0.0)
            if s.kind == FULL:
                lanes.store(s.gaps, i * WIDTH, gap)
                for j in range(i):
                    white += _whitening(s, place, is_own, differs) * lanes.load(s.gaps, j * WIDTH)
                    place += capacity
            white += _whitening(s, place, is_own, differs) * gap
            place += capacity
            if s.kind == DIAG:
                product *= lanes.maximum(1.0 + stretch * white * white, 1e-30)
                if i % 8 == 7:  # one logarithm serves eight columns
                    growth, product = growth + lanes.log(product), lanes.splat(1.0)
            else:
                distance += white * white
        if s.kind == KNOWN:
            growth = stretch * distance
        else:
            least = 1e-300 if s.kind == DIAG else 1e-30  # a wild row's leaving can cancel to nothing
            growth += lanes.log(lanes.maximum(product + stretch * distance, least))
        lanes.store(out, at, _student(s, OFFSET, at, is_own) + _student(s, EXPONENT, at, is_own) * growth)


@operations.density.register(Clusters)
def _density(s: Clusters, row: int, own: int, high: int, out: Array) -> None:
    """A fitted row has its rounding in every slot. A state serves either new rows or fitted ones."""
    for slot in range(high):
        if s.is_stale[slot]:
            bring_up_to_date(s, slot, own >= 0)
    operations.call_score(s, row, own, np.int64(0), high, out)
