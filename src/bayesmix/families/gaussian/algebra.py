"""The Gaussian's whole-array formulas, in standard units. Parameters are (means, spreads), K last."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmix.support.arrays import Array, log_gamma_draws

_CELLS_AT_ONCE = 1 << 20


class Conjugate(NamedTuple):
    mean: Array
    precision: float
    dof: float
    scale: Array  # d x d if full, otherwise d
    floor: Array  # of each column's variance, under maximum likelihood

    def update(self, sums: Array, sizes: Array) -> tuple[Array, Array, Array]:
        """The rows' mean, the posterior mean, and the root of what their gap adds to the scale."""
        average = sums / np.maximum(sizes, 1e-300)
        gap = (average - self.mean[:, None]) * (self.precision * sizes / (self.precision + sizes)) ** 0.5
        return average, (sums + self.precision * self.mean[:, None]) / (self.precision + sizes), gap

    def mean_term(self, sizes: Array) -> Array:
        return -len(self.mean) / 2 * np.log1p(sizes / self.precision)

    def log_mean_density(self, distance: Array, log_determinant: Array) -> Array:
        constant = len(self.mean) * np.log(self.precision / (2 * math.pi))
        return (constant - log_determinant - self.precision * distance) / 2


@functools.lru_cache(maxsize=8)
def _pairs(d: int) -> tuple[Array, Array, Array]:
    """The i and j of each product with i <= j, and the d x d places of the products."""
    (first, second), place = np.triu_indices(d), np.zeros((d, d), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place


class FullAlgebra(NamedTuple):
    """Features are x, then the products x_i x_j for i <= j."""

    prior: Conjugate

    @property
    def d(self) -> int:
        return len(self.prior.mean)

    @property
    def n_features(self) -> int:
        return self.d * (self.d + 3) // 2

    def features(self, encoded: Array) -> Array:
        (first, second, _), columns = _pairs(self.d), encoded.T  # whole columns are gathered faster
        return encoded.__array_namespace__().concatenate([columns, columns[first] * columns[second]]).T

    def _inverted(self, parameters: Any) -> tuple[Array, Array, Array]:
        means, covariances = parameters
        root = np.linalg.cholesky(covariances.T)
        inverse = np.linalg.inv(root)
        return means.T, inverse.mT @ inverse, 2 * np.log(np.diagonal(root, axis1=1, axis2=2)).sum(1)

    def coefficients(self, parameters: Any) -> tuple[Array, Array]:
        means, precisions, log_determinants = self._inverted(parameters)
        first, second, _ = _pairs(self.d)
        linear = (precisions * means[:, None]).sum(2)
        quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1.0)
        slopes = np.concatenate([linear, quadratic], axis=1).T
        return slopes, -((linear * means).sum(1) + log_determinants) / 2

    def _posterior(self, stats: Array, sizes: Array) -> tuple[Array, Array, Array, Array]:
        """The rows' mean and scatter, and the posterior mean and scale."""
        average, mean, gap = self.prior.update(stats[: self.d], sizes)
        scatter = stats[self.d + _pairs(self.d)[2]] - sizes * average[:, None] * average
        return average, scatter, mean, self.prior.scale[..., None] + scatter + gap[:, None] * gap

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Any:
        average, scatter, mean, scale = self._posterior(stats, sizes)
        if not maximum_likelihood:
            return mean, scale / (self.prior.dof + sizes + self.d + 2)
        # Clipping eigenvalues solves the constrained problem; a ridge could make the likelihood fall.
        floor = np.sqrt(self.prior.floor[:, None] * self.prior.floor)
        values, vectors = np.linalg.eigh((scatter / np.maximum(sizes, 1e-300)).T / floor)
        return average, ((vectors * np.maximum(values, 1.0)[:, None]) @ vectors.mT * floor).T

    def _log_normaliser(self, dof: Array) -> Array:
        """Of an inverse Wishart whose scale has determinant 1."""
        halves = (dof[..., None] - np.arange(self.d)) / 2
        constant = self.d * (self.d - 1) / 4 * math.log(math.pi)
        return dof * self.d / 2 * math.log(2) + constant + special.gammaln(halves).sum(-1)

    def _log_prior_normaliser(self) -> Array:
        log_determinant = np.linalg.slogdet(self.prior.scale)[1]
        return self._log_normaliser(np.full(1, self.prior.dof)) - self.prior.dof / 2 * log_determinant

    def log_prior(self, parameters: Any) -> Array:
        means, precisions, log_determinants = self._inverted(parameters)
        gap = means - self.prior.mean
        distance = (precisions * gap[:, None] * gap[..., None]).sum((1, 2))
        spread = (self.prior.dof + self.d + 1) * log_determinants + (precisions * self.prior.scale).sum(
            (1, 2)
        )
        return (
            self.prior.log_mean_density(distance, log_determinants)
            - spread / 2
            - self._log_prior_normaliser()
        )

    def draw(self, stats: Array, sizes: Array, rng: np.random.Generator) -> Any:
        """By Bartlett's decomposition."""
        _, _, mean, scale = self._posterior(stats, sizes)
        k, freedoms = len(sizes), self.prior.dof + sizes[:, None] - np.arange(self.d)
        chi = np.maximum(np.exp((log_gamma_draws(freedoms / 2, rng) + math.log(2)) / 2), 1e-6)
        bartlett = np.tril(rng.standard_normal((k, self.d, self.d)), -1) + chi[:, None] * np.eye(self.d)
        root = np.linalg.cholesky(scale.T) @ np.linalg.inv(bartlett).mT
        shift = (root * rng.standard_normal((k, 1, self.d))).sum(2).T / np.sqrt(self.prior.precision + sizes)
        covariances = root @ root.mT
        covariances *= 1 + 1e-12 * np.eye(self.d)  # a vague prior's draw can be singular but for rounding
        return mean + shift, covariances.T

    def size_term(self, sizes: Array) -> Array:
        """The part of the log evidence that depends on the number of rows alone."""
        normalisers = self._log_normaliser(self.prior.dof + sizes) - self._log_prior_normaliser()
        return self.prior.mean_term(sizes) + normalisers

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        scale = self._posterior(stats, sizes)[3]
        return self.size_term(sizes) - (self.prior.dof + sizes) / 2 * np.linalg.slogdet(scale.T)[1]


