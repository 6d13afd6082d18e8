"""The Gaussian as NumPyro sites, and as it is read from them."""

from typing import Any

import numpy as np

from bayesmix.families.base import observe_cells
from bayesmix.families.gaussian import learned_scale
from bayesmix.support.arrays import Array


def sites(family: Any, k: int) -> Any:
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions

    # The priors are taken as stated: by way of standard units they would be rounded, and not read back.
    width, used, unit = family.coordinates.width, family.coordinates.used, family.coordinates.unit
    mean, precision, dof = np.full(width, family.mean)[used], family.mean_precision, family.dof
    components = numpyro.plate("component", k)
    if family.learns_scale:
        entries = learned_scale.site(len(family.squared_units))
        precision = precision or learned_scale.PRECISION_A_SCALE * jnp.exp(jnp.log(entries).mean())
        scale = entries * family.squared_units
    elif np.ndim(family.scale) == 2:
        scale = family.scale[np.ix_(used, used)]
    else:
        scale = np.full(width, family.scale)[used]
    if family.has_matrix:
        wishart = distributions.InverseWishart(dof, scale if scale.ndim == 2 else scale * np.eye(len(used)))
        shared = numpyro.sample("covariances", wishart) if family.kind == "tied" else None
        with components:
            covariances = (
                numpyro.sample("covariances", wishart) if shared is None else jnp.tile(shared, (k, 1, 1))
            )
            return numpyro.sample(
                "means", distributions.MultivariateNormal(mean, covariances / precision)
            ), covariances
    with components:
        if family.kind == "known":
            variances = jnp.tile(unit**2, (k, 1))
        else:
            rates = scale[: 1 if family.kind == "spherical" else None] / 2
            variances = numpyro.sample("variances", distributions.InverseGamma(dof / 2, rates).to_event(1))
        return numpyro.sample(
            "means", distributions.Normal(mean, jnp.sqrt(variances / precision)).to_event(1)
        ), variances


def observe(family: Any, sampled: Any, labels: Any, cells: Array, is_observed: bool) -> None:
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions

    means, spreads, is_known = sampled[0][labels], sampled[1][labels], ~np.isnan(cells)
    if is_observed and (rounding := family.standard_prior.rounding * family.coordinates.unit**2).any():
        precisions = jnp.linalg.inv(sampled[1]).diagonal(0, -2, -1) if family.has_matrix else 1 / sampled[1]
        numpyro.factor("rounding", -(precisions[labels] * rounding * is_known).sum(-1) / 2)
    if not family.has_matrix:
        observe_cells("rows", distributions.Normal(means, spreads**0.5), cells, is_observed)
        return
    if is_observed and not is_known.all():
        # A missing cell becomes an independent zero, whose variance gives it a density of 1.
        unused = np.eye(cells.shape[1]) * ~is_known[:, None] / (2 * np.pi)
        means, spreads = means * is_known, spreads * (is_known[:, None] & is_known[..., None]) + unused
    numpyro.sample(
        "rows",
        distributions.MultivariateNormal(means, spreads),
        obs=np.nan_to_num(cells) if is_observed else None,
    )


def arguments_in(reading: Any) -> Any:
    """Those of `Gaussian`, or None if the program's rows are not Gaussian."""
    rows, (k, width) = reading.observes("Normal", "MultivariateNormal"), reading.table
    means = rows and (
        reading.claim("means", "Normal", reading.table)
        or reading.claim("means", "MultivariateNormal", reading.table)
    )
    if not means:
        return None
    mean = means.read("loc").reshape(k, width)[0]

    def conjugate(covariance: str, precision: float, dof: float, scale: Any) -> dict[str, Any]:
        prior = {"mean": mean, "mean_precision": reading.rounded(precision), "dof": dof, "scale": scale}
        return {"covariance": covariance, **prior}

    if rows.kind == means.kind == "MultivariateNormal":
        for covariance, count in (("full", k), ("tied", 1)):
            if wishart := reading.claim("covariances", "InverseWishart", (count, width, width)):
                precision = wishart.value.flat[0] / means.read("covariance_matrix", 1).flat[0]
                dof = wishart.read("concentration", 1).flat[0]
                return conjugate(covariance, precision, dof, wishart.read("scale_matrix")[0])
    mean_variance = means.read("scale").flat[0] ** 2
    for covariance, shape in (("diag", (k, width)), ("spherical", (k, 1))):
        if gamma := reading.claim("variances", "InverseGamma", shape):
            dof = 2 * gamma.read("concentration").flat[0]
            scale = 2 * gamma.read("rate").reshape(shape)[0].squeeze()
            return conjugate(covariance, gamma.value.flat[0] / mean_variance, dof, scale)
    sd = np.resize(rows.read("scale"), width)
    return {"mean": mean, "mean_precision": reading.rounded(sd[0] ** 2 / mean_variance), "sd": sd}
