"""Coins: each column of a cluster has its own chance of success, with a Beta prior."""

import dataclasses
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, Seeding, Survey, component_table, observe_cells, simulated_lengths
from bayesmix.families.binomial import clusters
from bayesmix.families.conjugate import ColumnFamily, log, log_gamma
from bayesmix.families.dirichlet import probabilities
from bayesmix.families.kernel import Kernel
from bayesmix.families.reporting import Named
from bayesmix.families.words import with_entries
from bayesmix.priors.hyperprior import fixed_or_learned, quantile
from bayesmix.support import checks
from bayesmix.support.arrays import Array, floored_log, log_gamma_draws
from bayesmix.support.checks import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Binomial(ColumnFamily):
    """Each cell counts successes. `components` are the chances of success.

    Parameters
    ----------
    trials : int, optional
        The trials of every row. Unset, they are the `Dataset`'s own `trials`, or 1 for zeros and ones.
    a, b : float or NumPyro distribution
        The Beta prior of each chance.
    power : float
        Raises each row's likelihood to this power.

    Examples
    --------
    >>> model = bm.Mixture(bm.Binomial(trials=10), bm.Finite(1))
    >>> bm.fit_em(model, [4, 9, 8, 3], estimate="ml").components.round(2).tolist()
    [[0.6]]
    """

    trials: int | None = None
    a: Any = 1.0
    b: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is not None and np.ndim(self.trials):
            raise InputError(
                "trials that differ by row travel with the data: pass Dataset(values, trials=...)"
            )
        self._set(a=fixed_or_learned("a", self.a), b=fixed_or_learned("b", self.b))
        if self.trials is not None:
            self._set(trials=checks.whole("trials", self.trials))

    def check(self, data: Dataset) -> Dataset:
        data = data.numbers()
        data.refuse_unless_whole()
        if data.trials is None:
            if self.trials is None and (data.entries > 1).any():
                raise InputError(
                    "Binomial needs the number of trials: state trials=, or pass Dataset(trials=...)"
                )
            trials = np.full(len(data), self.trials or 1)
        else:
            trials = checks.real("trials", data.trials, 1)
            if np.any(trials < 0) or np.any(trials % 1) or trials.sum() > 1e12:
                raise InputError("trials must be whole numbers, not negative, that add up to at most 1e12")
            if self.trials is not None and np.any(trials != self.trials):
                raise InputError(
                    f"the data has its own trials, which are not all {self.trials}; leave trials unset"
                )
        data = data.replace(
            values=data.values if data.n_missing else data.counts, trials=trials.astype(np.int64)
        )
        data.refuse(data.entries > _trials_by_entry(data), "there are more successes than trials")
        return data

    # The statistics are the successes and the trials, which keeps sparse rows sparse.
    # Parameters are the logs of the chances of success and of failure.

    def statistics(self, data: Dataset) -> tuple[Any, ...]:
        return data.values, data.trials[:, None]

    def prior(self) -> tuple[Any, ...]:
        return self.a, self.a + self.b

    @staticmethod
    def log_normaliser(posterior: Any) -> Any:
        return log_gamma(posterior[0]) + log_gamma(posterior[1] - posterior[0]) - log_gamma(posterior[1])

    def natural_parameters(self, parameters: Array) -> Any:
        return parameters[0] - parameters[1], parameters[1]

    def mode(self, posterior: Array) -> Array:
        return log(_outcomes(posterior) / _outcomes(posterior).sum(axis=0))

    def draw(self, posterior: Array, rng: Generator) -> Array:
        logs = log_gamma_draws(np.maximum(_outcomes(posterior), 1e-300), rng)
        return np.maximum(logs - np.logaddexp(*logs), -1e5)

    def log_base(self, cells: Array, trials: Any = 1) -> Any:
        return log_gamma(trials + 1) - log_gamma(cells + 1) - log_gamma(trials - cells + 1)

    def log_base_measure(self, data: Dataset) -> Array:
        terms = np.nan_to_num(self.log_base(data.entries, _trials_by_entry(data)))
        return (with_entries(data.values, terms) if data.is_sparse else terms.reshape(data.shape)).sum(axis=1)

    def tuned_kernel(self, data: Dataset) -> Kernel | None:
        is_plain = self.power == 1 and not data.n_missing
        return clusters.kernel(data, quantile(self.a), quantile(self.b)) if is_plain else None

    def seeding(self, data: Dataset) -> Seeding:
        shares = data.entries / np.maximum(_trials_by_entry(data), 1)
        if data.is_sparse:
            return Seeding(with_entries(data.values, shares))
        known = np.ma.masked_invalid(shares.reshape(data.shape))
        return Seeding((known - known.mean(axis=0)).filled(0.0))

    def components(self, parameters: Array, survey: Survey) -> Array:
        return probabilities(parameters[0]).T

    def parameters(self, components: Any, k: int, survey: Survey, floor: float) -> Array:
        chances = component_table(components, k, survey.width, most=1.0)
        return floored_log(np.stack([chances, 1 - chances]), floor)

    def named(self, components: Any, data: Dataset) -> dict[str, Named]:
        return {"probability": Named(components, data.columns)}

    def salience(self, components: Any, data: Dataset) -> Named:
        return Named(components, data.columns)

    def lengths(self, data: Dataset) -> Array:
        return data.trials

    def template(self, n: int, width: int | None, length: Any, rng: Generator) -> Dataset:
        trials = simulated_lengths((self.trials or 1) if length is None else length, n, rng)
        return super().template(n, width, None, rng).replace(trials=trials)

    def draw_cells(self, parameters: Array, rng: Generator, trials: Any = 1) -> Array:
        return np.asarray(rng.binomial(trials, parameters))

    def draw_rows(self, components: Array, labels: Array, template: Dataset, rng: Generator) -> Array:
        return self.draw_cells(components[labels], rng, template.trials[:, None])

    @staticmethod
    def distributions() -> tuple[str, str]:
        return "Beta", "Binomial"

    @classmethod
    def _prior_arguments(cls) -> dict[str, str]:
        return {"a": "concentration1", "b": "concentration0"}

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        from numpyro import distributions

        observe_cells(
            "rows", distributions.Binomial(data.trials[:, None], sampled[labels]), data.dense(), is_observed
        )

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        rows = reading.observes("Binomial", "Bernoulli")
        site = rows and reading.claim("components", "Beta", reading.table)
        if not site:
            return None
        trials = np.ravel(rows.read("total_count")) if rows.kind == "Binomial" else np.ones(1)
        a, b = (
            reading.hyperparameter(name, site.read(to).flat[:1])
            for name, to in cls._prior_arguments().items()
        )
        return cls(int(trials[0]) if reading.data.trials is None else None, a, b, power=reading.power)


def _outcomes(posterior: Array) -> Array:
    return np.stack([posterior[0], np.maximum(posterior[1] - posterior[0], 0)])


def _trials_by_entry(data: Dataset) -> Array:
    return np.repeat(data.trials, np.diff(data.values.indptr) if data.is_sparse else data.width)
