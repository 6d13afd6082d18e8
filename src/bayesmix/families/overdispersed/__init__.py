"""Dirichlet-multinomial components (Holmes, Harris & Quince 2012)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import WordCounts, component_table, with_entries
from bayesmix.families.overdispersed import clusters
from bayesmix.support import checks
from bayesmix.support.arrays import Array, Random
from bayesmix.support.gamma import di_and_trigammas, log_gammas

_SMALLEST, _LARGEST = 1e-12, 1e7  # bounds that only maximum likelihood reaches
_PAIR = np.dtype([("word", np.int64), ("count", np.int64)])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OverdispersedMultinomial(WordCounts):
    """Each row draws its own word probabilities from its cluster's Dirichlet.

    shape, rate: the Gamma prior on each Dirichlet parameter. `components` are those parameters.
    """

    shape: float = 0.1
    rate: float = 0.1

    is_conjugate: ClassVar[bool] = False
    steps_to_settle: ClassVar[int] = 25
    seeding_heats: ClassVar[tuple[float, ...]] = (3.0, 2.0, 1.5)  # a row's rare words hold it where it starts

    def __post_init__(self) -> None:
        self._set(shape=checks.positive("shape", self.shape), rate=checks.positive("rate", self.rate))

    def n_parameters(self, width: int) -> int:
        return width

    def geometry(self, data: Dataset) -> Any:
        return with_entries(
            data.counts, data.counts.data / np.repeat(data.lengths, np.diff(data.counts.indptr))
        )

    def means(self, components: Array) -> Array:
        return components / components.sum(axis=1, keepdims=True)

    def named(self, components: Array) -> dict[str, Array]:
        return {**super().named(components), "dirichlet": components}

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        entries = 1 + data.counts.nnz / len(data)
        return 15 * entries, 150 * entries + 300 * data.width / len(data), 16.0 * data.width

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        survey = self.survey(data)
        algebra = self.algebra(data.width, survey)
        stats = self.encode(data, survey).sum(axis=0)
        pooled = None
        for _ in range(8):  # it only shapes proposals
            pooled = algebra.maximise(stats[:, None], np.ones(1), pooled, False)
        return clusters.factory(data, self.shape, self.rate, self.components(pooled, data.width)[0])

    def survey(self, data: Dataset) -> Array:
        """The distinct (word, count) pairs. A row's total is a pair too, with word -1."""
        return _distinct_pairs(data)[0]

    def algebra(self, width: int, survey: Array) -> Any:
        word = np.where(survey["word"] < 0, width, survey["word"])
        return _Algebra(self.shape, self.rate, width, word, survey["count"].astype(float)[:, None])

    def encode(self, data: Dataset, survey: Array) -> Any:
        """Which pairs each row holds: the likelihood is linear in these, whatever the counts' size."""
        pairs, which, rows = _distinct_pairs(data)
        columns: Array = np.arange(len(pairs)) if len(pairs) == len(survey) else survey.searchsorted(pairs)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns[which])), (len(data), len(survey)))

    def components(self, parameters: Array, width: int) -> Array:
        return parameters.T

    def parameters(self, components: Any, k: int, width: int, floor: float) -> Array:
        return checks.positive("init's parameters", component_table(components, k, width), 2)

    def laplace_log_determinant(self, data: Dataset, components: Array, responsibilities: Array) -> float:
        """Of the negative Hessian of each component's log posterior, in log parameters."""
        survey = self.survey(data)
        algebra = self.algebra(data.width, survey)
        stats = self.encode(data, survey).T @ responsibilities
        alpha = self.parameters(components, len(components), data.width, 0.0)
        gain, loss, curvature, coupling = algebra.derivatives(stats, alpha)
        diagonal = alpha**2 * curvature + alpha * (loss + self.rate - gain)
        rank_one = 1 - coupling * (alpha**2 / diagonal).sum(axis=0)
        return float(np.log(np.abs(diagonal)).sum() + np.log(np.abs(rank_one)).sum())

    def draw_from_prior(self, k: int, width: int, rng: Generator) -> Array:
        return np.maximum(rng.gamma(self.shape, 1 / self.rate, (k, width)), 1e-300)

    def draw_rows(self, components: Array, labels: Array, lengths: Array, rng: Generator) -> Any:
        blocks, step = [], max(1_000_000 // components.shape[1], 1)
        for start in range(0, len(labels), step):
            chances = special.softmax(Random(rng).log_gamma(components[labels[start : start + step]]), axis=1)
            blocks.append(sparse.csr_array(rng.multinomial(lengths[start : start + step], chances)))
        return sparse.vstack(blocks)

    def sites(self, k: int, width: int) -> Any:
        import numpyro

        with numpyro.plate("component", k):
            gamma = numpyro.distributions.Gamma(self.shape, self.rate)
            return numpyro.sample("components", gamma.expand([width]).to_event(1))

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        from numpyro import distributions

        return distributions.DirichletMultinomial(
            sampled[labels], lengths, total_count_max=int(np.max(lengths))
        )

    @classmethod
    def from_program(cls, program: Any) -> WordCounts | None:
        site = program.observes("DirichletMultinomial") and program.claim(
            "components", "Gamma", program.table
        )
        return site and cls(site.read("concentration").flat[0], site.read("rate").flat[0])


def _distinct_pairs(data: Dataset) -> tuple[Array, Array, Array]:
    """The sorted distinct pairs; and for each pair that occurs, its place among them and its row."""
    counts, every_row = data.counts, np.arange(len(data))
    values, value_of = np.unique(np.append(counts.data, data.lengths), return_inverse=True)
    words = np.append(counts.indices, np.full(len(data), -1))
    keys, which = np.unique(words * len(values) + value_of, return_inverse=True)
    pairs = np.empty(len(keys), _PAIR)
    pairs["word"], pairs["count"] = keys // len(values), values[keys % len(values)]
    return pairs, which, np.append(np.repeat(every_row, np.diff(counts.indptr)), every_row)


class _Algebra(NamedTuple):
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
