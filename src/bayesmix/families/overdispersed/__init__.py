"""Dirichlet-multinomial components (Holmes, Harris & Quince 2012)."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import WordCounts, component_table, with_entries
from bayesmix.families.overdispersed import clusters, proposals, updates  # noqa: F401  (they register operations)
from bayesmix.families.overdispersed.algebra import PairAlgebra
from bayesmix.families.overdispersed.pairs import pairs_of
from bayesmix.support import checks
from bayesmix.support.arrays import Array, log_gamma_draws

_LEAST_TOTAL_SHAPE = 0.02  # their total is then below 1e-300 once in a million draws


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
        score = 10 + entries + 4 * np.count_nonzero(data.counts.data > 1) / len(data)
        return score, 60 + 5 * score, 16.0 * data.width

    def check_for_sampling(self, width: int) -> None:
        if self.shape * width < _LEAST_TOTAL_SHAPE:
            raise checks.InputError(
                f"with shape={self.shape:g}, all parameters of a cluster can be too small for a double; "
                f"to sample, shape must be at least {_LEAST_TOTAL_SHAPE / width:.2g}"
            )

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        pairs, pooled = pairs_of(data), None
        algebra, stats = self.algebra(data.width, pairs.distinct), np.bincount(pairs.places).astype(float)
        for _ in range(8):  # it only shapes proposals
            pooled = algebra.maximise(stats[:, None], np.ones(1), pooled, False)
        return clusters.factory(data, pairs, self.shape, self.rate, self.components(pooled, data.width)[0])

    def survey(self, data: Dataset) -> Array:
        return pairs_of(data).distinct

    def algebra(self, width: int, survey: Array) -> Any:
        word = np.where(survey["word"] < 0, width, survey["word"])
        return PairAlgebra(self.shape, self.rate, width, word, survey["count"].astype(float)[:, None])

    def encode(self, data: Dataset, survey: Array) -> Any:
        """Which pairs each row holds: the likelihood is linear in these, whatever the counts' size."""
        pairs, which, rows = pairs_of(data)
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
            chances = special.softmax(log_gamma_draws(components[labels[start : start + step]], rng), axis=1)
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
