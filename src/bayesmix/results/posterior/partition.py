"""Summaries of the partition. None depends on how a draw numbers its clusters."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.inference.partitions import LOSSES, distances, largest_first, matching
from bayesmix.results.partition_search import least_expected_loss
from bayesmix.results.posterior.draws import PartitionDraws
from bayesmix.support import checks
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.checks import InputError

_CANDIDATES, _LEAST_KEPT = 200, 5


def _votes(draws: Array, labels: Array, rows: Array, voters: Array | None = None) -> Array:
    """Some rows x clusters of `labels`: the share of a row's companions that each holds, over the draws."""
    k, votes = int(labels.max()) + 1, 0.0
    for draw in draws:
        table = np.bincount(draw.astype(np.int64) * k + labels, voters, (int(draw.max()) + 1) * k).reshape(
            -1, k
        )
        votes = votes + (table / np.maximum(table.sum(axis=1, keepdims=True), 1))[draw[rows]]
    return votes + 1e-9 * np.bincount(labels, voters) / len(labels)


class CredibleBall(NamedTuple):
    """The partitions within `radius` of the summary hold the stated probability (Wade & Ghahramani 2018).

    Among the draws inside it: the farthest, and the farthest of those with fewest and with most clusters.
    """

    radius: float
    farthest: Array
    coarsest: Array
    finest: Array


class PartitionSummaries(PartitionDraws):
    @functools.cached_property
    def labels(self) -> Array:
        """The partition of least expected variation of information, kept in line with the draws.

        That loss can set an uncertain row apart, or merge clusters that every draw has. So there are
        as many substantial clusters as 95% of the draws have, and a few rows are set apart only if
        they are in half of them. The largest cluster is 0.
        """
        draws, labels = self._pooled, self.partition("vi")
        few = draws[spread_out(len(draws), _CANDIDATES)]
        counts = np.array([self._substantial(each) for each in few])
        if labels.max() + 1 < (least := np.quantile(counts, 0.05, method="lower")):
            usual = few[counts == np.quantile(counts, 0.5, method="lower")]
            labels = min(usual[: _CANDIDATES // 5], key=lambda each: distances(few, each).mean())
            voted = largest_first(_votes(few, labels, np.arange(self.n)).argmax(axis=1))
            labels = voted if voted.max() + 1 >= least else labels
        sizes = np.bincount(labels := labels.astype(np.int64))
        small = np.flatnonzero(sizes[labels] < np.clip(self.substantial_size, 2, _LEAST_KEPT))
        is_apart = np.mean([np.bincount(x)[x[small]] < 2 * sizes[labels[small]] for x in few], axis=0)
        strays = small[np.bincount(labels[small], is_apart - 0.5, len(sizes))[labels[small]] < 0]
        if 0 < len(strays) < self.n:
            is_kept = ~np.isin(np.arange(self.n), strays)
            labels[strays] = _votes(few, labels, strays, is_kept).argmax(axis=1)
        return largest_first(labels).astype(np.int64)

    @property
    def substantial_size(self) -> int:
        """The least size of a substantial cluster: 1% of the rows, and 5 rows unless there are under 50."""
        return max(self.n // 100, min(5, self.n // 10), 1)

    def _substantial(self, labels: Array) -> int:
        return int(np.sum(np.bincount(labels) >= self.substantial_size))

    def partition(self, loss: str = "vi") -> Array:
        """The partition of least expected loss: "vi" or "binder"."""
        return least_expected_loss(self._pooled, checks.one_of("loss", loss, LOSSES))

    def expected_loss(self, labels: Any = None, loss: str = "vi") -> float:
        """Variation of information in bits, or Binder's share of disputed pairs, averaged over the draws."""
        labels = self.labels if labels is None else pd.factorize(np.asarray(labels), use_na_sentinel=False)[0]
        if labels.shape != (self.n,):
            raise InputError(f"labels must have one entry for each of the {self.n:,} rows")
        return float(distances(self._pooled, labels, checks.one_of("loss", loss, LOSSES)).mean())

    def credible_ball(self, probability: float = 0.95, loss: str = "vi") -> CredibleBall:
        apart = distances(self._pooled, self.labels if loss == "vi" else self.partition(loss), loss)
        radius = np.quantile(apart, checks.probability("probability", probability), method="inverted_cdf")
        inside = np.flatnonzero(apart <= radius)
        counts = np.array([np.count_nonzero(np.bincount(self._pooled[each])) for each in inside])
        ends = (inside[np.lexsort((apart[inside], key))[-1]] for key in (0 * counts, -counts, counts))
        return CredibleBall(float(radius), *(self._pooled[each].astype(np.int64) for each in ends))

    def membership(self) -> pd.DataFrame:
        """Rows x clusters of `labels`: how often the row's cluster is, in the main, that cluster."""
        k = int(self.labels.max()) + 1
        checks.fits_in_memory(8.0 * self.n * k, "the table of memberships", "use `certainty`")
        times, rows = np.zeros((self.n, k)), np.arange(self.n)
        for labels in self._pooled:
            times[rows, matching(labels, self.labels)[labels]] += 1
        return pd.DataFrame(times / len(self._pooled), self._row_names(), pd.RangeIndex(k, name="cluster"))

    @functools.cached_property
    def certainty(self) -> Array:
        """Each row's `membership` of its own cluster."""
        agreeing = sum(matching(labels, self.labels)[labels] == self.labels for labels in self._pooled)
        return agreeing / len(self._pooled)

    def _row_names(self) -> pd.Index:
        return self.data.rows if len(self.data) == self.n else pd.RangeIndex(self.n)

    def co_clustering(self, rows: Any = None) -> pd.DataFrame:
        """P(two rows share a cluster), for rows given by position or by name; all of them if unset."""
        names = self._row_names()
        chosen = np.arange(self.n) if rows is None else np.atleast_1d(rows)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        at = chosen if chosen.dtype.kind in "iu" else names.get_indexer_for(chosen)
        if len(at) == 0 or at.min() < 0 or at.max() >= self.n:
            raise InputError(f"rows must be names of fitted rows, or positions from 0 to {self.n - 1}")
        checks.fits_in_memory(
            16.0 * len(at) ** 2, f"a table of {len(at):,} x {len(at):,} rows", "choose fewer rows"
        )
        together = np.zeros((len(at), len(at)), np.int32)
        for labels in self._pooled[:, at]:
            together += labels[:, None] == labels
        return pd.DataFrame(together / len(self._pooled), names[at], names[at])
