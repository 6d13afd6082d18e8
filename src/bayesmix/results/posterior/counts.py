"""The posterior of the number of clusters."""

import numpy as np
import pandas as pd

from bayesmix.inference.chains import diagnostics
from bayesmix.priors.mixture_of_finite import MixtureOfFinite
from bayesmix.results.parameter_tables import tails
from bayesmix.results.posterior.draws import PartitionDraws
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError


class ClusterCounts(PartitionDraws):
    def _counts(self, min_size: int) -> Array:
        if checks.whole("min_size", min_size) == 1:
            return self.draws["n_clusters"]
        return np.array(
            [[np.sum(np.bincount(each) >= min_size) for each in chain] for chain in self.partitions]
        )

    def cluster_count(self, min_size: int = 1) -> pd.Series:
        """P(K = k | data), indexed by k, counting the clusters of at least `min_size` rows."""
        values, times = np.unique(self._counts(min_size), return_counts=True)
        series = pd.Series(times / times.sum(), pd.Index(values, name="k"), name="probability")
        is_reportable = self.verdict.k_is_reportable if min_size == 1 else self.converged
        series.attrs |= {"converged": self.converged, "reportable": is_reportable}
        return series

    def cluster_count_error(self, min_size: int = 1) -> pd.Series:
        """The Monte Carlo standard error of each of those probabilities, with the spread between chains.

        If the chains had to search for modes, it also allows for small ones that all of them missed.
        """
        counts = self._counts(min_size)
        errors = {k: diagnostics.mean_error(counts == k, self.run.most_ess) for k in np.unique(counts)}
        return pd.Series(errors, name="mc_error").rename_axis("k")

    def cluster_count_interval(self, probability: float = 0.95, min_size: int = 1) -> tuple[int, int]:
        """The equal-tailed credible interval of K, ends included."""
        low, high = np.quantile(self._counts(min_size), tails(probability), method="inverted_cdf")
        return int(low), int(high)

    def prior_cluster_count(self) -> pd.Series:
        """P(K = k) before the data are seen, for as many rows as were fitted."""
        return self.model.prior.cluster_count(self.n)

    def component_count(self) -> pd.Series:
        """For `MixtureOfFinite`: P(components = k | data), empty components included."""
        if not isinstance(self.model.prior, MixtureOfFinite):
            raise InputError("only MixtureOfFinite has an unknown number of components; see cluster_count()")
        return self.model.prior.component_count(self.n, self.cluster_count())

    @property
    def truncation_binds(self) -> bool:
        """Whether over 1% of draws fill (blocked) or pass (CRP) the truncation, or 15% use its last stick."""
        truncation, counts = self.model.prior.n_components, self.draws["n_clusters"]
        if not self.model.prior.is_ordered or truncation is None:
            return False
        if not self._engine.is_truncated:
            return bool(np.mean(counts > truncation) > 0.01)
        on_last_stick = self.partitions.max(axis=-1) == truncation - 1
        return bool(np.mean(counts == truncation) > 0.01 or on_last_stick.mean() > 0.15)
