"""A program's own densities, for one component at a time.

A point is one component's unconstrained coordinates, followed by the shared ones. The program is run
with that component in every place, so any number of components can be fitted, whatever it states.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.model.calls import Call, Function
from bayesmix.model.general import running
from bayesmix.model.general.rows import Rows
from bayesmix.model.general.running import Choose, Compiled, Trace
from bayesmix.model.general.structure import Block, Structure, differ
from bayesmix.model.general.supports import support_of
from bayesmix.model.general.target import prior_precision
from bayesmix.support.arrays import Array

_ONE_LABEL = np.zeros(1, int)
_LEAST_POINTS = 16


def at_least(count: int, least: int, factor: int) -> int:
    while least < count:
        least *= factor
    return least


class Densities:
    """cells: the rows that the program was read with, from which it may compute its priors.

    is_narrow: whether the program runs with one component in place of all that it states.
    is_by_row: whether it gives a row the same density when it is run on that row alone.
    """

    def __init__(
        self,
        function: Function,
        call: Call,
        cells: Array,
        structure: Structure,
        is_narrow: bool,
        is_by_row: bool,
    ) -> None:
        self.function, self.call, self.cells, self.structure = function, call, cells, structure
        self.is_narrow, self.is_by_row = is_narrow, is_by_row
        self.blocks = [*structure.own, *structure.shared]
        self.reported = [*structure.own, *structure.derived, *structure.shared, *structure.derived_shared]
        ends = np.cumsum([0, *(block.places[0].size for block in self.blocks)]).tolist()
        self.places = {x.name: slice(*ends[at : at + 2]) for at, x in enumerate(self.blocks)}
        self.n_own, self.size = ends[len(structure.own)], ends[-1]
        wanted = 32 if structure.in_priors else min(max(10_000 // self.n_own, 32), 1024)
        self.drawn_at_once = structure.k * -(-wanted // structure.k)
        self.program = functools.partial(call.run, function, cells)
        self.priors = Compiled(self.log_priors)
        self.describe = Compiled(jax.vmap(self._described), is_hot=False)
        self.invert = Compiled(jax.vmap(self._inverted), is_hot=False)
        self.draw = Compiled(self._drawn)
        #: Compiled functions that others make from these, by a key of their own.
        self.derived: dict[Any, Compiled] = {}
        self._simulator: Any = None

    def __reduce__(self) -> Any:
        """Compiled code stays behind when the densities go to another process."""
        given = (self.function, self.call, self.cells, self.structure, self.is_narrow, self.is_by_row)
        return Densities, given

    def _spread(self, parts: dict[str, Array], is_narrow: bool) -> dict[str, Array]:
        """From one component's part of each block, the values of the sites."""
        values: dict[str, Array] = {}
        for block in self.blocks:
            value = parts[block.name]
            if block.axis is not None:
                value = jnp.expand_dims(value, block.axis)
                shape = [*value.shape]
                shape[block.axis] = 1 if is_narrow else self.structure.k
                value = jnp.broadcast_to(value, shape)
            values |= dict.fromkeys(block.sites, value)
        return values

    def _free(self, point: Array, is_narrow: bool) -> dict[str, Array]:
        parts = {x.name: point[self.places[x.name]].reshape(x.places.shape[1:]) for x in self.blocks}
        return self._spread(parts, is_narrow)

    def _with_weights(self, choose: Choose, is_narrow: bool) -> Any:
        """`choose`, but for the sites of the weights, whose values do not matter."""
        structure = self.structure

        def with_weights(site: dict[str, Any]) -> None:
            if (shape := structure.weight_sites.get(site["name"])) is None:
                return choose(site)
            is_summed_out = structure.rows.labels in structure.rows.observed
            if is_narrow and is_summed_out and shape[-1:] in ((structure.k,), (structure.k - 1,)):
                site["value"] = jnp.ones((*shape[:-1], shape[-1] - structure.k + 1))
                return None
            return running.set_free(site)

        return with_weights

    def _rows(self, is_narrow: bool) -> Rows:
        rows = self.structure.rows
        return rows._replace(by_hand=rows.by_hand - rows.k + 1) if is_narrow and rows.by_hand else rows

    def _labels(self, n: int, is_narrow: bool) -> Array:
        return _ONE_LABEL if is_narrow or self.structure.rows.by_hand is not None else np.zeros(n, int)

    def _run(self, choose: Choose, is_narrow: bool = False) -> Trace:
        labels = self._labels(len(self.cells), is_narrow)
        return running.run(
            self.program, self._rows(is_narrow).setting(self._with_weights(choose, is_narrow), labels)
        )

    def _at(self, point: Array, is_narrow: bool = False) -> Trace:
        free = self._free(point, is_narrow)
        return self._run(lambda site: running.set_free(site, free[site["name"]]), is_narrow)

    def setting(self, point: Array, is_narrow: bool) -> Choose:
        """What gives the sites a point's values. The map to them may depend on the rows first read."""
        found = {name: site["value"] for name, site in self._at(point, is_narrow).items()}
        values = self._spread({block.name: block.of_first(found) for block in self.blocks}, is_narrow)
        return self._with_weights(lambda site: site.update(value=values[site["name"]]), is_narrow)

    def log_likelihoods(self, call: Call, has_missing: bool, point: Array, cells: Array) -> Array:
        """Of each row, with the power left out."""
        rows, n = self._rows(self.is_narrow)._replace(has_missing=has_missing), len(cells)
        program, choose = (
            functools.partial(call.run, self.function, cells),
            self.setting(point, self.is_narrow),
        )
        return rows.log_likelihoods(program, choose, self._labels(n, self.is_narrow), n)

    def log_priors(self, points: Array) -> Array:
        """For each point, the value and gradient of its component's prior; for the last, of the shared."""
        structure = self.structure

        def log_prior(point: Array, is_last: Array) -> Array:
            trace = self._at(point)
            own = sum(running.log_prior(trace[name]) for block in structure.own for name in block.sites)
            common = [*(block.name for block in structure.shared), *structure.factors]
            return jnp.where(
                is_last, sum(running.log_prior(trace[name]) for name in common), own / structure.k
            )

        is_last = np.arange(len(points)) == len(points) - 1
        return jnp.column_stack(jax.vmap(jax.value_and_grad(log_prior))(points, is_last))

    def priors_at(self, points: Array) -> Array:
        """`log_priors`, with a row for each point and then one for the shared sites."""
        found = self.priors(self.packed(points).reshape(-1, self.size))
        return np.concatenate([found[: len(points)], found[-1:]])

    def packed(self, points: Array, start: int = 0) -> Array:
        """Points padded to one of a few sizes, flat, after `start` zeros. The last repeats the first."""
        packed = np.zeros(start + self.size * at_least(len(points) + 1, _LEAST_POINTS, 4))
        packed[start : start + points.size], packed[-self.size :] = points.ravel(), points[0]
        return packed

    @functools.cached_property
    def middle(self) -> tuple[Array, Array]:
        """The prior's median of the shared coordinates, and every coordinate's rough precision under it."""
        rng, d, k = np.random.default_rng(0), self.n_own, self.structure.k
        shared = np.full(self.size - d, np.nan)
        common = self.from_prior(40 * k, shared, rng)[::k, d:] if len(shared) else np.zeros((1, 0))
        shared = np.median(np.nan_to_num(common, posinf=0.0, neginf=0.0), axis=0)
        own = self.from_prior(200, shared, rng)[:, :d]
        return shared, np.concatenate([prior_precision(own), prior_precision(common)])

    @functools.cached_property
    def shared_groups(self) -> list[Array]:
        """The shared coordinates that enter the likelihood, and the others."""
        is_in_rows = np.zeros(self.size, bool)
        for name in self.structure.in_rows:
            is_in_rows[self.places[name]] = True
        return [np.flatnonzero(is_in_rows), self.n_own + np.flatnonzero(~is_in_rows[self.n_own :])]

    def _described(self, point: Array) -> Array:
        """The values of the `reported` blocks, in one vector."""
        values = {name: site["value"] for name, site in self._at(point).items()}
        return jnp.concatenate([jnp.ravel(block.of_first(values)).astype(float) for block in self.reported])

    def _inverted(self, described: Array) -> Array:
        """The point, from the values of `blocks` in one vector."""
        cuts = np.cumsum([0, *(math.prod(block.shape) for block in self.blocks)])
        parts = (described[low:high] for low, high in itertools.pairwise(cuts))
        values = self._spread(
            {x.name: y.reshape(x.shape) for x, y in zip(self.blocks, parts, strict=True)}, False
        )

        def choose(site: dict[str, Any]) -> None:
            value = values[site["name"]]
            site["value"] = value.astype(int) if site["fn"].support.is_discrete else value

        trace = self._run(choose)
        free = {name: running.unconstrained(support_of(trace[name]["fn"]), values[name]) for name in values}
        return jnp.concatenate([jnp.ravel(block.of_first(free)) for block in self.blocks])

    def _drawn(self, seeds: Array, shared: Array) -> Array:
        """For each seed, as many points as the program has components. NaN in `shared` is drawn too."""
        structure = self.structure
        given = self._free(jnp.concatenate([jnp.zeros(self.n_own), shared]), False)
        common = {block.name for block in structure.shared}

        def from_seed(seed: Array) -> Array:
            free: dict[str, Array] = {}

            def choose(site: dict[str, Any]) -> None:
                name = site["name"]
                drawn = jnp.zeros(running.free_shape(site))
                if name not in structure.improper:
                    drawn = running.drawn_free(site, running.key_of(seed, len(free)))
                free[name] = (
                    jnp.where(jnp.isnan(given[name]), drawn, given[name]) if name in common else drawn
                )
                running.set_free(site, free[name])

            self._run(choose)
            return jnp.hstack([_of_all(block, free, structure.k) for block in self.blocks])

        return jax.vmap(from_seed)(seeds).reshape(-1, self.size)

    def from_prior(self, count: int, shared: Array, rng: np.random.Generator) -> Array:
        """At least `count` points. Those of one seed share what is drawn for NaN in `shared`."""
        seeds = rng.integers(
            2**62, size=(-(-count // self.drawn_at_once), self.drawn_at_once // self.structure.k)
        )
        return np.concatenate([self.draw(each, shared) for each in seeds])

    def simulator(self, cells: Array) -> Compiled:
        """From a point and a seed to the values of the observed sites. The latest is kept."""
        rows, call, latest = self.structure.rows, self.call.suited_to(cells), self._simulator
        if latest and np.array_equal(latest[0], cells, equal_nan=True):
            return latest[1]

        def simulate(point: Array, seed: Array) -> dict[str, Array]:
            setting = rows.setting(self.setting(point, False), np.zeros(len(cells), int))
            names = [*rows.summed, *rows.observed]

            def choose(site: dict[str, Any]) -> None:
                if site["name"] not in names:
                    return setting(site)
                fn, shape = site["fn"], site["kwargs"].get("sample_shape", ())
                if site["is_observed"]:
                    own = jnp.shape(site["value"])
                    fn = fn.expand(jnp.broadcast_shapes(fn.batch_shape, own[: len(own) - fn.event_dim]))
                site["value"] = fn.sample(running.key_of(seed, names.index(site["name"])), shape)
                return None

            trace = running.run(functools.partial(call.run, self.function, cells), choose)
            return {name: trace[name]["value"] for name in rows.observed}

        self._simulator = latest = cells, Compiled(simulate, is_hot=False)
        return latest[1]

    def rows_among(self, cells: Array) -> Array | None:
        """The places of some rows among those that the program was read with, if all are there."""
        if cells.shape == self.cells.shape and np.array_equal(cells, self.cells, equal_nan=True):
            return np.arange(len(cells))
        known = {row.tobytes(): place for place, row in enumerate(self.cells)}
        places = np.array([known.get(row.tobytes(), -1) for row in cells])
        return places if places.min() >= 0 and self.is_alike_for_equal_rows else None

    @functools.cached_property
    def is_alike_for_equal_rows(self) -> bool:
        """It is not if the program has covariates that are not among its arguments."""
        _, first, which = np.unique(self.cells, axis=0, return_index=True, return_inverse=True)
        table = self.structure.trial[1]
        return not differ(table, table[:, first[which.ravel()]], 1e-9).any()

    def derive(self, key: Any, function: Callable[..., Any]) -> Compiled:
        return self.derived.setdefault(key, Compiled(function))


def _of_all(block: Block, free: dict[str, Array], k: int) -> Array:
    """Components x a block's coordinates."""
    if block.axis is not None:
        return jnp.moveaxis(free[block.sites[0]], block.axis, 0).reshape(k, -1)
    flat = jnp.stack([jnp.ravel(free[name]) for name in block.sites])
    return jnp.broadcast_to(flat, (k, flat.shape[1]))
