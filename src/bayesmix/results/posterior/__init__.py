"""The result of `sample`."""

import pandas as pd

from bayesmix.data.dataset import Dataset as Dataset
from bayesmix.inference.chains import diagnostics as diagnostics
from bayesmix.inference.chains.chain import Sampler as Sampler
from bayesmix.inference.chains.verdict import Verdict as Verdict
from bayesmix.inference.engine import Engine as Engine
from bayesmix.inference.engines import ENGINES as ENGINES
from bayesmix.inference.partitions import LOSSES as LOSSES
from bayesmix.inference.partitions import distances as distances
from bayesmix.inference.partitions import matching as matching
from bayesmix.inference.passes import Passes as Passes
from bayesmix.inference.prediction import ComponentDraws as ComponentDraws
from bayesmix.inference.prediction import Draw as Draw
from bayesmix.inference.prediction import Predictor as Predictor
from bayesmix.inference.prediction import for_each as for_each
from bayesmix.inference.prediction import over_stretches as over_stretches
from bayesmix.inference.shards import LocalRows as LocalRows
from bayesmix.priors.hyperprior import is_learned as is_learned
from bayesmix.priors.mixture_of_finite import MixtureOfFinite
from bayesmix.results import arviz_adapter as arviz_adapter
from bayesmix.results import model_checks as model_checks
from bayesmix.results.base import MixtureResult as MixtureResult
from bayesmix.results.base import agreement
from bayesmix.results.base import on_own_threads as on_own_threads
from bayesmix.results.base import ranked as ranked
from bayesmix.results.partition_search import least_expected_loss as least_expected_loss
from bayesmix.results.posterior.counts import ClusterCounts
from bayesmix.results.posterior.parameters import ParameterSummaries
from bayesmix.results.posterior.predictions import Predictions
from bayesmix.results.sampled import Sampled as Sampled
from bayesmix.results.summary import Summary
from bayesmix.support import checks as checks
from bayesmix.support.arrays import Array as Array
from bayesmix.support.arrays import map_arrays as map_arrays
from bayesmix.support.arrays import spread_out as spread_out
from bayesmix.support.checks import InputError as InputError


class Posterior(ClusterCounts, ParameterSummaries, Predictions):
    """Draws of a mixture's partition. No summary depends on how a draw numbers its clusters."""

    @property
    def notes(self) -> list[str]:
        """What a reader of this posterior should know."""
        notes = [self.verdict.sentence, *self._model_notes()]
        truncation = self.model.prior.n_components
        if self.model.prior.is_ordered and not self._engine.is_truncated:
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
        tables |= self._cluster_tables(clusters)
        return Summary(f"Posterior by {self._engine.title}", facts, self.notes, tables)
