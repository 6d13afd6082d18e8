"""The general sampler against exact answers, and on simulated groups."""

import functools
import itertools

import exact
import example_programs
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.inference.chains import run
from bayesmix.inference.general import seating
from bayesmix.inference.general.jumps import Jump
from bayesmix.inference.general.sampler import GeneralSampler
from bayesmix.inference.general.state import State
from bayesmix.inference.general.sweep import Sweeper
from bayesmix.inference.shards import LocalRows
from bayesmix.results.base import agreement
from bayesmix.support.compiler.jit import entry_point

FOUR = np.array([-1.1, -0.7, 0.4, 1.6])


@functools.cache
def student():
    return bm.from_numpyro(functools.partial(exact.program("student_t"), truncation=3), FOUR)


@functools.cache
def student_grid():
    """The log of each grid cell's prior mass, and each row's log-likelihood there."""
    loc, log_scale = np.meshgrid(np.linspace(-9, 9, 901), np.linspace(-5.5, 3.5, 61))
    prior = stats.norm.logpdf(loc, 0, 2) + stats.norm.logpdf(log_scale, -1, 1)
    return prior - special.logsumexp(prior), stats.t.logpdf(FOUR[:, None, None], 4, loc, np.exp(log_scale))


def student_evidence(rows, power=1.0):
    prior, each = student_grid()
    return special.logsumexp(prior + power * each[rows].sum(0))


def partitions_drawn(model, draws, **options):
    post = exact.quietly(bm.sample, model, FOUR, chains=1, warmup=50, draws=draws, seed=0, **options)
    return exact.partition_number(post.partitions)


@pytest.mark.parametrize(
    ("prior", "law", "power"),
    [
        (
            bm.DirichletProcess(dist.Gamma(2.0, 2.0)),
            exact.averaged(exact.pitman_yor, stats.gamma(2, 0, 0.5)),
            1,
        ),
        (bm.PitmanYor(0.5, 0.3), exact.pitman_yor(0.5, 0.3), 0.6),
        (bm.Finite(2, 0.7), exact.finite(2, 0.7), 1),
        (bm.Finite(3, weights=[0.7, 0.2, 0.1]), exact.labelled(3, lambda n: n @ np.log([0.7, 0.2, 0.1])), 1),
    ],
)
def test_partitions_match_enumeration_with_quadrature(prior, law, power):
    model = bm.Mixture(student().family.replace(power=power), prior)
    expected = exact.posterior(4, functools.partial(student_evidence, power=power), law)
    exact.assert_frequencies(partitions_drawn(model, 2000), expected, 0.03)


@pytest.mark.parametrize(
    ("is_twin", "prior", "law"),
    [
        (False, bm.DirichletProcess(1.0), exact.pitman_yor(1.0)),
        (
            True,
            bm.Finite(3, [2, 0.5, 0.5]),
            exact.labelled(3, lambda n: exact.log_beta(np.add(n, [2, 0.5, 0.5]))),
        ),
    ],
)
def test_each_kind_of_jump_matches_enumeration_without_any_seating(monkeypatch, is_twin, prior, law):
    def jump(self):
        for _ in range(3 if is_twin else 1):
            Jump(
                self.target, self.state, self.features, min(prior.most_clusters, 4), is_twin, self.rng
            ).attempt()

    for name in ("_seat", "_draw_labels"):
        monkeypatch.setattr(Sweeper, name, lambda self: None)
    monkeypatch.setattr(Sweeper, "_jump", jump)
    drawn = partitions_drawn(student().replace(prior=prior), 2400)
    exact.assert_frequencies(drawn, exact.posterior(4, student_evidence, law), 0.05)


@entry_point
def reshare_many(pool, law, labels, drawn, rng):
    for draw in range(len(drawn)):
        seating.reshare_pairs(pool, law, labels, rng)
        for label in labels:
            drawn[draw] = 3 * drawn[draw] + label


@pytest.mark.parametrize(
    ("prior", "law"),
    [(bm.PitmanYor(0.5, 0.6), exact.pitman_yor(0.5, 0.6)), (bm.Finite(4, 2.0), exact.finite(4, 2.0))],
)
def test_resharing_alone_matches_enumeration(prior, law):
    rng, pool, drawn = np.random.default_rng(0), seating.Pool.of(5, 8), np.zeros(100_000, int)
    pool.masses[:], pool.sizes[:3] = rng.random((5, 8)), (3, 1, 1)
    reshare_many(pool, prior.law(5, 8, None), np.array([0, 0, 0, 1, 2]), drawn, rng)
    logs = [
        law(np.bincount(labels)) + np.log(pool.masses[range(5), labels]).sum()
        if len(set(labels)) == 3
        else -np.inf
        for labels in itertools.product(range(3), repeat=5)
    ]
    exact.assert_frequencies(drawn[None], special.softmax(logs))


def test_the_predictive_density_matches_enumeration():
    post = exact.quietly(bm.sample, student(), FOUR[:3], chains=2, warmup=50, draws=500, seed=0)
    with_it, without = (exact.log_joints(n, student_evidence, exact.pitman_yor(1.0)) for n in (4, 3))
    densities = np.exp(post.log_predictive_draws(FOUR[3:]))
    exact.assert_mean(densities.T, np.exp(special.logsumexp(with_it) - special.logsumexp(without)))


