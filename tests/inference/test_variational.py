"""Variational inference, against enumeration, scikit-learn and planted clusters."""

import dataclasses
import runpy

import exact
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.families.conjugate import log, log_gamma
from bayesmix.families.gradient import gradient

CONTRACT = runpy.run_path(str(exact.ROOT / "tests/inference/test_contract.py"))
TABLES = runpy.run_path(str(exact.ROOT / "tests/tables/test_enumeration.py"))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tries(bm.ColumnFamily):
    """A user's family: geometric counts of failures, with a Beta(2, 3) prior on the chance of success."""

    def statistics(self, data):
        return 1.0, data.values

    def prior(self):
        return 2.0, 3.0

    def log_base(self, cells):
        return 0.0

    @staticmethod
    def log_normaliser(posterior):
        value = log_gamma(posterior[0]) + log_gamma(posterior[1])
        posterior[0] += posterior[1]
        return value - log_gamma(posterior[0])

    def natural_parameters(self, chances):
        return log(chances), log(1 - chances)

    def mode(self, posterior):
        return posterior[0] / posterior.sum(axis=0)

    def draw(self, posterior, rng):
        return rng.beta(*posterior)

    def draw_cells(self, chances, rng):
        return rng.geometric(chances) - 1

    @staticmethod
    def distributions():
        return "Beta", "Geometric"


def _of_labels(evidence):
    return lambda cells, labels: sum(evidence(list(np.flatnonzero(labels == k))) for k in set(labels))


CASES = TABLES["CASES"] | {
    name: (family, data, _of_labels(evidence))
    for name, (family, data, evidence) in CONTRACT["FAMILIES"].items()
    if family.is_conjugate
}
CASES["a user's own"] = (
    Tries(),
    TABLES["without"](TABLES["COUNTS"], (1, 0), (4, 1)),
    TABLES["by_column"](lambda x, _: special.betaln(2 + len(x), 3 + x.sum()) - special.betaln(2, 3)),
)
PRIORS = [(prior, law) for prior, _, law in CONTRACT["PRIORS"].values() if law]
ONE = np.zeros(5, int)


def blobs(n, centres, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(centres), size=n)
    return np.array(centres, float)[labels] + rng.normal(size=(n, len(centres[0]))), labels


@pytest.mark.parametrize("case", CASES)
def test_elbo_never_falls_and_is_at_most_the_evidence(case):
    family, cells, evidence = CASES[case]
    evidences = np.array([evidence(cells, labels) for labels in exact.partitions(5)])
    for prior, law in PRIORS:
        joints = evidences + TABLES["log_laws"](5, law)
        for options in ({"restarts": 2}, {"init": [0, 1, 2, 0, 1], "tol": 0, "max_iter": 8}):
            fit = bm.fit_vi(bm.Mixture(family, prior), cells, seed=0, **options)
            assert min(np.diff(each).min(initial=0) for each in fit.restart_objectives) > -1e-9
            assert fit.elbo <= special.logsumexp(joints)


@pytest.mark.parametrize("case", CASES)
def test_elbo_of_one_component_is_the_evidence(case):
    """One component leaves nothing to approximate, but for cells that are missing under a matrix."""
    family, cells, evidence = CASES[case]
    gap = evidence(cells, ONE) - bm.fit_vi(bm.Mixture(family, bm.Finite(1)), cells, seed=0).elbo
    assert 0.01 < gap < 1 if case in ("full missing", "tied missing", "columns missing") else abs(gap) < 1e-8


@pytest.mark.parametrize("case", CASES)
def test_expected_natural_parameters_are_the_slope_of_the_evidence(case):
    family, cells, _ = CASES[case]
    fit = bm.fit_vi(bm.Mixture(family, bm.Finite(3)), cells, init=[0, 0, 1, 1, 2], max_iter=1, tol=0)
    formulas, nudge = (
        fit.model.family.formulas(fit.survey),
        np.random.default_rng(0).normal(size=fit.sums.shape),
    )
    nudge *= 1e-5 * (fit.sums != 0)
    slope = (formulas.log_evidence(fit.sums + nudge) - formulas.log_evidence(fit.sums - nudge)) / 2
    assert np.sum(formulas.expected_natural_parameters(fit.sums) * nudge) == pytest.approx(slope, abs=1e-10)


