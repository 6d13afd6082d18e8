"""Wide tables: clusters differ along a few directions, and share a normal distribution across the rest."""

import math
from typing import Any

import numpy as np
from scipy import linalg

from bayesmix.data.dataset import Dataset
from bayesmix.families.gaussian.coordinates import Coordinates, check_covariances
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError

_LEAST_DIRECTIONS, _STEPS_TO_PLACE = 4, 25
_FAR_FROM_NORMAL = 30.0  # an oddness that a normal column hardly ever reaches
_LINEAR_REACH = 1000.0  # in standard deviations


def leading_directions(standard: Array, units: Array, most: int) -> Array:
    """An orthonormal basis, columns x directions, for where standardised rows could hold clusters.

    Clusters show either as correlation between columns, or as a column that is far from normal.
    """
    n, d = standard.shape
    if d <= n:
        values, vectors = np.linalg.eigh(standard.T @ standard / n)
        values, vectors = values[::-1], vectors[:, ::-1]
    else:
        _, singular, rows = np.linalg.svd(standard, full_matrices=False)
        values, vectors = singular**2 / n, rows.T
    if values[0] < 1 + math.sqrt(d / n) / 2:  # less correlated than by chance: these are principal components
        order = np.argsort(-units)
        values, vectors = units[order] ** 2, np.eye(d)[:, order]
    # An eigenvalue stands out if it passes the Marchenko-Pastur edge of the ones after it.
    noise = (values.sum() - np.cumsum(values) + values) / (d - np.arange(len(values)))
    spikes = min(int(np.argmin(np.append(values > 1.05 * (1 + math.sqrt(d / n)) ** 2 * noise, False))), most)
    scores = standard @ vectors[:, :spikes]
    rest = standard - scores @ np.linalg.lstsq(scores, standard)[0]
    oddness = np.minimum(_oddness(standard), _oddness(rest))
    odd = np.argsort(-oddness)[
        : min(np.count_nonzero(oddness > _FAR_FROM_NORMAL), most - min(spikes, most // 2))
    ]
    count = min(max(spikes + len(odd), _LEAST_DIRECTIONS), most, int(np.sum(values > 1e-9 * values[0])))
    chosen = np.c_[vectors[:, : max(count - len(odd), 0)], np.arange(d)[:, None] == odd]
    return linalg.orth(chosen, 1e-6) if len(odd) else chosen


def _oddness(columns: Array) -> Array:
    """As Jarque and Bera's test. Light tails count for more, since clusters make them; heavy ones not."""
    z = columns / np.maximum(columns.std(axis=0), 1e-9)
    squares = z * z
    skew, excess = (squares * z).mean(axis=0), (squares * squares).mean(axis=0) - 3
    return len(z) / 6 * np.where(excess < 0, skew**2 + 9 * excess**2 / 4, np.maximum(skew**2 - excess, 0))


def fitted(standard: Array, units: Array, most: int) -> Array:
    """Directions that give scores of variance 1, the loadings on those scores, and the variance left over.

    They are stacked as one array of (2 x directions + 1) x columns, in which a family keeps them.
    """
    standard = np.nan_to_num(standard)
    basis = leading_directions(standard, units, most)
    variances, rotation = np.linalg.eigh(np.atleast_2d(np.cov(standard @ basis, rowvar=False, bias=True)))
    is_kept = variances > 1e-9 * variances[-1]
    directions = (basis @ rotation[:, is_kept] / np.sqrt(variances[is_kept]))[:, ::-1]
    scores = standard @ directions
    loadings = scores.T @ standard / len(standard)
    left = np.sum((standard - scores @ loadings) ** 2) / len(standard) / max(len(units) - len(loadings), 1)
    return np.vstack([directions.T, loadings, np.full(len(units), max(left, 1e-6))])


def _drawn_in(standard: Array) -> tuple[Array, Array]:
    """Cells with their far tails on a log scale, and how much that shortens a step at each, as a log.

    A wild cell reaches every direction, and its square would leave no digits for the other cells.
    """
    logs = np.log(np.fmax(np.abs(standard) / _LINEAR_REACH, 1.0))
    return np.clip(standard, -_LINEAR_REACH, _LINEAR_REACH) * (1 + logs), logs


class Projected(Coordinates):
    """A row is its scores times the loadings, plus noise across the directions that all clusters share."""

    def __init__(self, origin: Array, unit: Array, projection: Array) -> None:
        self.columns = Coordinates(origin, unit)
        self.directions, self.loadings = np.split(projection[:-1], 2)
        self.noise = float(projection[-1, 0])
        super().__init__(np.zeros(len(self.loadings)), np.ones(len(self.loadings)))
        self.lengths = np.linalg.norm(self.directions, axis=1)

    def _completed(self, data: Dataset) -> Array:
        """A row with missing cells is placed along the directions by its other cells."""
        standard, _ = _drawn_in(self.columns.points(data))
        rows = np.flatnonzero(np.isnan(standard).any(axis=1))
        is_missing, filled = np.isnan(standard[rows]), np.nan_to_num(standard[rows])
        for _ in range(_STEPS_TO_PLACE):
            filled = np.where(is_missing, filled @ self.directions.T @ self.loadings, filled)
        standard[rows] = filled
        return standard

    def points(self, data: Dataset) -> Array:
        return self._completed(data) @ self.directions.T

    def standardised(self, row: Array) -> Array:
        return self.directions @ self.columns.standardised(row)

    def log_base_measure(self, data: Dataset) -> Array:
        standard = self._completed(data)
        squares = np.sum((standard - standard @ self.directions.T @ self.loadings) ** 2, axis=1)
        across = np.maximum(np.sum(~data.missing[:, self.columns.used], axis=1) - self.d, 0)
        shared = np.log(self.lengths).sum() - (squares / self.noise + across * math.log(self.noise)) / 2
        return self.columns.log_base_measure(data) + shared - _drawn_in(self.columns.points(data))[1].sum(1)

    def in_data_units(self, points: Array) -> Array:
        return self.columns.in_data_units(points @ self.loadings)

    def components(self, means: Array, spreads: Array) -> dict[str, Array]:
        """The covariance has the columns' variances alone, since the matrices would be large."""
        across = self.noise * (1 - np.sum((self.directions / self.lengths[:, None]) ** 2, axis=0))
        variances = np.sum(spreads @ self.loadings * self.loadings, axis=1) + across
        return self.columns.components(means @ self.loadings, variances) | {"score_covariance": spreads}

    def parameters(self, components: Any, k: int, is_matrix: bool) -> tuple[Array, Array]:
        given = components if isinstance(components, dict) else {"mean": components}
        means, _ = self.columns.parameters({"mean": given.get("mean")}, k, is_matrix=False)
        spreads = np.asarray(given.get("score_covariance", np.tile(np.eye(self.d), (k, 1, 1))), float)
        if spreads.shape != (k, self.d, self.d):
            raise InputError(f"init's score_covariance must have shape {(k, self.d, self.d)}")
        return means @ self.directions.T, check_covariances("init's score_covariance", spreads)

    def rows_from(self, scores: Array, rng: np.random.Generator) -> Array:
        noise = rng.normal(0, math.sqrt(self.noise), (len(scores), self.columns.d))
        basis = self.directions / self.lengths[:, None]
        return self.columns.in_data_units(scores @ self.loadings + noise - noise @ basis.T @ basis)
