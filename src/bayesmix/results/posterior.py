"""The result of `sample`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.dataset import Dataset
from bayesmix.inference.chains import diagnostics
from bayesmix.inference.chains.chain import Sampler
from bayesmix.inference.chains.verdict import Verdict
from bayesmix.inference.engines import make_sampler
from bayesmix.inference.partitions import LOSSES, distances
from bayesmix.inference.shards import LocalRows
from bayesmix.model.encoded import Encoded
from bayesmix.priors.hyperprior import is_learned
from bayesmix.priors.mixture_of_finite import MixtureOfFinite
from bayesmix.results import arviz_adapter, model_checks
from bayesmix.results.base import MixtureResult, agreement, on_own_threads
from bayesmix.results.partition_search import least_expected_loss
from bayesmix.results.predictive import ComponentDraws, Draw, Predictor, for_each, matching
from bayesmix.results.sampled import Sampled
from bayesmix.results.summary import Summary
from bayesmix.support import checks
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.checks import InputError

_METHOD_NAMES = {
    "collapsed": "collapsed Gibbs",
    "blocked": "blocked Gibbs",
    "auxiliary": "Neal's algorithm 8",
}


class CredibleBall(NamedTuple):
    """The partitions within `radius` of the summary hold the stated probability (Wade & Ghahramani 2018).

    Among the draws inside it: the farthest, and the farthest of those with fewest and with most clusters.
    """

    radius: float
    farthest: Array
    coarsest: Array
    finest: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Posterior(Sampled, MixtureResult):
    """Draws of a mixture's partition. No summary here depends on how a draw numbers its clusters."""

    method: str
    split_merge: bool

    def _sampler(self) -> Sampler:
        return make_sampler(self.model, LocalRows(self._whole_data()), self.method, self.split_merge)

    def _traced(self) -> list[str]:
        priors = {
            "alpha": self.model.prior.hyperparameter(),
            "concentration": self.model.family.hyperparameter(),
        }
        return ["n_clusters", "lp", "entropy", *(name for name, prior in priors.items() if is_learned(prior))]

    def _judge(self) -> Verdict:
        return self.run.verdict(self._traced(), self.partitions)

    # The number of clusters.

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
        series.attrs["converged"] = self.converged
        return series

    def cluster_count_error(self, min_size: int = 1) -> pd.Series:
        """The Monte Carlo standard error of each probability of `cluster_count`."""
        counts = self._counts(min_size)
        errors = {k: diagnostics.mean_error(counts == k) for k in np.unique(counts)}
        return pd.Series(errors, name="mc_error").rename_axis("k")

    def cluster_count_interval(self, probability: float = 0.95, min_size: int = 1) -> tuple[int, int]:
        """The equal-tailed credible interval of K, ends included."""
        low, high = np.quantile(self._counts(min_size), _tails(probability), method="inverted_cdf")
        return int(low), int(high)

    def prior_cluster_count(self) -> pd.Series:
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
        if self.method != "blocked":
            return bool(np.mean(counts > truncation) > 0.01)
        on_last_stick = self.partitions.max(axis=-1) == truncation - 1
        return bool(np.mean(counts == truncation) > 0.01 or on_last_stick.mean() > 0.15)

    # The partition.

    @functools.cached_property
    def partitions(self) -> Array:
        """Chains x stored draws x rows: the labels of evenly spaced draws."""
        return self.run.partitions()

    @property
    def _pooled(self) -> Array:
        return self.partitions.reshape(-1, self.n)

    @functools.cached_property
    def labels(self) -> Array:
        """The partition of least expected variation of information; the largest cluster is 0."""
        return self.partition("vi")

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

    # Parameters, aligned to the summary partition.

    def _some_draws(self, most: int) -> list[Draw]:
        traces, stored = self.run.traces(), self.run.stored_numbers()
        alphas, concentrations = (traces[name][:, stored].ravel() for name in ("alpha", "concentration"))
        return [
            Draw(self._pooled[at], alphas[at], concentrations[at]) for at in spread_out(len(alphas), most)
        ]

    def _affordable_draws(self, operations: float) -> list[Draw]:
        """As many as a budget allows, between 40 and 1,000."""
        k = self.draws["n_clusters"].mean()
        operations /= 1 if self.model.family.is_conjugate else 1 + self.data.counts.nnz / 1000
        return self._some_draws(int(np.clip(operations / (1e5 + k * (self.n + self.data.width)), 40, 1000)))

    def clusters(self, probability: float = 0.95) -> pd.DataFrame:
        """Each cluster's size in `labels`, and its weight with a credible interval."""
        rng, k, weights = np.random.default_rng(0), int(self.labels.max()) + 1, []
        prior = self.model.prior
        for draw in self._affordable_draws(2e8):
            sizes, owners = np.bincount(draw.labels), matching(draw.labels, self.labels)
            masses = prior.draw_masses(sizes, rng)
            weights.append(np.bincount(owners, masses, k) / masses.sum())
        low, high = np.quantile(weights, _tails(probability), axis=0)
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
        learned = self.draws.get("concentration")
        family = self.model.family_at(None if learned is None else float(learned.mean()))
        labels = self._of_held_rows(self.labels)
        return family.components(
            Encoded(family, self.data).fit(labels, int(self.labels.max()) + 1), self.data.width
        )

    def _salience(self) -> Array:
        return self.model.family.salience(self.components)

    @on_own_threads
    def parameters(self, probability: float = 0.95, features: int = 20) -> pd.DataFrame:
        """Posterior means and credible intervals, for up to `features` leading features of each cluster."""
        k, family = int(self.labels.max()) + 1, self.model.family
        leading = np.sort(self._ranked(checks.whole("features", features))[0], axis=1)
        source, names = ComponentDraws(self.model, self._whole_data()), list(family.named(self.components))

        def values_in(draw: Draw, rng: np.random.Generator) -> Array:
            labels = matching(draw.labels, self.labels)[draw.labels]
            named = family.named(source.given(draw._replace(labels=labels), k, rng))
            values = np.stack([np.take_along_axis(each, leading, 1) for each in named.values()], axis=1)
            return np.where(np.bincount(labels, minlength=k)[:, None, None] > 0, values, np.nan).ravel()

        drawn = for_each(values_in, self._affordable_draws(5e7))
        cluster, name, rank = np.indices((k, len(names), leading.shape[1])).reshape(3, -1)
        keys = [cluster, np.array(names)[name], self.data.columns[leading[cluster, rank]]]
        table = pd.DataFrame(
            drawn, columns=pd.MultiIndex.from_arrays(keys, names=["cluster", "parameter", "feature"])
        )
        low, high = _tails(probability)
        return pd.DataFrame(
            {"mean": table.mean(), "lower": table.quantile(low), "upper": table.quantile(high)}
        )

    # New rows.

    def _predictor(self, new: Dataset | None, draws: list[Draw] | None = None) -> Predictor:
        draws = draws or self._affordable_draws(1e8)
        return Predictor(self.model, self._whole_data(), new, self.method == "blocked", draws)

    @on_own_threads
    def log_predictive_draws(self, data: Any) -> Array:
        """Draws x new rows: the log predictive density given each of some evenly spaced draws."""
        return self._predictor(self._new(data)).log_densities()

    @on_own_threads
    def log_predictive(self, data: Any) -> Array:
        """log p(new row | data) for each new row, a new cluster included."""
        return self._predictor(self._new(data)).log_mean_densities()

    @on_own_threads
    def predict_proba(self, data: Any) -> Array:
        """New rows x clusters of `labels`, given that the row joins a cluster that exists."""
        return self._predictor(self.model.family.informative(self._new(data), self.data)).chances(self.labels)

    # Model checks.

    @on_own_threads
    def replicate(self, draws: int = 20) -> list[Dataset]:
        """Posterior predictive data sets, in which each row keeps its length and a draw's label."""
        chosen = self._some_draws(checks.whole("draws", draws))
        return model_checks.replicates(self.model, self._whole_data(), chosen, lambda copy, _: copy)

    @on_own_threads
    def check_dispersion(self) -> pd.Series:
        """Whether rows scatter about their clusters more than the model's own replicates do."""
        return model_checks.dispersion(self.model, self._whole_data(), self._affordable_draws(2e7)[:200])

    @on_own_threads
    def to_arviz(self, log_likelihood: bool = False, posterior_predictive: bool = False) -> Any:
        """The installed ArviZ's own container.

        log_likelihood: adds log p(row | the other rows and their labels), for `loo` and `compare`.
        posterior_predictive: adds replicated rows, and the observed ones.
        With either, all groups are thinned to stored draws, at most 500 a chain.
        """
        if not (log_likelihood or posterior_predictive):
            return arviz_adapter.container(self._arviz_groups())
        chains, stored, n = self.partitions.shape
        cells = n * self.data.width if posterior_predictive else n
        at = spread_out(stored, int(np.clip(5e7 / cells / chains, 10, 500)))
        checks.fits_in_memory(
            24.0 * cells * chains * len(at), "these groups", "use replicate() or log_predictive()"
        )
        every, data = self._some_draws(chains * stored), self._whole_data()
        draws = [every[chain * stored + each] for chain in range(chains) for each in at]
        numbers = self.run.stored_numbers()[at]
        groups = self._arviz_groups(numbers)
        if log_likelihood:
            groups |= model_checks.pointwise_group(self._predictor(None, draws), data, numbers)
        if posterior_predictive:
            groups |= model_checks.replicate_groups(self.model, data, draws, numbers)
        return arviz_adapter.container(groups)

    @property
    def notes(self) -> list[str]:
        """What a reader of this posterior should know."""
        notes = [self.verdict.sentence, *self._model_notes()]
        truncation = self.model.prior.n_components
        if self.model.prior.is_ordered and self.method != "blocked":
            unused = f", so the stated truncation of {truncation} was not used" if truncation else ""
            notes.append(f"The CRP sampled the untruncated process{unused}.")
        most = self.draws["n_clusters"].max()
        if self.labels.max() >= most:
            notes.append(
                "The summary partition has more clusters than any draw: it sets uncertain rows apart."
            )
        if self.truncation_binds:
            notes.append(
                f"The truncation binds: {truncation} is too small for a posterior that reaches K = "
                f"{most}. Raise it."
            )
        return notes

    def summary(self) -> Summary:
        counts, clusters = self.cluster_count(), self.clusters()
        facts = {
            "model": repr(self.model),
            "data": self._data_fact(),
            "run": self._run_fact(),
            "seed": self.seed,
            "converged": self.converged,
            "mean K": float(self.draws["n_clusters"].mean()),
            "modal K": int(counts.idxmax()),
            "95% interval": self.cluster_count_interval(),
            "summary K": len(clusters),
            **agreement(self.data.labels, self.labels),
        }
        tables = {"Posterior of K": pd.concat([counts, self.cluster_count_error()], axis=1)}
        if isinstance(self.model.prior, MixtureOfFinite):
            tables["Posterior of components"] = self.component_count().loc[lambda p: p >= 5e-4].to_frame()
        tables["Diagnostics"] = self.diagnostics.rename_axis("quantity")
        tables["Clusters"] = clusters.assign(**self._described(self.components))
        return Summary(f"Posterior by {_METHOD_NAMES[self.method]}", facts, self.notes, tables)


def _tails(probability: float) -> list[float]:
    outside = 1 - checks.probability("probability", probability)
    return [outside / 2, 1 - outside / 2]