class WideAlgebra(FullAlgebra):
    """With many columns, matrix products are cheaper than writing out each row's features."""

    def products(self, encoded: Array, slopes: Array) -> Array:
        """features(encoded) @ slopes."""
        (first, second, _), d, k = _pairs(self.d), self.d, slopes.shape[1]
        forms, products = np.zeros((d, k, d)), encoded @ slopes[:d]
        forms[first, :, second] = slopes[d:]
        step = max(_CELLS_AT_ONCE // (k * d), 256)
        for start in range(0, len(encoded), step):
            rows = encoded[start : start + step]
            halves = (rows @ forms.reshape(d, -1)).reshape(-1, k, d)
            products[start : start + step] += np.einsum("nkd,nd->nk", halves, rows)
        return products

    def sums(self, encoded: Array, shares: Array) -> Array:
        """features(encoded).T @ shares. Among many columns, few rows have a share in two components."""
        (first, second, _), stats = _pairs(self.d), np.empty((shares.shape[1], self.n_features))
        for component, own in zip(stats, shares.T, strict=True):
            members = np.flatnonzero(own)
            roots = np.sqrt(own[members])
            rows = encoded[members] * roots[:, None]
            component[: self.d], component[self.d :] = roots @ rows, (rows.T @ rows)[first, second]
        return stats.T


class DiagonalAlgebra(NamedTuple):
    """Features are x, then its squares. A spherical variance is shared; a known one is 1."""

    prior: Conjugate
    is_spherical: bool
    is_known: bool

    @property
    def d(self) -> int:
        return len(self.prior.mean)

    @property
    def n_features(self) -> int:
        return 2 * self.d

    @property
    def _sharing(self) -> Array:
        """How many columns share each variance."""
        return 1 + (self.d - 1) * self.is_spherical

    def _pooled(self, values: Array) -> Array:
        return np.where(self.is_spherical, values.sum(0), values)

    def features(self, encoded: Array) -> Array:
        return encoded.__array_namespace__().concatenate([encoded, encoded**2], axis=1)

    def coefficients(self, parameters: Any) -> tuple[Array, Array]:
        means, variances = parameters
        slopes = np.concatenate([means / variances, -0.5 / variances])
        return slopes, -(means**2 / variances + np.log(variances)).sum(0) / 2

    def _posterior(self, stats: Array, sizes: Array) -> tuple[Array, Array, Array, Array]:
        """The rows' mean and scatter, the posterior mean, and what the rows add to the scale."""
        average, mean, gap = self.prior.update(stats[: self.d], sizes)
        scatter = np.maximum(stats[self.d :] - sizes * average**2, 0)
        return average, self._pooled(scatter), mean, self._pooled(scatter + gap**2)

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Any:
        average, scatter, mean, added = self._posterior(stats, sizes)
        if maximum_likelihood:
            variance = np.maximum(
                scatter / np.maximum(sizes * self._sharing, 1e-300), self.prior.floor[:, None]
            )
        else:
            variance = (self.prior.scale[:, None] + added) / (
                self.prior.dof + 2 + (sizes + 1) * self._sharing
            )
        return average if maximum_likelihood else mean, np.where(self.is_known, 1.0, variance)

    def _log_normaliser(self, dof: Array, scale: Array) -> Array:
        """Of the inverse gammas, each counted once."""
        terms = special.gammaln(dof / 2) - dof / 2 * np.log(scale / 2)
        return terms.sum(0) / self._sharing

    def _log_prior_normaliser(self) -> Array:
        return self._log_normaliser(self.prior.dof, self.prior.scale[:, None])

    def log_prior(self, parameters: Any) -> Array:
        means, variances = parameters
        distance = ((means - self.prior.mean[:, None]) ** 2 / variances).sum(0)
        terms = (self.prior.dof + 2) * np.log(variances) + self.prior.scale[:, None] / variances
        spread = -terms.sum(0) / (2 * self._sharing) - self._log_prior_normaliser()
        return self.prior.log_mean_density(distance, np.log(variances).sum(0)) + np.where(
            self.is_known, 0.0, spread
        )

    def draw(self, stats: Array, sizes: Array, rng: np.random.Generator) -> Any:
        _, _, mean, added = self._posterior(stats, sizes)
        logs = log_gamma_draws((self.prior.dof + sizes * self._sharing) / 2 + 0 * added, rng)
        logs = np.maximum(np.where(self.is_spherical, logs[:1], logs), -600.0)
        variance = np.where(self.is_known, 1.0, (self.prior.scale[:, None] + added) / 2 * np.exp(-logs))
        return mean + rng.standard_normal(mean.shape) * np.sqrt(
            variance / (self.prior.precision + sizes)
        ), variance

    def size_term(self, sizes: Array) -> Array:
        """The part of the log evidence that depends on the number of rows alone."""
        dof = self.prior.dof + sizes * self._sharing
        normalisers = self.d * self._log_normaliser(dof, np.ones((1, 1))) - self._log_prior_normaliser()
        return self.prior.mean_term(sizes) + np.where(self.is_known, 0.0, normalisers)

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        added = self._posterior(stats, sizes)[3]
        unknown = (self.prior.dof / self._sharing + sizes) * np.log(self.prior.scale[:, None] + added).sum(0)
        return self.size_term(sizes) - np.where(self.is_known, added.sum(0), unknown) / 2
