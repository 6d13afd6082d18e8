"""Multinomial components with a Dirichlet prior."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import (
    WordCounts,
    component_table,
    unit_rows,
    with_entries,
)
from bayesmix.families.multinomial import clusters, proposals  # noqa: F401  (it registers operations)
from bayesmix.families.multinomial.algebra import WordAlgebra
from bayesmix.families.multinomial.concentration import draw_for_table
from bayesmix.priors import hyperprior
from bayesmix.support import checks
from bayesmix.support.arrays import Array, floored_log

_MOST_DENSITY = 0.3


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Multinomial(WordCounts):
    """Each cluster has its own word probabilities, drawn from a Dirichlet.

    concentration: the Dirichlet parameter of each word: a number, a vector, or a NumPyro distribution
        to learn one number under. Unset, it is 50 / features, kept between 0.05 and 1.
    power: raises each row's likelihood given its cluster to this power.
    """

    concentration: Any = None
    power: float = 1.0

    def __post_init__(self) -> None:
        self._set(power=checks.positive("power", self.power))
        if self.concentration is not None:
            self._set(concentration=hyperprior.fixed_or_learned("concentration", self.concentration, 1))

    @property
    def likelihood_power(self) -> float:
        return self.power

    def hyperparameter(self) -> Any:
        return self.concentration

    def _by_word(self, width: int) -> Array:
        return checks.per_feature("concentration", hyperprior.quantile(self.concentration), width)

    def resolve(self, data: Dataset) -> Self:
        if self.concentration is None:
            return self.replace(concentration=round(min(1.0, max(0.05, 50 / data.width)), 4))
        if np.ndim(self.concentration) and np.ptp(self._by_word(data.width)) == 0:
            return self.replace(concentration=self.concentration[0])
        return self

    def n_parameters(self, width: int) -> int:
        return width - 1

    def geometry(self, data: Dataset) -> Any:
        counts = data.counts
        rarity = np.log1p(len(data) / np.maximum(np.bincount(counts.indices, minlength=data.width), 1))
        return unit_rows(with_entries(counts, np.sqrt(counts.data) * rarity[counts.indices]))

    def scan_order(self, data: Dataset) -> Array:
        return clusters.scan_order(data)

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        entries = data.counts.nnz / len(data)
        repeated = np.count_nonzero(data.counts.data > 1) / len(data)
        slowness = (
            20
            if data.counts.sum(axis=0).max() >= clusters.TABLE_LIMIT * 8 or np.ndim(self.concentration)
            else 1
        )
        return 0.8 + 0.2 * entries + slowness * repeated, 40 + 6 * slowness * entries, 8.0 * data.width

    def words(self, data: Dataset) -> Any:
        """Where most rows hold most words, sharing one says nothing."""
        return (
            data.counts
            if data.counts.nnz <= _MOST_DENSITY * len(data) * data.width or len(data) < 10
            else None
        )

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        return clusters.factory(data, self._by_word(data.width), self.concentration, self.power)

    def algebra(self, width: int, survey: Array) -> WordAlgebra:
        return WordAlgebra(self._by_word(width))

    def draw_hyperparameter(self, stats: Array, width: int, value: float, rng: Generator) -> float:
        counts = np.rint(stats / self.power).astype(np.int64)
        prior = hyperprior.terms(self.concentration)
        scratch = np.zeros(min(counts.max() + 1, clusters.TABLE_LIMIT), np.int64)
        return draw_for_table(counts, counts.sum(axis=0), scratch, self.power, prior, value, rng)

    def encode(self, data: Dataset, survey: Array) -> Any:
        return data.weights

    def components(self, parameters: Array, width: int) -> Array:
        probabilities = np.exp(parameters.T)
        return np.where(probabilities > 1e-280, probabilities, 0.0)

    def parameters(self, components: Any, k: int, width: int, floor: float) -> Array:
        table = component_table(components, k, width, 1.0)
        if not np.allclose(table.sum(axis=0), 1, atol=1e-4):
            raise checks.InputError("init's word probabilities must add up to 1 in each component")
        return floored_log(table / table.sum(axis=0), floor)

    def draw_rows(self, components: Array, labels: Array, lengths: Array, rng: Generator) -> Any:
        shape = (len(labels), components.shape[1])
        if lengths.mean() > shape[1]:
            return sparse.csr_array(
                rng.multinomial(lengths, components[labels] / components.sum(1)[labels, None])
            )
        order = np.argsort(labels, kind="stable")
        tokens = np.bincount(labels, lengths, len(components)).astype(np.int64)
        every = np.arange(shape[1], dtype=np.int32)
        words = [
            rng.permutation(np.repeat(every, rng.multinomial(count, chances / chances.sum())))
            for chances, count in zip(components, tokens, strict=True)
        ]
        starts = np.append(0, np.cumsum(lengths[order]))
        in_order = sparse.csr_array((np.ones(starts[-1], np.int64), np.concatenate(words), starts), shape)
        in_order.sum_duplicates()
        return in_order[np.argsort(order)]

    def sites(self, k: int, width: int) -> Any:
        import jax.numpy as jnp
        import numpyro

        concentration = hyperprior.site("concentration", self.concentration) * jnp.ones(width)
        with numpyro.plate("component", k):
            return numpyro.sample("components", numpyro.distributions.Dirichlet(concentration))

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        from numpyro import distributions

        return distributions.Multinomial(lengths, sampled[labels], total_count_max=int(np.max(lengths)))

    @classmethod
    def from_program(cls, program: Any) -> WordCounts | None:
        site = program.observes("Multinomial") and program.claim("components", "Dirichlet", program.table)
        if not site:
            return None
        concentration = site.read("concentration")[0]
        if np.ptp(concentration) == 0:
            concentration = program.number_or_prior("concentration", concentration[0])
        return cls(concentration, program.power)
