"""The density of a program's parameters given labelled rows, which samplers and EM both work on."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError
from bayesmix.support.curvature import MOST_DENSE, NO_WEIGHTS, Local

#: Operations, of which a core does about 5e8 a second, in a call to JAX and the work around it.
CALL = 5e4
_TRIED_STARTS = 64


class Target:
    """A program's densities on the fitted rows, with a count of the operations spent on them.

    precision: of each coordinate under the prior, roughly.
    """

    def __init__(self, evaluator: Any, power: float, precision: Array, has_priors: bool = True) -> None:
        self.has_priors = has_priors
        self.evaluator, self.power, self.precision, self.work = evaluator, power, precision, 0.0
        densities = self.densities = evaluator.densities
        self.n, self.d, size = evaluator.n, densities.n_own, densities.size
        self.metric = precision[None, : self.d]  # as `Local` takes it, of the own coordinates
        self._value_cost = 4.0 + 3 * evaluator.cells.shape[1] + min(self.d, evaluator.cells.shape[1] ** 2)
        self._score_cost = 3 * self._value_cost + 10 * size + min(size, MOST_DENSE) ** 2

    def table(self, points: Array, out: Array | None = None) -> Array:
        self.work += CALL + self.n * len(points) * self._value_cost
        return self.evaluator.table(points, out)

    def scores(self, points: Array, owners: Array, rows: Array | None = None) -> Any:
        is_by_row = self.densities.is_by_row
        passes = max(len(owners), self.evaluator.length) if is_by_row else self.n * len(points) * self.d
        self.work += CALL + (passes + 16 * self.densities.structure.k) * self._score_cost
        found = self.evaluator.scores(points, owners, rows)
        if self.has_priors:
            return found
        return found._replace(priors=np.zeros_like(found.priors), shared=np.zeros_like(found.shared))

    def priors(self, points: Array) -> Any:
        self.work += CALL + 16 * self.densities.structure.k * self._score_cost
        return self.evaluator.priors(points)

    def local(
        self, points: Array, owners: Array, rows: Array | None = None, weights: Array = NO_WEIGHTS
    ) -> Local:
        """Of each point's own coordinates, given the rows that it owns."""
        found = self.latest = self.scores(points, owners, rows)
        return Local.of(found.rows, owners, found.priors, self.metric, self.power, weights)

    def best_from_prior(self, shares: Array, shared: Array, rng: Generator) -> Array:
        """For each column of rows x components of shares, the likeliest of some points from the prior."""
        tried = self.densities.from_prior(_TRIED_STARTS, shared, rng)[:_TRIED_STARTS]
        tried[0, : self.d] = np.nan_to_num(np.nanmedian(tried[:, : self.d], axis=0))
        tried[1, : self.d] = 0.0
        sums, is_possible = np.zeros((shares.shape[1], len(tried))), np.zeros(self.n, bool)
        for at in range(0, len(tried), 8):
            table = self.table(tried[at : at + 8])
            is_possible |= (table > -np.inf).any(axis=1)
            sums[:, at : at + 8] = shares.T @ np.maximum(table, -1e100)
        if not is_possible.all():
            raise InputError(
                f"row {np.argmin(is_possible):,} has no density under any of {len(tried)} components drawn "
                "from the prior; check that it lies in the support of the program's distributions, and that "
                "no covariate is missing"
            )
        order = np.roll(np.arange(len(tried)), -1)  # a component with no rows takes the first: the origin
        return tried[order[sums[:, order].argmax(axis=1)]]


class Joint:
    """Shared coordinates and the first `d` of each cluster's own as one vector, which can follow a ridge."""

    def __init__(self, target: Target, points: Array, places: Array, d: int) -> None:
        self.target, self.start, k = target, points, len(points)
        self.used = np.concatenate([[0], 1 + np.arange(d), 1 + places])  # columns of the scores
        common = np.tile(1 + k * d + np.arange(len(places)), (k, 1))
        #: For each cluster, where those columns go among the vector's.
        self.columns = np.column_stack([np.zeros(k, int), 1 + np.arange(k * d).reshape(k, d), common])
        self.precision = np.append(np.tile(target.precision[:d], k), target.precision[places])
        self.vector = np.append(points[:, :d], points[0, places])[None]
        self._moved, self._sources = self.used[1:] - 1, self.columns[:, 1:] - 1

    def points(self, vector: Array) -> Array:
        points = self.start.copy()
        points[:, self._moved] = vector.take(self._sources)
        return points

    def _spread(self, scores: Array, owners: Array) -> Array:
        wide = np.zeros((len(scores), 1 + len(self.precision)))
        wide[np.arange(len(scores))[:, None], self.columns.take(owners, 0)] = scores.take(self.used, 1)
        return wide

    def local(
        self, vector: Array, owners: Array, rows: Array | None = None, weights: Array = NO_WEIGHTS
    ) -> Local:
        target = self.target
        found = target.scores(self.points(vector), owners, rows)
        each = np.arange(len(found.priors) + 1) % len(found.priors)
        priors = self._spread(np.concatenate([found.priors, found.shared[None]]), each).sum(
            axis=0, keepdims=True
        )
        target.work += CALL + len(owners) * len(self.precision) ** 2 / 4
        return Local.of(
            self._spread(found.rows, owners), 0 * owners, priors, self.precision, target.power, weights
        )


def prior_precision(points: Array) -> Array:
    """From draws, by their quartiles, since a prior may have no variance."""
    low, high = np.quantile(np.clip(np.nan_to_num(points), -1e100, 1e100), [0.25, 0.75], axis=0)
    return np.where(high > low, (1.35 / np.maximum(high - low, 1e-100)) ** 2, 1e-4)