@pytest.mark.parametrize("prior", [prior for prior, _ in PRIORS], ids=repr)
def test_elbo_of_certain_labels_is_their_log_joint(prior):
    counts, labels = (
        np.array([[900, 0, 0], [800, 1, 0], [700, 0, 0], [0, 900, 0], [0, 800, 1]]),
        [0, 0, 0, 1, 1],
    )
    fit = bm.fit_vi(bm.Mixture(bm.Multinomial(0.5), prior), counts, init=labels, moves=False)
    rng = np.random.default_rng(0)
    weights = np.exp([_prior_log_weights(prior, rng) for _ in range(20_000)])
    chances = weights[:, 0] ** 3 * weights[:, 1] ** 2
    found = np.exp(fit.elbo - _of_labels(exact.multinomial(counts, 0.5))(None, np.array(labels)))
    assert found == pytest.approx(chances.mean(), rel=1e-6, abs=4 * stats.sem(chances))


def _prior_log_weights(prior, rng):
    if isinstance(prior, bm.Finite):
        return np.log(
            rng.dirichlet(np.ones(3) * prior.weight_concentration) if prior.free_weights else prior.weights
        )
    discount = getattr(prior, "discount", 0)
    first, second = rng.beta(1 - discount, prior.alpha + discount * np.array([1, 2]))
    return np.log([first, (1 - first) * second])


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case][0].power == 1])
def test_predictive_of_one_component_is_a_ratio_of_evidences(case):
    """The new row's missing cells are the only ones wherever the fit would have to approximate them."""
    family, cells, evidence = CASES[case]
    if case in ("full missing", "tied missing", "columns missing"):
        whole = TABLES["MIXED" if "columns" in case else "POINTS"][:, : cells.shape[1]]
        cells = np.vstack([whole[[0, 1, 3, 4]], cells[2]])
    data = cells if isinstance(cells, bm.Dataset) else bm.Dataset(cells)
    fit = bm.fit_vi(bm.Mixture(family, bm.Finite(1)), data.take(slice(4)), seed=0)
    expected = evidence(cells, ONE) - evidence(cells if case == "binomial" else cells[:4], ONE[:4])
    assert fit.log_predictive(data.take([4]))[0] == pytest.approx(
        expected, abs=2e-3 if "missing" in case else 1e-8
    )


def test_predictive_scores_words_that_the_fit_never_saw():
    counts = sparse.csr_array(([2, 1, 3, 1, 2], ([0, 0, 1, 2, 2], [5, 70, 70, 5, 2900])), (3, 3000))
    fit = bm.fit_vi(bm.Mixture(bm.Multinomial(0.1), bm.Finite(1)), counts[:2], seed=0)
    expected = stats.dirichlet_multinomial.logpmf(counts.toarray()[2], 0.1 + counts[:2].sum(axis=0), 3)
    assert fit.log_predictive(counts[2:])[0] == pytest.approx(expected)


