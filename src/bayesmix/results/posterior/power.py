"""Whether the number of clusters is held up by the sheer number of rows, and how a power would lower it."""

import contextlib
import functools

import numpy as np
import pandas as pd

from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.shards import LocalRows
from bayesmix.results.base import on_own_threads
from bayesmix.results.posterior.partition import PartitionSummaries
from bayesmix.support.checks import InputError

_LEAST_ROWS, _MOST_ROWS, _SHARE_OF_POWER = 1000, 10_000, (1.0, 0.75, 0.5, 0.25)


class PowerCheck(PartitionSummaries):
    @on_own_threads
    def _count_after_short_run(self, n: int, power: float) -> int:
        """Clusters with 1% of some random rows, after a run from `labels` that is short beside the fit."""
        rng, model = np.random.default_rng(0), self.model
        chosen, model = rng.permutation(self.n)[:n], model.replace(family=model.family.replace(power=power))
        sampler = CollapsedSampler(model, LocalRows(model.rows_of(self.data.take(chosen))))
        sweeps, values = (
            np.clip(self.draws["lp"].size // 20, 8, 60),
            self.run.chains[0].position.hyperparameters,
        )
        labels = sampler.labels_after(int(sweeps), self.labels[chosen], rng, values=values)
        return int(np.sum(np.bincount(labels) >= n / 100))

    @functools.cached_property
    def _power_notes(self) -> list[str]:
        if self.n < _LEAST_ROWS or len(self.data) < self.n or self.method != "collapsed":
            return []
        # A cluster near the threshold of 1% could pass below it by chance.
        count, n = int(np.sum(np.bincount(self.labels) >= self.n / 50)), min(self.n // 4, _MOST_ROWS)
        if count < 2 or (fewer := self._count_after_short_run(n, self.model.family.power)) >= count:
            return []
        return [
            f"K grows with the rows: a short run on {n:,} keeps {fewer} of the {count} large clusters. "
            "Either the others only patch the family's fit, or it takes many rows to tell them apart. "
            "power_curve(data, model=model) gives K's posterior under a weaker likelihood."
        ]

    @functools.cached_property
    def _power_tables(self) -> dict[str, pd.DataFrame]:
        n, powers = min(self.n, _MOST_ROWS), self.model.family.power * np.array(_SHARE_OF_POWER)
        with contextlib.suppress(InputError):  # a Gaussian with missing cells takes no power
            if self._power_notes:
                counts = {"clusters with 1% of the rows": [self._count_after_short_run(n, x) for x in powers]}
                title = f"K against the power, after short runs on {n:,} rows"
                return {title: pd.DataFrame(counts, pd.Index(powers.round(3), name="power"))}
        return {}
