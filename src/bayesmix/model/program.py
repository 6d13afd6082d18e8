"""Reading a NumPyro program as a `Mixture`.

A trace suggests a family and a prior. The suggestion is then put to the test: at random states of
the program, every site must have the log-density that the mixture's own program gives it.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import distributions, handlers
from scipy import special

from bayesmix.data.dataset import Dataset, as_dataset, spread_out
from bayesmix.families.base import Family
from bayesmix.model import naming  # noqa: F401  (defines the built-in families and priors)
from bayesmix.model.mixture import Mixture
from bayesmix.priors.base import Prior
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError
from bayesmix.support.declared import Declared

_SPREADS = (1.0, 0.3, 3.0, 1.0)  # of the random states, in unconstrained coordinates
_CELLS_TRACED, _CELLS_DENSE = 1_000_000, 30_000_000
_MIXTURES = (distributions.MixtureGeneral, distributions.MixtureSameFamily)


class Mismatch(InputError):
    def __init__(self, site: str, cause: str) -> None:
        super().__init__(
            f"the site {site!r} {cause}, so this is not a mixture that bayesmix fits; "
            "run it with NumPyro itself: MCMC(NUTS(model), num_warmup=500, num_samples=500).run(key, data)"
        )

    def __reduce__(self) -> Any:
        return InputError, self.args


class Site:
    def __init__(self, message: dict[str, Any]) -> None:
        self.name = message["name"]
        self.fn = message["fn"]
        self.value = np.asarray(message["value"])
        self.scale = 1.0 if message["scale"] is None else np.asarray(message["scale"])
        self.is_observed, self.shape = message["is_observed"], self.value.shape
        self.outer = self.distribution = _unwrapped(self.fn)
        if isinstance(self.outer, _MIXTURES):
            general = isinstance(self.outer, distributions.MixtureGeneral)
            self.distribution = _unwrapped(
                self.outer.component_distributions[0] if general else self.outer.component_distribution
            )
        self.kind = type(self.distribution).__name__.removesuffix("Probs").removesuffix("Logits")

    def read(self, parameter: str, further_axes: int = 0) -> Array:
        """A parameter of the distribution; for a claimed site, broadcast to the claimed shape."""
        values = np.asarray(getattr(self.distribution, parameter), dtype=float)
        if self.is_observed or further_axes:
            return values
        with contextlib.suppress(ValueError):
            return np.broadcast_to(values, self.value.shape).reshape(self.shape)
        return values

    def log_density(self) -> Array:
        return np.asarray(self.scale * self.fn.log_prob(self.value), dtype=float)

    @property
    def is_single_precision(self) -> bool:
        return any(getattr(leaf, "dtype", None) == np.float32 for leaf in jax.tree.leaves(self.fn))


def _unwrapped(fn: Any) -> Any:
    while isinstance(fn, distributions.Independent | distributions.ExpandedDistribution):
        fn = fn.base_dist
    return fn


class Program:
    """One traced state, as `Family.from_program` and `Prior.from_program` see it.

    They `claim` sites for the roles that their own `sites` name, and read hyperparameters off them.
    """

    def __init__(self, states: list[dict[str, Site]], data: Dataset, step: int) -> None:
        self.data, self.sites = data, list(states[0].values())[::step]
        self.roles: dict[str, str] = {}  # to the names of the sites that play them
        observed = [site for site in states[0].values() if site.is_observed]
        if not observed:
            raise InputError(
                "the program observes nothing; pass its argument as obs= to the site of the rows"
            )
        self.rows = max(observed, key=lambda site: site.value.size)
        for site in observed:
            if site is not self.rows:
                raise Mismatch(site.name, "is a second observed site or a factor")
        if self.rows.value.size != len(data) * data.width or not np.allclose(
            self.rows.value.reshape(data.shape), data.dense(), 1e-6, 0
        ):
            raise Mismatch(self.rows.name, "observes something other than the data as given")
        if np.ndim(self.rows.scale):
            raise Mismatch(self.rows.name, "weighs its rows unequally")
        self.is_marginal = isinstance(self.rows.outer, _MIXTURES)
        self.labels = self.rows if self.is_marginal else self.claim("labels", "Categorical", (len(data),))
        if self.labels is None:
            raise Mismatch(self.rows.name, "has no Categorical label for each row")
        weights = [self.weights_in(state) for state in states]
        self.weights = weights[0][0]
        self.k = weights[0].shape[1]
        self.power = float(self.rows.scale)
        self.weights_are_constant = all(np.array_equal(each, weights[0]) for each in weights)
        self.table = (self.k, data.width)

    def weights_in(self, state: dict[str, Site]) -> Array:
        site = state[self.labels.name]
        probabilities = np.asarray(
            (site.outer.mixing_distribution if self.is_marginal else site.outer).probs, float
        )
        return probabilities.reshape(-1, probabilities.shape[-1])

    def observes(self, *kinds: str) -> Site | None:
        return self.rows if self.rows.kind in kinds else None

    def unclaimed(self) -> list[Site]:
        return [site for site in self.sites if not site.is_observed and site.name not in self.roles.values()]

    def claim(self, role: str, kind: str, shape: tuple[int, ...]) -> Any:
        """The first free site with this distribution and, but for axes of length 1, this shape."""
        for site in self.unclaimed():
            if site.kind == kind and np.squeeze(site.value).shape == tuple(
                size for size in shape if size != 1
            ):
                self.roles[role], site.shape = site.name, shape
                return site
        return None

    def number_or_prior(self, role: str, value: float) -> Any:
        """A hyperparameter's distribution if its value is that of a site, and otherwise the number."""
        for site in self.unclaimed():
            if site.value.size == 1 and np.isclose(site.value.item(), value, 1e-9, 0):
                self.roles[role] = site.name
                return site.distribution
        return float(f"{value:.12g}")

    def suggest(self, base: type) -> Any:
        for kind in Declared.kinds_of(base):
            before = dict(self.roles)
            try:
                if found := kind.from_program(self):
                    return found
            except InputError as error:
                culprit = [name for role, name in self.roles.items() if role not in before] or [
                    self.rows.name
                ]
                raise Mismatch(culprit[-1], f"cannot be used ({error})") from error
            self.roles = before
        return None


