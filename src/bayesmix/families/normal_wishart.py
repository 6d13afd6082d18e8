"""Normal responses whose mean is linear in some regressors, with the conjugate prior.

This is a Gaussian where the only regressor is the constant 1, and a linear regression where there
is one response. A block's statistics are the lower triangle of z z', where z holds the regressors
and then the responses, and last a count of the rows. Parameters are the coefficients (regressors x
responses x blocks x components) and the covariances (responses x responses x blocks x components).
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.conjugate import Conjugate, ConjugateFormulas, log, log_gamma
from bayesmix.support.arrays import Array, log_gamma_draws
from bayesmix.support.compiler.jit import compiled, entry_point, inlined
from bayesmix.support.compiler.vectors import factorise
from bayesmix.support.threads import blas_limited_to

_LAPACK_FROM = 32  # rows of a matrix


@functools.lru_cache(maxsize=8)
def triangle(size: int) -> tuple[Array, Array, Array]:
    """The row and the column of each entry of a lower triangle, and the size x size places of the entries."""
    (rows, columns), places = np.tril_indices(size), np.zeros((size, size), np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


@inlined
def side_of(posterior: Any) -> int:
    """The length of z."""
    return int(math.sqrt(2 * (len(posterior) - 1)))


@compiled
def log_normaliser(posterior: Any, regressors: int) -> Any:
    """The first pivots of z z' give the coefficients' precision, and the others the residual scatter."""
    size = side_of(posterior)
    responses, dof = size - regressors, posterior[-1] - size - 1
    factorise(posterior, size)
    value = dof * (responses / 2 * math.log(2)) + regressors * responses / 2 * math.log(2 * math.pi)
    for i in range(size):
        log_pivot = log(posterior[i * (i + 3) // 2])
        if i < regressors:
            value -= responses / 2 * log_pivot
        else:
            value += log_gamma((dof - (i - regressors)) / 2) - dof / 2 * log_pivot
    return value + responses * (responses - 1) / 4 * math.log(math.pi)


def pseudo_statistics(mean: Array, precision: Array, dof: float, scale: Array) -> Array:
    """Places x blocks, for coefficients ~ Normal(mean, covariance / precision), covariance ~ InvWishart.

    Each array has the blocks first.
    """
    pulled = precision @ mean
    halves = [precision, pulled], [pulled.mT, scale + mean.mT @ pulled]
    moments = np.concatenate([np.concatenate(half, axis=-1) for half in halves], axis=-2)
    rows, columns, _ = triangle(size := moments.shape[-1])
    return np.vstack([moments[:, rows, columns].T, np.full(len(moments), dof + size + 1)])


def _on_one_thread(size: int) -> Any:
    """BLAS gains little on one such matrix, and its threads then spin on the cores that the passes need."""
    return blas_limited_to(1) if size >= _LAPACK_FROM else contextlib.nullcontext()


def inverse_root(matrices: Array) -> Array:
    """The inverse of each Cholesky factor. LAPACK is slow on stacks of small matrices."""
    size = matrices.shape[-1]
    if size >= _LAPACK_FROM:
        with _on_one_thread(size):
            roots = np.linalg.cholesky(matrices)
            for place in np.ndindex(roots.shape[:-2]):
                roots[place] = linalg.lapack.dtrtri(roots[place].T, lower=False, overwrite_c=True)[0].T
        return roots
    roots = np.array(matrices, float, order="C")
    if not _invert_roots(roots.reshape(-1, size, size)):
        raise np.linalg.LinAlgError("a covariance is not positive definite")
    return roots


@entry_point
def _invert_roots(matrices: Array) -> bool:
    """In place, a row at a time. Until a row is inverted, its Cholesky factor waits above the diagonal."""
    size = matrices.shape[1]
    for at in range(len(matrices)):
        a = matrices[at]
        for i in range(size):
            pivot = a[i, i]
            for j in range(i):
                entry = 0.0
                for m in range(j + 1):
                    entry += a[j, m] * a[i, m]
                a[j, i], pivot = entry, pivot - entry * entry
            if not pivot > 0:
                return False
            a[i, i] = 1 / math.sqrt(pivot)
            for j in range(i):
                entry = 0.0
                for m in range(j, i):
                    entry += a[m, i] * a[m, j]
                a[i, j], a[j, i] = -entry * a[i, i], 0.0
    return True


def last(stack: Array) -> Array:
    """From blocks x components x a matrix, as NumPy's linear algebra has it, to the matrix first."""
    return stack.transpose(2, 3, 0, 1)


