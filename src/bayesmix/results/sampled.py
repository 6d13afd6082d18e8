"""What the results of all samplers have in common: draws, a verdict, and a way to go on."""

import dataclasses
import functools
import os
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.inference.chains.chain import Sampler
from bayesmix.inference.chains.driver import Run, drive
from bayesmix.inference.chains.verdict import Verdict
from bayesmix.results import arviz_adapter
from bayesmix.results.base import Result
from bayesmix.support import progress as progress_bars
from bayesmix.support.arrays import Array
from bayesmix.support.checks import ConvergenceWarning, whole
from bayesmix.support.compiler.jit import clock
from bayesmix.support.files import warning_if_unwritten
from bayesmix.support.threads import limited_to

CHECKPOINT_SECONDS = 20.0


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Sampled(Result):
    run: Run
    request: str = ""  # a fingerprint of the call, by which a checkpoint knows its own

    def _sampler(self) -> Sampler:
        raise NotImplementedError

    def _traced(self) -> list[str]:
        """The quantities that the verdict rests on."""
        raise NotImplementedError

    def _judge(self) -> Verdict:
        raise NotImplementedError

    @property
    def interrupted(self) -> bool:
        return not self.run.is_finished

    @property
    def draws(self) -> dict[str, Array]:
        """Chains x draws of each traced quantity."""
        traces = self.run.traces()
        return {name: traces[name].astype(int if name == "n_clusters" else float) for name in self._traced()}

    @functools.cached_property
    def verdict(self) -> Verdict:
        return self._judge()

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def diagnostics(self) -> pd.DataFrame:
        return self.verdict.table

    def extend(
        self, draws: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> Self:
        """Add `draws` to every chain, in place, exactly as a longer run would have made them.

        Without `draws`, finish an interrupted run, or go on until converged with another budget.
        """
        run, sampler = self.run, self._sampler()
        threads = self.threads if threads is None else whole("threads", threads)
        if draws is not None:
            run.check_room(run.drawn + whole("draws", draws))
            run.draws, run.is_draws_stated = run.drawn + draws, True
        elif run.is_finished:
            run.is_draws_stated = False
            run.budget = 2 * max(run.budget, *(each.work for each in run.chains))
        run.is_finished = False
        self._advance(sampler, threads, progress)
        return self

    def _advance(
        self,
        sampler: Sampler,
        threads: int | None,
        progress: bool | None,
        client: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        run, saved = self.run, clock()
        run.check_room(run.draws)
        began = saved - self.seconds

        def save_if_due(seconds: float = CHECKPOINT_SECONDS) -> None:
            nonlocal saved
            self.seconds = clock() - began
            if checkpoint is not None and clock() - saved >= seconds:
                with warning_if_unwritten("the run goes on without it"):
                    self.save(checkpoint, overwrite=True)
                saved = clock()

        def is_converged() -> bool:
            self._forget()
            return self.converged

        try:
            with progress_bars.reporting("sweeps", progress) as report, limited_to(threads):
                drive(sampler, run, is_converged, report, client, save_if_due)
        except KeyboardInterrupt:
            if run.drawn <= run.discarded:
                raise
            warnings.warn(
                f"interrupted; the {run.drawn:,} draws a chain so far are kept", ConvergenceWarning, 4
            )
        finally:
            save_if_due(0.0)
        if self.__dict__.get("_judged_at") != (run.discarded, run.drawn):
            self._forget()
        if not self.converged:
            warnings.warn(f"{self.verdict.sentence} extend() samples on.", ConvergenceWarning, 4)

    def _forget(self) -> None:
        """Drop what was worked out from fewer draws."""
        for name in list(self.__dict__):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del self.__dict__[name]
        self._judged_at = self.run.discarded, self.run.drawn

    def _run_fact(self) -> str:
        run = self.run
        kept = f"{len(run.chains)} chains x {run.drawn - run.discarded:,} draws"
        return f"{kept} after {run.warmup + run.discarded:,} of warm-up{', interrupted' * self.interrupted}"

    def _arviz_groups(self, at: Array = None) -> dict[str, Any]:
        if self.run.drawn <= self.run.discarded:
            return {}
        draws = self.draws
        at = np.arange(draws["lp"].shape[1]) if at is None else at
        draws = arviz_adapter.with_ties({name: values[:, at] for name, values in draws.items()})
        attributes = {
            "converged": int(self.converged),
            "verdict": self.verdict.sentence,
            "seed": str(self.seed),
        }
        statistics = arviz_adapter.group({"lp": draws.pop("lp")}, at, attributes)
        return {"posterior": arviz_adapter.group(draws, at, attributes), "sample_stats": statistics}
