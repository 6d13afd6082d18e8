"""Running a program at unconstrained coordinates, and reading densities off its trace."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from numpyro import distributions, handlers, primitives
from numpyro.distributions import constraints

from bayesmix.model.general.supports import support_of
from bayesmix.model.tracing import (
    MIXTURES,
    NEEDS_VALUES,
    UNOPTIMISED,
    Mismatch,
    kind_of,
    tracing,
    unwrapped,
)
from bayesmix.support.arrays import Array

Trace = dict[str, dict[str, Any]]
Choose = Callable[[dict[str, Any]], None]  # gives a site its value


def traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """JAX's trace of a function, whose program may turn what it computes from its data into numbers."""

    def with_values(*inputs: Any) -> Any:
        with jax.ensure_compile_time_eval():
            return function(*inputs)

    with tracing():
        try:
            return jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(*arguments)
        except NEEDS_VALUES:
            return jax.make_jaxpr(with_values, return_shape=True)(*arguments)


class Compiled:
    """A function that is compiled for each shape of its arguments, and may be called from any thread."""

    def __init__(self, function: Callable[..., Any], is_hot: bool = True) -> None:
        """A function that is not hot runs too seldom to repay the compiler's optimisations."""
        self.function, self.options = function, {} if is_hot else UNOPTIMISED
        self._known: dict[Any, Any] = {}

    def __call__(self, *arguments: Array) -> Any:
        shapes = tuple(each.shape for each in arguments)
        if shapes not in self._known:
            with tracing():
                self._known[shapes] = self._known.get(shapes) or self._compile(arguments)
        run, constants, structure = self._known[shapes]
        with jax.enable_x64(True):
            return structure.unflatten(map(np.asarray, run(*constants, *arguments)))

    def _compile(self, arguments: tuple[Array, ...]) -> tuple[Any, list[Any], Any]:
        """Large constants become arguments, since XLA is slow to fold them."""
        closed, shapes = traced(self.function, *arguments)
        large = [at for at, each in enumerate(closed.consts) if np.size(each) > 1000]

        def evaluate(*inputs: Any) -> Any:
            given = dict(zip(large, inputs, strict=False))
            constants = [given.get(at, each) for at, each in enumerate(closed.consts)]
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs[len(large) :])

        constants = [jax.device_put(closed.consts[at]) for at in large]
        return (
            jax.jit(evaluate).lower(*constants, *arguments).compile(self.options),
            constants,
            jax.tree.structure(shapes),
        )


def _base(support: Any) -> Any:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def _is_simplex(support: Any) -> bool:
    return isinstance(_base(support), type(constraints.simplex))


def _bounds(support: Any) -> tuple[Any, Any]:
    """Of a discrete site. The upper one is None if there is none."""
    if isinstance(support := _base(support), type(constraints.boolean)):
        return 0, 1
    return support.lower_bound, getattr(support, "upper_bound", None)


def n_values(fn: Any) -> int:
    """How many values a site can take, or 0 if they have no end."""
    if kind_of(fn) == "Categorical" and not isinstance(unwrapped(fn), MIXTURES):
        return int(unwrapped(fn).probs.shape[-1])
    if kind_of(fn) == "DiscreteUniform" and np.isscalar(high := unwrapped(fn).high):
        return int(high - unwrapped(fn).low + 1)
    return 2 * (kind_of(fn) == "Bernoulli")


def shape_of(site: dict[str, Any]) -> tuple[int, ...]:
    return site["fn"].shape(site["kwargs"].get("sample_shape", ()))


def free_shape(site: dict[str, Any]) -> tuple[int, ...]:
    support, shape = support_of(site["fn"]), shape_of(site)
    try:
        if support.is_discrete:
            return _bounds(support) and shape
        return distributions.biject_to(support).inverse_shape(shape)
    except AttributeError, NotImplementedError:
        raise Mismatch(site["name"], "takes values that NumPyro cannot map to unconstrained ones") from None


def constrained(support: Any, free: Array) -> tuple[Array, Array]:
    """A value and its log Jacobian. Each value of a discrete site takes an interval of its coordinate."""
    if support.is_discrete:
        low, high = _bounds(support)
        if high is None:
            return low + jnp.floor(jnp.exp(free)).astype(int), free
        count = high - low + 1
        value = low + jnp.minimum(jnp.floor(count * special.ndtr(free)), count - 1)
        return value.astype(int), jnp.log(count) + stats.norm.logpdf(free)
    if _is_simplex(support):  # NumPyro's own map loses the entries below 1e-16, which sparse priors favour
        edge = jnp.zeros((*free.shape[:-1], 1))
        rests = jnp.concatenate([edge, jnp.cumsum(jax.nn.log_sigmoid(-free), -1)], -1)
        logs = jnp.concatenate([jax.nn.log_sigmoid(free), edge], -1) + rests
        return jnp.exp(logs), logs
    transform = distributions.biject_to(support)
    value = transform(free)
    return value, transform.log_abs_det_jacobian(free, value)


