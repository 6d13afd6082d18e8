"""Weights and parameters, aligned to the summary partition."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.inference.partitions import matching
from bayesmix.inference.passes import Passes
from bayesmix.inference.prediction import ComponentDraws, Draw, for_each
from bayesmix.inference.shards import LocalRows
from bayesmix.results.base import on_own_threads, ranked
from bayesmix.results.posterior.draws import tails
from bayesmix.results.posterior.partition import PartitionSummaries
from bayesmix.support import checks
from bayesmix.support.arrays import Array


class ParameterSummaries(PartitionSummaries):
    def clusters(self, probability: float = 0.95) -> pd.DataFrame:
        """Each cluster's size in `labels`, and its weight with a credible interval."""
        rng, k, weights = np.random.default_rng(0), int(self.labels.max()) + 1, []
        for draw in self._affordable_draws(2e8):
            sizes, owners = np.bincount(draw.labels), matching(draw.labels, self.labels)
            masses = self.model.prior.at(draw.hyperparameters).draw_masses(sizes, rng)
            weights.append(np.bincount(owners, masses, k) / masses.sum())
        low, high = np.quantile(weights, tails(probability), axis=0)
        table = {
            "size": np.bincount(self.labels),
            "weight": np.mean(weights, axis=0),
            "lower": low,
            "upper": high,
        }
        return pd.DataFrame(table).rename_axis("cluster")

    @property
    def weights(self) -> Array:
        return self.clusters().weight.to_numpy()

    @functools.cached_property
    def components(self) -> Any:
        """The components' parameters given `labels`, shaped like `EMFit.components`."""
        draws = self.draws
        family = self.model.family.at(
            {name: draws[name].mean(axis=(0, 1)) for name in self.model.hyperpriors()}
        )
        passes = Passes(family, LocalRows(self.data), 1)
        return passes.formulas.components(
            passes.fit(self._of_held_rows(self.labels), int(self.labels.max()) + 1)
        )

    @on_own_threads
    def parameters(self, probability: float = 0.95, features: int = 20) -> pd.DataFrame:
        """Posterior means and credible intervals, for up to `features` leading features of each cluster."""
        k, family, data = int(self.labels.max()) + 1, self.model.family, self._whole_data()
        (salience, ranked_names), source = self._salience(), ComponentDraws(self.model, data)
        keys, shown = [], {}
        for name, (_, own) in family.named(self.components, data).items():
            shown[name] = np.tile(np.arange(len(own)), (k, 1))
            if min(data.width, len(own)) > checks.whole("features", features):
                weights = salience if own is ranked_names else salience[:, ranked_names.get_indexer_for(own)]
                shown[name] = np.sort(ranked(weights, features), axis=1)
            keys.append(
                [[(cluster, name, feature) for feature in own[shown[name][cluster]]] for cluster in range(k)]
            )

        def values_in(draw: Draw, rng: np.random.Generator) -> Array:
            labels = matching(draw.labels, self.labels)[draw.labels]
            named = family.named(source.given(draw._replace(labels=labels), k, rng), data)
            values = np.hstack([np.take_along_axis(named[name].values, at, 1) for name, at in shown.items()])
            return np.where(np.bincount(labels, minlength=k)[:, None] > 0, values, np.nan).ravel()

        index = [key for cluster in range(k) for each in keys for key in each[cluster]]
        columns = pd.MultiIndex.from_tuples(index, names=["cluster", "parameter", "feature"])
        table, (low, high) = (
            pd.DataFrame(for_each(values_in, self._affordable_draws(5e7)), columns=columns),
            tails(probability),
        )
        return pd.DataFrame(
            {"mean": table.mean(), "lower": table.quantile(low), "upper": table.quantile(high)}
        )
