"""Stick-breaking weights, shared by the Dirichlet and Pitman-Yor processes."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from bayesmix.priors import hyperprior
from bayesmix.priors.base import MOST_COMPONENTS, Prior, two_parameter_factors
from bayesmix.support.arrays import Array, log_gamma_draws
from bayesmix.support.checks import InputError, whole
from bayesmix.support.compiler.jit import compiled, entry_point


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StickBreaking(Prior):
    """Stick j = 1, 2, ... is Beta(1 - discount, alpha + j * discount); the last takes what is left.

    Subclasses supply `alpha`, `discount` and `truncation`.
    """

    is_ordered: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(alpha=hyperprior.fixed_or_learned("alpha", self.hyperparameter()))
        if self.n_components is not None:
            self._set(truncation=whole("truncation", self.n_components, most=MOST_COMPONENTS))

    @property
    def n_components(self) -> int | None:
        return getattr(self, "truncation", None)

    def join_offset(self) -> float:
        return 0.0 - getattr(self, "discount", 0.0)

    def log_partition_factors(self, n: int, most: int, alpha: float) -> Array:
        return two_parameter_factors(n, most, alpha, -self.join_offset())

    def _beta_parameters(self, sizes: Array, alpha: Any) -> tuple[Array, Any]:
        """Of the sticks, given the sizes of the components in stick order."""
        discount, later = -self.join_offset(), np.cumsum(sizes[:0:-1])[::-1]
        return 1 - discount + sizes[:-1], alpha + discount * np.arange(1, len(sizes)) + later

    def draw_labels(self, n: int, rng: np.random.Generator) -> Array:
        """Break sticks until every row has one: each takes a binomial share of the rows left."""
        alpha = hyperprior.quantile(self.hyperparameter(), rng.random())
        discount = -self.join_offset()
        sizes: list[int] = []
        left = n
        while left and len(sizes) + 1 != self.n_components:
            stick = rng.beta(1 - discount, alpha + (len(sizes) + 1) * discount)
            # Without a truncation sticks come in order of first appearance, so none is empty.
            sizes.append(
                rng.binomial(left, stick) if self.n_components else 1 + rng.binomial(left - 1, stick)
            )
            left -= sizes[-1]
        return rng.permutation(np.repeat(np.arange(len(sizes) + 1), [*sizes, left]))

    def mode(self, sizes: Array, maximum_likelihood: bool) -> Array:
        if maximum_likelihood:
            return sizes / sizes.sum()
        a, b = self._beta_parameters(sizes, self.hyperparameter())
        log_weights = _log_weights(np.log(a / (a + b)), np.log(b / (a + b)))
        return np.exp(np.maximum(log_weights, -700.0))

    def log_prior(self, weights: Array) -> float:
        a, b = self._beta_parameters(np.zeros(len(weights)), self.hyperparameter())
        log_left = np.log(np.cumsum(weights[::-1])[::-1])
        log_sticks, log_rests = np.log(weights[:-1]) - log_left[:-1], np.diff(log_left)
        return float(np.sum(a * log_sticks + b * log_rests - special.betaln(a, b)))

    def expected_log_weights(self, sizes: Array) -> Array:
        a, b = self._beta_parameters(sizes, self.hyperparameter())
        both = special.digamma(a + b)
        return _log_weights(special.digamma(a) - both, special.digamma(b) - both)

    def log_labels(self, sizes: Array) -> float:
        after, before = (self._beta_parameters(each, self.hyperparameter()) for each in (sizes, 0 * sizes))
        return float(np.sum(special.betaln(*after) - special.betaln(*before)))

    def gibbs(
        self, sizes: Array, order: Array, alpha: float, rng: np.random.Generator
    ) -> tuple[Array, float]:
        sticks = _Sticks(sizes[order].astype(float), -self.join_offset())
        alpha = _swap_and_learn(sticks, order, alpha, hyperprior.terms(self.hyperparameter()), rng)
        taken, rest = (log_gamma_draws(each, rng) for each in self._beta_parameters(sticks.sizes, alpha))
        both = np.logaddexp(taken, rest)
        log_weights = np.empty(len(sizes))
        log_weights[order] = _log_weights(taken - both, rest - both)
        return log_weights, alpha

    def sites(self) -> Any:
        import jax.numpy as jnp
        import numpyro

        alpha = hyperprior.site("alpha", self.hyperparameter())
        if self.n_components == 1:
            return jnp.ones(1)
        a, b = self._beta_parameters(np.zeros(self.n_components or 0), alpha)
        sticks = numpyro.sample("sticks", numpyro.distributions.Beta(a, b).to_event(1))
        return jnp.append(sticks, 1.0) * jnp.append(1.0, jnp.cumprod(1 - sticks))


def sticks_for(prior: Prior, n: int, clusters: int) -> int:
    """A truncation with room for `clusters`, and then for sticks until n rows leave the rest empty."""
    if refusal := prior.refusal("blocked"):
        raise InputError(refusal)
    alpha = hyperprior.quantile(prior.hyperparameter(), 0.9)
    return min(
        clusters + clusters // 4 + math.ceil(math.log(100 * n) / math.log1p(1 / alpha)) + 1, MOST_COMPONENTS
    )


def claim_sticks(reading: Any) -> tuple[Any, float] | None:
    """alpha and the discount of a program's Beta sticks. An unused last stick is allowed."""
    site = reading.claim("sticks", "Beta", (reading.k - 1,)) or reading.claim("sticks", "Beta", (reading.k,))
    if not site:
        return None
    discount = round(1 - float(site.read("concentration1")[0]), 12)
    return reading.hyperparameter("alpha", site.read("concentration0")[:1] - discount), discount


