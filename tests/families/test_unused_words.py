"""Wide sparse counts, of which most columns are empty."""

import tracemalloc

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.families import words

WIDTH = 500_000
SHORT = {"chains": 1, "warmup": 5, "draws": 5, "seed": 0, "threads": 1}


def widened(counts, width):
    """The same words, spread among empty columns; and their places."""
    used = np.sort(np.random.default_rng(0).choice(width, counts.shape[1], replace=False))
    counts = sparse.csr_array(counts)
    return sparse.csr_array(
        (counts.data, used[counts.indices], counts.indptr), (counts.shape[0], width)
    ), used


@pytest.fixture(scope="module")
def narrow():
    data = bm.Mixture(bm.Multinomial(0.1), bm.Finite(4, 50.0)).simulate(5000, 200, (20, 40), seed=0)
    return data.counts[:, np.flatnonzero(data.counts.sum(axis=0))], data.labels


def sampled(model, counts, labels, **options):
    return exact.quietly(bm.sample, model, counts, init=labels, **SHORT | options)


@pytest.mark.parametrize(
    ("family", "method"),
    [
        (bm.Multinomial(1e-4), "collapsed"),
        (bm.Multinomial(dist.Gamma(1.0, 1e4)), "collapsed"),
        (bm.Multinomial(1e-4), "blocked"),
        (bm.OverdispersedMultinomial(0.001, 0.1), "auxiliary"),
        (bm.Multinomial(1e-4), "em"),
        (bm.OverdispersedMultinomial(0.001, 0.1), "em"),
    ],
    ids=repr,
)
def test_memory_follows_the_words_in_use(family, method, narrow):
    """A table of every word x 40 slots would take 160 MB. EM returns its 4 components in full, 16 MB."""
    (counts, labels), model = narrow, bm.Mixture(family, bm.Finite(4 if method == "em" else 40))

    def fit(rows):
        if method == "em":
            return bm.fit_em(model, rows, restarts=2, max_iter=10, seed=0, threads=1)
        return sampled(model, rows, labels, method=method)

    wide = widened(counts, WIDTH)[0]
    fit(wide)  # so that loading and compiling are not counted
    tracemalloc.start()
    try:
        result, peak = fit(wide), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6
    assert adjusted_rand_score(labels, result.labels) > 0.95


def test_maximum_likelihood_ignores_unused_words(narrow):
    (counts, labels), model = narrow, bm.Mixture(bm.Multinomial(), bm.Finite(4))
    wide, used = widened(counts, WIDTH)
    without, beside = (bm.fit_em(model, each, init=labels, estimate="ml") for each in (counts, wide))
    np.testing.assert_array_equal(beside.labels, without.labels)
    np.testing.assert_allclose(beside.components[:, used], without.components, atol=1e-12)
    np.testing.assert_allclose(beside.log_predictive(wide), without.log_predictive(counts))
    assert beside.log_likelihood == pytest.approx(without.log_likelihood, rel=1e-12)


@pytest.mark.parametrize("method", ["collapsed", "blocked"])
def test_unused_words_act_as_one_word_with_all_their_prior(method, narrow):
    (counts, labels), size = narrow, narrow[0].shape[1]
    wide, used = widened(counts, WIDTH)
    merged = sparse.hstack([counts, sparse.csr_array((5000, 1), dtype=int)], "csr")
    prior = np.append(np.full(size, 1e-4), 1e-4 * (WIDTH - size))
    post = sampled(bm.Mixture(bm.Multinomial(1e-4), bm.Finite(4)), wide, labels, method=method)
    evidence = exact.multinomial(merged.toarray(), prior)
    for lp, partition in zip(post.draws["lp"][0], post.partitions[0], strict=True):
        joint = sum(evidence(partition == k) for k in np.unique(partition))
        assert lp == pytest.approx(joint + exact.finite(4, 1.0)(np.bincount(partition)), rel=1e-10)
    masses = prior + np.eye(4)[post.labels].T @ merged
    np.testing.assert_allclose(post.components[:, used], (masses / masses.sum(1, keepdims=True))[:, :-1])
    np.testing.assert_allclose(post.components.sum(axis=1), 1)


@pytest.mark.parametrize(
    "family",
    [bm.Multinomial(0.01), bm.Multinomial(np.geomspace(1e-3, 0.1, 1500), 0.7), bm.OverdispersedMultinomial()],
    ids=repr,
)
def test_em_gives_what_it_does_with_every_word_apart(family, documents, monkeypatch):
    (wide, used), model = widened(documents.counts, 1500), bm.Mixture(family, bm.Finite(3))
    new = np.zeros((2, 1500), int)
    new[:, [used[0], used[0] + 1, used[0] + 2]] = [[3, 0, 0], [1, 2, 1]]

    def answers():
        em = bm.fit_em(model, wide, init=documents.labels, max_iter=400, tol=0)
        laplace = [] if family.is_conjugate else [em.laplace]
        return [em.objective[-1], em.bic, *laplace, *em.components.flat, *em.log_predictive(new)]

    merged = answers()
    monkeypatch.setattr(words, "_LUMPED_FROM", np.inf)
    np.testing.assert_allclose(merged, answers(), rtol=1e-6)


@pytest.mark.parametrize("method", ["collapsed", "blocked"])
def test_a_learned_concentration_counts_the_unused_words(method):
    wide = widened(exact.AWKWARD, 1500)[0]
    values, law = np.geomspace(1e-3, 3, 100), exact.finite(3, 1.0)
    logs = [exact.log_joints(5, exact.multinomial(wide.toarray(), each), law) for each in values]
    joints = np.exp(logs) * (values * stats.gamma.pdf(values, 12, scale=0.05))[:, None]
    model = bm.Mixture(bm.Multinomial(dist.Gamma(12.0, 20.0)), bm.Finite(3))
    post = exact.quietly(bm.sample, model, wide, method=method, chains=2, warmup=20, draws=1200, seed=0)
    exact.assert_frequencies(exact.partition_number(post.partitions), joints.sum(0) / joints.sum(), 0.04)
    exact.assert_mean(post.draws["concentration"], joints.sum(1) @ values / joints.sum())


def test_overdispersed_draws_are_those_with_every_word_apart(monkeypatch):
    wide, used = widened(exact.FIVE, 1500)
    model, unused = bm.Mixture(bm.OverdispersedMultinomial(0.05, 20.0)), used[0] + 1

    def answers():
        post = exact.quietly(bm.sample, model, wide, chains=2, draws=2000, seed=0)
        table = post.parameters(0.8, features=1500).sort_index().loc[0, "dirichlet"]
        return post.draws["n_clusters"], table.iloc[np.arange(unused, unused + 50)].mean()

    merged = answers()
    monkeypatch.setattr(words, "_LUMPED_FROM", np.inf)
    apart = answers()
    exact.assert_mean(merged[0] - apart[0], 0.0)
    np.testing.assert_allclose(merged[1], apart[1], rtol=0.2, atol=1e-9)
