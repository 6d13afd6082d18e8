"""The binomial's whole-array formulas."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from bayesmix.support.arrays import LOG_TINY, Array, floored_log, log_gamma_draws


class CoinAlgebra(NamedTuple):
    """Features are the trials, then the successes. Parameters stack log p and log(1 - p)."""

    a: float
    b: float
    width: int

    @property
    def n_features(self) -> int:
        return self.width + 1

    def features(self, encoded: Array) -> Array:
        return encoded

    def coefficients(self, parameters: Array) -> tuple[Array, Array]:
        heads, tails = parameters
        return np.concatenate([tails.sum(0, keepdims=True), heads - tails]), 0.0

    def _posterior(self, stats: Array, a: Array, b: Array) -> Array:
        return np.stack([stats[1:] + a, np.maximum(stats[0] - stats[1:], 0) + b])

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Array:
        has_prior = (stats[0] == 0) | (not maximum_likelihood)
        mass = self._posterior(stats, self.a * has_prior, self.b * has_prior)
        return np.maximum(floored_log(mass / mass.sum(0), LOG_TINY), LOG_TINY)

    def log_prior(self, parameters: Array) -> Array:
        return (self.a * parameters[0] + self.b * parameters[1] - betaln(self.a, self.b)).sum(0)

    def draw(self, stats: Array, sizes: Array, rng: np.random.Generator) -> Array:
        logs = log_gamma_draws(self._posterior(stats, self.a, self.b), rng)
        return logs - np.logaddexp(logs[0], logs[1])

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        return (betaln(*self._posterior(stats, self.a, self.b)) - betaln(self.a, self.b)).sum(0)
