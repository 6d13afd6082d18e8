"""The prior of a Gaussian's unset scale, and its update given the clusters' means and covariances.

In standard units the scale has one entry S for each column. Their logs are normal about a common
level, which is itself normal. Unless it is stated, the means' precision is a fixed share of the
entries' geometric mean, so that the means' prior stays wide however tight the clusters are.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.families.normal_wishart import inverse_root, last
from bayesmix.priors import hyperprior
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, entry_point

LEVEL, LEVEL_SD, COLUMN_SD = 0.0, 3.0, 1.5
PRECISION_A_SCALE = 1 / 100
# The lower end keeps the scale positive where rows lie exactly on a line or a plane.
_FLAT = hyperprior.terms(hyperprior.Distribution("Uniform", {"low": 1e-9, "high": 1e10}))


class ScalePrior(NamedTuple):
    squared_units: Array

    def quantile(self, p: float) -> Array:
        return self.squared_units * math.exp(LEVEL + LEVEL_SD * np.clip(special.ndtri(p), -6, 6))

    def draw(self, rng: Generator) -> Array:
        level = rng.normal(LEVEL, LEVEL_SD)
        return self.squared_units * np.exp(rng.normal(level, COLUMN_SD, len(self.squared_units)))


class Spreads(NamedTuple):
    """All that the clusters' parameters say about the scale."""

    shape: float  # half the prior's dof, times the number of covariances
    precisions: Array  # the diagonals of the inverse covariances, added up
    means: float  # the number of coordinates of all means; 0 if their precision is stated
    distance: float  # the means' squared Mahalanobis distances from the prior's, added up


class _Conditional(NamedTuple):
    """One entry's log density given the rest."""

    shape: float
    rate: float
    centre: float
    variance: float
    pull: float
    exponent: float


@hyperprior.log_likelihood.register(_Conditional)
def _log_density(c: _Conditional, x: float) -> float:
    log_x = math.log(x)
    value = (c.shape - 1) * log_x - c.rate * x - (log_x - c.centre) ** 2 / (2 * c.variance)
    return value - c.pull * math.exp(c.exponent * log_x)


@compiled
def update(scale: Array, squared_units: Array, spreads: Spreads, rng: Generator) -> None:
    """Slice-sample each entry of the scale, which is in the data's units."""
    d, total = len(scale), 0.0
    for j in range(d):
        total += math.log(scale[j] / squared_units[j])
    variance = 1 / (1 / LEVEL_SD**2 + (d - 1) / COLUMN_SD**2)  # of the level, given the other entries
    for j in range(d):
        others = total - math.log(scale[j] / squared_units[j])
        pull = PRECISION_A_SCALE * math.exp(others / d) * spreads.distance / 2 if spreads.means else 0.0
        conditional = _Conditional(
            spreads.shape + spreads.means / (2 * d),
            spreads.precisions[j] / 2,
            variance * (LEVEL / LEVEL_SD**2 + others / COLUMN_SD**2),
            variance + COLUMN_SD**2,
            pull,
            1 / d,
        )
        drawn = hyperprior.slice_step(conditional, _FLAT, scale[j] / squared_units[j], rng)
        scale[j], total = drawn * squared_units[j], others + math.log(drawn)


@entry_point
def _update(scales: Array, squared_units: Array, spreads: Spreads, rng: Generator) -> None:
    for draw in range(len(scales)):
        for j in range(scales.shape[1]):
            scales[draw, j] = scales[max(draw - 1, 0), j]
        update(scales[draw], squared_units, spreads, rng)


def given_parameters(family: Any, parameters: Any, scale: Array, rng: Generator, draws: int = 1) -> Array:
    """The next draw of a family's scale, given parameters in the form that its formulas have them.

    With more `draws`, it is the geometric mean of their later three quarters.
    """
    prior, (means, covariances) = family.standard_prior, parameters
    roots = inverse_root(last(covariances))  # blocks x components x a matrix
    gaps = means[0].transpose(1, 2, 0) - prior.mean.reshape(len(roots), 1, -1)
    distance = np.sum((roots @ gaps[..., None]) ** 2)
    own = roots[:, :1] if family.kind == "tied" else roots
    precisions = np.einsum("bkji,bkji->bi", own, own).ravel()[: len(scale)].copy()
    count = gaps.size * (family.mean_precision is None)
    spreads = Spreads(own.shape[1] * prior.dof / 2, precisions, float(count), float(distance))
    drawn = np.tile(np.asarray(scale, float), (draws, 1))
    _update(drawn, family.squared_units, spreads, rng)
    return drawn[0] if draws == 1 else np.exp(np.log(drawn[draws // 4 :]).mean(axis=0))


def site(d: int) -> Any:
    """The scale in standard units, inside a NumPyro program."""
    import numpyro
    from numpyro import distributions

    level = numpyro.sample("log_scale_level", distributions.Normal(LEVEL, LEVEL_SD))
    return numpyro.sample("standard_scale", distributions.LogNormal(level, COLUMN_SD).expand([d]).to_event(1))
