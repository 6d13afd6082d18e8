"""Gaussian components with conjugate priors."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family
from bayesmix.families.gaussian import clusters
from bayesmix.families.gaussian.algebra import Conjugate, DiagonalAlgebra, FullAlgebra, WideAlgebra
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError

MOST_FULL_WIDTH = 1000
_RELATIVE_FLOOR = 1e-6
_ROUNDING = 1e-14  # a column whose range is below this share of its size is constant
_WIDE_FROM = 36  # columns


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Family):
    """mean | covariance ~ Normal(mean, covariance / mean_precision); covariance ~ InvWishart(dof, scale).

    covariance: "full"; "diag", where each variance is InvGamma(dof / 2, scale / 2); or "spherical",
        one such variance for all columns.
    sd: states a known spread instead: a number, or one a column.
    variance_floor: for maximum likelihood, the least variance in any direction. Unset, it is a
        millionth of each column's.
    Unset priors follow the data's location and scale. A constant column is then left out of the
    likelihood, since it would reward large clusters without telling any apart.
    """

    covariance: str = "full"
    mean: Any = None
    mean_precision: float | None = None
    dof: float | None = None
    scale: Any = None
    sd: Any = None
    variance_floor: float | None = None
    # The engines work on (x - origin) / unit, for precision. A unit of 0 marks a column left out.
    origin: Any = dataclasses.field(default=None, repr=False)
    unit: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        checks.one_of("covariance", self.covariance, ("full", "diag", "spherical"))
        if self.sd is not None and not (self.dof is None and self.scale is None):
            raise InputError("with a known sd there is no prior on the spread: leave dof and scale unset")
        scale_axes = ("spherical", "diag", "full").index(self.covariance)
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
        }
        for name, (rule, axes) in rules.items():
            if getattr(self, name) is not None:
                self._set(**{name: rule(name, getattr(self, name), axes)})
        if np.ndim(self.scale) == 2:
            _check_covariances("scale", self.scale)

    @property
    def kind(self) -> str:
        return self.covariance if self.sd is None else "known"

    def resolve(self, data: Dataset) -> Self:
        width, values = data.width, data.dense()
        if self.kind == "full" and width > MOST_FULL_WIDTH:
            raise InputError(
                f"{width:,} columns are past the limit of {MOST_FULL_WIDTH:,}; use covariance='diag'"
            )
        if np.abs(values).max() > 1e150:
            raise InputError("the data has values beyond 1e150, whose squares overflow; rescale it")
        varies = np.ptp(values, axis=0) > _ROUNDING * np.abs(values).max(axis=0)
        origin = np.where(varies, values.mean(axis=0), values[0])
        variance = np.where(varies, values.var(axis=0), 1.0)
        used = varies if varies.any() and self.scale is None and self.sd is None else np.ones(width, bool)
        if self.unit is not None and len(self.unit) == width:
            used = self.unit > 0
        d = int(used.sum())
        if self.kind == "spherical":
            variance = np.full(width, variance[used].mean())
        filled: dict[str, Any] = {"mean": origin, "mean_precision": 0.01}
        if self.kind == "known":
            unit = checks.per_feature("sd", self.sd, width)
            filled["mean_precision"] = float(min(np.min(unit**2 / variance), 1.0))
        else:
            # The prior spread is what each of five clusters would have if they tiled the data (as in mclust).
            # Along one column that would be so narrow that a single normal is cut into twenty.
            unit, share = np.sqrt(variance) * used, 5 ** (-2 / max(d, 2))
            filled["scale"] = share * (variance[0] if self.kind == "spherical" else variance)
            filled["dof"] = d + 2.0 if self.kind == "full" else 3.0
        resolved = self.replace(
            origin=origin,
            unit=unit,
            **{name: value for name, value in filled.items() if getattr(self, name) is None},
        )
        resolved._conjugate()  # refuses priors of the wrong shape
        return resolved

    @property
    def _used(self) -> Array:
        return self.unit > 0

    def _scale_matrix(self) -> Array:
        width = len(self.unit)
        if np.ndim(self.scale) < 2:
            return np.diag(checks.per_feature("scale", self.scale, width))
        if len(self.scale) != width:
            raise InputError(
                f"scale is {len(self.scale)} x {len(self.scale)}, but the data has {width} features"
            )
        return self.scale

    def _conjugate(self) -> Conjugate:
        """The prior, in standard units."""
        used, width = self._used, len(self.unit)
        unit, dof = self.unit[used], self.dof or 1.0
        if self.kind == "full":
            scale = self._scale_matrix()[np.ix_(used, used)] / np.outer(unit, unit)
            if dof <= len(unit) - 1:
                raise InputError(f"dof must be above {len(unit) - 1} for {len(unit)} columns, not {dof:g}")
        else:
            scale = (
                checks.per_feature("scale", 1.0 if self.scale is None else self.scale, width)[used] / unit**2
            )
        mean = (checks.per_feature("mean", self.mean, width) - self.origin)[used] / unit
        floor = (
            np.full(len(unit), _RELATIVE_FLOOR)
            if self.variance_floor is None
            else self.variance_floor / unit**2
        )
        return Conjugate(mean, self.mean_precision or 0.0, dof, scale, floor)

    def _standardised(self, data: Dataset) -> Array:
        values = data.dense() if self._used.all() else np.ascontiguousarray(data.dense()[:, self._used])
        return (values - self.origin[self._used]) / self.unit[self._used]

    def row_constants(self, data: Dataset) -> Array:
        return np.full(len(data), -np.log(np.sqrt(2 * np.pi) * self.unit[self._used]).sum())

    def log_prior_constant(self) -> float:
        logs = np.log(self.unit[self._used])
        spread = {"full": len(logs) + 1, "diag": 2, "spherical": 2 / len(logs), "known": 0}[self.kind]
        return -(1 + spread) * float(logs.sum())

    def n_parameters(self, width: int) -> int:
        d = int(self._used.sum())
        return d + {"full": d * (d + 1) // 2, "diag": d, "spherical": 1, "known": 0}[self.kind]

    def geometry(self, data: Dataset) -> Array:
        return self._standardised(data)

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        d = data.width
        products, factorising = (d * d, d**3 / 3) if self.kind == "full" else (d, d)
        return 2 + 0.1 * products, 60 + 2 * products + factorising, 24.0 * products

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        size_terms = self.algebra(0, None).size_term(np.arange(len(data) + 2.0))
        return clusters.factory(self.kind, self._standardised(data), self._conjugate(), size_terms)

    def algebra(self, width: int, survey: Array) -> Any:
        if self.kind == "full":
            return (WideAlgebra if self._used.sum() >= _WIDE_FROM else FullAlgebra)(self._conjugate())
        return DiagonalAlgebra(self._conjugate(), self.kind == "spherical", self.kind == "known")

    def encode(self, data: Dataset, survey: Array) -> Array:
        return self._standardised(data)

    def components(self, parameters: Any, width: int) -> dict[str, Array]:
        """`mean` is k x d. `covariance` is k x d x d if full, and otherwise the k x d variances."""
        (means, spreads), used = parameters, np.flatnonzero(self._used)
        k, unit = means.shape[-1], self.unit[used]
        mean = np.tile(self.origin, (k, 1))
        mean[:, used] += means.T * unit
        if self.kind == "full":
            covariance = np.zeros((k, width, width))
            covariance[:, used[:, None], used] = np.moveaxis(spreads, -1, 0) * np.outer(unit, unit)
        else:
            covariance = np.zeros((k, width))
            covariance[:, used] = spreads.T * unit**2
        return {"mean": mean, "covariance": covariance}

    def parameters(self, components: Any, k: int, width: int, floor: float) -> tuple[Array, Array]:
        """Means alone will do; every component then starts with the data's variances."""
        given = components if isinstance(components, dict) else {"mean": components}
        mean = checks.real("init's mean", given.get("mean"), 2)
        used = np.flatnonzero(self._used)
        if np.shape(mean) != (k, width) and not (width == 1 and np.shape(mean) == (k,)):
            raise InputError(f"init must be a label for each row, or means of shape ({k}, {width})")
        unit, is_full = self.unit[used], self.kind == "full"
        means = ((mean.reshape(k, width) - self.origin)[:, used] / unit).T
        spreads = np.tile(
            np.eye(len(used)) if is_full else np.ones(len(used)), (k, 1, 1) if is_full else (k, 1)
        )
        if "covariance" in given and self.kind != "known":
            covariance = np.asarray(given["covariance"], float)
            shape = (k, width, width) if is_full else (k, width)
            if covariance.shape == (k,):
                covariance = np.multiply.outer(covariance, np.eye(width) if is_full else np.ones(width))
            if covariance.shape != shape:
                raise InputError(f"init's covariance must have shape {shape}, not {covariance.shape}")
            if is_full:
                spreads = _check_covariances(
                    "init's covariance", covariance[:, used[:, None], used] / np.outer(unit, unit)
                )
            else:
                spreads = checks.positive("init's covariance", covariance[:, used], 2) / unit**2
        return means, np.moveaxis(spreads, 0, -1)

    def means(self, components: Any) -> Array:
        means = np.asarray(components["mean"] if isinstance(components, dict) else components, float)
        return means.reshape(len(means), -1)

    def salience(self, components: Any) -> Array:
        return np.abs(components["mean"] - self.origin) / np.where(self._used, self.unit, 1.0)

    def named(self, components: Any) -> dict[str, Array]:
        spread = components["covariance"]
        return {
            "mean": components["mean"],
            "sd": np.sqrt(spread.diagonal(0, 1, 2) if spread.ndim == 3 else spread),
        }

    def stated_width(self) -> int:
        return super().stated_width() or 1

    def simulated_lengths(self, length: Any, n: int, rng: Generator) -> None:
        if length is not None:
            raise InputError("Gaussian rows have no length")

    def draw_rows(self, components: Any, labels: Array, lengths: Array, rng: Generator) -> Array:
        rows = rng.standard_normal((len(labels), components["mean"].shape[1]))
        covariance = components["covariance"]
        if self.kind != "full":
            return components["mean"][labels] + rows * np.sqrt(covariance)[labels]
        values, vectors = np.linalg.eigh(covariance)
        for label, root in enumerate(vectors * np.sqrt(np.maximum(values, 0))[:, None, :]):
            rows[labels == label] = rows[labels == label] @ root.T
        return components["mean"][labels] + rows

    def observed(self, data: Dataset) -> Array:
        return data.dense()[:, self._used]

    def sites(self, k: int, width: int) -> Any:
        import jax.numpy as jnp
        import numpyro
        from numpyro import distributions

        used, dof, precision = self._used, self.dof or 1.0, self.mean_precision
        mean = checks.per_feature("mean", self.mean, width)[used]
        with numpyro.plate("component", k):
            if self.kind == "full":
                wishart = distributions.InverseWishart(dof, self._scale_matrix()[np.ix_(used, used)])
                covariance = numpyro.sample("covariances", wishart)
                return numpyro.sample(
                    "means", distributions.MultivariateNormal(mean, covariance / precision)
                ), covariance
            if self.kind == "known":
                variance = jnp.tile(self.unit**2, (k, 1))
            else:
                scale = checks.per_feature("scale", self.scale, width)[used][
                    : 1 if self.kind == "spherical" else None
                ]
                variance = numpyro.sample(
                    "variances", distributions.InverseGamma(dof / 2, scale / 2).to_event(1)
                )
            return numpyro.sample(
                "means", distributions.Normal(mean, jnp.sqrt(variance / precision)).to_event(1)
            ), variance

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        from numpyro import distributions

        means, spreads = sampled
        if self.kind == "full":
            return distributions.MultivariateNormal(means[labels], spreads[labels])
        return distributions.Normal(means[labels], spreads[labels] ** 0.5).to_event(1)

    @classmethod
    def from_program(cls, program: Any) -> Family | None:
        rows, (k, width) = program.observes("Normal", "MultivariateNormal"), program.table
        means = rows and program.claim("means", rows.kind, program.table)
        if not means:
            return None
        mean = means.read("loc").reshape(k, width)[0]
        if rows.kind == "MultivariateNormal":
            wishart = program.claim("covariances", "InverseWishart", (k, width, width))
            if not wishart:
                return None
            precision = wishart.value.flat[0] / means.read("covariance_matrix", 1).flat[0]
            scale = wishart.read("scale_matrix").reshape(k, width, width)[0]
            return cls("full", mean, round_off(precision), wishart.read("concentration").flat[0], scale)
        mean_variance = means.read("scale").flat[0] ** 2
        for covariance, shape in (("diag", (k, width)), ("spherical", (k, 1))):
            if gamma := program.claim("variances", "InverseGamma", shape):
                scale = 2 * gamma.read("rate").reshape(shape)[0].squeeze()
                precision = round_off(gamma.value.flat[0] / mean_variance)
                return cls(covariance, mean, precision, 2 * gamma.read("concentration").flat[0], scale)
        sd = np.resize(rows.read("scale"), width)
        return cls(mean=mean, mean_precision=round_off(sd[0] ** 2 / mean_variance), sd=sd)


def round_off(value: float) -> float:
    return float(f"{value:.12g}")


def _check_covariances(name: str, matrices: Array) -> Array:
    is_square = matrices.shape[-1] == matrices.shape[-2] and np.isfinite(matrices).all()
    if not (is_square and np.allclose(matrices, matrices.mT) and np.linalg.eigvalsh(matrices).min() > 0):
        raise InputError(f"{name} must be symmetric and positive definite")
    return matrices
