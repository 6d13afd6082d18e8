"""Each job beside its fastest peer."""

import os
import runpy
import tempfile
from pathlib import Path

import numpy as np
from common import (
    DATA,
    HERE,
    against,
    best_of,
    corpus,
    crp_demonstration,
    fresh,
    output,
    peer,
    per_step,
    timed,
)
from scipy.special import logsumexp

import bayesmix as bm
from bayesmix.inference.chains.diagnostics import bulk_ess


def collapsed():
    for name, k in (
        ("Tweet", 300),
        ("GoogleNews_T", 152),
        ("GoogleNews_TS", 152),
        ("GoogleNews_T", 8),
        ("GoogleNews_T", 20),
    ):
        counts, model = corpus(name).values, bm.Mixture(bm.Multinomial(0.1), bm.Finite(k, 0.1))
        start = np.random.default_rng(0).integers(k, size=counts.shape[0])
        ours = best_of(
            3,
            bm.sample,
            model,
            counts,
            chains=1,
            warmup=0,
            draws=20,
            init=start,
            split_merge=False,
            threads=1,
        )
        yield against(
            f"20 collapsed sweeps, {name}, K = {k}",
            ours,
            "tweetopic",
            peer("tweetopic", counts, k),
            "whole call, one thread",
        )


def _scipy_em(counts, components, steps):
    transposed = counts.T.tocsr()
    weights = np.full(len(components), 1 / len(components))
    words = components.T.copy()
    for _ in range(steps):
        joint = counts @ np.log(words) + np.log(weights)
        shares = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
        words, weights = transposed @ shares + 0.1, (shares.sum(axis=0) + 1) / (len(shares) + len(weights))
        words /= words.sum(axis=0)


def _em_step(model, data, start, few, many, **options):
    return per_step(
        lambda steps: bm.fit_em(model, data, init=start, max_iter=steps, tol=0, **options), few, many
    )


def em():
    for name, k in (("Tweet", 89), ("GoogleNews_T", 152), ("GoogleNews_TS", 152), ("20NG", 20)):
        counts, model = corpus(name).weights, bm.Mixture(bm.Multinomial(0.1), bm.Finite(k))
        start = np.random.default_rng(0).dirichlet(np.full(counts.shape[1], 10.0), k)
        theirs = per_step(lambda steps, counts=counts, start=start: _scipy_em(counts, start, steps), 2, 12)
        yield against(
            f"EM iteration, {name}, K = {k}", _em_step(model, counts, start, 2, 32), "SciPy", theirs
        )


def gaussian():
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(0)
    large = rng.normal(size=(200_000, 10)) + rng.normal(0, 2, (20, 10))[rng.integers(20, size=200_000)]
    wide = rng.normal(size=(5000, 200)) + rng.normal(0, 2, (8, 200))[rng.integers(8, size=5000)]
    faithful = bm.read(DATA / "continuous/faithful.csv").values
    for name, points, k, steps in (
        ("200,000 x 10, K = 20", large, 20, 4),
        ("5,000 x 200, K = 8", wide, 8, 3),
        ("Old Faithful, K = 2", faithful, 2, 300),
    ):

        def theirs(steps, points=points, k=k):
            GaussianMixture(k, max_iter=steps, tol=0, init_params="random_from_data", random_state=0).fit(
                points
            )

        ours = _em_step(
            bm.Mixture(bm.Gaussian(), bm.Finite(k)), points, points[:k], 1, 5 * steps, estimate="ml"
        )
        yield against(f"Gaussian EM iteration, {name}", ours, "scikit-learn", per_step(theirs, 1, steps))


def topics():
    data = corpus("20NG")
    tokens = data.counts.sum()
    for k, threads in ((20, 1), (20, 2), (100, 2)):

        def run(steps, k=k, threads=threads):
            return bm.fit_plsa(
                data, k, estimate="ml", restarts=1, max_iter=steps, tol=0, seed=0, threads=threads
            )

        (theirs, fit), ours = peer("enstop", data.counts, k, threads), per_step(run, 2, 22)
        note = (
            f"log-likelihood a token after 30: {run(30).log_likelihood / tokens:.3f} against "
            f"{fit / tokens:.3f}"
        )
        yield against(f"pLSA iteration, 20NG, K = {k}, {threads} thread(s)", ours, "enstop", theirs, note)
    for k in (20, 100):
        bm.sample_lda(data.take(slice(9)), k, chains=1, warmup=0, draws=1)
        ours, post = timed(bm.sample_lda, data, k, chains=1, warmup=99, draws=1, seed=0)
        theirs, fit = peer("tomotopy", data.counts, k)
        note = f"log joint a token after 100: {post.draws['lp'][0, -1] / tokens:.3f} against {fit:.3f}"
        yield against(f"LDA sweep, 20NG, K = {k}, 1 thread", ours / 100, "tomotopy", theirs, note)


