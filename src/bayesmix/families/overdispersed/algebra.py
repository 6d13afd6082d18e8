"""The overdispersed family's whole-array formulas, for EM."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesmix.support.arrays import Array
from bayesmix.support.compiler.gamma import di_and_trigammas, log_gammas

_SMALLEST, _LARGEST = 1e-12, 1e7  # bounds that only maximum likelihood reaches


class PairAlgebra(NamedTuple):
    """Parameters are the Dirichlet's, words x K. Feature f marks `count[f]` of `word[f]`."""

    shape: float
    rate: float
    width: int
    word: Array  # one past the last word for a row's total
    count: Array

    @property
    def n_features(self) -> int:
        return len(self.word)

    def features(self, encoded: Array) -> Array:
        return encoded

    def _by_word(self, values: Array) -> Array:
        """Add up the features of each word, and last those of the totals."""
        firsts = np.flatnonzero(np.diff(self.word, prepend=-1))
        sums = np.zeros((self.width + 1, values.shape[1]))
        sums[self.word[firsts]] = np.add.reduceat(values, firsts)
        return sums

    def _rises(self, function: Callable[[Array], Array], alpha: Array) -> Array:
        """function(alpha + count) - function(alpha) for each feature."""
        extended = np.concatenate([alpha, alpha.sum(0, keepdims=True)])
        return function(extended.take(self.word, 0) + self.count) - function(extended).take(self.word, -2)

    def coefficients(self, parameters: Array) -> tuple[Array, Array]:
        slopes = self._rises(log_gammas, parameters)
        slopes[: np.count_nonzero(self.word == self.width)] *= -1  # the totals come first
        return slopes, 0.0

    def derivatives(self, stats: Array, alpha: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood's gradient is gain - loss; its Hessian is coupling - diag(curvature)."""
        first, second = map(self._by_word, stats * self._rises(di_and_trigammas, alpha))
        return first[:-1], first[-1], -second[:-1], -second[-1]

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Array:
        """One Newton step in log parameters, or where that fails one fixed-point step, which cannot."""
        shape, rate = (0.0, 0.0) if maximum_likelihood else (self.shape, self.rate)
        if previous is None:
            holding = self._by_word(stats * (self.count > 0))
            return (holding[:-1] + self.shape) / (2 * holding[-1] + self.rate + self.shape)
        alpha, stats = np.maximum(previous, _SMALLEST), np.ascontiguousarray(stats)
        gain, loss, curvature, coupling = self.derivatives(stats, alpha)
        gradient = shape + alpha * (gain - loss - rate)
        diagonal = alpha**2 * np.maximum(curvature, 0) + np.maximum(shape - gradient, shape) + 1e-100
        along = alpha / diagonal
        damping = np.maximum(1 - coupling * (alpha * along).sum(0), 0.01)
        step = gradient / diagonal + along * coupling * (gradient * along).sum(0) / damping
        newton = np.clip(alpha * np.exp(np.clip(step, -2, 2)), _SMALLEST, _LARGEST)
        safe = np.clip((shape + alpha * gain) / (rate + loss + 1e-100), _SMALLEST, _LARGEST)
        after, before = (
            np.einsum("fk,fk->k", self.coefficients(each)[0], stats)
            + (shape * np.log(each) - rate * each).sum(0)
            for each in (newton, alpha)
        )
        return np.where(after >= before, newton, safe)

    def log_prior(self, parameters: Array) -> Array:
        terms = self.shape * np.log(self.rate * parameters) - self.rate * parameters
        return (terms - math.lgamma(self.shape)).sum(0)