def test_it_agrees_with_the_collapsed_sampler_on_a_conjugate_program(documents):
    program, data = (
        functools.partial(exact.program("stick_breaking"), concentration=0.5),
        documents.take(slice(30)),
    )
    general, collapsed = (
        bm.sample(program, data, method=method, chains=2, draws=draws, warmup=100, seed=0)
        for method, draws in (("general", 1200), ("auto", 10_000))
    )
    assert (general.method, collapsed.method) == ("general", "collapsed")
    for name in ("n_clusters", "entropy"):
        exact.assert_mean(general.draws[name], collapsed.draws[name].mean())
    assert np.abs(general.co_clustering() - collapsed.co_clustering()).max(axis=None) < 0.08


def test_simulation_based_calibration_of_k_and_the_shared_sites():
    """The truth's rank among the draws of a chain that starts elsewhere is uniform (Talts et al. 2018)."""
    n, rng, ranks = 8, np.random.default_rng(0), []
    model = bm.from_numpyro(
        functools.partial(exact.program("learned_base_measure"), truncation=4), np.arange(n) / 3
    )
    for _ in range(50):
        labels = bm.DirichletProcess().draw_labels(n, rng)
        truth = {"centre": rng.normal(0, 10), "spread": rng.lognormal(1.5, 1), "scale": rng.lognormal(0, 1)}
        y = rng.normal(rng.normal(truth["centre"], truth["spread"], n)[labels], truth["scale"])
        post = exact.quietly(
            bm.sample, model, y, chains=1, warmup=50, draws=72, seed=int(rng.integers(2**31))
        )
        truth["n_clusters"] = labels.max() + 1
        ranks.append(
            [
                np.sum(post.draws[x][0, 7::8] + 1e-9 * rng.normal(size=9) < truth[x] + 1e-9 * rng.normal())
                for x in truth
            ]
        )
    for each in np.transpose(ranks):
        assert stats.chisquare(np.bincount(each // 2, minlength=5)).pvalue > 0.002


def test_sweeps_keep_the_joint_distribution_of_the_shared_sites_k_and_the_rows():
    """A state from the prior is also one from the posterior of rows drawn given it, and must stay so."""
    n, rng, records = 4, np.random.default_rng(0), []
    model = bm.from_numpyro(functools.partial(exact.program("learned_base_measure"), truncation=4), FOUR)
    engine = GeneralSampler(model, LocalRows(bm.Dataset(FOUR)))
    position = engine.advance(0, engine.start(np.zeros(n, int), {}, rng), 30, np.zeros(0, bool)).position
    for _ in range(400):
        labels = np.unique(bm.DirichletProcess().draw_labels(n, rng), return_inverse=True)[1]
        shared = rng.normal([0, 1.5, 0], [10, 1, 1])
        means = rng.normal(shared[0], np.exp(shared[1]), labels.max() + 1)
        engine = GeneralSampler(model, LocalRows(bm.Dataset(rng.normal(means[labels], np.exp(shared[2])))))
        state = State(labels, np.column_stack([means, [shared] * len(means)]), 0 * means, {}, model.prior)
        sweeper = engine._sweeper(state, position.sampled[2], rng)
        sweeper.information, sweeper.is_warm = position.sampled[5:], True
        with np.errstate(all="ignore"):
            for _ in range(5):
                sweeper.sweep()
        records.append([len(state.points), *(state.points[0, 1:] - [0, 1.5, 0]) / [10, 1, 1]])
    counts, *standard = np.transpose(records)
    assert stats.ttest_1samp(counts, np.sum(1 / np.arange(1, n + 1))).pvalue > 0.002
    assert min(stats.kstest(each, "norm").pvalue for each in standard) > 0.002
    assert np.abs(np.mean(np.square(standard), axis=1) - 1).max() < 3.5 * np.sqrt(2 / len(counts))


@pytest.fixture
def _optimised():
    """For a test that computes more than it compiles."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.mark.usefixtures("_optimised")
@pytest.mark.parametrize("name", list(example_programs.cases()))
def test_simulated_groups_are_found_and_the_chains_converge(name, monkeypatch):
    monkeypatch.setattr(run, "DRAWS", 200)  # so that a run stops as soon as it has converged
    program, data, truth = example_programs.cases()[name]
    post = bm.sample(program, data, chains=2, warmup=60, seed=0)
    assert post.method == "general"
    assert post.converged
    assert agreement(truth, post.labels)["ARI"] > 0.8


def test_among_many_rows_a_chain_starts_without_overlapping_components():
    rng = np.random.default_rng(0)
    y = 1.2 * rng.integers(-1, 2, 6000) + 0.23 * rng.standard_t(4, 6000)
    labels = GeneralSampler(student(), LocalRows(bm.Dataset(y))).scatter(1.0, rng)
    np.testing.assert_allclose(np.bincount(labels), [2000] * 3, rtol=0.08)
