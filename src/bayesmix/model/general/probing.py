"""A program as a function of one vector of coordinates and the labels, before its structure is known."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions

from bayesmix.model.general import running
from bayesmix.model.general.rows import Rows, rows_of
from bayesmix.model.tracing import NEEDS_VALUES, Mismatch, kind_of, unwrapped
from bayesmix.support.arrays import Array


class Latent(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    places: Array  # among the coordinates, in the shape of its unconstrained value
    n_values: int  # of a discrete site that has a last value; otherwise 0
    is_discrete: bool
    is_proper: bool


class Measures(NamedTuple):
    rows: Array  # log-likelihoods given the labels
    priors: dict[str, Array]  # of latent sites, and of factors that are no row's
    values: dict[str, Array]  # of latent and deterministic sites
    parameters: dict[str, dict[str, Array]]  # of the latent sites' distributions
    observed: dict[str, Array]
    weights: Array  # one row of them, or one for each row
    label_terms: Array  # what the weights should add to the log density, and what they do add


class Probe:
    def __init__(self, program: Callable[[], Any], n: int, has_missing: bool) -> None:
        self.program, self.n, self.has_missing = program, n, has_missing
        self.latent: dict[str, Latent] = {}
        self._reached = ""
        try:
            running.traced(self._outline)
        except NEEDS_VALUES as error:
            cause = "is used as a Python or NumPy number, which JAX cannot differentiate"
            raise Mismatch(self._reached, cause, "Use jax.numpy, and jnp.where in place of if") from error
        self.size = sum(each.places.size for each in self.latent.values())
        self.measure = running.Compiled(self._measure, is_hot=False)

    def _outline(self) -> None:
        def choose(site: dict[str, Any]) -> None:
            if not site["is_observed"]:
                self._reached = site["name"]
                running.set_free(site, jnp.zeros(running.free_shape(site)) + start)

        start = jax.lax.optimization_barrier(jnp.zeros(()))  # a traced value, as the sampler's will be
        trace = functools.partial(running.run, self.program, choose)
        rows = self.rows = rows_of(trace, self.n, self.has_missing)
        self.k, size, of_rows = rows.k, 0, {*rows.summed, *[rows.labels] * (rows.by_hand is None)}
        for name, site in trace().items():
            if site["type"] == "sample" and not site["is_observed"] and name not in of_rows:
                shape, fn = running.free_shape(site), site["fn"]
                places, size = size + np.arange(math.prod(shape)).reshape(shape), size + math.prod(shape)
                is_proper = _is_plain(site) and not isinstance(unwrapped(fn), distributions.ImproperUniform)
                self.latent[name] = Latent(
                    kind_of(fn),
                    jnp.shape(site["value"]),
                    places,
                    running.n_values(fn),
                    fn.support.is_discrete,
                    is_proper,
                )

    def from_prior(self, names: list[str], frees: Array) -> Array:
        """States x coordinates, with some sites drawn again from their priors, if those are proper."""

        def redrawn(seed: Array, free: Array) -> Array:
            parts = {name: free[site.places] for name, site in self.latent.items()}

            def choose(site: dict[str, Any]) -> None:
                if (name := site["name"]) in names and self.latent[name].is_proper:
                    drawn = running.drawn_free(site, running.key_of(seed, names.index(name)))
                    parts[name] = jnp.where(jnp.isfinite(drawn), drawn, parts[name])
                running.set_free(site, parts[name])

            running.run(self.program, self._as_stated.setting(choose, np.zeros(self.n, int)))
            return jnp.concatenate([each.ravel() for each in parts.values()])

        return running.Compiled(jax.vmap(redrawn), is_hot=False)(np.arange(len(frees)), frees)

    @property
    def _as_stated(self) -> Rows:
        """The rows, such that weights that are summed over by hand keep their own values."""
        return self.rows if self.rows.by_hand is None else self.rows._replace(labels="", by_hand=None)

    def _measure(self, free: Array, labels: Array) -> Measures:
        def choose(site: dict[str, Any]) -> None:
            if site["name"] not in self.latent:
                raise Mismatch(site["name"], "exists in some states only")
            places = self.latent[site["name"]].places
            first = int(places.flat[0]) if places.size else 0
            running.set_free(site, free[first : first + places.size].reshape(places.shape))

        rows, drawn = self.rows, self._as_stated
        trace = running.run(self.program, drawn.setting(choose, labels))
        weights, site = rows.weights(trace), trace[rows.labels]
        expected = found = jnp.log(weights[0, labels]).sum()
        if rows.by_hand is not None:
            table = jax.lax.map(
                lambda k: rows.log_likelihoods(self.program, choose, k, self.n), jnp.arange(self.k)
            )
            expected = jax.nn.logsumexp(table + jnp.log(weights.T), 0).sum()
            found = drawn.log_likelihoods(self.program, choose, labels, self.n).sum()
        elif not site["is_observed"]:
            found = running.log_prior(site)
        others = trace.keys() - {*rows.observed, *rows.summed, drawn.labels}
        return Measures(
            rows.log_likelihoods(self.program, choose, labels, self.n),
            {x: running.log_prior(trace[x]) for x in others if trace[x]["type"] == "sample"},
            {x: trace[x]["value"] for x in others if _is_array(trace[x]["value"])},
            {name: _parameters(trace[name]["fn"]) for name in self.latent},
            {name: trace[name]["value"] for name in rows.observed},
            weights,
            jnp.stack([expected, found]),
        )


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def _is_plain(site: dict[str, Any]) -> bool:
    """Whether the site has neither a scale nor a mask."""
    fn = site["fn"]
    while fn is not unwrapped(fn) and not isinstance(fn, distributions.MaskedDistribution):
        fn = fn.base_dist
    return fn is unwrapped(fn) and np.isscalar(scale := running.scale_of(site)) and scale == 1


def _parameters(fn: Any) -> dict[str, Array]:
    fn = unwrapped(fn)
    names = {"concentration", "concentration0", "concentration1", "rate", "loc", "scale", "low", "high"}
    return {name: jnp.asarray(getattr(fn, name), float) for name in names & set(fn.arg_constraints)}
