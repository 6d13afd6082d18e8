"""What the engines ask of a prior on partitions."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import gammaln

from bayesmix.priors import hyperprior
from bayesmix.support.arrays import Array, floored_log
from bayesmix.support.checks import InputError, whole
from bayesmix.support.compiler.jit import compiled, entry_point

MOST_COMPONENTS = 100_000
#: Up to this many components or clusters are allowed however few the rows are.
ALWAYS_ALLOWED = 1000


def check_components(k: int, n: int) -> None:
    if k > max(n, ALWAYS_ALLOWED):
        raise InputError(
            f"{k:,} components are more than {n:,} rows can fill, and past the limit of "
            f"{ALWAYS_ALLOWED:,} for so few; use fewer, or a smaller alpha"
        )


class Law(NamedTuple):
    """A prior on the partitions of n rows, in the one form that the collapsed sampler needs.

    A row joins a cluster of m others with weight m + offset, and opens a new one beside K others
    with weight exp(log_open[K]). A learned alpha means weights alpha - offset * K for opening.
    """

    offset: float
    log_rising: Array  # [m]: log of the join weights' product for a cluster of m rows
    log_open: Array  # [K]
    log_single: Array  # (1,): log probability of one cluster, less its log_rising
    alpha: Array  # (1,): NaN where the prior has none
    alpha_prior: Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prior(hyperprior.Learning):
    """A prior gives `law` for the collapsed sampler, and the weight methods for blocked Gibbs and EM."""

    #: Whether components have an order that the weights depend on.
    is_ordered: ClassVar[bool] = False

    @property
    def n_components(self) -> int | None:
        """The length of the weight vector, where the prior states one."""
        return None

    @property
    def most_clusters(self) -> float:
        return math.inf

    @property
    def free_weights(self) -> bool:
        return True

    def refusal(self, engine: str) -> str | None:
        """Why an engine ("collapsed", "blocked" or "em") cannot fit this prior, if it cannot."""
        return None

    def resolve(self) -> Self:
        return self

    def hyperparameter(self) -> Any:
        """alpha, as a number or its prior; NaN where there is none."""
        return getattr(self, "alpha", math.nan)

    def join_offset(self) -> float:
        raise NotImplementedError

    def log_partition_factors(self, n: int, most: int, alpha: float) -> Array:
        """log V(n, K) for K = 1..most, where p(partition) = V(n, K) prod exp(log_rising[size])."""
        raise NotImplementedError

    def log_opening(self, n: int, clusters: int) -> float:
        """The log weight with which the last of n rows opens a cluster beside so many others."""
        factors = self.log_partition_factors(n, clusters + 1, hyperprior.quantile(self.hyperparameter()))
        return float(factors[-1] - factors[-2])

    def check_for_rows(self, n: int) -> None:
        """Refuse a prior that would give most rows a cluster of their own, at a cost of rows squared."""
        if min(n, self.most_clusters) > ALWAYS_ALLOWED:
            joining = n + self.join_offset() * ALWAYS_ALLOWED
            if self.log_opening(n, ALWAYS_ALLOWED) > math.log(joining):
                raise InputError(
                    f"{self} expects most of the {n:,} rows to be clusters of their own; "
                    "lower alpha or k (alpha_for gives the alpha for a number of clusters)"
                )

    def law(self, n: int, most: int, alpha: float | None = None) -> Law:
        """The law for n rows, tabulated for up to `most` clusters."""
        alpha = hyperprior.quantile(self.hyperparameter()) if alpha is None else alpha
        offset, factors = self.join_offset(), self.log_partition_factors(n, most + 1, alpha)
        log_rising = np.concatenate([[0.0, 0.0], np.cumsum(np.log(np.arange(1, n + 1) + offset))])
        possible = factors[1:] > -np.inf
        log_open = np.concatenate([[0.0], np.where(possible, factors[1:], -np.inf)])
        log_open[1:][possible] -= factors[:-1][possible]
        prior = hyperprior.terms(self.hyperparameter())
        return Law(float(offset), log_rising, log_open, factors[:1].copy(), np.array([alpha]), prior)

    def log_partition(self, sizes: Array, alpha: float | None = None) -> float:
        """log p(partition) for clusters of the given sizes."""
        sizes, offset = sizes[sizes > 0], self.join_offset()
        alpha = hyperprior.quantile(self.hyperparameter()) if alpha is None else alpha
        factor = self.log_partition_factors(int(sizes.sum()), len(sizes), alpha)[-1]
        return float(factor + np.sum(gammaln(sizes + offset) - gammaln(1 + offset)))

    def given_sizes(self, sizes: Array, values: dict[str, Any], rng: np.random.Generator) -> Self:
        """Update this prior's entries of `values`, but for alpha, and return a copy that holds them."""
        own = {name: values[name] for name in self.hyperpriors() if name != "alpha"}
        own = self.slice_sample(own, lambda prior: prior.log_partition(sizes, values.get("alpha")), rng)
        values |= own
        return self.holding(own)

    def cluster_count(self, n: int) -> pd.Series:
        """The prior probability of k occupied clusters among n rows, indexed by k."""
        n, alpha = whole("n", n), self.hyperparameter()
        nodes = (np.arange(256) + 0.5) / 256 if self.hyperpriors() else [0.5]
        if self.hyperpriors().keys() - {"alpha"}:
            orders = {
                name: np.random.default_rng(at).permutation(256) for at, name in enumerate(self.hyperpriors())
            }
            priors = self.hyperpriors().items()
            held = (
                {name: each.quantile(nodes[orders[name][at]]) for name, each in priors} for at in range(256)
            )
            table = pd.concat([self.at(values).cluster_count(n) for values in held], axis=1)
            return table.fillna(0.0).mean(axis=1).rename("probability")
        alphas = [hyperprior.quantile(alpha, node) for node in nodes]
        most = min(n, 64)
        while True:
            stirling = np.full(most + 1, -np.inf)
            _log_stirling(stirling, n, float(self.join_offset()))
            laws = [np.exp(self.log_partition_factors(n, most, each) + stirling[1:]) for each in alphas]
            probabilities = np.mean(laws, axis=0)
            # The tail that a learned alpha adds is long, and below the quadrature's own error.
            if most == n or probabilities.sum() > 1 - (1e-7 if len(alphas) == 1 else 1e-3):
                break
            most = min(n, 4 * most)
        series = pd.Series(probabilities, pd.RangeIndex(1, most + 1, name="k"), name="probability")
        return series.loc[: series.index[series > 1e-300][-1]]

    def draw_labels(self, n: int, rng: np.random.Generator) -> Array:
        """The components of n rows, drawn from the prior."""
        raise NotImplementedError

    def draw_masses(self, sizes: Array, rng: np.random.Generator) -> Array:
        """The occupied clusters' weights, up to a factor, from their posterior; zero for the empty."""
        return rng.gamma(np.where(sizes > 0, sizes + self.join_offset(), 0.0))

    def mode(self, sizes: Array, maximum_likelihood: bool) -> Array:
        """The weights that EM's M-step gives for components of these (expected) sizes.

        With the prior this is the mode in log-ratio coordinates, which is also the posterior mean.
        """
        raise NotImplementedError

    def log_prior(self, weights: Array) -> float:
        """The log-density of the weights, in log-ratio coordinates."""
        raise NotImplementedError

    def expected_log_weights(self, sizes: Array) -> Array:
        """E[log weights] given the components' expected sizes, for variational inference."""
        raise InputError(f"{type(self).__name__} defines no expected_log_weights, which fit_vi needs")

    def log_labels(self, sizes: Array) -> float:
        """log p(labels) for components of these sizes, with the weights integrated out."""
        raise InputError(f"{type(self).__name__} defines no log_labels, which fit_vi needs")

    def gibbs(
        self, sizes: Array, order: Array, alpha: float, rng: np.random.Generator
    ) -> tuple[Array, float]:
        """Draw log weights and alpha given the sizes. `order`, the components' order, changes in place."""
        raise NotImplementedError

    def sites(self) -> Any:
        """Sample the weights inside a NumPyro program."""
        raise NotImplementedError

    @classmethod
    def from_program(cls, reading: Any) -> Prior | None:
        """The prior that a traced program seems to declare (see `model.reading.Reading`)."""
        return None