class _ReachedTheRows(Exception):
    pass


def _trace(function: Callable[..., Any], data: Any, seed: int, stop_at: int | None = None) -> dict[str, Site]:
    """The sample sites at a random state. With `stop_at`, only those before the first with that many rows."""
    rng = np.random.default_rng(seed)

    def random_value(site: dict[str, Any]) -> Any:
        if site["type"] in ("param", "mutable"):
            raise Mismatch(site["name"], "is a parameter to optimise, not a random variable")
        if site["type"] != "sample":
            return None
        fn, shape = site["fn"], site["fn"].shape(site["kwargs"].get("sample_shape", ()))
        if stop_at is not None and (site["is_observed"] or (fn.support.is_discrete and stop_at in shape)):
            raise _ReachedTheRows
        if site["is_observed"] or (fn.support.is_discrete and not fn.has_enumerate_support):
            return None
        if fn.support.is_discrete:
            return jax.numpy.asarray(rng.choice(np.unique(fn.enumerate_support(expand=False)), shape))
        transform = distributions.biject_to(fn.support)
        spread = _SPREADS[seed] if fn.support.event_dim < 2 or _unwrapped(fn).event_dim < 2 else 0.3
        return transform(jax.numpy.asarray(spread * rng.standard_normal(transform.inverse_shape(shape))))

    tracer = handlers.trace(handlers.substitute(handlers.seed(function, seed), substitute_fn=random_value))
    with contextlib.suppress(_ReachedTheRows):
        tracer(data)
    return {name: Site(message) for name, message in tracer.trace.items() if message["type"] == "sample"}


def _own_trace(model: Mixture, data: Dataset, values: dict[str, Array]) -> dict[str, Site]:
    def value_of(site: dict[str, Any]) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        shape = site["fn"].shape()
        return jax.numpy.asarray(np.ravel(values[site["name"]])[: np.prod(shape, dtype=int)].reshape(shape))

    trace = handlers.trace(handlers.substitute(model.to_numpyro(), substitute_fn=value_of)).get_trace(data)
    return {name: Site(message) for name, message in trace.items() if message["type"] == "sample"}


