"""Posterior predictive checks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import with_entries
from bayesmix.model.mixture import Mixture
from bayesmix.results.predictive import ComponentDraws, Draw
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
        counts, row_of = rows.counts, np.repeat(np.arange(len(rows)), np.diff(rows.counts.indptr))
        expected = lengths[row_of] * means[labels[row_of], counts.indices]
        squares = with_entries(counts, counts.data * (counts.data - 2 * expected)).sum(axis=1)
        return float(np.sum(squares / np.maximum(lengths, 1) + lengths * (means**2).sum(axis=1)[labels]))

    pairs = np.array(
        [(scatter(data, *rest), scatter(copy, *rest)) for copy, *rest in replicates(model, data, draws)]
    )
    (observed, replicated), p_value = pairs.mean(axis=0), float(np.mean(pairs[:, 1] >= pairs[:, 0]))
    return pd.Series(
        {"ratio": observed / max(replicated, 1e-300), "p_value": p_value, "overdispersed": p_value < 0.025},
        name="dispersion",
    )