def two_parameter_factors(n: int, most: int, alpha: float, discount: float) -> Array:
    """Pitman's V(n, K), which covers the DP, Pitman-Yor and, with a negative discount, finite mixtures."""
    openings = alpha + discount * np.arange(most, dtype=float)
    logs = floored_log(openings, -np.inf)
    logs[0] = 0.0
    return logs.cumsum() + math.lgamma(alpha + 1) - math.lgamma(alpha + n)


class _Seating(NamedTuple):
    n: int
    clusters: int
    offset: float


@hyperprior.log_likelihood.register(_Seating)
def _seating_likelihood(seating: _Seating, alpha: float) -> float:
    value = math.lgamma(alpha + 1.0) - math.lgamma(alpha + seating.n)
    for k in range(1, seating.clusters):
        value += math.log(alpha - seating.offset * k)
    return value


@compiled
def update_alpha(law: Law, n: int, clusters: int, rng: np.random.Generator) -> None:
    """Draw a learned alpha given the number of clusters, and tabulate the law again."""
    if len(law.alpha_prior) == 0:
        return
    alpha = hyperprior.slice_step(_Seating(n, clusters, law.offset), law.alpha_prior, law.alpha[0], rng)
    law.alpha[0] = alpha
    law.log_single[0] = math.lgamma(alpha + 1.0) - math.lgamma(alpha + n)
    for k in range(1, len(law.log_open)):
        law.log_open[k] = math.log(alpha - law.offset * k)


@entry_point
def _log_stirling(out: Array, n: int, offset: float) -> None:
    """out[K] = log of the sum, over partitions of n rows into K clusters, of their join weights.

    The recurrence runs on ratios of neighbouring terms, which neither overflow nor need a logarithm.
    """
    most, log_first = len(out) - 1, 0.0
    for k in range(most + 1):
        out[k] = 0.0
    for m in range(1, n):
        below = m + offset  # by how much the term for one cluster fewer grew
        log_first += math.log(below)
        for k in range(2, min(m, most) + 1):
            growth = m + k * offset + 1.0 / out[k]
            out[k] *= growth / below
            below = growth
        if m < most:
            out[m + 1] = 1.0 / below
    out[1] = log_first
    for k in range(2, most + 1):
        out[k] = out[k - 1] + math.log(out[k])
