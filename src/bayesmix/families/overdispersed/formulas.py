"""The overdispersed family's whole-array formulas, for EM."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import component_table
from bayesmix.families.design import Linear
from bayesmix.families.overdispersed.newton import newton_steps
from bayesmix.families.overdispersed.pairs import pairs_of
from bayesmix.families.words import Vocabulary
from bayesmix.support import checks
from bayesmix.support.arrays import Array, log_gamma_draws
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import di_and_trigammas, log_gammas

_SMALLEST, _LARGEST = 1e-12, 1e7  # bounds that only maximum likelihood reaches


class PairFormulas:
    """Parameters are words x components. Statistic f counts the rows with `count[f]` of `word[f]`."""

    steps_to_settle = 25

    def __init__(self, shape: float, rate: float, width: int, pairs: Array | None, may_merge: bool) -> None:
        self.pairs = pairs_of(sparse.csr_array((1, width), dtype=int)).distinct if pairs is None else pairs
        words = self.pairs["word"]
        used = np.unique(words[words >= 0]) if may_merge and pairs is not None else None
        self.vocabulary = Vocabulary.of(width, used)
        self.shape, self.rate, self.size, self.n_statistics = shape, rate, self.vocabulary.size, len(words)
        #: How many words each parameter stands for, and the shape of its prior.
        self.multiplicity = self.vocabulary.lumped(np.ones((width, 1)))
        self.shapes = shape * self.multiplicity
        self.word = np.where(words < 0, self.size, self.vocabulary.places(words))  # a total follows the words
        self.count = self.pairs["count"].astype(float)[:, None]

    def design(self, data: Dataset) -> Linear:
        """Which pairs each row holds: the likelihood is linear in these, whatever the counts' size."""
        pairs, which, rows = pairs_of(data.counts)
        columns: Array = (
            np.arange(len(pairs)) if len(pairs) == len(self.pairs) else self.pairs.searchsorted(pairs)
        )
        return Linear.of(
            sparse.csr_array((np.ones(len(rows)), (rows, columns[which])), (len(data), len(self.pairs)))
        )

    def _by_word(self, values: Array) -> Array:
        """Add up the statistics of each word, and last those of the totals."""
        firsts = np.flatnonzero(np.diff(self.word, prepend=-1))
        sums = np.zeros((self.size + 1, values.shape[1]))
        sums[self.word[firsts]] = np.add.reduceat(values, firsts)
        return sums

    def _rises(self, function: Callable[[Array], Array], alpha: Array) -> Array:
        """function(alpha + count) - function(alpha) for each statistic."""
        extended = np.concatenate([alpha, alpha.sum(0, keepdims=True)])
        return function(extended.take(self.word, 0) + self.count) - function(extended).take(self.word, -2)

    def _natural(self, alpha: Array) -> Array:
        natural = self._rises(log_gammas, alpha)
        natural[: np.count_nonzero(self.word == self.size)] *= -1  # the totals come first
        return natural

    def natural_parameters(self, parameters: Array) -> tuple[Array, float]:
        terms = self.shapes * np.log(self.rate * parameters / self.multiplicity) - self.rate * parameters
        return self._natural(parameters), float((terms - self.multiplicity * math.lgamma(self.shape)).sum())

    def _derivatives(self, sums: Array, alpha: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood's gradient is gain - loss; its Hessian is coupling - diag(curvature)."""
        first, second = map(self._by_word, sums * self._rises(di_and_trigammas, alpha))
        return first[:-1], first[-1], -second[:-1], -second[-1]

    def maximise(self, sums: Array, previous: Any, maximum_likelihood: bool) -> Array:
        """One Newton step in log parameters, or where that fails one fixed-point step, which cannot."""
        shapes, rate = (0 * self.shapes, 0.0) if maximum_likelihood else (self.shapes, self.rate)
        if previous is None:
            holding = self._by_word(sums * (self.count > 0))
            return (holding[:-1] + self.shapes) / (2 * holding[-1] + self.rate + self.shape)
        alpha, sums = np.maximum(previous, _SMALLEST), np.ascontiguousarray(sums)
        gain, loss, curvature, coupling = self._derivatives(sums, alpha)
        tables, rates = np.maximum(shapes + alpha * gain, 1e-100), rate + loss + 1e-100
        curvatures = np.maximum(alpha**2 * curvature + shapes, 1e-100)
        padded = lanes.full((3, len(rates), lanes.padded(self.size + 1)), 1.0)
        padded[..., : self.size] = alpha.T, tables.T, curvatures.T
        newton_steps(*padded, self.size, rates, coupling)
        newton, safe = (
            np.clip(x, _SMALLEST, _LARGEST) for x in (padded[0, :, : self.size].T, tables / rates)
        )
        after, before = (
            np.einsum("fk,fk->k", self._natural(each), sums) + (shapes * np.log(each) - rate * each).sum(0)
            for each in (newton, alpha)
        )
        return np.where(after >= before, newton, safe)

    def log_curvature(self, sums: Array, alpha: Array) -> float:
        """The log determinant of the negative Hessian of the log posterior, in log parameters."""
        gain, loss, curvature, coupling = self._derivatives(sums, alpha)
        diagonal = alpha**2 * curvature + alpha * (loss + self.rate - gain)
        rank_one = 1 - coupling * (alpha**2 / diagonal).sum(axis=0)
        return float(
            (self.multiplicity * np.log(np.abs(diagonal) / self.multiplicity)).sum()
            + np.log(np.abs(rank_one)).sum()
        )

    def draw(self, sums: Array, rng: np.random.Generator) -> Any:
        raise TypeError("the overdispersed family is not conjugate")

    def log_evidence(self, sums: Array) -> float:
        raise TypeError("the overdispersed family is not conjugate")

    def components(self, parameters: Array) -> Array:
        return self.vocabulary.spread(parameters, 1.0)

    def drawn_components(self, parameters: Array, rng: np.random.Generator) -> Array:
        """Given their total, the unused words' parameters divide it as a Dirichlet does, not evenly."""
        components, used = self.components(parameters), self.vocabulary.used
        if used is not None:
            unused = np.delete(np.arange(self.vocabulary.width), used)
            logs = log_gamma_draws(np.full((len(components), len(unused)), self.shape), rng)
            components[:, unused] = np.maximum(
                parameters[-1, :, None] * special.softmax(logs, axis=1), 1e-300
            )
        return components

    def parameters(self, components: Any, k: int, floor: float) -> Array:
        table = component_table(components, k, self.vocabulary.width)
        return self.vocabulary.lumped(checks.positive("init's parameters", table, 2))