def _quadratic_terms(forms: Array) -> Array:
    """Places x blocks x components: the coefficients of the triangle of z z' in -z' form z / 2."""
    places, factors = _halved_triangle(forms.shape[-1])
    return (forms.reshape(*forms.shape[:2], -1).take(places, axis=-1) * factors).transpose(2, 0, 1)


@functools.lru_cache(maxsize=8)
def _halved_triangle(size: int) -> tuple[Array, Array]:
    rows, columns, _ = triangle(size)
    return rows * size + columns, np.where(rows == columns, -0.5, -1.0)


class NormalWishart(Conjugate, abstract=True):
    regressors: int
    responses: int
    #: The least variance of each response in each block, under maximum likelihood.
    floor: Array

    def regress(self, posterior: Array) -> tuple[Array, Array, Array]:
        """The coefficients, the inverse root of their precision, and the residual scatter."""
        p, places = self.regressors, triangle(self.regressors + self.responses)[2]
        moments = posterior.transpose(1, 2, 0).take(places, axis=-1)
        root = inverse_root(moments[..., :p, :p])
        white = root @ moments[..., :p, p:]
        if self.responses > 1:  # the diagonal gains its rounding error, or wild cells could break it
            moments.reshape(*moments.shape[:2], -1)[..., :: len(places) + 1] *= 1 + 1e-14
        explained = white.mT * white if p == 1 else white.mT @ white
        return root.mT @ white, root, moments[..., p:, p:] - explained

    def mode(self, posterior: Array) -> Any:
        coefficients, _, scatter = self.regress(posterior)
        return last(coefficients), last(scatter) / posterior[-1]

    def likeliest(self, sums: Array) -> Any:
        if self.regressors > 1:  # a component's regressors may be collinear
            diagonal = np.diagonal(triangle(self.regressors)[2])
            sums[diagonal] += 1e-12 * sums[diagonal].sum(axis=0)
        coefficients, covariances = self.mode(sums)
        return coefficients, self.floored(covariances)

    def floored(self, covariances: Array) -> Array:
        """Clipping eigenvalues solves the constrained problem; a ridge could make the likelihood fall."""
        floor = np.sqrt(self.floor[:, None] * self.floor)[..., None]
        if self.responses == 1:
            return np.maximum(covariances, floor)
        try:  # most are above the floor, which a Cholesky factor shows at a tenth of the cost
            with _on_one_thread(self.responses):
                np.linalg.cholesky(last(covariances / floor) - np.eye(self.responses))
            return covariances
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(last(covariances / floor))
        return last((vectors * np.maximum(values, 1.0)[..., None, :]) @ vectors.mT) * floor

    def natural_parameters(self, parameters: Any) -> Array:
        coefficients, root = last(parameters[0]), inverse_root(last(parameters[1]))
        residual = np.concatenate([-root @ coefficients.mT, root], axis=-1)  # whitens z
        of_count = np.log(root.diagonal(0, -2, -1)).sum(axis=-1)
        with _on_one_thread(self.responses):
            return np.concatenate([_quadratic_terms(residual.mT @ residual), of_count[None]])

    def described(self, posterior: Array) -> tuple[Array, Array, Array, Array]:
        """What `regress` gives, and the inverse-Wishart's degrees of freedom, blocks x components."""
        return *self.regress(posterior), posterior[-1] - self.regressors - self.responses - 1

    def centre(self, posterior: Array) -> Any:
        """The covariance is the inverse of the expected precision, since its own mean may not exist."""
        coefficients, _, scatter, dof = self.described(posterior)
        return last(coefficients), last(scatter) / dof

    def expected_natural_parameters(self, posterior: Array) -> Array | None:
        """Those at the centre, less what the doubt about the coefficients and the covariance costs."""
        (coefficients, root, scatter, dof), d = self.described(posterior), self.responses
        natural = self.natural_parameters((last(coefficients), last(scatter) / dof))
        doubt = _quadratic_terms(root.mT @ root)
        natural[: len(doubt)] += d * doubt
        digammas = special.digamma((dof[..., None] - np.arange(d)) / 2).sum(axis=-1)
        natural[-1] += (digammas - d * np.log(dof / 2)) / 2
        return natural

    def log_predictive(self, posterior: Array, data: Dataset, formulas: ConjugateFormulas) -> Array | None:
        """Student's t over each row's known responses, for one block.

        The design integrates missing cells out of the normal density under the scatter. That density's
        peak gives the determinant, and its fall from there the Mahalanobis distance.
        """
        (coefficients, root, scatter, dof), design = self.described(posterior), formulas.design(data)
        at_rows, at_peak = (
            rows.log_likelihoods(formulas.gathered(self.natural_parameters((last(lines), last(scatter)))))
            for rows, lines in ((design, coefficients), (design.without_factors_from(1), 0 * coefficients))
        )
        (regressors, known), distance = self.regressors_and_known(data, design), 2 * (at_peak - at_rows)
        leverage = np.stack([((regressors @ each.T) ** 2).sum(axis=1) for each in root[0]], axis=1)
        return at_peak + log_student(dof - self.responses + 1, known[:, None], leverage, distance.clip(0))

    def regressors_and_known(self, data: Dataset, design: Any) -> tuple[Array, Array]:
        """Rows x regressors, and how many responses each row has. The first regressor is 1 if it has any."""
        return design.factors[:, : self.regressors], self.responses * design.factors[:, 0]

    def draw(self, posterior: Array, rng: Generator) -> Any:
        coefficients, root, scatter, dof = self.described(posterior)
        return self.drawn_around(coefficients, root, draw_roots(scatter, dof, rng), rng)

    def drawn_around(self, coefficients: Array, root: Array, spread: Array, rng: Generator) -> Any:
        shifts = root.mT @ rng.standard_normal(coefficients.shape) @ spread.mT
        # A vague prior's draw can be singular but for rounding.
        covariances = spread @ spread.mT * (1 + 1e-12 * np.eye(self.responses))
        return last(coefficients + shifts), last(covariances)


def log_student(dof: Array, known: Any, leverage: Array, distance: Array) -> Array:
    """Student's log density in `known` dimensions, less the terms of the scatter's determinant and 2 pi."""
    constant = log_gamma((dof + known) / 2) - log_gamma(dof / 2) + known / 2 * np.log(2 / (1 + leverage))
    return constant - (dof + known) / 2 * np.log1p(distance / (1 + leverage))


@functools.lru_cache(maxsize=8)
def _below_diagonal(size: int) -> Array:
    return np.tri(size, k=-1)


def draw_roots(scales: Array, dof: Array, rng: Generator) -> Array:
    """Square roots of inverse-Wishart draws, by Bartlett's decomposition."""
    d = scales.shape[-1]
    log_chi = (log_gamma_draws((dof[..., None] - np.arange(d)) / 2, rng) + math.log(2)) / 2
    if d == 1:
        return np.sqrt(np.abs(scales)) * np.exp(-np.maximum(log_chi, -100.0))[..., None]
    chi = np.maximum(np.exp(log_chi), 1e-6)
    bartlett = rng.standard_normal(scales.shape) * _below_diagonal(d) + chi[..., None] * np.eye(d)
    return np.linalg.cholesky(scales) @ np.linalg.inv(bartlett).mT
