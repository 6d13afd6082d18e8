"""`sample`."""

import os
from typing import Any

import numpy as np

from bayesmix.fitting.arguments import (
    checked_lengths,
    checked_seed,
    generators,
    keeps_to_threads,
    model_and_rows,
    resumable,
)
from bayesmix.inference import engines
from bayesmix.inference.chains.driver import BUDGET, Run
from bayesmix.inference.partitions import distances
from bayesmix.results.posterior import Posterior
from bayesmix.support import checks

_APART = 0.5  # bits of variation of information between starts that count as dispersed


@keeps_to_threads
def sample(
    model: Any,
    data: Any,
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int | None = None,
    method: str = "auto",
    init: Any = None,
    split_merge: bool = True,
    budget: float = 1.0,
    threads: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of a `Mixture`, or of a NumPyro program that declares one.

    warmup, draws: sweeps of each chain; exact if stated. Without `draws`, sampling goes on until it
        has converged or has spent `budget` (1 is about a minute of one core for each chain).
    method: "collapsed" (the CRP), "blocked", or "auto" for the best that fits the model.
    init: a label vector, or one a chain. Unset, the chains start far apart.
    split_merge: whether the collapsed sampler also moves many rows at once.
    threads, client: where chains run; a `distributed.Client` takes the place of threads. Neither
        changes the draws.
    checkpoint: a file that the run is saved to as it goes. The same call resumes from it.
    """
    chains, warmup, draws = checked_lengths(chains, warmup, draws)
    budget, split_merge = BUDGET * checks.positive("budget", budget), checks.flag("split_merge", split_merge)
    model, rows = model_and_rows(model, data)
    method, model = engines.choose_method(model, method, rows), model.resolve(rows.pilot)
    given = None if init is None else engines.given_starts(init, chains, len(rows))
    asked = [model, rows.data, chains, warmup, draws, seed, method, given, split_merge, budget]
    request, posterior = resumable(checkpoint, asked)
    if posterior is not None:
        sampler = engines.make_sampler(posterior.model, rows, method, split_merge)
        posterior._advance(sampler, threads, progress, client, checkpoint)
        return posterior
    seed = checked_seed(seed)
    sticks = max((len(set(labels.tolist())) for labels in given or []), default=0)
    while True:
        sizing_rng, *rngs = generators(seed, chains + 1)
        fitted, remarks = (
            engines.with_truncation(model, rows, sizing_rng, sticks) if method == "blocked" else (model, [])
        )
        sampler = engines.make_sampler(fitted, rows, method, split_merge)
        most = fitted.prior.n_components or 0 if method == "blocked" else fitted.prior.most_clusters
        positions = engines.start_chains(sampler, fitted, len(rows), most, given, rngs)
        is_dispersed = given is None or distances(np.array(given), given[0]).max() >= _APART
        posterior = Posterior(
            model=fitted,
            data=rows.data,
            n=len(rows),
            seed=seed,
            remarks=remarks,
            method=method,
            split_merge=split_merge,
            request=request,
            run=Run.of(positions, warmup, draws, budget=budget, dispersed=is_dispersed),
        )
        posterior._advance(sampler, threads, progress, client, checkpoint)
        if not (remarks and posterior.truncation_binds) or posterior.interrupted:
            return posterior
        sticks = 2 * int(most)  # the truncation was ours to choose, and it was too small