def nuts():
    """NUTS sums the labels out, so its K comes from labels drawn afterwards, which is not timed.

    Nor is compiling.
    """
    import jax
    from numpyro.infer import MCMC, NUTS

    counts = crp_demonstration().counts.toarray()
    program = runpy.run_path(HERE.parent / "models/stick_breaking.py")["model"]
    mcmc = MCMC(NUTS(program), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.warmup(jax.random.key(0), counts, concentration=1.0)

    def run():
        mcmc.run(jax.random.key(1), counts, concentration=1.0)
        return {name: np.asarray(each, float) for name, each in mcmc.get_samples().items()}

    run()
    theirs, draws = timed(run)
    ones = np.ones((1000, 1))
    weights = np.c_[draws["sticks"], ones] * np.c_[ones, np.cumprod(1 - draws["sticks"], axis=1)]
    joint = counts @ np.log(draws["components"]).mT + np.log(weights)[:, None]
    labels = (joint + np.random.default_rng(0).gumbel(size=joint.shape)).argmax(axis=2)
    theirs /= bulk_ess(np.array([[len(set(each)) for each in labels]]))
    model, options = bm.Mixture(bm.Multinomial(1.0)), {"chains": 1, "warmup": 500, "seed": 0}
    bm.sample(model, counts, draws=10, **options)
    ours, post = timed(bm.sample, model, counts, draws=20_000, **options)
    yield against(
        "One effective draw of K, CRP demonstration",
        ours / bulk_ess(post.draws["n_clusters"]),
        "NUTS",
        theirs,
    )


def twins():
    path = DATA / "microbiome/Twins.csv"
    theirs, *objectives = map(float, output(["Rscript", HERE / "dmn.R", path]).split())
    code = f"""
from common import *
data, fit = bm.read({str(path)!r}, transpose=True), bm.fit_em
def seven():
    models = [bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(k)) for k in range(1, 8)]
    return [fit(model, data, restarts=1, seed=0) for model in models]
print(timed(seven)[0], timed(seven)[0], sum(-each.objective[-1] for each in seven()))"""
    first, again, objective = fresh(code)[2]
    note = f"sum of the seven objectives (lower is better): {objective:,.0f} against {sum(objectives):,.0f}"
    yield against("Twins, k = 1..7, one start each", again, "dmn", theirs, note)
    yield against("The same as a process's first call", first, "dmn", theirs, "loads its kernels")


def salso():
    galaxy = bm.read(DATA / "continuous/galaxy.csv")
    for name, family, data, draws in (
        ("galaxy", bm.Gaussian(), galaxy, 1000),
        ("Tweet", bm.Multinomial(0.1), corpus("Tweet"), 125),
    ):
        post = bm.sample(bm.Mixture(family), data, draws=draws, seed=0)
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(
                path := Path(folder, "draws.csv"), pooled := post.partitions.reshape(-1, len(data)), "%d", ","
            )
            for loss in ("vi", "binder"):
                theirs, *labels = map(
                    float,
                    output(
                        [os.environ.get("BAYESMIX_SALSO", "Rscript"), HERE / "salso.R", path, loss]
                    ).split(),
                )
                note = (
                    f"expected loss {post.expected_loss(post.partition(loss), loss):.6f} against "
                    f"{post.expected_loss(labels, loss):.6f}"
                )
                yield against(
                    f"Summary partition, {name}, {len(pooled):,} draws, {loss}",
                    best_of(2, post.partition, loss),
                    "salso",
                    theirs,
                    note,
                )


def reading():
    from sklearn.feature_extraction.text import CountVectorizer

    words = np.random.default_rng(0).zipf(1.2, (1_000_000, 8)) % 50_000
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "lines.txt"), words, "w%d")
        theirs = best_of(2, lambda: CountVectorizer().fit_transform(path.read_text().splitlines()))
        yield against("Reading a million short lines", best_of(2, bm.read, path), "CountVectorizer", theirs)


HEADER = ("job", "bayesmix", "peer", "ratio", "note")
JOBS = (collapsed, em, gaussian, topics, nuts, twins, salso, reading)
