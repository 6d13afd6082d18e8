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
from bayesmix.inference.chains.run import BUDGET, Run
from bayesmix.inference.labels import given_starts
from bayesmix.inference.partitions import distances
from bayesmix.model.general.family import Program
from bayesmix.model.mixture import Mixture
from bayesmix.results.posterior import Posterior
from bayesmix.results.sampled import run_on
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
    """Sample the posterior of a mixture.

    Parameters
    ----------
    model : Mixture or callable
        The model, or a NumPyro program that declares one.
    data : Dataset, array, sparse matrix, DataFrame or list of strings
        For a program with covariates, also a tuple or a dictionary of its arguments.
    chains, warmup, draws : int
        The chains, and the sweeps of each. Without `draws`, sampling goes on until it has converged
        or has spent its `budget`, of which 1 is about a minute of one core for each chain.
    method : {"auto", "collapsed", "blocked", "general"}
        "auto" takes the collapsed sampler wherever it fits the model, and the general sampler for a
        program that is not conjugate.
    init : array of shape (rows,) or (chains, rows), optional
        Labels to start from. Unset, the chains start far apart.
    split_merge : bool
        Whether the collapsed and general samplers also move many rows at once.
    threads : int, optional
    client : distributed.Client, optional
        Where the chains run. Neither changes the draws.
    checkpoint : path, optional
        A file that the run is saved to as it goes. The same call resumes from it.

    Returns
    -------
    Posterior

    Examples
    --------
    >>> post = bm.sample(bm.Mixture(bm.Poisson(), bm.MixtureOfFinite()), [0, 1, 0, 2, 1, 40, 37, 44], seed=0)
    >>> int(post.cluster_count().idxmax())
    2
    """
    chains, warmup, draws = checked_lengths(chains, warmup, draws)
    budget, split_merge = BUDGET * checks.positive("budget", budget), checks.flag("split_merge", split_merge)
    model, rows = model_and_rows(model, data, is_general=method == "general")
    model, changed = engines.with_a_prior_for(method, model, rows)
    method, model = engines.choose_method(model, method, rows), model.resolve(rows.pilot)
    given = None if init is None else given_starts(init, chains, len(rows))
    asked = [model, rows.data, chains, warmup, draws, seed, method, given, split_merge, budget]
    request, posterior = resumable(checkpoint, asked)
    kind = engines.ENGINES[method]
    if posterior is not None:
        if isinstance(model.family, Program):  # the checkpoint holds no code
            posterior.model = model
        return run_on(posterior, kind(posterior.model, rows, split_merge), progress, client, checkpoint)
    chosen_seed = checked_seed(seed)
    is_dispersed = given is None or distances(np.array(given), given[0]).max() >= _APART

    def fit(fitted: Mixture, remarks: list[str]) -> Posterior:
        engine = kind(fitted, rows, split_merge)
        positions = engines.start_chains(engine, fitted, given, generators(chosen_seed, chains + 1)[1:])
        posterior = Posterior(
            model=fitted,
            data=rows.data,
            n=len(rows),
            seed=chosen_seed,
            remarks=changed + remarks,
            method=method,
            split_merge=split_merge,
            request=request,
            run=Run.of(positions, warmup, draws, budget=budget, dispersed=is_dispersed),
        )
        return run_on(posterior, engine, progress, client, checkpoint)

    if not kind.is_truncated:
        return fit(model, [])
    sticks = max((len(set(labels.tolist())) for labels in given or []), default=0)
    return engines.with_enough_sticks(model, rows, chosen_seed, sticks, fit)
