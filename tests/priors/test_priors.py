import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesmix as bm

LAWS = [
    (bm.Finite(3, 0.4), exact.finite(3, 0.4)),
    (bm.DirichletProcess(2.0), exact.pitman_yor(2.0)),
    (bm.PitmanYor(0.5, 0.6), exact.pitman_yor(0.5, 0.6)),
    (bm.DirichletProcess(dist.Gamma(2.0, 1.0)), exact.averaged(exact.pitman_yor, stats.gamma(2))),
    (bm.MixtureOfFinite(), exact.mixture_of_finite(stats.geom.pmf(range(1, 300), 0.1), 1.0)),
    (bm.MixtureOfFinite(dist.DiscreteUniform(1, 4), 2.0), exact.mixture_of_finite([0.25] * 4, 2.0)),
    (bm.Finite(2, weights=[0.8, 0.2]), exact.labelled(2, lambda sizes: sizes @ np.log([0.8, 0.2]))),
]


@pytest.mark.parametrize(("prior", "law"), LAWS)
def test_prior_on_k_and_simulated_labels_follow_the_law(prior, law):
    chances, rng = exact.posterior(5, lambda rows: 0, law), np.random.default_rng(0)
    expected = np.bincount(exact.partitions(5).max(axis=1), chances)
    np.testing.assert_allclose(prior.cluster_count(5).reindex(range(1, 6), fill_value=0), expected, atol=3e-3)
    drawn = np.array([[prior.draw_labels(5, rng) for _ in range(1500)]])
    exact.assert_frequencies(exact.partition_number(drawn), chances, 0.02)


@given(st.integers(20, 3000), st.floats(0.2, 0.8), st.sampled_from([0.0, 0.2]))
def test_alpha_for_gives_the_expected_number_of_clusters(n, share, discount):
    counts = bm.PitmanYor(bm.alpha_for(target := n**share + 3, n, discount), discount).cluster_count(n)
    assert (counts.sum(), counts @ counts.index) == pytest.approx((1, target), rel=1e-4)


def test_posterior_on_components():
    pmf, evidence = stats.poisson.pmf(range(12), 1.0), exact.multinomial(exact.FIVE, 1.0)
    joint = [
        np.log(p) + special.logsumexp(exact.log_joints(5, evidence, exact.finite(k, 1.0)))
        for k, p in enumerate(pmf, 1)
    ]
    post = bm.sample(
        bm.Mixture(bm.Multinomial(1.0), bm.MixtureOfFinite(dist.Poisson(1.0))),
        exact.FIVE,
        draws=10_000,
        seed=0,
    )
    np.testing.assert_allclose(
        post.component_count()[:5], special.softmax(joint)[:5], atol=5 * post.cluster_count_error().max()
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bm.Finite(0), "k must be"),
        (lambda: bm.Finite(2.5), "k must be"),
        (lambda: bm.Finite(2, -1), "weight_concentration must be positive"),
        (lambda: bm.Finite(2, weights=dist.Gamma(1.0, 1.0)), "weights must be"),
        (lambda: bm.Finite(2, weights=[0.5, 0.6]), "add up to 1"),
        (lambda: bm.DirichletProcess(0), "alpha must be positive"),
        (lambda: bm.DirichletProcess(np.nan), "alpha must be finite"),
        (lambda: bm.DirichletProcess(dist.Normal()), "not this Normal"),
        (lambda: bm.DirichletProcess(dist.Gamma(0.001, 0.001)), "too extreme"),
        (lambda: bm.PitmanYor(1, 1), "discount"),
        (lambda: bm.MixtureOfFinite(dist.Gamma(1.0, 1.0)), "k_prior"),
        (lambda: bm.Multinomial("0.1"), "concentration must be a number"),
        (lambda: bm.Binomial([3, 4]), "travel with the data"),
        (lambda: bm.Gaussian("banded"), "covariance must be one of"),
        (lambda: bm.Gaussian(scale=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: bm.Mixture(bm.Finite(2), bm.Multinomial()), "family first"),
        (lambda: bm.fit_em(bm.Mixture(bm.Multinomial(), bm.PitmanYor()), exact.FIVE), "state truncation"),
        (lambda: bm.sample(bm.Mixture(bm.Multinomial([1, 2])), exact.FIVE), "2 entries, but the data has 3"),
    ],
)
def test_an_invalid_model_is_refused_in_one_line(make, cause):
    with pytest.raises(bm.InputError, match=rf"\A.*{cause}.*\Z"):
        make()
