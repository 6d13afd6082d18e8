"""Poisson counts, with a Gamma prior on each column's rate."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Seeding, Survey, component_table
from bayesmix.families.conjugate import ColumnFamily, log, log_gamma
from bayesmix.families.reporting import Named
from bayesmix.priors.hyperprior import fixed_or_learned, quantile
from bayesmix.support.arrays import Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Poisson(ColumnFamily):
    """Each column is a count, with its own rate in each cluster. `components` are those rates.

    Parameters
    ----------
    shape, rate : float, array of shape (features,), or NumPyro distribution
        The Gamma prior of each rate. Unset, `rate` gives the prior the mean of its column.
    power : float
        Raises each row's likelihood to this power.

    Examples
    --------
    >>> model = bm.Mixture(bm.Poisson(), bm.Finite(2))
    >>> bm.fit_em(model, [0, 1, 0, 1, 9, 11, 10], estimate="ml", seed=0).components.round(1).tolist()
    [[0.5], [10.0]]
    """

    shape: Any = 1.0
    rate: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(shape=fixed_or_learned("shape", self.shape, 1))
        if self.rate is not None:
            self._set(rate=fixed_or_learned("rate", self.rate, 1))

    def check(self, data: Dataset) -> Dataset:
        data.numbers().refuse_unless_whole()
        return data.numbers()

    def resolve(self, data: Dataset) -> Self:
        if self.rate is not None:
            return self
        means = (np.nansum(data.dense(), axis=0) + 1) / (np.sum(~data.missing, axis=0) + 1)
        return self.replace(rate=quantile(self.shape) / means)

    def statistics(self, data: Dataset) -> tuple[Any, ...]:
        return data.values, 1.0

    def prior(self) -> tuple[Any, ...]:
        return self.shape, self.rate

    def log_base(self, cells: Array) -> Any:
        return -log_gamma(cells + 1)

    @staticmethod
    def log_normaliser(posterior: Any) -> Any:
        return log_gamma(posterior[0]) - posterior[0] * log(posterior[1])

    def natural_parameters(self, parameters: Array) -> Any:
        return log(parameters), -parameters

    def mode(self, posterior: Array) -> Array:
        return posterior[0] / posterior[1]

    def draw(self, posterior: Array, rng: Generator) -> Array:
        return rng.gamma(posterior[0]) / posterior[1]

    def components(self, parameters: Array, survey: Survey) -> Array:
        """Zero where only the trace of a prior keeps a rate positive."""
        return np.where(parameters > 1e-200, parameters, 0.0).T

    def parameters(self, components: Any, k: int, survey: Survey, floor: float) -> Array:
        return super().parameters(component_table(components, k, survey.width).T, k, survey, floor)

    def draw_cells(self, parameters: Array, rng: Generator) -> Array:
        return rng.poisson(parameters)

    @staticmethod
    def distributions() -> tuple[str, str]:
        return "Gamma", "Poisson"

    def seeding(self, data: Dataset) -> Seeding:
        """The square root gives every count the same variance."""
        roots = np.ma.masked_invalid(np.sqrt(data.dense()))
        return Seeding((roots - roots.mean(axis=0)).filled(0.0))

    def named(self, components: Any, data: Dataset) -> dict[str, Named]:
        return {"rate": Named(components, data.columns)}
