"""The mixture of finite mixtures (Miller & Harrison 2018): a finite mixture with a prior on its size."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.priors.base import Prior
from bayesmix.priors.finite import Finite
from bayesmix.priors.hyperprior import Distribution
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError
from bayesmix.support.declared import added

MOST_K = 10_000
_K_PRIORS = {
    "Geometric": ("probs",),
    "Poisson": ("rate",),
    "DiscreteUniform": ("low", "high"),
    "Categorical": ("probs",),
    "Binomial": ("total_count", "probs"),
    "NegativeBinomial": ("total_count", "probs"),
    "GammaPoisson": ("concentration", "rate"),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MixtureOfFinite(Prior):
    """A finite mixture with a prior on its number of components.

    Parameters
    ----------
    k_prior : discrete NumPyro distribution, optional
        The prior on the number of components, which is Geometric(0.1) if unset. One whose support
        starts at 0 is a prior on that number less 1.
    weight_concentration : float
        The Dirichlet parameter of each component's weight. A larger one favours clusters of like size.

    Examples
    --------
    >>> int(bm.MixtureOfFinite().cluster_count(100).idxmax())
    1
    """

    k_prior: Any = None
    weight_concentration: float = 1.0
    #: No user chose it, so a method that cannot fit it may take the Dirichlet process.
    is_default: bool = added(False, shown=False)

    def __post_init__(self) -> None:
        k_prior = Distribution("Geometric", {"probs": 0.1}) if self.k_prior is None else self.k_prior
        self._set(
            k_prior=Distribution.of("k_prior", k_prior, _K_PRIORS),
            weight_concentration=checks.positive("weight_concentration", self.weight_concentration),
        )
        if not abs(special.logsumexp(self.log_pmf)) < 1e-6:
            raise InputError(
                f"k_prior must be a valid distribution with its mass on 1 to {MOST_K:,} components"
            )

    @functools.cached_property
    def log_pmf(self) -> Array:
        """log P(components = k) for k = 1..MOST_K."""
        name, arguments = self.k_prior.name, self.k_prior.arguments
        values = np.arange(MOST_K)
        if name == "Geometric":  # the default, kept clear of importing JAX
            success = checks.probability("k_prior's probs", arguments["probs"])
            return math.log(success) + values * math.log1p(-success)
        import jax

        with jax.enable_x64(True):
            distribution = self.k_prior.to_numpyro()
            values = values + (arguments.get("low", 0) != 0)
            inside = np.asarray(distribution.support(values))
            log_pmf = np.full(MOST_K, -np.inf)
            log_pmf[inside] = distribution.log_prob(values[inside])
        return log_pmf

    @functools.cached_property
    def most_clusters(self) -> float:
        return int(np.flatnonzero(self.log_pmf > -np.inf)[-1]) + 1

    def refusal(self, engine: str) -> str | None:
        if engine != "collapsed":
            return (
                "MixtureOfFinite has no fixed number of components; sample it with method='auto', "
                "or use Finite"
            )
        return None

    def join_offset(self) -> float:
        return self.weight_concentration

    def _log_terms(self, n: int, clusters: int) -> Array:
        """log p(k components, a given partition into `clusters`), less the join weights, for k = 1.."""
        k, gamma = np.arange(1, MOST_K + 1), self.weight_concentration
        factorial = _log_factorials()
        falling = np.where(k >= clusters, factorial[k] - factorial[np.maximum(k - clusters, 0)], -np.inf)
        return self.log_pmf + falling + clusters * math.log(gamma) - _log_rising(gamma, n)

    def log_partition_factors(self, n: int, most: int, alpha: float) -> Array:
        return np.array([_log_factor(self, n, clusters) for clusters in range(1, most + 1)])

    def log_opening(self, n: int, clusters: int) -> float:
        return _log_factor(self, n, clusters + 1) - _log_factor(self, n, clusters)

    def component_count(self, n: int, cluster_count: pd.Series) -> pd.Series:
        """P(components = k) implied by a distribution of the number of clusters among n rows."""
        mixed = sum(
            p * special.softmax(self._log_terms(n, clusters)) for clusters, p in cluster_count.items()
        )
        series = pd.Series(mixed, pd.RangeIndex(1, MOST_K + 1, name="k"), name="probability")
        return series[series > 1e-12]

    def draw_labels(self, n: int, rng: np.random.Generator) -> Array:
        k = 1 + int(rng.choice(MOST_K, p=special.softmax(self.log_pmf)))
        return Finite(k, self.weight_concentration).draw_labels(n, rng)

    def sites(self) -> Any:
        """The program lays out as many components as hold all but 1e-6 of the prior."""
        import jax.numpy as jnp
        import numpyro
        from numpyro import distributions

        pmf = np.exp(self.log_pmf)
        pmf = pmf[: np.searchsorted(np.cumsum(pmf), 1 - 1e-6) + 1]
        last = numpyro.sample(
            "last", distributions.Categorical(pmf / pmf.sum()), infer={"enumerate": "parallel"}
        )
        gammas = distributions.Gamma(np.full(len(pmf), self.weight_concentration), 1.0)
        masses = numpyro.sample("masses", gammas.to_event(1))
        # A trace of weight for unused components keeps the gradients of NUTS finite.
        masses = jnp.where(jnp.arange(len(pmf)) <= jnp.expand_dims(last, -1), masses, 1e-30)
        return masses / masses.sum(-1, keepdims=True)

    @classmethod
    def from_program(cls, reading: Any) -> Prior | None:
        last = reading.claim("last", "Categorical", ())
        masses = last and reading.claim("masses", "Gamma", (reading.k,))
        return masses and cls(last.distribution, masses.read("concentration")[0])


@functools.cache
def _log_factorials() -> Array:
    return special.gammaln(np.arange(MOST_K + 1) + 1.0)


@functools.lru_cache(maxsize=8)
def _log_rising(gamma: float, n: int) -> Array:
    total = gamma * np.arange(1, MOST_K + 1)
    return special.gammaln(total + n) - special.gammaln(total)


def _log_factor(prior: MixtureOfFinite, n: int, clusters: int) -> float:
    known = prior.__dict__.setdefault("_factors", {})  # every chain asks for the same ones
    if (n, clusters) not in known:
        terms = prior._log_terms(n, clusters)
        known[n, clusters] = np.logaddexp.reduce(terms[terms >= terms.max() - 50])
    return known[n, clusters]
