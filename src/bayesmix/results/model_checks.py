"""Model checks: replicated data, dispersion, and the pointwise log-likelihood."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import with_entries
from bayesmix.model.mixture import Mixture
from bayesmix.results import arviz_adapter
from bayesmix.results.predictive import ComponentDraws, Draw, Predictor
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError


def replicates(model: Mixture, data: Dataset, draws: list[Draw]) -> Iterator[tuple[Dataset, Array, Array]]:
    """For each draw: replicated data, its labels, and its components' means."""
    family, rng = model.family, np.random.default_rng(0)
    source = ComponentDraws(model, data, rng)
    for draw in draws:
        occupied, labels = np.unique(draw.labels, return_inverse=True)
        components = source.given(draw._replace(labels=labels), len(occupied))
        values = family.draw_rows(components, labels, family.lengths(data), rng)
        yield data.replace(values=values, labels=labels), labels, family.means(components)


def dispersion(model: Mixture, data: Dataset, draws: list[Draw]) -> pd.Series:
    """The ratio of observed to replicated scatter, and the chance that a replicate scatters as much.

    Scatter is each row's squared distance from its expected counts, over its length.
    """
    lengths = model.family.lengths(data)
    if lengths is None:
        raise InputError("the dispersion check is for counts; a Gaussian fits its own spread")

    def scatter(rows: Dataset, labels: Array, means: Array) -> float:
        counts = rows.counts
        row_of = np.repeat(np.arange(len(rows)), np.diff(rows.counts.indptr))
        expected = lengths[row_of] * means[labels[row_of], counts.indices]
        squares = with_entries(counts, counts.data * (counts.data - 2 * expected)).sum(axis=1)
        return float(np.sum(squares / np.maximum(lengths, 1) + lengths * (means**2).sum(axis=1)[labels]))

    pairs = np.array(
        [(scatter(data, *rest), scatter(copy, *rest)) for copy, *rest in replicates(model, data, draws)]
    )
    observed, replicated = pairs.mean(axis=0)
    p_value = float(np.mean(pairs[:, 1] >= pairs[:, 0]))
    return pd.Series(
        {"ratio": observed / max(replicated, 1e-300), "p_value": p_value, "overdispersed": p_value < 0.025},
        name="dispersion",
    )


def pointwise_group(predictor: Predictor, data: Dataset, draws: list[Draw], numbers: Array) -> dict[str, Any]:
    """ArviZ's log_likelihood, from the draws `numbers` of one chain after another."""
    family = predictor.model.family
    if family.likelihood_power != 1:
        raise InputError("leave-one-out by importance sampling needs power=1; score held-out rows instead")
    values = np.array([predictor.log_densities(draw) for draw in draws]) + family.row_constants(data)
    values = arviz_adapter.without_ties(values).reshape(-1, len(numbers), len(data))
    return {"log_likelihood": arviz_adapter.group({"rows": values}, numbers, {}, row=data.rows)}


def replicate_groups(model: Mixture, data: Dataset, draws: list[Draw], numbers: Array) -> dict[str, Any]:
    """ArviZ's posterior_predictive and observed_data, likewise."""
    values = np.array([each.dense() for each, _, _ in replicates(model, data, draws)])
    values = values.reshape(-1, len(numbers), *data.shape)
    replicated = arviz_adapter.group({"rows": values}, numbers, {}, row=data.rows, feature=data.columns)
    observed = replicated.isel(chain=0, draw=0, drop=True).copy(data={"rows": data.dense()})
    return {"posterior_predictive": replicated, "observed_data": observed}
