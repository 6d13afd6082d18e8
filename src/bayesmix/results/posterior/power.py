"""Whether the number of clusters is held up by the sheer number of rows."""

import functools

import numpy as np
import pandas as pd

from bayesmix.families.words import WordCounts
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.shards import LocalRows
from bayesmix.results.base import on_own_threads
from bayesmix.results.posterior.partition import PartitionSummaries
from bayesmix.support.checks import InputError

_LEAST_ROWS, _LEAST_WORTH, _SWEEPS = 1000, 200, 60


class PowerCheck(PartitionSummaries):
    @functools.cached_property
    @on_own_threads
    def _count_against_power(self) -> pd.DataFrame | None:
        """Substantial clusters at the end of short runs from `labels`, as the power is halved and halved.

        A power of a half is worth half the rows. Words are left out, since their prior does not scale so.
        """
        family = self.model.family
        counts: dict[float, tuple[int, int]] = {}
        if self.n < _LEAST_ROWS or len(self.data) < self.n or isinstance(family, WordCounts):
            return None
        labels, rows, rng = self.labels, LocalRows(self.data), np.random.default_rng(0)
        if self.method != "collapsed" or self._substantial(labels) < 3:
            return None
        values = self.run.chains[0].position.hyperparameters
        for power in family.power * 0.5 ** np.arange(4):
            model = self.model.replace(family=family.replace(power=power))
            if power * self.n < _LEAST_WORTH:
                break
            try:
                model.rows_of(self.data)
            except InputError:  # a Gaussian with missing cells takes no power
                return None
            if counts:
                labels = CollapsedSampler(model, rows).labels_after(_SWEEPS, labels, rng, values=values)
            counts[power] = round(power * self.n), self._substantial(labels)
        table = pd.DataFrame.from_dict(counts, "index", columns=["worth in rows", "substantial clusters"])
        return table.rename_axis("power") if len(table) > 1 else None

    def _power_notes(self) -> list[str]:
        table = self._count_against_power
        if table is None or table.iloc[:3, 1].min() >= table.iloc[0, 1]:
            return []
        return [
            "K grows with the rows: short runs find fewer clusters when the rows count for less, so some "
            "clusters may only patch the family's fit. power_curve(data, model=model) gives K's "
            "posterior at each power."
        ]
