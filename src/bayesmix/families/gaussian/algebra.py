"""The Gaussian's whole-array formulas, in standard units. Parameters are (means, spreads), K last."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.support.arrays import Array, namespace, special


class Conjugate(NamedTuple):
    mean: Array
    precision: float
    dof: float
    scale: Array  # d x d if full, otherwise d
    floor: Array  # of each column's variance, under maximum likelihood

    def update(self, sums: Array, sizes: Array) -> tuple[Array, Array, Array]:
        """The rows' mean, the posterior mean, and the root of what their gap from the prior adds to the
        scale.
        """
        average = sums / namespace(sums).maximum(sizes, 1e-300)
        gap = (average - self.mean[:, None]) * (self.precision * sizes / (self.precision + sizes)) ** 0.5
        return average, (sums + self.precision * self.mean[:, None]) / (self.precision + sizes), gap

    def mean_term(self, sizes: Array) -> Array:
        return -len(self.mean) / 2 * namespace(sizes).log1p(sizes / self.precision)

    def log_mean_density(self, distance: Array, log_determinant: Array) -> Array:
        constant = len(self.mean) * namespace(distance).log(self.precision / (2 * math.pi))
        return (constant - log_determinant - self.precision * distance) / 2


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
        first, second = np.triu_indices(self.d)
        return namespace(encoded).concatenate([encoded, encoded[:, first] * encoded[:, second]], axis=1)

    def _inverted(self, parameters: Any) -> tuple[Array, Array, Array]:
        means, covariances = parameters
        xp = namespace(means)
        root = xp.linalg.cholesky(xp.moveaxis(covariances, -1, 0))
        inverse = xp.linalg.inv(root)
        return means.T, inverse.mT @ inverse, 2 * xp.log(xp.diagonal(root, axis1=1, axis2=2)).sum(1)

    def coefficients(self, parameters: Any) -> tuple[Array, Array]:
        means, precisions, log_determinants = self._inverted(parameters)
        first, second = np.triu_indices(self.d)
        linear = (precisions * means[:, None]).sum(2)
        quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1.0)
        slopes = namespace(means).concatenate([linear, quadratic], axis=1).T
        return slopes, -((linear * means).sum(1) + log_determinants) / 2

    def _posterior(self, stats: Array, sizes: Array) -> tuple[Array, Array, Array, Array]:
        """The rows' mean and scatter, and the posterior mean and scale."""
        place = np.zeros((self.d, self.d), int)
        place[np.triu_indices(self.d)] = np.arange(self.d, self.n_features)
        average, mean, gap = self.prior.update(stats[: self.d], sizes)
        scatter = stats[np.maximum(place, place.T)] - sizes * average[:, None] * average
        return average, scatter, mean, self.prior.scale[..., None] + scatter + gap[:, None] * gap

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Any:
        xp, (average, scatter, mean, scale) = namespace(stats), self._posterior(stats, sizes)
        if not maximum_likelihood:
            return mean, scale / (self.prior.dof + sizes + self.d + 2)
        # Clipping eigenvalues solves the constrained problem, so the likelihood cannot fall; a ridge does
        # not.
        floor = xp.sqrt(self.prior.floor[:, None] * self.prior.floor)
        values, vectors = xp.linalg.eigh(xp.moveaxis(scatter / xp.maximum(sizes, 1e-300), -1, 0) / floor)
        return average, xp.moveaxis((vectors * xp.maximum(values, 1.0)[:, None]) @ vectors.mT * floor, 0, -1)

    def _log_normaliser(self, dof: Array) -> Array:
        """Of an inverse Wishart whose scale has determinant 1."""
        halves = (dof[..., None] - np.arange(self.d)) / 2
        constant = self.d * (self.d - 1) / 4 * math.log(math.pi)
        return dof * self.d / 2 * math.log(2) + constant + special(dof).gammaln(halves).sum(-1)

    def _log_prior_normaliser(self, like: Array) -> Array:
        xp = namespace(like)
        log_determinant = xp.linalg.slogdet(self.prior.scale)[1]
        return self._log_normaliser(xp.full(1, self.prior.dof)) - self.prior.dof / 2 * log_determinant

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
            - self._log_prior_normaliser(gap)
        )

    def draw(self, stats: Array, sizes: Array, random: Any) -> Any:
        """By Bartlett's decomposition."""
        xp, (_, _, mean, scale) = namespace(stats), self._posterior(stats, sizes)
        chi = xp.exp(
            (random.log_gamma((self.prior.dof + sizes[:, None] - np.arange(self.d)) / 2) + math.log(2)) / 2
        )
        bartlett = xp.tril(random.normal((len(sizes), self.d, self.d)), -1) + xp.maximum(chi, 1e-6)[
            :, None
        ] * np.eye(self.d)
        root = xp.linalg.cholesky(xp.moveaxis(scale, -1, 0)) @ xp.linalg.inv(bartlett).mT
        shift = (root * random.normal((len(sizes), 1, self.d))).sum(2).T / xp.sqrt(
            self.prior.precision + sizes
        )
        return mean + shift, xp.moveaxis(root @ root.mT, 0, -1)

    def size_term(self, sizes: Array) -> Array:
        """The part of the log evidence that depends on the number of rows alone."""
        normalisers = self._log_normaliser(self.prior.dof + sizes) - self._log_prior_normaliser(sizes)
        return self.prior.mean_term(sizes) + normalisers

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        xp, scale = namespace(stats), self._posterior(stats, sizes)[3]
        return (
            self.size_term(sizes)
            - (self.prior.dof + sizes) / 2 * xp.linalg.slogdet(xp.moveaxis(scale, -1, 0))[1]
        )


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
        return namespace(values).where(self.is_spherical, values.sum(0), values)

    def features(self, encoded: Array) -> Array:
        return namespace(encoded).concatenate([encoded, encoded**2], axis=1)

    def coefficients(self, parameters: Any) -> tuple[Array, Array]:
        (means, variances), xp = parameters, namespace(parameters[0])
        slopes = xp.concatenate([means / variances, -0.5 / variances])
        return slopes, -(means**2 / variances + xp.log(variances)).sum(0) / 2

    def _posterior(self, stats: Array, sizes: Array) -> tuple[Array, Array, Array, Array]:
        """The rows' mean and scatter, the posterior mean, and what the rows add to the scale."""
        average, mean, gap = self.prior.update(stats[: self.d], sizes)
        scatter = namespace(stats).maximum(stats[self.d :] - sizes * average**2, 0)
        return average, self._pooled(scatter), mean, self._pooled(scatter + gap**2)

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Any:
        xp, (average, scatter, mean, added) = namespace(stats), self._posterior(stats, sizes)
        if maximum_likelihood:
            variance = xp.maximum(
                scatter / xp.maximum(sizes * self._sharing, 1e-300), self.prior.floor[:, None]
            )
        else:
            variance = (self.prior.scale[:, None] + added) / (
                self.prior.dof + 2 + (sizes + 1) * self._sharing
            )
        return average if maximum_likelihood else mean, xp.where(self.is_known, 1.0, variance)

    def _log_normaliser(self, dof: Array, scale: Array) -> Array:
        """Of the inverse gammas, each counted once."""
        terms = special(scale).gammaln(dof / 2) - dof / 2 * namespace(scale).log(scale / 2)
        return terms.sum(0) / self._sharing

    def _log_prior_normaliser(self, like: Array) -> Array:
        return self._log_normaliser(self.prior.dof, namespace(like).asarray(self.prior.scale)[:, None])

    def log_prior(self, parameters: Any) -> Array:
        (means, variances), xp = parameters, namespace(parameters[0])
        distance = ((means - self.prior.mean[:, None]) ** 2 / variances).sum(0)
        terms = (self.prior.dof + 2) * xp.log(variances) + self.prior.scale[:, None] / variances
        spread = -terms.sum(0) / (2 * self._sharing) - self._log_prior_normaliser(means)
        return self.prior.log_mean_density(distance, xp.log(variances).sum(0)) + xp.where(
            self.is_known, 0.0, spread
        )

    def draw(self, stats: Array, sizes: Array, random: Any) -> Any:
        xp, (_, _, mean, added) = namespace(stats), self._posterior(stats, sizes)
        logs = random.log_gamma((self.prior.dof + sizes * self._sharing) / 2 + 0 * added)
        logs = xp.maximum(xp.where(self.is_spherical, logs[:1], logs), -600.0)
        variance = xp.where(self.is_known, 1.0, (self.prior.scale[:, None] + added) / 2 * xp.exp(-logs))
        return mean + random.normal(mean.shape) * xp.sqrt(variance / (self.prior.precision + sizes)), variance

    def size_term(self, sizes: Array) -> Array:
        """The part of the log evidence that depends on the number of rows alone."""
        xp, dof = namespace(sizes), self.prior.dof + sizes * self._sharing
        normalisers = self.d * self._log_normaliser(dof, xp.ones((1, 1))) - self._log_prior_normaliser(sizes)
        return self.prior.mean_term(sizes) + xp.where(self.is_known, 0.0, normalisers)

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        xp, added = namespace(stats), self._posterior(stats, sizes)[3]
        unknown = (self.prior.dof / self._sharing + sizes) * xp.log(self.prior.scale[:, None] + added).sum(0)
        return self.size_term(sizes) - xp.where(self.is_known, added.sum(0), unknown) / 2
