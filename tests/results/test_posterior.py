import dataclasses
import json

import exact
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score, mutual_info_score, normalized_mutual_info_score

import bayesmix as bm
from bayesmix.inference.partitions import distances
from bayesmix.results.arviz_adapter import import_arviz, is_legacy
from bayesmix.results.base import agreement
from bayesmix.results.partition_search import least_expected_loss

label_draws = arrays(
    np.int32, st.tuples(st.integers(1, 8), st.just(6)), elements=st.integers(0, 3), fill=st.nothing()
)


@given(label_draws)
def test_distances_match_their_definitions(draws):
    first, together = draws[0], draws[:, :, None] == draws[:, None]
    information = [
        mutual_info_score(each, each) + mutual_info_score(first, first) - 2 * mutual_info_score(each, first)
        for each in draws
    ]
    np.testing.assert_allclose(distances(draws, first), np.divide(information, np.log(2)), atol=1e-9)
    np.testing.assert_allclose(
        distances(draws, first, "binder"), (together != together[0]).mean(axis=(1, 2)), atol=1e-9
    )


@given(label_draws)
def test_agreement_is_scikit_learns(draws):
    for labels in (*draws, np.arange(6), np.zeros(6, int)):
        expected = {
            "NMI": normalized_mutual_info_score(draws[0], labels),
            "ARI": adjusted_rand_score(draws[0], labels),
        }
        assert agreement(draws[0], labels) == pytest.approx(expected, abs=1e-12)


@given(label_draws, st.sampled_from(["vi", "binder"]))
def test_search_finds_the_least_expected_loss(draws, loss):
    least = min(distances(draws, labels, loss).mean() for labels in exact.partitions(6))
    found = least_expected_loss(draws, loss)
    assert distances(draws, found, loss).mean() == pytest.approx(least, abs=1e-9)
    assert (np.diff(np.bincount(found)) <= 0).all()


def test_summaries_ignore_how_draws_number_their_clusters(posterior):
    rng = np.random.default_rng(0)
    chains = [
        dataclasses.replace(
            each, partitions=np.array([rng.permutation(30)[labels] for labels in each.partitions])
        )
        for each in posterior.run.chains
    ]
    switched = dataclasses.replace(posterior, run=dataclasses.replace(posterior.run, chains=chains))
    np.testing.assert_array_equal(switched.labels, posterior.labels)
    pd.testing.assert_frame_equal(switched.membership(), posterior.membership())
    np.testing.assert_allclose(
        switched.predict_proba(exact.FIVE), posterior.predict_proba(exact.FIVE), atol=1e-9
    )


def test_another_seed_gives_the_same_summary(posterior, documents):
    other = bm.sample(posterior.model, documents, seed=1)
    assert np.mean(other.labels == posterior.labels) > 0.97
    errors = np.hypot(other.cluster_count_error(), posterior.cluster_count_error()).dropna()
    assert ((other.cluster_count() - posterior.cluster_count()).abs()[errors.index] < 5 * errors + 1e-3).all()


def test_summaries_recover_the_sources(posterior, documents):
    assert posterior.cluster_count(min_size=10).idxmax() == 3
    assert posterior.cluster_count_interval()[0] == 3
    assert posterior.top_features(1)[1][:3].tolist() == ["a", "b", "c"]
    clusters = posterior.clusters(0.99)[:3]
    chances = posterior.parameters(0.999).xs("probability", level="parameter").loc[:2]
    assert ((clusters.lower < [0.5, 0.3, 0.2]) & (clusters.upper > [0.5, 0.3, 0.2])).all()
    assert (
        (chances.lower < np.ravel(exact.CRP_SOURCES)) & (chances.upper > np.ravel(exact.CRP_SOURCES))
    ).all()
    assert (chances.upper - chances.lower).max() < 0.3
    membership = posterior.membership()
    assert membership.index.equals(documents.rows)
    np.testing.assert_allclose(membership.to_numpy()[np.arange(100), posterior.labels], posterior.certainty)
    assert json.loads(json.dumps(posterior.summary().to_dict()))["converged"] is True


def test_the_credible_ball_holds_its_probability(posterior):
    ball = posterior.credible_ball(0.9)
    apart = distances(posterior.partitions.reshape(-1, 100), posterior.labels)
    assert np.mean(apart < ball.radius) < 0.9 <= np.mean(apart <= ball.radius)
    assert distances(ball.farthest[None], posterior.labels) == ball.radius
    assert len(set(ball.coarsest)) < len(set(ball.finest))


def test_co_clustering_matches_enumeration():
    post = bm.sample(
        bm.Mixture(bm.Multinomial(1.0)), pd.DataFrame(exact.FIVE, list("vwxyz")), draws=10_000, seed=0
    )
    chances = exact.posterior(5, exact.multinomial(exact.FIVE, 1.0), exact.pitman_yor(1.0))
    labels = exact.partitions(5)
    together = post.partitions[..., 0] == post.partitions[..., 2]
    assert post.co_clustering(["v", "x"]).loc["v", "x"] == together.mean()
    exact.assert_mean(together, chances @ (labels[:, 0] == labels[:, 2]))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(
    ("method", "law"), [("collapsed", exact.pitman_yor(1.0)), ("blocked", exact.truncated(3, 1.0))]
)
def test_loo_matches_exact_leave_one_out(method, law):
    def evidence(counts):
        return special.logsumexp(exact.log_joints(len(counts), exact.multinomial(counts, 1.0), law))

    post = bm.sample(
        bm.Mixture(bm.Multinomial(1.0), bm.DirichletProcess(1.0, 3)),
        exact.AWKWARD,
        method=method,
        draws=500,
        seed=0,
    )
    data = post.to_arviz(log_likelihood=True)
    expected = [evidence(exact.AWKWARD) - evidence(np.delete(exact.AWKWARD, row, 0)) for row in range(5)]
    for row in (0, 1, 3, 4):
        exact.assert_mean(np.exp(-data.log_likelihood["rows"].values[..., row]), np.exp(-expected[row]))
    loo = import_arviz().loo(data, pointwise=True)
    np.testing.assert_allclose(loo.loo_i if is_legacy() else loo.elpd_i, expected, atol=0.05)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:overflow encountered in exp")
