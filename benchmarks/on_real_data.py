"""Convergence and quality on the public data sets."""

import itertools
import os

import numpy as np
from common import DATA, corpus, crp_demonstration, duration, timed

import bayesmix as bm
from bayesmix.inference.chains import diagnostics
from bayesmix.results.base import agreement

BUDGET = float(os.environ.get("BAYESMIX_BUDGET", 1))
CORPORA = "Tweet GoogleNews_T GoogleNews_TS SearchSnippets BBC 20NG Twins noise"


def _of_k(seconds, post):
    counts = post.draws["n_clusters"]
    ess = diagnostics.bulk_ess(counts)
    means = ", ".join(f"{mean:.1f}" for mean in counts.mean(axis=1))
    return (
        duration(seconds),
        f"mean K {means}; R-hat {diagnostics.r_hat(counts):.2f}, "
        f"ESS {ess:,.0f} ({ess / seconds:,.2f} a second)",
    )


def _data(name):
    if name == "noise":
        return bm.Dataset(np.random.default_rng(0).random((1000, 20)))
    return bm.read(DATA / "microbiome/Twins.csv", transpose=True) if name == "Twins" else corpus(name)


def _verdict(post):
    table, counts = post.diagnostics, post.draws["n_clusters"]
    text = f"mean K {counts.mean():.2f} ± {diagnostics.mean_error(counts, post.run.most_ess):.2f}; "
    text += f"R-hat {table.r_hat['n_clusters']:.2f}, ESS {table.ess_bulk['n_clusters']:,.0f}; "
    if post.converged:
        return text + "converged"
    disputed = post.disputed_clusters()
    text += "P(K) reportable" if post.verdict.k_is_reportable else "P(K) not reportable"
    return text + f", {len(disputed)} clusters with {disputed['size'].sum():,} rows disputed"


def _largest_gap(one, error, other, other_error):
    """Between two estimates of P(K), in standard errors of their difference."""
    variance = (error**2).add(other_error**2, fill_value=0)
    return (one.sub(other, fill_value=0).abs() / np.sqrt(variance + 1e-12)).max()


def convergence():
    """Default runs, and their agreement with the classes."""
    for name in os.environ.get("BAYESMIX_CORPORA", CORPORA).split():
        data, reportable = _data(name), []
        for seed in map(int, os.environ.get("BAYESMIX_SEEDS", "0").split()):
            seconds, post = timed(bm.sample, bm.default_model(data), data, seed=seed, budget=BUDGET)
            scores = "".join(f"; {key} {x:.3f}" for key, x in agreement(data.labels, post.labels).items())
            yield f"{name}, seed {seed}", duration(seconds), _verdict(post) + scores
            reportable += [(post.cluster_count(), post.cluster_count_error())] * post.verdict.k_is_reportable
        if len(reportable) > 1:
            gap = max(_largest_gap(*one, *other) for one, other in itertools.combinations(reportable, 2))
            yield (
                f"{name}, {len(reportable)} reportable seeds",
                "",
                f"P(K) differs by at most {gap:.1f} errors",
            )


def vector():
    data = corpus("BBC")
    varied = 0.1 * np.random.default_rng(0).uniform(0.9, 1.1, data.width)
    options = {"chains": 1, "warmup": 0, "split_merge": False, "seed": 0}
    options["init"] = np.unique(data.labels, return_inverse=True)[1] * 4 + np.arange(len(data)) % 4
    times = []
    for concentration in (0.1, varied):
        model = bm.Mixture(bm.Multinomial(concentration), bm.Finite(20))
        times.append(min(timed(bm.sample, model, data, draws=300, **options)[0] for _ in range(3)))
    yield (
        "BBC, 300 sweeps with a concentration for each word",
        duration(times[1]),
        f"{times[1] / times[0]:.2f}x the time with a number",
    )


def galaxy():
    model = bm.Mixture(bm.Gaussian(mean=20, mean_precision=0.01, dof=4, scale=2))
    data = bm.read(DATA / "continuous/galaxy.csv")
    bm.sample(model, data, draws=5)
    yield (
        "Galaxy, one chain of 200,000 draws",
        *_of_k(*timed(bm.sample, model, data, chains=1, draws=200_000, seed=0)),
    )


def demonstration():
    model, data = bm.Mixture(bm.Multinomial(1.0)), crp_demonstration()
    bm.sample(model, data, draws=5)
    yield (
        "The CRP demonstration, one chain of 200,000 draws",
        *_of_k(*timed(bm.sample, model, data, chains=1, draws=200_000, seed=0)),
    )


def default_compare():
    n = 20_000
    for name, spread in (("apart", 8), ("that overlap", 3)):
        rng = np.random.default_rng(0)
        points = spread * rng.normal(size=(5, 4))[rng.integers(5, size=n)] + rng.normal(size=(n, 4))
        bm.compare(points[:200], seed=0)
        seconds, result = timed(bm.compare, points, seed=0)
        chosen = result.table.query("chosen")
        outcome = f"K = {chosen.modal_clusters.tolist()}; {chosen.converged.sum()} of {len(chosen)} converged"
        yield f"`compare` on {n:,} x 4, in five groups {name}", duration(seconds), outcome


HEADER = ("job", "time", "outcome")
JOBS = (convergence, vector, galaxy, demonstration, default_compare)
