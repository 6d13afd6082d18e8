"""Coins: each column of a cluster has its own chance of success, with a Beta prior."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import gammaln

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, component_table, with_entries
from bayesmix.families.binomial import clusters
from bayesmix.families.binomial.algebra import CoinAlgebra
from bayesmix.support import checks
from bayesmix.support.arrays import LOG_TINY, Array, floored_log
from bayesmix.support.checks import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Binomial(Family):
    """Each value counts successes.

    trials: of every row. Unset, it is the `Dataset`'s own `trials`, or 1 for data of zeros and ones.
    a, b: the Beta prior of each chance.
    """

    trials: int | None = None
    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        if self.trials is not None and np.ndim(self.trials):
            raise InputError(
                "trials that differ by row travel with the data: pass Dataset(values, trials=...)"
            )
        self._set(a=checks.positive("a", self.a), b=checks.positive("b", self.b))
        if self.trials is not None:
            self._set(trials=checks.whole("trials", self.trials))

    def check(self, data: Dataset) -> Dataset:
        if data.trials is None:
            if self.trials is None and data.counts.max() > 1:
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
        data = data.replace(values=data.counts, trials=trials.astype(np.int64))
        data.refuse(data.entries > _by_entry(data), "there are more successes than trials")
        return data

    def lengths(self, data: Dataset) -> Array:
        return data.trials

    def row_constants(self, data: Dataset) -> Array:
        trials, successes = _by_entry(data), data.counts.data
        terms = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
        return with_entries(data.counts, terms).sum(axis=1)

    def n_parameters(self, width: int) -> int:
        return width

    def geometry(self, data: Dataset) -> Any:
        return with_entries(data.counts, data.counts.data / _by_entry(data))

    def scan_order(self, data: Dataset) -> Array:
        return np.argsort(data.trials, kind="stable")  # rows with equal trials share `all_failing`

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        entries = data.counts.nnz / len(data)
        repeated = np.count_nonzero(data.counts.data > 1) / len(data)
        a_group = 2 * entries + 30 * repeated  # of eight clusters
        a_column = 0.2 if data.trials.max() == 1 else 2.0
        return 2 + a_group / 8, 100 + a_group + 2 * entries + a_column * data.width, 16.0 * data.width

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        return clusters.factory(data, self.a, self.b)

    def algebra(self, width: int, survey: Array) -> CoinAlgebra:
        return CoinAlgebra(self.a, self.b, width)

    def encode(self, data: Dataset, survey: Array) -> Any:
        return sparse.hstack([sparse.csr_array(data.trials[:, None]), data.counts], "csr", float)

    def components(self, parameters: Array, width: int) -> Array:
        return np.where(parameters[0] > LOG_TINY, np.exp(parameters[0]), 0.0).T

    def parameters(self, components: Any, k: int, width: int, floor: float) -> Array:
        chances = component_table(components, k, width, 1.0)
        return floored_log(np.stack([chances, 1 - chances]), floor)

    def stated_width(self) -> int:
        return 1

    def simulated_lengths(self, length: Any, n: int, rng: Generator) -> Array:
        return super().simulated_lengths((self.trials or 1) if length is None else length, n, rng)

    def dataset(self, values: Any, lengths: Array) -> Dataset:
        return Dataset(values, trials=lengths)

    def draw_rows(self, components: Array, labels: Array, lengths: Array, rng: Generator) -> Array:
        return rng.binomial(lengths[:, None], components[labels])

    def sites(self, k: int, width: int) -> Any:
        import numpyro

        with numpyro.plate("component", k):
            return numpyro.sample(
                "components", numpyro.distributions.Beta(self.a, self.b).expand([width]).to_event(1)
            )

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        from numpyro import distributions

        return distributions.Binomial(lengths[:, None], sampled[labels]).to_event(1)

    @classmethod
    def from_program(cls, program: Any) -> Family | None:
        rows = program.observes("Binomial", "Bernoulli")
        site = rows and program.claim("components", "Beta", program.table)
        if not site:
            return None
        trials = np.ravel(rows.read("total_count")) if rows.kind == "Binomial" else np.ones(1)
        stated = int(trials[0]) if program.data.trials is None else None
        return cls(stated, site.read("concentration1").flat[0], site.read("concentration0").flat[0])


def _by_entry(data: Dataset) -> Array:
    return np.repeat(data.trials, np.diff(data.counts.indptr))
