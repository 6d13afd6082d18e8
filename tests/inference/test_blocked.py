import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.support.arrays import log_gamma_draws


@pytest.mark.parametrize("is_learned", [False, True])
def test_matches_the_truncated_posterior_closely(is_learned):
    law = (
        exact.averaged(lambda alpha: exact.truncated(3, alpha), stats.gamma(2))
        if is_learned
        else exact.truncated(3, 2.0)
    )
    model = bm.Mixture(
        bm.Multinomial(0.5), bm.DirichletProcess(dist.Gamma(2.0, 1.0) if is_learned else 2.0, 3)
    )
    post = bm.sample(model, exact.AWKWARD, method="blocked", chains=2, warmup=50, draws=4000, seed=0)
    expected = exact.posterior(5, exact.multinomial(exact.AWKWARD, 0.5), law)
    exact.assert_frequencies(exact.partition_number(post.partitions), expected)


def test_label_swaps_visit_each_order_of_the_sticks_as_they_should():
    prior = bm.PitmanYor(1.5, 0.2, 3)
    sizes = np.array([6.0, 0.0, 2.0])
    order = np.arange(3)
    rng = np.random.default_rng(0)
    places = []
    for _ in range(4000):
        prior.gibbs(sizes, order, 1.5, rng)
        places.append(3 * order[0] + order[1])
    expected, b = np.zeros(9), 1.5 + 0.2 * np.arange(1, 3)
    for first, second in [(i, j) for i in range(3) for j in range(3) if i != j]:
        taken = sizes[[first, second]]
        expected[3 * first + second] = np.exp(special.betaln(0.8 + taken, b + 8 - np.cumsum(taken)).sum())
    exact.assert_frequencies(np.array([places]), expected / expected.sum(), 0.02)


def test_gamma_draws_have_the_right_law_even_for_tiny_shapes():
    shapes = np.array([0.001, 0.3, 1.0, 7.0, 1e9])
    logs = log_gamma_draws(np.tile(shapes, (20_000, 1)), np.random.default_rng(0))
    assert np.isfinite(logs).all()
    for shape, column in zip(shapes, logs.T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 0.001


def test_extreme_priors_give_no_nan():
    data = bm.Mixture(bm.Multinomial(0.01), bm.Finite(3)).simulate(40, 15_000, 30, seed=0)
    model = bm.Mixture(bm.Multinomial(0.001), bm.DirichletProcess(0.01, 30))
    post = exact.quietly(bm.sample, model, data, method="blocked", chains=1, warmup=2, draws=5, seed=0)
    assert np.isfinite(post.draws["lp"]).all()
    assert np.isfinite(post.log_predictive(data)).all()


def test_a_truncation_that_binds_is_reported_and_an_unset_one_is_sized():
    data, truth = np.repeat(20 * np.eye(10), 6, axis=0), np.repeat(np.arange(10), 6)
    model = bm.Mixture(bm.Multinomial(0.1), bm.DirichletProcess(truncation=3))
    short = {"warmup": 30, "draws": 30, "chains": 2}
    fits = [
        exact.quietly(bm.sample, model, data, method=method, seed=0, **short)
        for method in ("blocked", "auto")
    ]
    for fit in (*fits, bm.fit_em(model, data, seed=0)):
        assert "truncation binds" in fit.summary()
    assert "untruncated" in fits[1].summary()
    unset = bm.Mixture(bm.Multinomial(0.1))
    for fit in (
        exact.quietly(bm.sample, unset, data, method="blocked", init=truth, seed=0, **short),
        bm.fit_em(unset, data, seed=0),
    ):
        assert not fit.truncation_binds
        assert len(set(fit.labels)) == 10


def test_a_last_stick_that_holds_the_tail_binds_though_others_are_empty():
    model = bm.Mixture(bm.Multinomial(), bm.DirichletProcess(20.0, 40))
    post = exact.quietly(
        bm.sample, model, np.zeros((200, 2)), method="blocked", chains=1, warmup=20, draws=50, seed=0
    )
    assert post.draws["n_clusters"].max() < 40
    assert post.truncation_binds


def test_chains_that_start_with_two_clusters_find_two_large_groups():
    truth = np.arange(60_000) % 2
    points = np.random.default_rng(0).normal(size=(60_000, 2)) + 6 * truth[:, None]
    model = bm.Mixture(bm.Gaussian(), bm.Finite(2))
    post = exact.quietly(bm.sample, model, points, method="blocked", warmup=60, draws=1, seed=0)
    assert (abs(np.mean(post.partitions[:2, 0] == truth, axis=1) - 0.5) > 0.49).all()
