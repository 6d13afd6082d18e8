"""Awkward data, for each family."""

import exact
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm

SHORT = {"chains": 2, "warmup": 40, "draws": 40, "seed": 0}
ENGINES = {
    "collapsed": lambda model, data: exact.quietly(bm.sample, model, data, **SHORT),
    "blocked": lambda model, data: exact.quietly(
        bm.sample, model, data, method="blocked", **SHORT | {"chains": 6}
    ),
    "em": lambda model, data: bm.fit_em(model, data, restarts=2, seed=0),
    "ml": lambda model, data: bm.fit_em(model, data, restarts=2, estimate="ml", seed=0),
}
GROUPS = np.repeat([0, 1], 10)
every_engine = pytest.mark.parametrize("fit", ENGINES.values(), ids=ENGINES)


@every_engine
@pytest.mark.parametrize("length", [200, 20_000, 10**9])
def test_long_documents_from_disjoint_vocabularies_stay_apart(fit, length):
    counts = np.random.default_rng(0).multinomial(length, np.kron(np.eye(2), np.full(5, 0.2))[GROUPS])
    result = fit(bm.Mixture(bm.Multinomial(), bm.Finite(2)), counts)
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert np.isfinite(result.log_predictive(counts)).all()


@every_engine
def test_an_empty_document_follows_the_prior_and_unseen_words_do_not_count(fit):
    counts = np.array([[9, 0, 0]] * 8 + [[0, 9, 0]] * 2 + [[0, 0, 0]])
    result = fit(bm.Mixture(bm.Multinomial(0.1), bm.Finite(2)), counts)
    assert len(result.labels) == 11
    np.testing.assert_allclose(result.predict_proba([[0, 0, 0]])[0], result.weights, atol=0.04)
    assert result.log_predictive([[0, 0, 0]]) == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(*result.predict_proba([[1, 0, 50], [1, 0, 0]]))


@every_engine
@pytest.mark.parametrize("family", [bm.Multinomial(), bm.Gaussian(), bm.Binomial(9)], ids=repr)
def test_one_row_and_more_components_than_rows(fit, family):
    for data in (exact.FIVE[:1], exact.FIVE[:3]):
        result = fit(bm.Mixture(family, bm.Finite(6)), data)
        assert np.isfinite(result.log_predictive(data)).all()
        np.testing.assert_allclose(result.predict_proba(data).sum(axis=1), 1)
        assert "Clusters" in result.summary()


@every_engine
def test_awkward_measurements(fit):
    rng, model = np.random.default_rng(0), bm.Mixture(bm.Gaussian(), bm.Finite(2))
    points = (10_000 + 0.1 * rng.normal(size=(20, 2)) + 2 * GROUPS[:, None]).astype(np.float32)
    plain, with_constant = fit(model, points), fit(model, np.c_[points, np.full(20, 0.1)])
    assert adjusted_rand_score(GROUPS, plain.labels) == 1
    np.testing.assert_array_equal(with_constant.labels, plain.labels)
    np.testing.assert_allclose(with_constant.components["mean"][:, 2], 0.1)
    wide = rng.normal(size=(5, 10))
    assert np.isfinite(fit(model, wide).log_predictive(wide)).all()


@pytest.mark.parametrize("engine", ["collapsed", "em", "ml"])
@pytest.mark.parametrize(
    ("covariance", "factors"), [("full", [1e-6, 1e4]), ("diag", [1e5, 1e-3]), ("spherical", [1e3, 1e3])]
)
def test_units_change_no_cluster(engine, covariance, factors):
    points = np.random.default_rng(0).normal(size=(40, 2)) + 3 * np.arange(40)[:, None] // 20
    before, after = (
        ENGINES[engine](bm.Mixture(bm.Gaussian(covariance), bm.Finite(3)), each)
        for each in (points, (points + 7) * factors)
    )
    np.testing.assert_array_equal(before.labels, after.labels)
    np.testing.assert_allclose(
        after.log_predictive((points + 7) * factors),
        before.log_predictive(points) - np.log(factors).sum(),
        atol=1e-4,
    )


def test_the_variance_floor_clips_eigenvalues():
    line = np.linspace(0, 30, 20)[:, None] * [1, 2]
    em = bm.fit_em(bm.Mixture(bm.Gaussian(variance_floor=0.25), bm.Finite(1)), line, estimate="ml")
    np.testing.assert_allclose(
        np.linalg.eigvalsh(em.components["covariance"][0]), [0.25, line.var(axis=0).sum()]
    )


def test_mixture_of_finite_recovers_k_from_overdispersed_counts():
    data = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(4, 20.0)).simulate(120, 40, (200, 900), seed=0)
    post = exact.quietly(
        bm.sample, bm.Mixture(bm.OverdispersedMultinomial(), bm.MixtureOfFinite()), data, draws=200, seed=0
    )
    assert post.component_count().idxmax() == 4
    assert adjusted_rand_score(data.labels, post.labels) > 0.95


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([[1, -1], [0, 2]], "negative: row 0, column 1 is -1"),
        (sparse.csr_array([[0, 0], [0.5, 0.5]]), "proportions or tf-idf.*row 1, column 0"),
        (pd.DataFrame({"a": [1, np.nan]}, ["x", "y"]), "cannot be missing.*row 'y', column 'a'"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "'b' is not numeric"),
        (np.zeros((0, 3)), "no rows"),
        ([[1, 2], [3]], "differ in length"),
        ([[10**13]], "limit"),
        ("counts.csv", "bayesmix.read"),
    ],
)
def test_bad_counts_are_refused_in_one_line(data, cause):
    with pytest.raises(bm.InputError, match=rf"\A.*{cause}.*\Z"):
        bm.sample(bm.Mixture(bm.Multinomial()), data)


def test_binomial_needs_consistent_trials():
    for family, cause in (
        (bm.Binomial(), "number of trials"),
        (bm.Binomial(3), "more successes than trials"),
    ):
        with pytest.raises(bm.InputError, match=cause):
            bm.sample(bm.Mixture(family), exact.FIVE)


def test_every_form_of_data_gives_the_same_draws_and_is_left_unchanged():
    unsorted = sparse.csr_array(([1, 1, 1, 0], [1, 0, 1, 2], [0, 3, 4]), (2, 3))
    forms = (
        unsorted,
        unsorted.toarray(),
        sparse.coo_matrix(unsorted.toarray()),
        pd.DataFrame(unsorted.toarray(), dtype="Int64"),
    )
    traces = [ENGINES["collapsed"](bm.Mixture(bm.Multinomial()), each).draws["lp"] for each in forms]
    assert np.ptp(traces, axis=0).max() == 0
    assert unsorted.indices.tolist() == [1, 0, 1, 2]


def test_blocked_gibbs_takes_a_barely_proper_prior_on_the_covariance():
    model, points = (
        bm.Mixture(bm.Gaussian(dof=4.05), bm.Finite(10, 0.1)),
        np.random.default_rng(0).normal(size=(60, 5)),
    )
    post = exact.quietly(bm.sample, model, points, method="blocked", chains=1, warmup=0, draws=500, seed=0)
    assert np.isfinite(post.draws["lp"]).all()


def test_a_shape_under_which_parameters_underflow_is_refused():
    with pytest.raises(bm.InputError, match=r"at least 0\.01"):
        bm.sample(bm.Mixture(bm.OverdispersedMultinomial(0.001)), [[3, 0], [0, 3], [2, 0]])
