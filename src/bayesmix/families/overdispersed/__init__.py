"""Dirichlet-multinomial components (Holmes, Harris & Quince 2012)."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, Seeding, Survey
from bayesmix.families.kernel import Kernel
from bayesmix.families.overdispersed import (  # noqa: F401  (they register operations)
    clusters,
    offers,
    proposals,
    updates,
)
from bayesmix.families.overdispersed.formulas import PairFormulas
from bayesmix.families.overdispersed.pairs import pairs_of
from bayesmix.families.reporting import Named
from bayesmix.families.words import Vocabulary, WordCounts, with_entries, words_in_use
from bayesmix.support import checks
from bayesmix.support.arrays import Array, log_gamma_draws
from bayesmix.support.declared import added

_LEAST_TOTAL_SHAPE = 0.02  # their total is then below 1e-300 once in a million draws


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OverdispersedMultinomial(WordCounts):
    """Each row draws its own word probabilities from its cluster's Dirichlet, which `components` hold.

    Parameters
    ----------
    shape, rate : float
        The Gamma prior on each Dirichlet parameter.
    power : float
        Raises each row's likelihood to this power.

    Examples
    --------
    >>> model = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(2))
    >>> bm.fit_em(model, model.simulate(50, features=20, length=300, seed=0), seed=0).components.shape
    (2, 20)
    """

    shape: float = 0.1
    rate: float = 0.1
    power: float = added(1.0)
    #: False only in runs of format 1, whose chains and log joints hold a parameter for every word.
    merges_unused_words: bool = added(True, shown=False)

    is_conjugate: ClassVar[bool] = False
    has_prior_on_weights_in_em: ClassVar[bool] = False  # as Holmes, Harris & Quince have it

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(shape=checks.positive("shape", self.shape), rate=checks.positive("rate", self.rate))

    def refusal(self, engine: str, width: int) -> str | None:
        if engine != "em" and self.shape * width < _LEAST_TOTAL_SHAPE:
            return (
                f"with shape={self.shape:g}, all parameters of a cluster can be too small for a double; "
                f"to sample, shape must be at least {_LEAST_TOTAL_SHAPE / width:.2g}"
            )
        return None

    def survey(self, data: Dataset) -> Survey:
        return Survey(data.width, keys=pairs_of(data.counts).distinct)

    def formulas(self, survey: Survey) -> PairFormulas:
        return PairFormulas(self.shape, self.rate, survey.width, survey.keys, self.merges_unused_words)

    def kernel(self, data: Dataset) -> Kernel:
        pairs, pooled = pairs_of(data.counts), None
        formulas, sums = (
            self.formulas(Survey(data.width, keys=pairs.distinct)),
            np.bincount(pairs.places).astype(float),
        )
        for _ in range(8):  # it only shapes proposals
            pooled = formulas.maximise(sums[:, None], pooled, False)
        assert pooled is not None
        narrowed = formulas.vocabulary.narrowed(data.counts)
        kernel = clusters.kernel(narrowed, formulas.shapes[:, 0], self.rate, pooled[:, 0], self.power)
        return kernel._replace(components=formulas.drawn_components)

    def n_parameters(self, k: int, width: int) -> int:
        return k * width

    def seeding(self, data: Dataset) -> Seeding:
        """A row's rare words hold it where it starts, so starts are annealed."""
        counts = Vocabulary.of(data.width, words_in_use(data)).narrowed(data.counts)
        shares = with_entries(counts, counts.data / np.repeat(data.lengths, np.diff(counts.indptr)))
        return Seeding(shares, annealing_temperatures=(3.0, 2.0, 1.5))

    def means(self, components: Array) -> Array:
        return components / components.sum(axis=1, keepdims=True)

    def named(self, components: Array, data: Dataset) -> dict[str, Named]:
        return super().named(components, data) | {"dirichlet": Named(components, data.columns)}

    def draw_from_prior(self, k: int, width: int, rng: Generator) -> Array:
        return np.maximum(rng.gamma(self.shape, 1 / self.rate, (k, width)), 1e-300)

    def draw_rows(self, components: Array, labels: Array, template: Dataset, rng: Generator) -> Any:
        blocks, step = [], max(1_000_000 // components.shape[1], 1)
        for start in range(0, len(labels), step):
            chances = special.softmax(log_gamma_draws(components[labels[start : start + step]], rng), axis=1)
            blocks.append(sparse.csr_array(rng.multinomial(template.lengths[start : start + step], chances)))
        return sparse.vstack(blocks)

    def sites(self, k: int, data: Dataset) -> Any:
        import numpyro

        with numpyro.plate("component", k):
            gamma = numpyro.distributions.Gamma(self.shape, self.rate)
            return numpyro.sample("components", gamma.expand([data.width]).to_event(1))

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        from numpyro import distributions

        self._observe(distributions.DirichletMultinomial, data, is_observed, concentration=sampled[labels])

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        site = reading.observes("DirichletMultinomial") and reading.claim(
            "components", "Gamma", reading.table
        )
        return site and cls(site.read("concentration").flat[0], site.read("rate").flat[0], reading.power)