def test_predictive_keeps_its_students_tail_however_far_the_row():
    fit = bm.fit_vi(bm.Mixture(bm.Gaussian(dof=4), bm.Finite(1)), blobs(10, [[0, 0]])[0], seed=0)
    near, far = fit.log_predictive([[1e12, 0], [1e13, 0]])
    assert near - far == pytest.approx((4 + 10 + 1) * np.log(10))


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_predictive_of_a_mixture_integrates_to_one(kind):
    fit = bm.fit_vi(bm.Mixture(bm.Gaussian(kind)), blobs(30, [[0], [7]])[0], seed=0)
    steps = np.linspace(-9, 9, 4001)
    densities = np.exp(fit.log_predictive(np.sinh(steps)[:, None]))
    assert np.trapezoid(densities * np.cosh(steps), steps) == pytest.approx(1, abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("prior", [bm.Finite(8, 0.7), bm.DirichletProcess(0.7, 9)], ids=repr)
def test_steps_match_scikit_learns(prior):
    """Its eighth stick leaves a remainder that no row can join, which here is a ninth component."""
    points, _ = blobs(600, [[0, 0, 0], [3, 0, 1], [0, 4, 0]])
    start, scale = np.argsort(np.argsort(points[:, 0])) // 75, TABLES["SCALE"]

    class Started(BayesianGaussianMixture):
        def _initialize_parameters(self, X, *_, **__):
            self._initialize(X, np.eye(8)[start])

    theirs = Started(
        n_components=8,
        weight_concentration_prior_type="dirichlet_process" if prior.is_ordered else "dirichlet_distribution",
        weight_concentration_prior=0.7,
        mean_prior=np.full(3, 4.0),
        mean_precision_prior=1e-5,
        degrees_of_freedom_prior=5,
        covariance_prior=scale,
        reg_covar=0,
        max_iter=25,
        tol=0,
    ).fit(points)
    model = bm.Mixture(bm.Gaussian("full", 4, 1e-5, 5, scale), prior)
    ours = bm.fit_vi(model, points, init=start, max_iter=25, tol=0)
    np.testing.assert_allclose(ours.components["mean"][:8], theirs.means_, atol=1e-7)
    np.testing.assert_allclose(ours.components["covariance"][:8], theirs.covariances_, atol=1e-7)
    np.testing.assert_allclose(ours.weights[:8] / ours.weights[:8].sum(), theirs.weights_, atol=1e-8)
    np.testing.assert_allclose(ours.predict_proba(points)[:, :8], theirs.predict_proba(points), atol=1e-7)
    assert bm.fit_vi(model, points, init=start).elbo > ours.elbo


@pytest.mark.parametrize(
    "truth",
    [
        (bm.Gaussian(), {"components": {"mean": [[0, 0], [6, 0], [0, 6], [7, 7]], "covariance": np.ones(4)}}),
        (bm.Poisson(), {"components": [[1, 1, 20], [1, 20, 1], [20, 1, 1], [20, 20, 20]]}),
        (bm.Multinomial(0.05), {"features": 300, "length": 40}),
    ],
    ids=["gaussian", "poisson", "words"],
)
def test_moves_free_k_from_its_start(truth):
    family, options = truth
    data = bm.Mixture(family, bm.Finite(4, 50.0)).simulate(600, seed=0, **options)
    model = bm.Mixture(family, bm.DirichletProcess(truncation=20))
    starts = (0 * data.labels, 4 * data.labels + np.arange(600) % 4)
    for start in starts:
        fit = bm.fit_vi(model, data, init=start, seed=0)
        assert (fit.n_clusters, fit.converged) == (4, True)
        assert adjusted_rand_score(data.labels, fit.labels) > 0.97
        assert np.diff(fit.objective).min() > -1e-7
    assert bm.fit_vi(model, data, init=starts[0], moves=False).n_clusters == 1


def test_merges_join_what_plain_steps_leave_apart():
    data = bm.Mixture(bm.Multinomial(0.05), bm.Finite(2, 50.0)).simulate(100, 2000, 60, seed=0)
    model, start = bm.Mixture(bm.Multinomial(0.05)), 3 * data.labels + np.arange(100) % 3
    assert [bm.fit_vi(model, data, init=start, moves=each).n_clusters for each in (False, True)] == [6, 2]


@pytest.mark.parametrize("centres", [[[0, 0]], [[0, 0], [10, 0], [100, 100]], [[0], [6], [12]]])
def test_default_model_needs_no_options(centres):
    points, _ = blobs(300, centres)
    fit = bm.fit_vi(bm.default_model(points), points, seed=1)
    assert (fit.n_clusters, fit.converged) == (len(centres), True)
    assert not fit.model.hyperpriors()


def test_learned_alpha_follows_the_clusters():
    model = bm.Mixture(bm.Gaussian(sd=1.0), bm.DirichletProcess(dist.Gamma(1.0, 0.5), 30))
    few, many = (bm.fit_vi(model, blobs(300, 10 * np.arange(k)[:, None])[0], seed=0) for k in (1, 15))
    assert few.model.prior.alpha < 0.5 < 2 < many.model.prior.alpha


def test_a_saved_fit_predicts_imputes_and_reports_alike(tmp_path):
    points, labels = blobs(120, [[0, 0], [8, 8]])
    table = pd.DataFrame(points, columns=["x", "y"]).assign(kind=np.array(["a", "b"])[labels])
    family = bm.Columns({("x", "y"): bm.Gaussian(scale=4.0), "kind": bm.Categorical()})
    fit = bm.fit_vi(bm.Mixture(family), table, seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded, new = bm.load(tmp_path / "fit.nc"), table.mask(np.eye(120, 3, dtype=bool))
    assert (type(loaded), loaded.elbo, str(loaded.summary())) == (bm.VIFit, fit.elbo, str(fit.summary()))
    np.testing.assert_array_equal(loaded.log_predictive(new), fit.log_predictive(new))
    np.testing.assert_array_equal(loaded.predict(new), fit.labels)
    np.testing.assert_allclose(loaded.responsibilities.sum(axis=0), fit.sizes, atol=1e-3)
    assert loaded.impute(new)["kind"][2] == table["kind"][2]
    assert len(fit.summary().tables["Clusters"]) == 2


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_shards_threads_and_clients_give_the_same_fit(documents):
    model = bm.Mixture(bm.Multinomial(), bm.DirichletProcess(truncation=6))
    here = bm.fit_vi(model, documents, 1, seed=0, threads=1)
    options = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(
        **options, protocol="tcp://", scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
    ) as client:
        sharded = bm.fit_vi(model, bm.shard(documents, client, 2), 1, seed=0)
        remote = bm.fit_vi(model, documents, 1, seed=0, client=client)
    for other in (sharded, remote, bm.fit_vi(model, documents, 1, seed=0, threads=2)):
        assert other.elbo == pytest.approx(here.elbo, abs=1e-6)
        np.testing.assert_array_equal(other.labels, here.labels)


@pytest.mark.parametrize("max_iter", [0, 1, 5])
def test_a_fit_that_is_cut_short_says_so(max_iter):
    fit = bm.fit_vi(bm.Mixture(bm.Gaussian()), blobs(200, [[0], [3]])[0], max_iter=max_iter, seed=0)
    assert (fit.converged, fit.n_iter) == (False, max_iter)
    assert "NOT CONVERGED: variational" in str(fit.summary())


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (bm.Mixture(bm.OverdispersedMultinomial()), {}, "conjugate"),
        (bm.Mixture(bm.Multinomial(), bm.MixtureOfFinite()), {}, "fixed number"),
        (bm.Mixture(bm.Multinomial(), bm.PitmanYor()), {}, "truncation"),
        (bm.Mixture(bm.Multinomial(), bm.Finite(2, 0)), {}, "positive"),
        (bm.Mixture(bm.Multinomial(), bm.Finite(2)), {"init": [0, 1, 2, 0, 1]}, "allows 2"),
        (bm.Mixture(bm.Multinomial()), {"init": [0, 1]}, "one label"),
        (bm.Mixture(bm.Multinomial()), {"restarts": 0}, "restarts"),
        (bm.Mixture(bm.Multinomial()), {"tol": -1}, "tol"),
    ],
)
def test_refusals_name_their_cause(model, options, cause):
    with pytest.raises(bm.InputError, match=cause):
        bm.fit_vi(model, exact.FIVE, **options)


@given(st.lists(st.floats(0.01, 1e4), min_size=3, max_size=3))
def test_gradient_follows_the_rules_of_calculus(point):
    a, b, c = point
    found = gradient(lambda x: log_gamma(x[0]) - x[0] * log(x[1]) / 2 + -x[1] / x[2], np.array(point))
    expected = [special.digamma(a) - np.log(b) / 2, -a / (2 * b) - 1 / c, b / c**2]
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 10**6))
def test_elbo_of_any_small_counts_never_falls(n, width, seed):
    counts = np.random.default_rng(seed).geometric(0.2, (n, width)) - 1
    fit = bm.fit_vi(bm.Mixture(bm.Poisson(), bm.DirichletProcess(truncation=5)), counts, 1, seed=seed)
    assert np.diff(fit.objective).min(initial=0) > -1e-9
    assert fit.sizes.sum() == pytest.approx(n)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_passes_scikit_learns_checks():
    outcomes = check_estimator(bm.VariationalMixture(restarts=1), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in outcomes if each["status"] == "failed"} == {}
