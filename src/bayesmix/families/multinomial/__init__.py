"""Multinomial components with a Dirichlet prior."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, Seeding, Survey, component_table
from bayesmix.families.conjugate import Blocks, ConjugateFamily
from bayesmix.families.design import Linear
from bayesmix.families.dirichlet import Dirichlet, probabilities
from bayesmix.families.kernel import Kernel
from bayesmix.families.multinomial import clusters, proposals, state  # noqa: F401  (two register operations)
from bayesmix.families.multinomial.formulas import TunedFormulas
from bayesmix.families.words import Vocabulary, WordCounts, unit_rows, with_entries, words_in_use
from bayesmix.priors import hyperprior
from bayesmix.support import checks
from bayesmix.support.arrays import Array, floored_log


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Multinomial(WordCounts, Dirichlet, ConjugateFamily):
    """Each cluster has its own word probabilities, drawn from a Dirichlet. `components` are those.

    Parameters
    ----------
    concentration : float, array of shape (features,), or NumPyro distribution, optional
        The Dirichlet parameter of each word. Unset, it is 50 / features, kept between 0.05 and 1.
    power : float
        Raises each row's likelihood, given its cluster, to this power.

    Examples
    --------
    >>> model = bm.Mixture(bm.Multinomial(0.5), bm.Finite(2))
    >>> bm.fit_em(model, ["cat dog", "dog cat dog", "bank loan"], seed=0).labels.tolist()
    [0, 0, 1]
    """

    concentration: Any = None
    power: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concentration is not None:
            self._set(concentration=hyperprior.fixed_or_learned("concentration", self.concentration, 1))

    def _by_word(self, width: int) -> Array:
        return checks.per_feature("concentration", hyperprior.quantile(self.concentration), width)

    def resolve(self, data: Dataset) -> Self:
        if self.concentration is None:
            return self.replace(concentration=round(min(1.0, max(0.05, 50 / data.width)), 4))
        if np.ndim(self.concentration) and np.ptp(self._by_word(data.width)) == 0:
            return self.replace(concentration=self.concentration[0])
        return self

    def blocks(self, survey: Survey) -> Blocks:
        prior = Vocabulary.of(survey.width, survey.keys).lumped(self._by_word(survey.width))
        return Blocks(prior[:, None], np.arange(len(prior))[:, None])

    def design(self, data: Dataset, survey: Survey) -> Linear:
        return Linear.of(Vocabulary.of(survey.width, survey.keys).narrowed(data.weights))

    def formulas(self, survey: Survey) -> TunedFormulas:
        """The prior's density is reported as that of all the words, used or not."""
        vocabulary = Vocabulary.of(survey.width, survey.keys)
        if vocabulary.used is None:
            return TunedFormulas(self, survey)
        unused = np.delete(self._by_word(survey.width), vocabulary.used)
        log_beta = special.gammaln(unused).sum() - special.gammaln(unused.sum())
        return TunedFormulas(self, survey, unused @ np.log(unused / unused.sum()) - log_beta)

    def tuned_kernel(self, data: Dataset) -> Kernel:
        vocabulary = Vocabulary.of(data.width, words_in_use(data))
        by_word = vocabulary.lumped(self._by_word(data.width))
        return state.kernel(
            vocabulary.narrowed(data.counts), data.width, by_word, self.concentration, self.power
        )

    def n_parameters(self, k: int, width: int) -> int:
        return k * (width - 1)

    def seeding(self, data: Dataset) -> Seeding:
        counts = Vocabulary.of(data.width, words_in_use(data)).narrowed(data.counts)
        rarity = np.log1p(len(data) / np.maximum(np.bincount(counts.indices), 1))
        points = unit_rows(with_entries(counts, np.sqrt(counts.data) * rarity[counts.indices]))
        return Seeding(points, needs_sweeps=counts.nnz <= 0.1 * len(data) * counts.shape[1])

    def components(self, parameters: Array, survey: Survey) -> Array:
        vocabulary = Vocabulary.of(survey.width, survey.keys)
        return vocabulary.spread(probabilities(parameters[:, 0]), self._by_word(survey.width))

    def parameters(self, components: Any, k: int, survey: Survey, floor: float) -> Array:
        table = Vocabulary.of(survey.width, survey.keys).lumped(
            component_table(components, k, survey.width, most=1.0)
        )
        if not np.allclose(table.sum(axis=0), 1, atol=1e-4):
            raise checks.InputError("init's word probabilities must add up to 1 in each component")
        return floored_log(table / table.sum(axis=0), floor)[:, None]

    def draw_rows(self, components: Array, labels: Array, template: Dataset, rng: Generator) -> Any:
        shape, lengths = template.shape, template.lengths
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

    def sites(self, k: int, data: Dataset) -> Any:
        import jax.numpy as jnp
        import numpyro

        concentration = hyperprior.site("concentration", self.concentration) * jnp.ones(data.width)
        with numpyro.plate("component", k):
            return numpyro.sample("components", numpyro.distributions.Dirichlet(concentration))

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        from numpyro import distributions

        self._observe(distributions.Multinomial, data, is_observed, probs=sampled[labels])

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        site = reading.observes("Multinomial") and reading.claim("components", "Dirichlet", reading.table)
        return site and cls(
            reading.hyperparameter("concentration", site.read("concentration")[0]), reading.power
        )