def _log_weights(log_sticks: Array, log_rests: Array) -> Array:
    logs = np.zeros(len(log_sticks) + 1)
    logs[1:] = log_rests.cumsum()
    logs[:-1] += log_sticks
    return logs


class _Sticks(NamedTuple):
    sizes: Array  # in stick order
    discount: float


@compiled
def _log_stick(sticks: _Sticks, position: int, later: float, alpha: float) -> float:
    """One stick's factor of p(labels | alpha), with the stick integrated out."""
    if position == len(sticks.sizes) - 1:
        return 0.0
    a = 1.0 - sticks.discount
    b = alpha + (position + 1) * sticks.discount
    size = sticks.sizes[position]
    after = math.lgamma(a + size) + math.lgamma(b + later) - math.lgamma(a + b + size + later)
    return after - math.lgamma(a) - math.lgamma(b) + math.lgamma(a + b)


@hyperprior.log_likelihood.register(_Sticks)
def _labels_likelihood(sticks: _Sticks, alpha: float) -> float:
    value, later = 0.0, 0.0
    for position in range(len(sticks.sizes) - 1, -1, -1):
        value += _log_stick(sticks, position, later, alpha)
        later += sticks.sizes[position]
    return value


@compiled
def _try_swap(
    sticks: _Sticks, order: Array, low: int, high: int, later: float, alpha: float, u: float
) -> None:
    """Metropolis step that swaps two components' places; `later` rows lie beyond `high`."""
    sizes, log_ratio = sticks.sizes, 0.0
    for sign in (-1.0, 1.0):
        beyond = later
        for position in range(high, low - 1, -1):
            log_ratio += sign * _log_stick(sticks, position, beyond, alpha)
            beyond += sizes[position]
        sizes[low], sizes[high] = sizes[high], sizes[low]
    if math.log(u) < log_ratio:
        sizes[low], sizes[high] = sizes[high], sizes[low]
        order[low], order[high] = order[high], order[low]


@entry_point
def _swap_and_learn(
    sticks: _Sticks, order: Array, alpha: float, prior: Array, rng: np.random.Generator
) -> float:
    """Label swaps between every two neighbours and a few random pairs, then alpha."""
    count, later = len(order), 0.0
    for high in range(count - 1, 0, -1):
        _try_swap(sticks, order, high - 1, high, later, alpha, rng.random())
        later += sticks.sizes[high]
    for _ in range(4):
        first, second = int(rng.random() * count), int(rng.random() * count)
        later = 0.0
        for position in range(max(first, second) + 1, count):
            later += sticks.sizes[position]
        _try_swap(sticks, order, min(first, second), max(first, second), later, alpha, rng.random())
    return hyperprior.slice_step(sticks, prior, alpha, rng) if len(prior) else alpha
