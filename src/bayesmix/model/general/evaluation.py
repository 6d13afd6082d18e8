"""A program's densities on given rows, as NumPy arrays.

Rows and points go to JAX in pieces of a few fixed sizes, so that little has to be compiled.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.model.general.densities import Densities, at_least
from bayesmix.model.general.running import Compiled
from bayesmix.model.general.structure import differ
from bayesmix.model.tracing import tracing
from bayesmix.support.arrays import Array, in_pieces, pad
from bayesmix.support.checks import InputError

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 32, 4096, 1 << 18  # in a piece
_CHEAP_CELLS = 3200  # a table of so many rows, columns and points costs little more than the call


class Scores(NamedTuple):
    """Each has a log density in its first column, and then its gradient by the point's coordinates."""

    rows: Array
    priors: Array  # of each point's component
    shared: Array  # one row, for the prior of the shared sites


class Evaluator:
    """For a program that can be run on one row at a time."""

    def __init__(self, densities: Densities, cells: Array) -> None:
        self.densities, self.n, self.cells = densities, len(cells), cells
        self.call, has_missing = densities.call.suited_to(cells), bool(np.isnan(cells).any())
        self.log_likelihoods = functools.partial(densities.log_likelihoods, self.call, has_missing)
        self.key = (tuple(self.call.whole), has_missing)
        self.most = most = min(
            _MOST_ROWS, at_least(_MOST_CELLS // (cells.shape[1] + densities.size), _LEAST_ROWS, 2)
        )
        length = min(at_least(self.n, _LEAST_ROWS, 2), most)
        self.length = 3 * length // 4 if _LEAST_ROWS < self.n <= 3 * length // 4 else length
        #: How many points a table takes at once.
        self.points_at_once = at_least(min(_CHEAP_CELLS // cells.size, 32), 8, 2)
        self._prepare()

    def __reduce__(self) -> Any:
        """Compiled code stays behind when an evaluator goes to another process."""
        return type(self), (self.densities, self.cells)

    def _prepare(self) -> None:
        log_likelihoods, densities = self.log_likelihoods, self.densities

        def of_row(point: Array, row: Array) -> Array:
            return log_likelihoods(point, row[None])[0]

        def table(points: Array, cells: Array) -> Array:
            return _possible(jax.vmap(jax.vmap(of_row, (None, 0)), (0, None))(points, cells))

        def scores(packed: Array, cells: Array) -> Array:
            """One array goes each way, since every further one costs as much as a hundred rows."""
            owners, points = (
                packed[: len(cells)].astype(int),
                packed[len(cells) :].reshape(-1, densities.size),
            )
            rows = jax.vmap(jax.value_and_grad(of_row))(points[owners], cells)
            return jnp.vstack([jnp.column_stack(rows), densities.log_priors(points)])

        self._table = densities.derive(("table", self.key), table)
        self._scores = densities.derive(("scores", self.key), scores)

    @functools.cached_property
    def _pieces(self) -> list[Any]:
        with tracing():
            every = np.split(np.arange(self.n), range(self.length, self.n, self.length))
            return [jax.device_put(self._padded(rows, self.length)) for rows in every]

    def _padded(self, rows: Array, length: int) -> Array:
        return self.cells.take(pad(rows, length), axis=0)

    def table(self, points: Array, out: Array | None = None) -> Array:
        """Rows x points of log-likelihoods."""
        out, size = np.empty((self.n, len(points))) if out is None else out, self.points_at_once
        for first in range(0, len(points), size):
            some = points[first : first + size]
            padded = some if len(some) == size else pad(some, size)
            for at, piece in zip(range(0, self.n, self.length), self._pieces, strict=True):
                found = self._table(padded, piece)[: len(some), : self.n - at]
                out[at : at + self.length, first : first + len(some)] = found.T
        return out

    def priors(self, points: Array) -> Scores:
        """`scores` without any rows."""
        found = self.densities.priors_at(points)
        return Scores(found[:0], found[:-1], found[-1])

    def scores(self, points: Array, owners: Array, rows: Array | None = None) -> Scores:
        """Of each of `rows`, or of every row, under the point that `owners` gives it."""
        length, parts = min(8 * self.length, self.most) if len(owners) > 4 * self.length else self.length, []
        length = self.length if rows is None else length
        for number, at in enumerate(range(0, max(len(owners), 1), length)):
            own, packed = owners[at : at + length], self.densities.packed(points, length)
            packed[: len(own)] = own
            cells = self._pieces[number] if rows is None else self._padded(rows[at : at + length], length)
            found = self._scores(packed, cells)
            parts.append(found[: len(own)])
        by_row = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Scores(by_row, found[length : length + len(points)], found[-1])


class WholeEvaluator(Evaluator):
    """For a program that must see all its rows, so that each point costs a pass over all of them.

    New rows are put after those that the program was read with, whose densities must stay the same.
    """

    def _prepare(self) -> None:
        densities, cells = self.densities, self.cells
        places = densities.rows_among(cells)
        if places is None:
            cells, places = np.vstack([densities.cells, cells]), len(densities.cells) + np.arange(self.n)
            call, has_missing = densities.call.suited_to(cells), bool(np.isnan(cells).any())
        else:
            cells, call, has_missing = densities.cells, densities.call, densities.structure.rows.has_missing
        self.places, self.points_at_once = places, 8
        of_point = functools.partial(densities.log_likelihoods, call, has_missing, cells=cells)

        def table(points: Array) -> Array:
            return _possible(jax.lax.map(of_point, points))

        def scores(point: Array) -> Array:
            return jnp.column_stack([of_point(point), jax.jacfwd(of_point)(point)])

        is_same = cells is densities.cells
        self._table = densities.derive("table", table) if is_same else Compiled(table)
        self._scores = densities.derive("scores", scores) if is_same else Compiled(scores)
        if not is_same:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        points, expected = self.densities.structure.trial
        refusal = InputError(
            "the program cannot score other rows: it takes rows from outside its arguments, or transforms "
            "each by means of the others; pass covariates as arguments, and standardise before the call"
        )
        try:
            found = in_pieces(self._table, points, self.points_at_once)
        except (TypeError, ValueError, IndexError) as error:
            raise refusal from error
        if not agree(found[:, : expected.shape[1]], expected):
            raise refusal

    def table(self, points: Array, out: Array | None = None) -> Array:
        out = np.empty((self.n, len(points))) if out is None else out
        out[:, : len(points)] = in_pieces(self._table, points, self.points_at_once)[:, self.places].T
        return out

    def scores(self, points: Array, owners: Array, rows: Array | None = None) -> Scores:
        places = self.places if rows is None else self.places[rows]
        by_row = np.empty((len(owners), 1 + self.densities.size))
        for owner in np.unique(owners):
            by_row[owners == owner] = self._scores(points[owner])[places[owners == owner]]
        return self.priors(points)._replace(rows=by_row)


def _possible(logs: Array) -> Array:
    return jnp.where(logs < jnp.inf, logs, -jnp.inf)


def agree(found: Array, expected: Array) -> bool:
    return not differ(found, np.where(expected < np.inf, expected, -np.inf), 1e-7).any()


def evaluator(densities: Densities, cells: Array) -> Any:
    return (Evaluator if densities.is_by_row else WholeEvaluator)(densities, cells)
