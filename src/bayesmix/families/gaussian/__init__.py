"""Gaussian components with conjugate priors."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, Seeding, Survey
from bayesmix.families.conjugate import ConjugateFormulas
from bayesmix.families.gaussian import (
    clusters,
    imputing,
    learned_scale,
    measurements,
    program,
    projection,
    refreshing,  # noqa: F401  (it registers operations)
)
from bayesmix.families.gaussian.coordinates import Coordinates, check_covariances
from bayesmix.families.gaussian.covariances import KINDS, Full, StandardPrior
from bayesmix.families.kernel import Kernel
from bayesmix.families.reporting import Named, Variable
from bayesmix.support import checks
from bayesmix.support.arrays import LOG_TINY, Array
from bayesmix.support.checks import InputError
from bayesmix.support.declared import added

MOST_FULL_WIDTH = 1000
_MOST_REFITS, _SCALE_DRAWS = 16, 16
_RELATIVE_FLOOR = 1e-6
_ROUNDING = 1e-14  # a column whose range is below this share of its size is constant


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Family):
    """Normal components, whose mean and covariance have a Normal-inverse-Wishart prior.

    A covariance is InverseWishart(dof, scale), and a mean is Normal(mean, covariance / mean_precision).

    `components` has the "mean" (clusters x features) and the "covariance", which is one matrix for
    each cluster if it is full or tied, and otherwise clusters x features variances.

    An unset `scale` is learned, and the other unset priors follow the data's location and spread.
    A constant column is then left out of the likelihood, and a column with many ties is taken as
    rounded, since either would reward clusters for a variance of zero.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"}
        A matrix for each cluster; one matrix for all; a variance for each column, each
        InvGamma(dof / 2, scale / 2); or one such variance for all columns.
    mean, mean_precision, dof, scale : float or array, optional
        The prior.
    sd : float or array of shape (features,), optional
        States a known spread instead.
    variance_floor : float, optional
        For maximum likelihood, the least variance in any direction. By default, 1e-6 of each column's.
    power : float
        Raises each row's likelihood to this power.
    rounding : float or array of shape (features,), optional
        The variance of a value about the one recorded, over which each row's log-likelihood is
        averaged. Unset, it follows the ties if the scale is learned, and is 0 otherwise.
    directions : int, optional
        For a wide table, the most directions along which clusters differ. Across the others they
        share one normal distribution. `components` then has each column's variance as the
        "covariance", and the matrices along the directions as the "score_covariance".

    Examples
    --------
    >>> model = bm.Mixture(bm.Gaussian(), bm.Finite(2))
    >>> fit = bm.fit_em(model, [1.1, 0.9, 1, 7.9, 8.1], estimate="ml", seed=0)
    >>> fit.components["mean"].round(1).tolist()
    [[1.0], [8.0]]
    """

    covariance: str = "full"
    mean: Any = None
    mean_precision: float | None = None
    dof: float | None = None
    scale: Any = None
    sd: Any = None
    variance_floor: float | None = None
    # Of the engines' `Coordinates`.
    origin: Any = dataclasses.field(default=None, repr=False)
    unit: Any = dataclasses.field(default=None, repr=False)
    power: float = added(1.0)
    rounding: Any = added(None)
    directions: int | None = added(None)
    basis: Any = dataclasses.field(default=None, repr=False, metadata=added(None).metadata)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("covariance", self.covariance, ("full", "tied", "diag", "spherical"))
        if self.sd is not None and not (self.dof is None and self.scale is None):
            raise InputError("with a known sd there is no prior on the spread: leave dof and scale unset")
        scale_axes = {"spherical": 0, "diag": 1}.get(self.covariance, 2)
        rules = {
            "mean": (checks.real, 1),
            "mean_precision": (checks.positive, 0),
            "dof": (checks.positive, 0),
            "scale": (checks.real, 2)
            if np.ndim(self.scale) == scale_axes == 2
            else (checks.positive, scale_axes),
            "sd": (checks.positive, 1),
            "variance_floor": (checks.positive, 0),
            "origin": (checks.real, 1),
            "unit": (checks.real, 1),
            "rounding": (checks.real, 1),
            "basis": (checks.real, 2),
        }
        for name, (rule, axes) in rules.items():
            if getattr(self, name) is not None:
                self._set(**{name: rule(name, getattr(self, name), axes)})
        if np.ndim(self.scale) == 2:
            check_covariances("scale", self.scale)
        if self.rounding is not None and (np.min(self.rounding) < 0 or self.sd is not None):
            raise InputError("rounding is a variance, so it cannot be negative; it does not go with sd")
        if self.directions is not None:
            checks.whole("directions", self.directions, most=MOST_FULL_WIDTH)
            if not self.has_matrix or (self.unit is None and np.ndim(self.scale)):
                raise InputError("directions needs a full or tied covariance, and no scale for each column")
            if self.rounding is not None and np.any(self.rounding):
                raise InputError("directions mix the columns, which leaves no rounding; leave rounding unset")

    @property
    def kind(self) -> str:
        return self.covariance if self.sd is None else "known"

    @property
    def has_matrix(self) -> bool:
        return self.kind in ("full", "tied")

    def check(self, data: Dataset) -> Dataset:
        if self.power != 1 and data.n_missing:
            raise InputError("a Gaussian with missing cells cannot take a power; leave power at 1")
        return data.numbers()

    def refusal(self, engine: str, width: int) -> str | None:
        if self.kind == "tied" and engine not in ("blocked", "em"):
            return (
                "a tied covariance needs method='blocked' or EM, with Finite or DirichletProcess as the prior"
            )
        return None

    def untied(self) -> Self:
        return self.replace(covariance="full") if self.kind == "tied" else self

    def resolve(self, data: Dataset) -> Self:
        width, values = data.width, data.dense()
        is_resolved = self.unit is not None and len(self.unit) == width
        if is_resolved and (self.learns_scale or self.basis is not None):
            return self  # its units are part of its prior
        if self.has_matrix and width > MOST_FULL_WIDTH and self.directions is None:
            raise InputError(
                f"{width:,} columns are past the limit of {MOST_FULL_WIDTH:,}; "
                "use covariance='diag', or set directions"
            )
        values = np.where(data.missing.all(axis=0), 0.0, values) if data.n_missing else values
        least, most = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        if max(-least.min(), most.max()) > 1e150:
            raise InputError("the data has values beyond 1e150, whose squares overflow; rescale it")
        varies, tame = (
            most - least > _ROUNDING * np.maximum(-least, most),
            measurements.without_wild_cells(values),
        )
        origin = np.where(varies, np.nanmean(tame, axis=0), least)
        variance = np.where(varies, np.nanvar(tame, axis=0), 1.0)
        used = varies if varies.any() and self.learns_scale else np.ones(width, bool)
        used = self.unit > 0 if is_resolved else used
        if self.kind == "spherical":
            variance = np.full(width, variance[used].mean())
        unit, d = np.sqrt(variance) * used, int(used.sum())
        filled: dict[str, Any] = {"mean": origin}
        if self.directions is not None:
            if not varies.any():
                raise InputError("no column varies, so there are no directions; leave directions unset")
            standard = (tame - origin)[:, used] / unit[used]
            filled["basis"] = projection.fitted(standard, unit[used], self.directions)
            d = len(filled["basis"]) // 2
        elif self.learns_scale and (rounding := measurements.rounding_variances(tame, self.has_matrix)).any():
            filled["rounding"] = rounding
        if self.kind == "known":
            unit = checks.per_feature("sd", self.sd, width)
            filled["mean_precision"] = float(min(np.min(unit**2 / variance), 1.0))
        elif self.learns_scale:
            filled["dof"] = d + 3.0 if self.has_matrix else 4.0
        else:
            filled |= {"mean_precision": 0.01, "dof": d + 2.0 if self.has_matrix else 3.0}
        unset = {name: value for name, value in filled.items() if getattr(self, name) is None}
        resolved = self.replace(origin=origin, unit=unit, **unset)
        resolved.standard_prior  # noqa: B018  (it refuses priors of the wrong shape)
        return resolved

    @property
    def learns_scale(self) -> bool:
        return self.scale is None and self.sd is None

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        if self.basis is None:
            return Coordinates(self.origin, self.unit)
        return projection.Projected(self.origin, self.unit, self.basis)

    @property
    def squared_units(self) -> Array:
        """Of each entry of a learned scale."""
        return self.coordinates.unit[: 1 if self.kind == "spherical" else None] ** 2

    def hyperpriors(self) -> dict[str, Any]:
        is_learned = self.learns_scale and self.unit is not None
        return {"scale": learned_scale.ScalePrior(self.squared_units)} if is_learned else {}

    def holding(self, values: dict[str, Any]) -> Self:
        if "scale" not in values:
            return self
        entries, coordinates = np.asarray(values["scale"], float), self.coordinates
        tied_to_scale = learned_scale.PRECISION_A_SCALE * float(
            np.exp(np.log(entries / self.squared_units).mean())
        )
        by_column = np.ones(coordinates.width)
        by_column[coordinates.used] = entries
        return self.replace(
            scale=float(entries[0]) if self.kind == "spherical" else by_column,
            mean_precision=self.mean_precision or tied_to_scale,
        )

    def draw_hyperparameters(
        self, survey: Survey, sums: Array, values: dict[str, Any], rng: Generator
    ) -> dict[str, Any]:
        if not values:
            return {}
        parameters = self.holding(values).formulas(survey).draw(sums, rng)
        return {"scale": learned_scale.given_parameters(self, parameters, values["scale"], rng)}

    def refit_hyperparameters(
        self, survey: Survey, sums: Array, values: dict[str, Any], rng: Generator
    ) -> dict[str, Any]:
        """Given the clusters' expected precisions, which takes far fewer rounds than averaging over draws."""
        for _ in range(_MOST_REFITS * bool(values)):
            before, parameters = values["scale"], self.holding(values).formulas(survey).centre(sums)
            values = {"scale": learned_scale.given_parameters(self, parameters, before, rng, _SCALE_DRAWS)}
            if abs(np.log(values["scale"] / before).mean()) < max(0.4 / len(before), 0.03):
                break
        return values

    def unrounded(self) -> Self:
        return self if self.rounding is None else self.replace(rounding=0.0)

    @functools.cached_property
    def standard_prior(self) -> StandardPrior:
        """The prior, in standard units."""
        if self.learns_scale:
            return self.at().standard_prior
        coordinates, dof = self.coordinates, self.dof or 1.0
        width, used, unit = coordinates.width, coordinates.used, coordinates.unit
        if np.ndim(self.scale) < 2:
            stated = checks.per_feature("scale", 1.0 if self.scale is None else self.scale, width)
            spread = np.diag(stated[used] / unit**2) if self.has_matrix else stated[used] / unit**2
        elif len(self.scale) == width:
            spread = self.scale[np.ix_(used, used)] / np.outer(unit, unit)
        else:
            raise InputError(
                f"scale is {len(self.scale)} x {len(self.scale)}, but the data has {width} features"
            )
        if self.has_matrix and dof <= len(unit) - 1:
            raise InputError(f"dof must be above {len(unit) - 1} for {len(unit)} columns, not {dof:g}")
        mean = coordinates.standardised(checks.per_feature("mean", self.mean, len(self.unit)))
        rounding = checks.per_feature("rounding", 0.0 if self.rounding is None else self.rounding, width)
        floor = (
            np.full(len(unit), _RELATIVE_FLOOR)
            if self.variance_floor is None
            else self.variance_floor / unit**2
        )
        return StandardPrior(mean, self.mean_precision or 0.0, dof, spread, floor, rounding[used] / unit**2)

    def _declaration(self) -> Full:
        return KINDS[self.kind](self.standard_prior, self.coordinates)

    def formulas(self, survey: Survey) -> ConjugateFormulas:
        return self._declaration().formulas(survey)

    def derived_kernel(self, data: Dataset) -> Kernel:
        return self.formulas(self.survey(data)).kernel(data, self.power)

    def kernel(self, data: Dataset) -> Kernel:
        points = self.coordinates.points(data)
        learning = clusters.Learning(
            self.squared_units[: None if self.learns_scale else 0], self.mean_precision is None
        )
        complete = clusters.kernel(self.kind, points, self.standard_prior, self.power, learning)
        return imputing.kernel(complete, np.isnan(points)) if np.isnan(points).any() else complete

    def log_base_measure(self, data: Dataset) -> Array:
        return self.coordinates.log_base_measure(data)

    def n_parameters(self, k: int, width: int) -> int:
        d = self.coordinates.d
        matrix = d * (d + 1) // 2
        return (
            k * d + {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k, "known": 0}[self.kind]
        )

    def seeding(self, data: Dataset) -> Seeding:
        return Seeding(np.nan_to_num(self.coordinates.points(data)), is_spatial=True)

    def means(self, components: Any) -> Array:
        return super().means(components["mean"] if isinstance(components, dict) else components)

    def salience(self, components: Any, data: Dataset) -> Named:
        return Named(
            np.abs(components["mean"] - self.origin) / np.where(self.unit > 0, self.unit, 1.0), data.columns
        )

    def named(self, components: Any, data: Dataset) -> dict[str, Named]:
        spread = components["covariance"]
        sd = np.sqrt(spread.diagonal(0, 1, 2) if spread.ndim == 3 else spread)
        return {"mean": Named(components["mean"], data.columns), "sd": Named(sd, data.columns)}

    def variables(self, components: Any, data: Dataset) -> dict[str, Variable]:
        spread = components["covariance"]
        axes = dict.fromkeys(("feature", "other_feature")[: spread.ndim - 1], data.columns)
        return super().variables(components, data) | {"covariance": Variable(spread, axes)}

    def expectations(self, components: Any, data: Dataset, shares: Array) -> Array:
        if not self.has_matrix:
            return super().expectations(components, data, shares)
        formulas = self.unrounded().formulas(Survey(data.width, has_missing=True))
        natural, _ = formulas.natural_parameters(formulas.parameters(components, shares.shape[1], LOG_TINY))
        return self.coordinates.in_data_units(formulas.design(data).completed(natural, shares))

    def draw_rows(self, components: Any, labels: Array, template: Dataset, rng: Generator) -> Array:
        means, covariance, coordinates = components["mean"], components["covariance"], self.coordinates
        if isinstance(coordinates, projection.Projected):
            means, covariance = coordinates.parameters(components, len(means), is_matrix=True)
            return coordinates.rows_from(_normal_rows(means, covariance, labels, rng), rng)
        return _normal_rows(means, covariance, labels, rng)

    def sites(self, k: int, data: Dataset) -> Any:
        if self.directions is not None:
            raise InputError("a Gaussian with directions has no NumPyro program; leave directions unset")
        return program.sites(self, k)

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        program.observe(self, sampled, labels, data.dense()[:, self.coordinates.used], is_observed)

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        arguments = program.arguments_in(reading)
        return arguments and cls(**arguments, power=reading.power)


def _normal_rows(means: Array, covariance: Array, labels: Array, rng: Generator) -> Array:
    rows = rng.standard_normal((len(labels), means.shape[1]))
    if covariance.ndim == 2:
        return means[labels] + rows * np.sqrt(covariance)[labels]
    values, vectors = np.linalg.eigh(covariance)
    for label, root in enumerate(vectors * np.sqrt(np.maximum(values, 0))[:, None, :]):
        rows[labels == label] = rows[labels == label] @ root.T
    return means[labels] + rows
