"""Which engine fits which model, and how each is started."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.inference.blocked import BlockedSampler
from bayesmix.inference.chains.chain import Position, Sampler
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.shards import LocalRows, Shards
from bayesmix.model.mixture import Mixture
from bayesmix.priors.base import MOST_COMPONENTS, check_components
from bayesmix.priors.hyperprior import quantile
from bayesmix.priors.sticks import sticks_for
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError, one_of

_PILOT_SWEEPS = 40


def choose_method(model: Mixture, method: str, rows: LocalRows) -> str:
    """The sampler that `method` means for this model, or a refusal."""
    one_of("method", method, ("auto", "collapsed", "blocked", "auxiliary"))
    is_sharded, family = isinstance(rows, Shards), type(model.family).__name__
    if not model.family.is_conjugate:
        if method in ("collapsed", "blocked") or is_sharded:
            raise InputError(
                f"{family} is not conjugate, so it needs method='auto' (Neal's algorithm 8) "
                "and rows that are not sharded"
            )
        if model.prior.refusal("collapsed") and not model.prior.refusal("blocked"):
            raise InputError(
                f"{family} can be sampled only with weights that are learned, under a symmetric prior"
            )
        method = "auxiliary"
    elif method == "auxiliary":
        raise InputError(
            f"{family} is conjugate, so it needs no auxiliary parameters; use method='collapsed'"
        )
    elif method == "auto":
        method = "blocked" if is_sharded or model.prior.refusal("collapsed") else "collapsed"
    if is_sharded and method != "blocked":
        raise InputError(
            "the collapsed sampler needs all rows in one process; use method='blocked' on shards"
        )
    if method != "blocked":
        model.prior.check_for_rows(len(rows))
    model.family.check_for_sampling(rows.pilot.width)
    refuse_if_unfit(model, "blocked" if method == "blocked" else "collapsed")
    return method


def refuse_if_unfit(model: Mixture, engine: str) -> None:
    if refusal := model.prior.refusal(engine):
        raise InputError(refusal)


def make_sampler(model: Mixture, rows: LocalRows, method: str, split_merge: bool) -> Sampler:
    if method != "blocked":
        return CollapsedSampler(model, rows.data, None if split_merge else (0.0, 0.0))
    return BlockedSampler(model, rows)


def _most_starting_clusters(n: int) -> int:
    return min(n, max(n // 4, 10), 500)


def with_truncation(
    model: Mixture, rows: LocalRows, rng: np.random.Generator, least: int
) -> tuple[Mixture, list[str]]:
    """Size an unset truncation from a short CRP run. Returns the model, and a remark if it did."""
    if model.prior.n_components is not None:
        check_components(model.prior.n_components, len(rows))
        return model, []
    check_components(sticks_for(model.prior, len(rows), 0), len(rows))
    data = model.family.check(rows.pilot)
    many = rng.integers(_most_starting_clusters(len(data)), size=len(data))  # errs on the side of too many
    found = len(np.unique(CollapsedSampler(model, data).labels_after(_PILOT_SWEEPS, many, rng)))
    truncation = sticks_for(model.prior, len(rows), max(found, least))
    remark = f"The truncation was set to {truncation}, from a short CRP run that held {found} clusters."
    return model.replace(prior=model.prior.replace(truncation=truncation)), [remark]


def checked_labels(init: Any, n: int) -> Array:
    """Users' labels as numbers from 0. Those that already are keep their values."""
    labels = np.asarray(init)
    if labels.shape != (n,):
        raise InputError(f"init must have one label for each of the {n:,} rows, not shape {labels.shape}")
    codes, names = pd.factorize(labels, sort=True)
    if codes.min() < 0 or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise InputError("init's labels must be whole numbers or names, with none missing")
    is_numbered = labels.dtype.kind in "iuf" and names[0] >= 0 and names[-1] < MOST_COMPONENTS
    return labels.astype(np.int64) if is_numbered else codes


def within(labels: Array, most: float) -> Array:
    """Labels below `most`, renumbered only if they have to be."""
    labels = (
        labels
        if labels.max() < min(most, 2 * len(labels) + 100_000)
        else np.unique(labels, return_inverse=True)[1]
    )
    if labels.max() >= most:
        raise InputError(f"init has {labels.max() + 1} clusters, but the prior allows {most}")
    return labels


def given_starts(init: Any, chains: int, n: int) -> list[Array]:
    """`init`, one label vector or one a chain, as one a chain."""
    if isinstance(init, list | tuple) and len(init) and np.ndim(init[0]):
        vectors = list(init)
    else:
        vectors = list(np.asarray(init)) if np.ndim(init) == 2 else [init] * chains
    if len(vectors) != chains:
        raise InputError(f"init has {len(vectors)} label vectors, but there are {chains} chains")
    return [checked_labels(each, n) for each in vectors]


def start_chains(
    sampler: Sampler,
    model: Mixture,
    n: int,
    most: float,
    given: list[Array] | None,
    rngs: list[np.random.Generator],
) -> list[Position]:
    """Unless labels are given, the chains' starts are spread from many random clusters down to one.

    Explicit parameters fit a small cluster too well for its rows to leave, so they start from fewer.
    """
    crowded = min(_most_starting_clusters(n), most, math.inf if model.family.is_conjugate else 30)
    counts = np.geomspace(crowded, 1, len(rngs)).round().astype(int)
    starts = given or [
        sampler.scatter(count, rng) if isinstance(sampler, BlockedSampler) else rng.integers(count, size=n)
        for rng, count in zip(rngs, counts, strict=True)
    ]
    alphas = [quantile(model.prior.hyperparameter(), 0.1 + 0.8 * rng.random()) for rng in rngs]
    return list(map(sampler.start, (within(labels, most) for labels in starts), alphas, rngs))