def unconstrained(support: Any, value: Array, uniform: Array = 0.5) -> Array:
    """The inverse of `constrained`. `uniform` places a discrete value within its interval."""
    if support.is_discrete:
        low, high = _bounds(support)
        spread = value - low + uniform
        return jnp.log(spread) if high is None else special.ndtri(spread / (high - low + 1))
    if _is_simplex(support):
        value = jnp.maximum(value, 1e-300)
        return jnp.log(value[..., :-1]) - jnp.log(jnp.cumsum(value[..., :0:-1], -1)[..., ::-1])
    return distributions.biject_to(support).inv(value)


class _Setting(primitives.Messenger):
    def __init__(self, choose: Choose) -> None:
        super().__init__()
        self.choose = choose

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] in ("param", "mutable"):
            raise Mismatch(site["name"], "is a parameter to optimise", "Give it a prior, or a fixed value")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise Mismatch(site["name"], "takes a subsample of the rows", "Leave out subsample_size")
        if site["type"] == "sample":
            self.choose(site)


def run(program: Callable[[], Any], choose: Choose) -> Trace:
    """The trace of a program, where `choose` gives a value to each site that has none."""
    with handlers.trace() as trace, _Setting(choose):
        program()
    return {name: site for name, site in trace.items() if site["type"] in ("sample", "deterministic")}


def key_of(seed: Array, stream: int) -> Array:
    """With JAX's default generator, a Gamma or Dirichlet draw takes several times as long to compile."""
    return jax.random.fold_in(jax.random.key(seed, impl="philox4x32"), stream)


def drawn_free(site: dict[str, Any], key: Array) -> Array:
    """The coordinates of a draw from a site's prior."""
    fn = site["fn"]
    value = fn.sample(key, site["kwargs"].get("sample_shape", ()))
    place = jax.random.uniform(jax.random.fold_in(key, 1), value.shape) if fn.support.is_discrete else 0
    return unconstrained(support_of(fn), value, place)


def set_free(site: dict[str, Any], free: Array | None = None) -> None:
    free = jnp.zeros(free_shape(site)) if free is None else free
    site["value"], site["log_jacobian"] = constrained(support_of(site["fn"]), free)


def scale_of(site: dict[str, Any]) -> Any:
    return 1.0 if site["scale"] is None else site["scale"]


def log_prior(site: dict[str, Any]) -> Array:
    """In unconstrained coordinates."""
    own = jnp.sum(scale_of(site) * site["fn"].log_prob(site["value"]))
    return own + jnp.sum(site.get("log_jacobian", 0.0))


def log_likelihoods(fn: Any, value: Array, has_missing: bool, labels: Array | None = None) -> Array:
    """An observed site's terms, with as few added up as its distribution allows.

    Given labels, a mixture stands for the components that they name. A missing cell adds nothing.
    """
    if isinstance(fn, distributions.Independent):
        return log_likelihoods(fn.base_dist, value, has_missing, labels)
    if isinstance(fn, distributions.ExpandedDistribution):
        return log_likelihoods(fn.base_dist, value, has_missing, labels) + jnp.zeros(fn.batch_shape)
    if isinstance(fn, distributions.MaskedDistribution):
        mask = jnp.asarray(fn._mask)
        safe = fn.support.feasible_like(value) if jnp.size(value) else value
        value = jnp.where(mask.reshape(mask.shape + (1,) * fn.event_dim), value, safe)
        terms = log_likelihoods(fn.base_dist, value, has_missing, labels)
        further = fn.event_dim - unwrapped(fn).event_dim
        return jnp.where(mask.reshape(mask.shape + (1,) * further), terms, 0.0)
    if isinstance(fn, MIXTURES) and labels is not None:
        return _of_components(fn, value, has_missing, labels)
    if isinstance(fn, distributions.Unit):
        return fn.log_factor
    is_known, value = True, jnp.asarray(value)
    if has_missing and not fn.event_dim:
        is_known = ~jnp.isnan(value)
        value = jnp.where(is_known, value, fn.support.feasible_like(value))
    if "Categorical" in type(fn).__name__:  # a table with other columns holds its codes as doubles
        value = value.astype(int)
    terms = fn.log_prob(value)
    if not isinstance(fn.support, type(constraints.dependent)):
        terms = jnp.where(support_of(fn)(value), terms, -jnp.inf)
    return jnp.where(is_known, terms, 0.0)


def _of_components(fn: Any, value: Array, has_missing: bool, labels: Array) -> Array:
    def added_up(component: Any, cells: Array) -> Array:
        terms = log_likelihoods(component, cells, has_missing)
        return terms.sum(tuple(range(unwrapped(component).event_dim - component.event_dim, 0)))

    if isinstance(fn, distributions.MixtureGeneral):
        used = fn.component_distributions[: 1 if labels.size == 1 else None]
        table = jnp.stack(jnp.broadcast_arrays(*(added_up(each, value) for each in used)), -1)
    else:
        table = added_up(fn.component_distribution, jnp.expand_dims(value, fn.mixture_dim))
    if labels.size == 1:
        return table[..., 0]
    return jnp.take_along_axis(table, labels.reshape(-1, *(1,) * (table.ndim - 1)), -1)[..., 0]


def by_row(terms: Array, n: int) -> Array | None:
    """Terms added up within each row, or None if no axis is that of the rows."""
    shape = jnp.shape(terms)
    if n == 1:
        return jnp.sum(terms)[None]
    if n not in shape:
        return None
    return jnp.moveaxis(terms, shape.index(n), 0).reshape(n, math.prod(shape) // n).sum(axis=1)
