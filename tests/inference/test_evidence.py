"""The marginal likelihood, against sums over every partition."""

import itertools

import exact
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from families import test_learned_scale as scales
from hypothesis import given
from hypothesis import strategies as st
from inference.test_contract import FAMILIES, PRIORS
from scipy import sparse, stats
from scipy.special import logsumexp
from tables import test_enumeration as tables

import bayesmix as bm
from bayesmix.fitting import by_smc
from bayesmix.inference.smc import run
from bayesmix.inference.smc.ordering import stratified

NEAL = [-1.48, -1.40, -1.16, -1.08, -1.02, 0.14, 0.51, 0.53, 0.78]
KNOWN_SD = bm.Gaussian(mean=0, mean_precision=0.01, sd=0.1)
GAMMA = dist.Gamma(2.0, 2.0)


def assert_matches(family, prior, data, expected, error=0.01):
    """The tolerance has room for an error that is itself estimated from 16 runs."""
    result = bm.evidence(bm.Mixture(family, prior), data, seed=0, target_error=1.5 * error, threads=1)
    assert result.error <= 1.5 * error
    assert abs(result.log_evidence - expected) < 4.5 * result.error + 1e-6


def test_neals_nine_points():
    assert_matches(KNOWN_SD, bm.DirichletProcess(1), NEAL, -13.196914, 0.005)


def test_two_dozen_clusters_that_share_no_word_have_the_evidence_of_that_one_partition():
    counts, labels = np.repeat(np.kron(np.eye(24, dtype=int), [20] * 4), 3, axis=0), np.arange(72) // 3
    of_rows = exact.multinomial(counts, 0.5)
    expected = exact.pitman_yor(1.0)(np.full(24, 3)) + sum(of_rows(labels == k) for k in range(24))
    assert_matches(bm.Multinomial(0.5), bm.DirichletProcess(1), counts, expected)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "overdispersed"])
def test_each_family_and_prior_matches_enumeration(family, prior):
    (family, data, evidence), (prior, *laws) = FAMILIES[family], PRIORS[prior]
    assert_matches(family, prior, data, logsumexp(exact.log_joints(5, evidence, laws[0] or laws[1])))


# Each kind of kernel compiles for seconds, so the cases that would only combine the others are left out.
TABLES = [
    name for name in tables.CASES if not name.startswith(("tied", "columns", "binomial", "categorical p"))
]


@pytest.mark.parametrize(("case", "prior"), list(zip(TABLES, itertools.cycle(tables.PRIORS))))
def test_tables_missing_cells_and_powers_match_enumeration(case, prior):
    (family, cells, evidence), (prior, law, _) = tables.CASES[case], tables.PRIORS[prior]
    assert_matches(family, prior, cells, logsumexp(tables.log_joints(cells, evidence, law)), 0.02)


@pytest.mark.parametrize(
    ("prior", "make_law"),
    [
        (bm.DirichletProcess(GAMMA), exact.pitman_yor),
        (bm.PitmanYor(GAMMA, 0.3), lambda alpha: exact.pitman_yor(alpha, 0.3)),
        (bm.Finite(3, GAMMA), lambda weight: exact.finite(3, weight)),
    ],
)
def test_a_priors_learned_hyperparameter_is_integrated_out(prior, make_law):
    (family, data, evidence), law = FAMILIES["known"], exact.averaged(make_law, stats.gamma(2, scale=0.5))
    assert_matches(family, prior, data, logsumexp(exact.log_joints(5, evidence, law)), 0.015)


def test_a_familys_learned_hyperparameter_is_integrated_out():
    (family, cells, evidence), (prior, law, _) = tables.LEARNED["concentration"], PRIORS["finite"]
    assert_matches(
        family, prior, cells, logsumexp(tables.log_joints(cells, evidence, law)) - np.log(400), 0.04
    )
    given = [exact.log_joints(5, exact.multinomial(exact.AWKWARD, x), law) for x in tables.NODES[2::5]]
    assert_matches(bm.Multinomial(GAMMA), prior, exact.AWKWARD, logsumexp(given) - np.log(80))


@pytest.mark.parametrize(
    "case",
    [
        scales.Case("full"),
        scales.Case("diag", rounded=True, missing=True),
        scales.Case("full", apart=True, rounded=True, power=0.6),
    ],
    ids=str,
)
def test_the_default_gaussians_scale_is_integrated_out(case):
    logs = scales.grid(case)
    expected = logsumexp(scales.log_joints(case, logs) + case.log_hyperprior(logs)) + logs.shape[1] * np.log(
        0.7
    )
    assert_matches(case.model.family, case.model.prior, case.rows, expected, 0.03)


def test_more_clusters_than_the_first_slots_hold():
    """So far apart, each row is a cluster of its own."""
    points, family = 30.0 * np.arange(-20, 20), bm.Gaussian(mean=0, mean_precision=1e-6, sd=1)
    alone = stats.norm.logpdf(points, 0, np.sqrt(1 + 1e6)).sum() + exact.pitman_yor(2.0)(np.ones(40))
    assert_matches(family, bm.DirichletProcess(2), points, alone)


