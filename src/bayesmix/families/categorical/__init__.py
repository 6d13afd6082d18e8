"""The latent class model: each column has its own levels, with a Dirichlet prior on their probabilities."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, Seeding, Survey, component_table, observe_cells
from bayesmix.families.categorical import clusters
from bayesmix.families.conjugate import Blocks, ConjugateFamily
from bayesmix.families.design import Linear
from bayesmix.families.dirichlet import Dirichlet, probabilities
from bayesmix.families.kernel import Kernel
from bayesmix.families.reporting import Named
from bayesmix.priors import hyperprior
from bayesmix.support.arrays import Array, floored_log
from bayesmix.support.checks import InputError, whole
from bayesmix.support.declared import added

MOST_LEVELS = 1000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Categorical(Dirichlet, ConjugateFamily):
    """Each column is a category, and the columns are independent within a cluster.

    `components` is a DataFrame of probabilities, with one row for each cluster and one column for
    each pair of a feature and a level.

    Parameters
    ----------
    concentration : float or NumPyro distribution
        The Dirichlet parameter of each level.
    power : float
        Raises each row's likelihood to this power.
    levels : int or list of lists, optional
        The levels of each column, or a number n for the levels 0 to n - 1 in every column. Unset,
        they are the numbers, words or booleans that occur.

    Examples
    --------
    >>> answers = pd.DataFrame({"tea": ["yes", "yes", "no", None], "cups": [2, 2, 0, 0]})
    >>> fit = bm.fit_em(bm.Mixture(bm.Categorical(), bm.Finite(1)), answers, estimate="ml")
    >>> fit.components["tea"].round(2).to_dict("list")
    {'no': [0.33], 'yes': [0.67]}
    """

    concentration: Any = 1.0
    power: float = added(1.0)
    levels: Any = dataclasses.field(default=None, repr=False)
    columns: Any = dataclasses.field(default=None, repr=False)  # the names that go with the levels

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(concentration=hyperprior.fixed_or_learned("concentration", self.concentration))
        if isinstance(self.levels, list | tuple):
            if any(isinstance(each, str) or not np.iterable(each) for each in self.levels):
                raise InputError("levels needs a list for each column, such as [['yes', 'no'], [1, 2, 3]]")
            self._set(levels=[tuple(each) for each in self.levels])
        elif self.levels is not None:
            whole("levels", self.levels, most=MOST_LEVELS)

    def _levels_for(self, data: Dataset) -> list[tuple[Any, ...]]:
        if self.levels is None:
            return [data.factorised(place)[1] or (0,) for place in range(data.width)]
        levels = self.levels if isinstance(self.levels, list) else [tuple(range(self.levels))] * data.width
        if len(levels) != data.width:
            raise InputError(f"levels has {len(levels)} entries, but the data has {data.width} features")
        return levels

    def check(self, data: Dataset) -> Dataset:
        levels = self._levels_for(data)
        for place, own in enumerate(levels):
            if len(own) > MOST_LEVELS:
                raise InputError(
                    f"column {data.name_of(place)!r} has {len(own):,} levels, past the limit of "
                    f"{MOST_LEVELS:,}; leave it out, or give it another family with Columns"
                )
        return data.with_levels(dict(enumerate(levels)))

    def resolve(self, data: Dataset) -> Self:
        names = [name if isinstance(name, str | int) else str(name) for name in data.columns.tolist()]
        return self.replace(levels=self._levels_for(data), columns=names)

    @functools.cached_property
    def _sizes(self) -> Array:
        return np.array([len(each) for each in self.levels])

    @functools.cached_property
    def _is_level(self) -> Array:
        """Columns x the most levels of any: which places are in use."""
        return np.arange(self._sizes.max()) < self._sizes[:, None]

    @functools.cached_property
    def _names(self) -> pd.MultiIndex:
        pairs = [(name, level) for name, own in zip(self.columns, self.levels, strict=True) for level in own]
        arrays = [pd.Index(each, dtype=object, tupleize_cols=False) for each in zip(*pairs, strict=True)]
        codes, names = zip(*map(pd.factorize, arrays), strict=True)
        return pd.MultiIndex(names, codes, names=["feature", "level"])

    def _outcomes(self, data: Dataset) -> Any:
        """Rows x the levels of all columns, with a 1 for each cell that is not missing."""
        codes = data.dense() + (np.cumsum(self._sizes) - self._sizes)
        is_known = ~np.isnan(codes)
        starts, places = np.append(0, np.cumsum(is_known.sum(axis=1))), codes[is_known].astype(np.int32)
        return sparse.csr_array((np.ones(len(places)), places, starts), (len(data), self._sizes.sum() + 1))

    def blocks(self, survey: Survey) -> Blocks:
        index = np.full(self._is_level.shape, self._sizes.sum())  # a last statistic that stays zero
        index[self._is_level] = np.arange(self._sizes.sum())
        spare = np.full((1, len(index)), self._sizes.sum())
        prior = np.vstack([self.concentration * self._is_level.T, 0 * spare])
        return Blocks(prior, np.vstack([index.T, spare]), self._sizes)

    def design(self, data: Dataset, survey: Survey) -> Linear:
        return Linear.of(self._outcomes(data))

    def log_base_measure(self, data: Dataset) -> Array:
        return np.zeros(len(data))

    def tuned_kernel(self, data: Dataset) -> Kernel | None:
        concentration = hyperprior.quantile(self.concentration)
        return clusters.kernel(self._outcomes(data), self._sizes, concentration) if self.power == 1 else None

    def n_parameters(self, k: int, width: int) -> int:
        return k * int(np.sum(self._sizes - 1))

    def seeding(self, data: Dataset) -> Seeding:
        return Seeding(self._outcomes(data))

    def components(self, parameters: Array, survey: Survey) -> pd.DataFrame:
        return pd.DataFrame(
            probabilities(parameters[:-1].T[:, self._is_level]), columns=self._names
        ).rename_axis("cluster")

    def parameters(self, components: Any, k: int, survey: Survey, floor: float) -> Array:
        table = np.zeros((survey.width, self._is_level.shape[1] + 1, k))
        table[:, :-1][self._is_level] = component_table(components, k, self._sizes.sum(), most=1.0)
        if not np.allclose(totals := table.sum(axis=1, keepdims=True), 1, atol=1e-4):
            raise InputError("init's probabilities must add up to 1 over the levels of each column")
        return floored_log(table / totals, floor).transpose(1, 0, 2)

    def shape_of(self, components: Any) -> tuple[int, int]:
        if not isinstance(self.levels, list):
            return len(components), np.shape(components)[1] // (self.levels or 2)
        return len(components), len(self.levels)

    def named(self, components: Any, data: Dataset) -> dict[str, Named]:
        names = pd.Index([f"{name}={level}" for name, level in self._names], dtype=object)
        return {"probability": Named(np.asarray(components), names)}

    def salience(self, components: Any, data: Dataset) -> Named:
        """How much commoner a level is in the cluster than in the data, in standard deviations."""
        chances, names = self.named(components, data)["probability"]
        counts = self._outcomes(data).sum(axis=0)[:-1] + 0.5
        overall = counts / np.repeat(np.sum(~data.missing, axis=0) + self._sizes, self._sizes)
        return Named(np.maximum(chances - overall, 0) / np.sqrt(overall * (1 - overall)), names)

    def best_guesses(self, expectations: Array, data: Dataset) -> Array:
        by_column = np.split(expectations, np.cumsum(self._sizes)[:-1], axis=1)
        return np.stack([each.argmax(axis=1) for each in by_column], axis=1)

    def template(self, n: int, width: int | None, length: Any, rng: Generator) -> Dataset:
        blank = super().template(n, len(self.levels) if isinstance(self.levels, list) else width, length, rng)
        levels = self.replace(levels=self.levels or 2)._levels_for(blank)
        return blank.replace(columns=self.columns, levels=dict(enumerate(levels)))

    def draw_rows(self, components: Any, labels: Array, template: Dataset, rng: Generator) -> Array:
        by_column = np.split(np.asarray(components), np.cumsum(self._sizes)[:-1], axis=1)
        cells = [
            (each.cumsum(axis=1)[labels, :-1] <= rng.random((len(labels), 1))).sum(1) for each in by_column
        ]
        return np.stack(cells, axis=1)

    def _groups(self) -> dict[str, Array]:
        """Columns with equally many levels share a NumPyro site. These are the ends of the sites' names."""
        sizes = np.unique(self._sizes)
        return {f"_{size}" * (len(sizes) > 1): np.flatnonzero(self._sizes == size) for size in sizes}

    def sites(self, k: int, data: Dataset) -> Any:
        import jax.numpy as jnp
        import numpyro

        concentration, sampled = hyperprior.site("concentration", self.concentration), {}
        with numpyro.plate("component", k):
            for end, places in self._groups().items():
                prior = numpyro.distributions.Dirichlet(
                    concentration * jnp.ones((len(places), self._sizes[places[0]]))
                )
                sampled[end] = numpyro.sample(f"components{end}", prior.to_event(1))
        return sampled

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        from numpyro import distributions

        for end, places in self._groups().items():
            cells = data.dense()[:, places]
            observe_cells(f"rows{end}", distributions.Categorical(sampled[end][labels]), cells, is_observed)

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        rows = reading.observes("Categorical")
        site = rows and reading.claim("components", "Dirichlet", (*reading.table, rows.n_levels))
        if not site:
            return None
        concentration = reading.hyperparameter("concentration", site.read("concentration").flat[:1])
        found = [reading.data.factorised(place)[1] for place in reading.places]
        # Levels that no row has can be those of a program only if the cells are its own codes.
        is_complete = all(len(each) == rows.n_levels for each in found)
        return cls(concentration, reading.power, None if is_complete else rows.n_levels)