def _confirm(model: Mixture, program: Program, states: list[dict[str, Site]]) -> None:
    data = program.data
    offsets: dict[str, float] = {}
    tolerance = 1e-5 if any(site.is_single_precision for site in states[0].values()) else 1e-9
    for state in states:
        if state.keys() != states[0].keys():
            raise Mismatch(min(state.keys() ^ states[0].keys()), "exists in some states only")
        values = {role: state[name].value for role, name in program.roles.items()}
        labelings = (
            [np.full(len(data), k) for k in range(program.k)] if program.is_marginal else [values["labels"]]
        )
        own = [_own_trace(model, data, values | {"labels": labels}) for labels in labelings]
        for role, name in program.roles.items():
            theirs, ours = state[name], own[0][role]
            if theirs.value.size > ours.value.size:  # an unused last stick
                density = np.ravel(theirs.scale * theirs.outer.log_prob(theirs.value))[:-1].sum()
            else:
                density = theirs.log_density().sum()
            # A constant offset is rounding in a normalising constant; it changes no posterior.
            gap = density - ours.log_density().sum()
            if role != "labels" and not abs(gap - offsets.setdefault(role, gap)) <= 1e-6 + tolerance * abs(
                density
            ):
                raise Mismatch(name, f"does not have the density that it would have in {model}")
        weights = np.asarray(own[0]["labels"].outer.probs)
        if not np.allclose(program.weights_in(state), weights, 100 * tolerance, 1e-12) or np.any(
            program.labels.scale != 1
        ):
            raise Mismatch(program.labels.name, f"does not have the weights of {model.prior}")
        densities = np.array([each["rows"].log_density() for each in own])
        expected = (
            special.logsumexp(densities, axis=0, b=weights[:, None]) if program.is_marginal else densities[0]
        )
        found = state[program.rows.name].log_density()
        found = found.reshape(len(data), -1).sum(axis=1) if found.size % len(data) == 0 else found.sum()
        if not np.allclose(found, expected if np.ndim(found) else expected.sum(), 100 * tolerance, 1e-6):
            raise Mismatch(program.rows.name, f"does not have the likelihood of {model.family}")


def _recognise(function: Callable[..., Any], data: Dataset, is_vector: bool) -> Mixture:
    states = [
        _trace(_bound(function, data), _argument(data, is_vector), seed) for seed in range(len(_SPREADS))
    ]
    mismatches = []
    for step in (1, -1):  # sticks and coins can be Beta sites of one shape, so both orders are tried
        program = Program(states, data, step)
        try:
            family, prior = program.suggest(Family), program.suggest(Prior)
            if left := program.unclaimed():
                raise Mismatch(
                    left[0].name,
                    f"({left[0].kind}) has no known part to play beside {program.rows.kind} rows",
                )
            if family is None or prior is None:
                culprit, part = (program.rows, "family") if family is None else (program.labels, "prior")
                raise Mismatch(culprit.name, f"({culprit.kind}) belongs to no known {part}")
            family.check(data)
            _confirm(model := Mixture(family, prior), program, states)
            return model
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    raise mismatches[0]


def _argument(data: Dataset, is_vector: bool) -> Array:
    values = data.dense().astype(np.int64 if data.values.dtype.kind == "i" else float)
    return values[:, 0] if is_vector else values


def _bound(function: Callable[..., Any], data: Dataset) -> Callable[..., Any]:
    """Hand a Dataset's own trials to a program that has an argument for them."""
    if data.trials is not None and "trials" in inspect.signature(function).parameters:
        return lambda values: function(values, trials=data.trials)
    return function


def from_numpyro(function: Callable[..., Any], data: Any) -> Mixture:
    """The `Mixture` that the program `function(data)` declares, or an error naming the site at odds."""
    is_vector, data = not isinstance(data, Dataset) and np.ndim(data) == 1, as_dataset(data)
    if data.is_counts and data.values.dtype.kind == "f":
        data = data.replace(values=data.values.astype(np.int64))
    cells, few = len(data) * data.width, max(_CELLS_TRACED // 8 // data.width, 16)
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        if cells > _CELLS_TRACED and len(data) > 2 * few:
            # A few rows will do, provided that the priors are the same with other rows and at full size.
            samples = [
                data.take(spread_out(len(data), few)),
                data.take(spread_out(len(data) - 1, few + 1) + 1),
            ]
            whole = _argument(data if cells <= _CELLS_DENSE else samples[1].take([0]), is_vector)
            whole = np.broadcast_to(whole, (len(data), *whole.shape[1:]))
            calls = [(each, _argument(each, is_vector)) for each in samples] + [(data, whole)]
            priors = [_trace(_bound(function, each), values, 0, len(each)) for each, values in calls]
            densities = [{name: site.log_density().sum() for name, site in each.items()} for each in priors]
            if densities[0] == densities[1] == densities[2]:
                models = [_recognise(function, each, is_vector) for each in samples]
                if models[0] == models[-1]:
                    return models[0]
            if cells > _CELLS_DENSE:
                raise InputError(
                    "the program's priors depend on the data, which is too large to trace densely; "
                    "pass them to it as numbers, or declare a Mixture"
                )
        return _recognise(function, data, is_vector)
