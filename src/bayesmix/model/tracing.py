"""Running a NumPyro program at chosen values of its sites.

The program is compiled as a whole, and the compiled code is dropped with the `Tracer`. Run
operation by operation, JAX would keep code for every new shape of data.
"""

import contextlib
import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions, handlers

from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError

MIXTURES = (distributions.MixtureGeneral, distributions.MixtureSameFamily)
_WRAPPERS = (distributions.Independent, distributions.ExpandedDistribution, distributions.MaskedDistribution)
NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
#: XLA's options for a function that runs too seldom to repay its optimisations.
UNOPTIMISED = {"xla_backend_optimization_level": 0}
_TRACING = threading.RLock()

Values = dict[str, Array]

# Samplers wait for each of their many small calls, so handing those to another thread only keeps a second
# core spinning. JAX reads this once, before its first computation.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Mismatch(InputError):
    """A program is not what it was taken for. `advice` says what would be accepted."""

    def __init__(self, site: str, cause: str, advice: str = "") -> None:
        self.fault = f"the site {site!r} {cause}"
        super().__init__(
            f"{self.fault}, so this is not a mixture that bayesmix fits. {advice}{'. ' * bool(advice)}"
            "NumPyro itself runs other models: "
            "MCMC(NUTS(model), num_warmup=500, num_samples=500).run(key, data)"
        )

    def __reduce__(self) -> Any:
        return InputError, self.args


@dataclasses.dataclass(frozen=True)
class Outline:
    """What is the same about a site in every state."""

    name: str
    kind: str  # the distribution's name; of a summed-out mixture, its components'
    shape: tuple[int, ...]
    is_observed: bool
    is_discrete: bool
    is_marginal: bool
    n_levels: int  # of a Categorical


def unwrapped(fn: Any) -> Any:
    while isinstance(fn, _WRAPPERS):
        fn = fn.base_dist
    return fn


def _component(fn: Any) -> Any:
    fn = unwrapped(fn)
    if isinstance(fn, distributions.MixtureGeneral):
        return unwrapped(fn.component_distributions[0])
    return unwrapped(fn.component_distribution) if isinstance(fn, MIXTURES) else fn


def kind_of(fn: Any) -> str:
    return type(unwrapped(fn)).__name__.removesuffix("Probs").removesuffix("Logits")


def _outline(site: dict[str, Any]) -> Outline:
    fn, is_observed = site["fn"], site["is_observed"]
    kind = kind_of(_component(fn))
    is_discrete = not is_observed and fn.support.is_discrete
    is_marginal = isinstance(unwrapped(fn), MIXTURES)
    n_levels = _component(fn).probs.shape[-1] if kind == "Categorical" else 0
    return Outline(
        site["name"], kind, jnp.shape(site["value"]), is_observed, is_discrete, is_marginal, n_levels
    )


def _scale(site: dict[str, Any]) -> Any:
    return 1.0 if site["scale"] is None else site["scale"]


def _parameters(site: dict[str, Any]) -> dict[str, Any]:
    fn, outer = _component(site["fn"]), unwrapped(site["fn"])
    names = ("total_count", "scale", "loc") if site["is_observed"] else (*fn.arg_constraints, "probs")
    found = {name: value for name in names if (value := getattr(fn, name, None)) is not None}
    if isinstance(fn, distributions.MultivariateNormal):  # with a diagonal covariance it reads as a Normal
        found["scale"] = jnp.sqrt((fn.scale_tril**2).sum(axis=-1))
    if site["is_observed"]:
        found["value"] = site["value"]
    if isinstance(outer, MIXTURES):
        found["probs"] = outer.mixing_distribution.probs
    return found | {"power": _scale(site)}


def _terms(site: dict[str, Any]) -> Any:
    """The log density, with as few terms added up as the distribution allows."""
    fn = site["fn"]
    while isinstance(fn, distributions.Independent) and not np.ndim(_scale(site)):
        fn = fn.base_dist
    return _scale(site) * fn.log_prob(site["value"])