def test_arviz_reads_the_posterior(documents, posterior):
    az = import_arviz()
    post = bm.sample(
        bm.Mixture(bm.Multinomial(1.0), bm.DirichletProcess(dist.Gamma(1.0, 1.0))), documents, seed=0
    )
    data = post.to_arviz()
    assert list(az.summary(data).index) == ["n_clusters", "entropy", "alpha"]
    assert float(az.rhat(data)["n_clusters"]) == pytest.approx(post.diagnostics.r_hat["n_clusters"])
    assert float(az.ess(data)["alpha"]) == pytest.approx(post.diagnostics.ess_bulk["alpha"], rel=0.01)
    assert data.sample_stats["lp"].shape == (4, 1000)
    single = bm.sample(bm.Mixture(bm.Multinomial(1.0), bm.Finite(1)), documents, draws=500, seed=0)
    ranking = az.compare({"one": single.to_arviz(True), "dp": posterior.to_arviz(True)})
    assert ranking.index[0] == "dp"


def test_replicates_keep_lengths_and_names(documents):
    post = exact.quietly(bm.sample, bm.Mixture(bm.Multinomial()), documents, chains=2, draws=200, seed=0)
    rows = post.to_arviz(posterior_predictive=True).posterior_predictive["rows"]
    assert (rows.sum("feature").values == documents.lengths).all()
    assert (rows.row.values[0], rows.feature.values[0]) == ("d0", "a")
    exact.assert_mean(rows.sel(feature="a").sum("row").values, documents.counts.sum(0)[0])


def test_the_dispersion_check_tells_bursts_from_multinomial_counts(posterior):
    bursty = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(1)).simulate(
        60, length=80, components=np.ones((1, 12)), seed=0
    )
    narrow, wide = (
        exact.quietly(
            bm.sample, bm.Mixture(family, bm.Finite(2)), bursty, draws=100, seed=0
        ).check_dispersion()
        for family in (bm.Multinomial(), bm.OverdispersedMultinomial())
    )
    assert (narrow.overdispersed, wide.overdispersed, posterior.check_dispersion().overdispersed) == (
        True,
        False,
        False,
    )
    assert narrow.ratio > 4


def test_gaussian_intervals_match_the_conjugate_posterior():
    points = np.random.default_rng(0).normal(5, 2, 30)
    table = bm.sample(
        bm.Mixture(bm.Gaussian(mean=0, mean_precision=1, sd=2), bm.Finite(1)), points, seed=0
    ).parameters(0.8)
    expected = stats.norm.interval(0.8, points.sum() / 31, 2 / 31**0.5)
    np.testing.assert_allclose(table.loc[(0, "mean", 0), ["lower", "upper"]], expected, atol=0.12)


def test_new_data_is_matched_by_name(posterior):
    expected = posterior.predict_proba([[5, 1, 0]])
    with pytest.warns(bm.DataWarning, match="1 features.*'zebra'"):
        np.testing.assert_allclose(
            posterior.predict_proba(pd.DataFrame({"zebra": [9], "b": [1], "c": [0], "a": [5]})), expected
        )
    with pytest.raises(bm.InputError, match="has 2 features, but the fit has 3"):
        posterior.predict([[1, 2]])


def test_overdispersed_parameters_reach_a_precision_far_from_the_pooled_fits():
    shares = np.array([0.6, 0.3, 0.04, 0.03, 0.02, 0.01])
    truth = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(2, 100.0))
    data = truth.simulate(400, length=1000, components=150 * np.array([shares, shares[::-1]]), seed=0)
    post = exact.quietly(bm.sample, bm.Mixture(truth.family), data, chains=2, warmup=60, draws=40, seed=0)
    assert post.cluster_count().idxmax() == 2
    totals = post.parameters(0.99).xs("dirichlet", level="parameter").groupby("cluster").sum()
    assert ((totals.lower < 150) & (totals.upper > 150) & (totals.upper < 1.5 * totals.lower)).all()
    assert post.check_dispersion().ratio == pytest.approx(1, abs=0.15)


def test_weights_follow_an_unequal_prior():
    counts = np.repeat(50 * np.eye(2), 10, axis=0)
    model = bm.Mixture(bm.Multinomial(), bm.Finite(2, [1, 100]))
    post = exact.quietly(
        bm.sample, model, counts, chains=1, warmup=5, draws=200, init=np.arange(20) // 10, seed=0
    )
    np.testing.assert_allclose(post.weights, [11 / 121, 110 / 121], atol=0.01)


def test_arviz_sees_one_log_joint_for_one_partition(corpus):
    post = exact.quietly(bm.sample, bm.Mixture(bm.Multinomial()), corpus, warmup=100, draws=50, seed=0)
    exported = post.to_arviz().sample_stats["lp"].values
    assert (
        len(np.unique(exported))
        == len(np.unique(post.draws["lp"].round(5)))
        < len(np.unique(post.draws["lp"]))
    )
    np.testing.assert_allclose(exported, post.draws["lp"], rtol=1e-12)
