"""The one place that knows ArviZ 0.23 (InferenceData) from ArviZ 1.x (DataTree)."""

import warnings
from typing import Any

import numpy as np

from bayesmix import __version__
from bayesmix.support.arrays import Array


def import_arviz() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz
    return arviz


def is_legacy() -> bool:
    return bool(import_arviz().__version__.startswith("0."))


def group(variables: dict[str, Array], draws: Array, attributes: dict[str, Any], **coordinates: Any) -> Any:
    """Variables of chains x draws, then as many of `coordinates` as they have further axes."""
    import xarray as xr

    dimensions = ("chain", "draw", *coordinates)
    arrays = {name: (dimensions[: values.ndim], values) for name, values in variables.items()}
    chains = np.arange(len(next(iter(variables.values()))))
    named = {name: np.asarray(values) for name, values in coordinates.items()}
    attributes = {"inference_library": "bayesmix", "inference_library_version": __version__, **attributes}
    return xr.Dataset(arrays, {"chain": chains, "draw": draws, **named}, attributes)


def container(groups: dict[str, Any]) -> Any:
    if is_legacy():
        return import_arviz().InferenceData(**groups)
    import xarray as xr

    return xr.DataTree.from_dict(groups)


def without_ties(log_likelihood: Array) -> Array:
    """ArviZ's Pareto fit fails on tied values, which partitions often give; 1e-10 of noise parts them."""
    return log_likelihood + 1e-10 * np.random.default_rng(0).random(log_likelihood.shape)


def plot_chains(data: Any, names: list[str]) -> list[Any]:
    """ArviZ's trace, rank and autocorrelation plots, as three matplotlib figures."""
    arviz = import_arviz()
    if is_legacy():
        axes = (
            arviz.plot_trace(data, var_names=names, compact=False),
            arviz.plot_rank(data, var_names=names),
            arviz.plot_autocorr(data, var_names=names, combined=True),
        )
        return [np.ravel(each)[0].figure for each in axes]
    plots = (arviz.plot_trace, arviz.plot_rank, arviz.plot_autocorr)
    return [plot(data, var_names=names, backend="matplotlib").viz["figure"].item() for plot in plots]