class Tracer:
    """A program, given its data."""

    def __init__(self, program: Callable[[], Any]) -> None:
        self.program, self.is_eager = program, False
        self.outlines: dict[str, Outline] = {}
        self._compiled: dict[Any, Callable[[Values], Any]] = {}
        try:
            jax.eval_shape(lambda: self._sites({}) and None)
        except NEEDS_VALUES:  # it computes with concrete values, as NumPy does
            self.is_eager = True
            self._sites({})
        self.latent = [each for each in self.outlines.values() if not each.is_observed]
        self.observed = [each for each in self.outlines.values() if each.is_observed]

    def placeholders(self) -> Values:
        return {each.name: _placeholder(each.shape, each.is_discrete, each.kind) for each in self.latent}

    def _sites(self, values: Values) -> dict[str, dict[str, Any]]:
        def value_of(site: dict[str, Any]) -> Any:
            if site["type"] in ("param", "mutable"):
                raise Mismatch(site["name"], "is a parameter to optimise, not a random variable")
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] in values:
                return jnp.asarray(values[site["name"]])
            fn, shape = site["fn"], site["fn"].shape(site["kwargs"].get("sample_shape", ()))
            return jnp.asarray(_placeholder(shape, fn.support.is_discrete, type(_component(fn)).__name__))

        trace = handlers.trace(handlers.substitute(self.program, substitute_fn=value_of)).get_trace()
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        self.outlines = self.outlines or {name: _outline(site) for name, site in sites.items()}
        if sites.keys() != self.outlines.keys():
            raise Mismatch(min(sites.keys() ^ self.outlines.keys()), "exists in some states only")
        return sites

    def _measure(self, measure: Callable[..., Any], with_rows: bool, values: Values) -> dict[str, Any]:
        sites = self._sites(values)
        return {name: measure(site) for name, site in sites.items() if with_rows or not site["is_observed"]}

    def _run(self, measure: Callable[..., Any], with_rows: bool, values: Values) -> dict[str, Any]:
        function = functools.partial(self._measure, measure, with_rows)
        if (measure, with_rows) not in self._compiled:
            self._compiled[measure, with_rows] = function if self.is_eager else _compile(function, values)
        return dict(jax.device_get(self._compiled[measure, with_rows](values)))

    def parameters(self, values: Values, with_rows: bool = False) -> dict[str, dict[str, Array]]:
        """The parameters of each site's distribution, with the site's scale as "power"."""
        return self._run(_parameters, with_rows, values)

    def log_densities(self, values: Values, with_rows: bool = True) -> dict[str, Array]:
        return self._run(_terms, with_rows, values)

    def computation(self, n: int) -> list[Any]:
        """How the program computes the distributions of its n rows: JAX's words for it, and its constants."""
        traced = jax.make_jaxpr(
            lambda values: jax.tree.leaves([(x["fn"], _scale(x)) for x in self._sites(values).values()])
        )(self.placeholders())
        constants = [np.asarray(each) for each in traced.consts]
        distinct = [np.unique(each).tolist() if n in each.shape else each.tolist() for each in constants]
        return [*re.findall(r"[\w.:+-]+", re.sub(r"0x\w+", "", str(traced.jaxpr))), *distinct]


def _placeholder(shape: tuple[int, ...], is_discrete: bool, kind: str) -> Array:
    if "Wishart" in kind or "LKJ" in kind:
        return np.broadcast_to(np.eye(shape[-1]), shape)
    return np.zeros(shape, np.int64) if is_discrete else np.full(shape, 0.5)


def _compile(function: Callable[[Values], Any], values: Values) -> Callable[[Values], Any]:
    """With the data as an argument, since XLA is slow to fold large constants."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(values)
    run = jax.jit(
        lambda constants, flat: jax.core.eval_jaxpr(traced.jaxpr, constants, *flat),
        compiler_options=UNOPTIMISED,
    )
    return lambda values: jax.tree.unflatten(
        jax.tree.structure(shapes), run(traced.consts, jax.tree.leaves(values))
    )


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Programs run in double precision, and one at a time, since NumPyro's threads share their handlers."""
    with _TRACING, jax.enable_x64(True), distributions.distribution.validation_enabled(False):
        yield
