"""Moves of the sites that all components share."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.inference.general.state import State
from bayesmix.model.general.target import Joint, Target
from bayesmix.support.arrays import Array
from bayesmix.support.curvature import MOST_DENSE, Local, langevin

_MOST_LEAPS, _MOST_JOINT_STEPS = 16, 8


class Conditional:
    """The density of a group of shared coordinates, given all else."""

    def __init__(self, target: Target, state: State, places: Array, is_in_rows: bool) -> None:
        self.target, self.state, self.places, self.is_in_rows = target, state, places, is_in_rows

    def _scores(self, values: Array) -> Any:
        points = self.state.points.copy()
        points[:, self.places] = values
        return (
            self.target.scores(points, self.state.labels) if self.is_in_rows else self.target.priors(points)
        )

    def _at(self, values: Array) -> tuple[float, Array]:
        found = self._scores(values)
        by_rows = self.target.power * (np.ones(len(found.rows)) @ found.rows)
        total = by_rows + found.priors.sum(axis=0) + found.shared
        slope = total[1:][self.places]
        return total[0], np.where(np.isfinite(slope), slope, 0.0)

    def information(self) -> Array:
        """An estimate of the precision, as in `Local`. For many coordinates, its diagonal."""
        found, precision = self._scores(self.state.points[0, self.places]), self.target.precision[self.places]
        slopes = np.vstack([found.rows * math.sqrt(self.target.power), found.priors])[:, 1 + self.places]
        slopes = np.where(np.abs(slopes) < 1e100, slopes, 0.0)
        if len(precision) > MOST_DENSE:
            return precision + (slopes**2).sum(axis=0)
        products = slopes.T @ slopes
        return products + np.diag(precision + 1e-9 * products.diagonal())

    def leapfrog(self, information: Array, size: float, rng: Generator) -> bool:
        """One trajectory of Hamiltonian Monte Carlo, with a random step, since the right one varies."""
        is_dense = information.ndim == 2
        root = np.linalg.inv(np.linalg.cholesky(information)) if is_dense else information**-0.5
        times = np.matmul if is_dense else np.multiply
        values, momentum = self.state.points[0, self.places], rng.standard_normal(len(self.places))
        leaps, size = (
            math.ceil(min(2 * rng.random() / size, _MOST_LEAPS)),
            size * math.exp(0.3 - rng.exponential(0.6)),
        )
        density, slope = self._at(values)
        level = density - momentum @ momentum / 2 - rng.standard_exponential()
        for _ in range(leaps):
            momentum = momentum + size / 2 * times(root, slope)
            values = values + size * times(momentum, root)
            density, slope = self._at(values)
            momentum = momentum + size / 2 * times(root, slope)
        if is_accepted := bool(math.inf > density - momentum @ momentum / 2 > level):
            self.state.points[:, self.places] = values
        return is_accepted


def move_jointly(target: Target, state: State, places: Array, size: float, rng: Generator) -> float:
    """It returns the share of steps accepted. Small steps are a sign of a curved ridge, so more are taken."""
    joint = Joint(target, state.points, places, target.d)

    def evaluate(vector: Array) -> Local:
        return joint.local(vector, state.labels)

    local, count = evaluate(joint.vector), math.ceil(min(0.5 / size, _MOST_JOINT_STEPS))
    accepted = [langevin(evaluate, joint.vector, local, np.array([size]), rng)[0] for _ in range(count)]
    state.points = joint.points(joint.vector)
    return float(np.mean(accepted))
