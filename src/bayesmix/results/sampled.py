"""What the results of all samplers have in common: draws, a verdict, and a way to go on."""

import dataclasses
import functools
import os
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.inference.chains.chain import Sampler
from bayesmix.inference.chains.driver import drive
from bayesmix.inference.chains.run import Run
from bayesmix.inference.chains.verdict import Verdict
from bayesmix.results import arviz_adapter
from bayesmix.results.base import Result
from bayesmix.support.arrays import Array
from bayesmix.support.checks import whole
from bayesmix.support.threads import limited_to


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Sampled(Result):
    run: Run
    request: str = ""  # a fingerprint of the call, by which a checkpoint knows its own

    def _sampler(self) -> Sampler:
        raise NotImplementedError

    @property
    def interrupted(self) -> bool:
        """Whether the run was stopped before its end. `extend()` finishes it."""
        return not self.run.is_finished

    @property
    def draws(self) -> dict[str, Array]:
        """Chains x draws of each traced quantity."""
        return self.run.traces()

    @property
    def verdict(self) -> Verdict:
        """What the draws can be trusted for: `converged`, `k_is_reportable`, `outlook` and `sentences`."""
        return self.run.verdict()

    @property
    def converged(self) -> bool:
        """Whether every R-hat and effective sample size passes its threshold."""
        return self.verdict.converged

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The mean, standard deviation, R-hat and bulk effective sample size of each traced quantity."""
        return self.verdict.table

    def extend(
        self, draws: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> Self:
        """Add `draws` to every chain, in place, exactly as this run would have made them had it gone on.

        Without `draws`, finish an interrupted run, or go on until converged with another budget.
        """
        with limited_to(self.threads if threads is None else threads):
            sampler = self._sampler()
            self.run.lengthen(None if draws is None else whole("draws", draws))
            return run_on(self, sampler, progress)

    def _run_fact(self) -> str:
        run = self.run
        kept = f"{len(run.chains)} chains x {run.drawn - run.discarded:,} draws"
        return f"{kept} after {run.warmup + run.discarded:,} of warm-up{', interrupted' * self.interrupted}"

    def _arviz_groups(self, at: Array | None = None) -> dict[str, Any]:
        if not self.run.has_draws:
            return {}
        draws = self.draws
        at = np.arange(draws["lp"].shape[1]) if at is None else at
        draws = arviz_adapter.with_ties({name: values[:, at] for name, values in draws.items()})
        attributes = {
            "converged": int(self.converged),
            "verdict": self.verdict.sentence,
            "seed": str(self.seed),
        }
        if "n_clusters" in draws:
            attributes["k_is_reportable"] = int(self.verdict.k_is_reportable)
        statistics = arviz_adapter.group({"lp": draws.pop("lp")}, at, attributes)
        return {"posterior": arviz_adapter.group(draws, at, attributes), "sample_stats": statistics}


def run_on[Drawn: Sampled](
    result: Drawn,
    sampler: Sampler,
    progress: bool | None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Drawn:
    """Have the driver advance a result's run, and drop what the result had worked out from fewer draws."""

    def save(seconds: float) -> None:
        dataclasses.replace(result, seconds=result.seconds + seconds).save(checkpoint or "", overwrite=True)

    try:
        result.seconds += drive(sampler, result.run, progress, client, None if checkpoint is None else save)
    finally:
        for name in list(vars(result)):
            if isinstance(getattr(type(result), name, None), functools.cached_property):
                del vars(result)[name]
    return result
