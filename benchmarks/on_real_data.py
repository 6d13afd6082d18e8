"""Convergence and quality on the public data sets."""

import os

import numpy as np
from common import DATA, corpus, duration, timed

import bayesmix as bm
from bayesmix.inference.chains import diagnostics
from bayesmix.inference.collapsed import sampler
from bayesmix.results.base import agreement

BUDGET = float(os.environ.get("BAYESMIX_BUDGET", 1))
PLAIN = bm.Mixture(bm.Multinomial(0.1))


def _of_k(seconds, post):
    counts = post.draws["n_clusters"]
    ess = diagnostics.bulk_ess(counts)
    means = ", ".join(f"{mean:.1f}" for mean in counts.mean(axis=1))
    return (
        duration(seconds),
        f"mean K {means}; R-hat {diagnostics.r_hat(counts):.2f}, "
        f"ESS {ess:,.0f} ({ess / seconds:,.2f} a second)",
    )


def mixes():
    default = sampler.SHARES
    for name, sampler.SHARES, draws in (
        ("Gibbs alone", (0.0, 0.0), 10_000),
        ("with split-merge", (default[0], 0.0), 6000),
        ("with group moves", (0.0, default[1]), 3000),
        ("with both (the default)", default, 2500),
    ):
        yield (
            f"Tweet, 4 x {draws:,} draws, {name}",
            *_of_k(*timed(bm.sample, PLAIN, corpus("Tweet"), draws=draws, seed=0)),
        )


def convergence():
    for name in ("Tweet", "GoogleNews_T"):
        seconds, post = timed(bm.sample, PLAIN, corpus(name), seed=0)
        yield f"{name}, default length (converged: {post.converged})", *_of_k(seconds, post)


def starts():
    for name in ("Tweet", "GoogleNews_T"):
        given = [np.random.default_rng(0).integers(k, size=len(corpus(name))) for k in (1, 500)]
        yield (
            f"{name}, from 1 and 500 clusters, 1,000 draws",
            *_of_k(*timed(bm.sample, PLAIN, corpus(name), chains=2, init=given, draws=1000, seed=0)),
        )


def galaxy():
    model = bm.Mixture(bm.Gaussian(mean=20, mean_precision=0.01, dof=4, scale=2))
    data = bm.read(DATA / "continuous/galaxy.csv")
    bm.sample(model, data, draws=5)
    yield (
        "Galaxy, one chain of 200,000 draws",
        *_of_k(*timed(bm.sample, model, data, chains=1, draws=200_000, seed=0)),
    )


def quality():
    names = ("Tweet", "GoogleNews_T", "GoogleNews_TS", "SearchSnippets", "BBC", "20NG", "Twins")
    for name in names:
        data = bm.read(DATA / "microbiome/Twins.csv", transpose=True) if name == "Twins" else corpus(name)
        seconds, post = timed(
            lambda data=data: bm.sample(bm.default_model(data), data, seed=0, budget=BUDGET)
        )
        scores = "".join(f"{key} {value:.3f}, " for key, value in agreement(data.labels, post.labels).items())
        counts = f"mean K {post.draws['n_clusters'].mean():.1f}, summary K {post.labels.max() + 1}"
        yield (
            f"{name}, default model: {post.model.family}",
            duration(seconds),
            f"{scores}{counts}, converged: {post.converged}",
        )


HEADER = ("job", "time", "outcome")
JOBS = (mixes, convergence, starts, galaxy, quality)