def test_seeds_scatter_as_the_error_says(shared):
    data = bm.read(shared / "continuous/galaxy.csv")
    model = bm.Mixture(bm.Gaussian(mean=20, mean_precision=0.01, dof=4, scale=2))
    results = [bm.evidence(model, data, seed, target_error=0.15) for seed in range(8)]
    errors = np.array([each.error for each in results])
    assert errors.max() < 0.15
    assert 0.4 < np.std([each.log_evidence for each in results], ddof=1) / np.sqrt(np.mean(errors**2)) < 1.9


def test_threads_do_not_change_it_and_units_shift_it_by_the_jacobian():
    model = bm.Mixture(bm.Gaussian(), bm.Finite(2))
    one, two = (bm.evidence(model, NEAL, 1, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.runs, two.runs)
    scaled = bm.evidence(model, 1000 * np.array(NEAL) + 5, 1)
    assert scaled.log_evidence + 9 * np.log(1000) == pytest.approx(one.log_evidence, abs=0.3)


def test_runs_that_disagree_give_no_estimate():
    data = bm.Mixture(bm.Multinomial(0.05), bm.Finite(20, 3)).simulate(200, 500, (3, 9), seed=0)
    with pytest.warns(bm.ConvergenceWarning, match="cannot be estimated"):
        result = bm.evidence(bm.Mixture(bm.Multinomial(0.05)), data, 0, budget=0.05)
    assert np.isnan([result.log_evidence, result.error]).all()
    assert np.isfinite(result.lower_bound)
    assert "±" not in result.summary()


def test_runs_that_agree_on_the_wrong_clusters_give_no_estimate(monkeypatch):
    """The runs are held in one cluster, where all of them find the same value."""
    estimate = run.Run.estimate

    def stuck(self, *arguments):
        return estimate(run.Run(self.model.replace(prior=bm.Finite(1, 1)), self.data, self.rng), *arguments)

    monkeypatch.setattr(by_smc.Run, "estimate", stuck)
    with pytest.warns(bm.ConvergenceWarning, match="ordinary chains found"):
        result = bm.evidence(bm.Mixture(KNOWN_SD), NEAL, 0)
    assert result.runs.std() < 1e-6
    assert np.isnan(result.log_evidence)


def test_a_bayes_factor_between_families_needs_the_same_cells():
    table = pd.DataFrame({"x": [0, 1, 1, 3, 2], "y": [2, 0, 1, 3, 3]})

    def of(family, data=table):
        return bm.evidence(bm.Mixture(family, bm.Finite(1)), data, 0)

    counts, coins = of(bm.Poisson(1.5, 0.7)), of(bm.Binomial(6, 0.7, 1.5))
    cells, together = table.to_numpy(float), np.zeros(5)
    expected = tables.poisson(1.5, 0.7)(cells, together) - tables.binomial(6, 0.7, 1.5)(cells, together)
    assert counts.bayes_factor(coins) == pytest.approx((expected, 0), abs=1e-8)
    assert np.isfinite(counts.bayes_factor(of(bm.Categorical())).log_factor)
    others = [of(bm.Multinomial()), of(bm.Regression("y", ["x"])), of(bm.Poisson(), table + 1)]
    for other in [*others, of(bm.Poisson(power=0.5)), 3.0]:
        with pytest.raises(bm.InputError):
            counts.bayes_factor(other)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (bm.Mixture(bm.OverdispersedMultinomial()), {}, "needs a conjugate family"),
        (bm.Mixture(bm.Gaussian("tied"), bm.Finite(2)), {}, "tied covariance"),
        (bm.Mixture(bm.Poisson(), bm.Finite(2, 0)), {}, "must be positive"),
        (bm.Mixture(bm.Poisson(), bm.Finite(9, np.arange(1, 10))), {}, "limited to 8 components"),
        (bm.Mixture(bm.Poisson()), {"budget": 1e-4}, "even a pilot needs"),
        (bm.Mixture(bm.Poisson()), {"target_error": 0}, "target_error must be positive"),
    ],
)
def test_what_it_cannot_do_is_refused(model, options, cause):
    with pytest.raises(bm.InputError, match=cause):
        bm.evidence(model, exact.FIVE, **options)


@given(st.integers(1, 70), st.integers(0, 99), st.booleans())
def test_a_stratified_order_has_every_row_once_and_deals_from_both_halves(n, seed, is_sparse):
    points = np.arange(float(n))[:, None]
    order = stratified(sparse.csr_array(points) if is_sparse else points, np.random.default_rng(seed))
    assert sorted(order) == list(range(n))
    assert n == 1 or n.bit_count() > 1 or (order[0] < n / 2) != (order[1] < n / 2)
