"""Chains: reproducibility, stopping, interruption, and the verdict."""

import dataclasses
import signal
import subprocess
import sys
import time

import exact
import numpy as np
import numpyro.distributions as dist
import pytest

import bayesmix as bm
from bayesmix.inference.chains import chain, diagnostics, run
from bayesmix.inference.chains.verdict import judge
from bayesmix.results.arviz_adapter import import_arviz

LEARNED = bm.Mixture(bm.Multinomial(dist.Gamma(1.0, 1.0)), bm.DirichletProcess(dist.Gamma(1.0, 1.0), 8))


def assert_same_draws(first, second):
    np.testing.assert_equal(first.draws, second.draws)
    np.testing.assert_array_equal(first.partitions, second.partitions)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (LEARNED, "auto"),
        (LEARNED, "blocked"),
        (bm.Mixture(bm.Gaussian()), "auto"),
        (bm.Mixture(bm.OverdispersedMultinomial()), "auto"),
    ],
)
def test_draws_depend_on_the_seed_alone(model, method, documents, tmp_path, monkeypatch):
    """Not on threads, batches, or a stop to save and load."""
    monkeypatch.setattr(chain, "LABELS_STORED", 100)  # so that the stored partitions are thinned too
    options = {"method": method, "warmup": 20, "seed": 3, "chains": 3}
    whole = exact.quietly(bm.sample, model, documents, draws=70, threads=1, **options)
    assert whole.partitions.shape == (3, 9, 100)
    monkeypatch.setattr(run, "_BATCH_WORK", 1)
    exact.quietly(bm.sample, model, documents, draws=25, threads=3, **options).save(tmp_path / "run.nc")
    assert_same_draws(whole, exact.quietly(bm.load(tmp_path / "run.nc").extend, 45))
    other = exact.quietly(bm.sample, model, documents, draws=70, **options | {"seed": 4})
    assert (other.draws["lp"] != whole.draws["lp"]).any()


def test_ctrl_c_keeps_the_draws_so_far(documents, monkeypatch):
    options, extended = {"warmup": 10, "draws": 300, "chains": 2, "seed": 0}, chain.Chain.extended
    whole = exact.quietly(bm.sample, LEARNED, documents, **options)

    def interrupt(self, *arguments):
        if self.drawn > 100:
            raise KeyboardInterrupt
        return extended(self, *arguments)

    with monkeypatch.context() as patch, pytest.warns(bm.ConvergenceWarning) as caught:
        patch.setattr(run, "_BATCH_WORK", 1e5)
        patch.setattr(chain.Chain, "extended", interrupt)
        part = bm.sample(LEARNED, documents, threads=1, **options)
    assert "interrupted" in str(caught[0].message)
    assert part.interrupted
    np.testing.assert_array_equal(part.draws["lp"], whole.draws["lp"][:, : part.run.drawn])
    assert_same_draws(whole, exact.quietly(part.extend))


def test_a_killed_run_resumes_to_the_same_draws(tmp_path):
    model, path = bm.Mixture(bm.Multinomial(0.5)), tmp_path / "run.nc"
    data, options = model.simulate(400, 20, seed=0), {"warmup": 20, "draws": 4000, "chains": 2, "seed": 1}
    whole = exact.quietly(bm.sample, model, data, **options)
    script = (
        "import bayesmix as bm\n"
        "from bayesmix.inference.chains import driver, run\n"
        "driver.CHECKPOINT_SECONDS, run._BATCH_WORK = 0, 1e6\n"
        "model = bm.Mixture(bm.Multinomial(0.5))\n"
        f"bm.sample(model, model.simulate(400, 20, seed=0), checkpoint={str(path)!r}, **{options})"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(bm.InputError, match="other data or settings"):
        bm.sample(model, data, checkpoint=path, **options | {"seed": 2})
    assert_same_draws(whole, exact.quietly(bm.sample, model, data, checkpoint=path, **options))


def test_sampling_stops_when_converged_or_out_of_budget(posterior, documents):
    assert posterior.converged
    assert posterior.draws["lp"].shape == (4, 1000)
    with pytest.warns(bm.ConvergenceWarning, match="NOT CONVERGED"):
        short = bm.sample(bm.Mixture(bm.Gaussian()), documents, chains=2, budget=1e-6, seed=0)
    assert not short.converged
    assert "NOT CONVERGED" in short.summary()
    assert not short.to_arviz().posterior.attrs["converged"]
    for _ in range(12):
        short = short if short.converged else exact.quietly(short.extend)
    assert short.converged


def test_chains_that_soon_agree_stop_early_on_dear_sweeps_but_only_with_the_higher_aim_for_k(documents):
    for seed in range(3):
        post = bm.sample(bm.Mixture(bm.Multinomial(1.0)), documents, budget=0.004, seed=seed)
        assert post.run.warmup < post.run.full_warmup / 2 and post.run.drawn < run.DRAWS
        assert post.verdict.table.r_hat["n_clusters"] <= 1.01
        assert post.verdict.table.ess_bulk["n_clusters"] >= 400


@pytest.mark.parametrize(("is_led", "renewed_before", "renews"), [(0, 0, 1), (0, 1, 0), (1, 1, 1)])
def test_late_draws_renew_the_library_only_once_or_to_undo_leads(is_led, renewed_before, renews, documents):
    post = exact.quietly(bm.sample, bm.Mixture(bm.Multinomial(1.0)), documents, warmup=30, draws=60, seed=0)
    state, renewals = post.run, []
    state.is_warmup_stated, state.is_led, state.library_from = False, bool(is_led), renewed_before
    state._verdict = dataclasses.replace(state.verdict(), converged=False, is_still_climbing=True)
    state._renew = lambda *arguments: renewals.append(arguments)
    state._plan_draws(None, affordable=100, spent=0.7)
    assert len(renewals) == renews


def test_a_certain_k_is_no_alarm_but_stuck_chains_are():
    counts = np.repeat(np.kron(np.eye(3), np.full(20, 5)), 10, axis=0)
    post = bm.sample(bm.Mixture(bm.Multinomial(0.01)), counts, seed=0)
    assert "K is certain" in post.verdict.sentence
    with pytest.warns(bm.ConvergenceWarning, match="did not start apart"):
        bm.sample(bm.Mixture(bm.Multinomial(0.01)), counts, init=post.labels, draws=200, seed=0)
    stuck = judge(
        {
            "n_clusters": np.repeat([[3], [3], [5], [5]], 500, axis=1),
            "lp": np.random.default_rng(0).random((4, 500)),
        }
    )
    assert not stuck.converged
    assert "stuck at K = 3, 3, 5, 5" in stuck.sentence


def test_chains_that_agree_on_k_but_not_on_the_partition_have_not_converged():
    rng = np.random.default_rng(0)
    traces = {"n_clusters": np.full((2, 400), 2), "lp": rng.random((2, 400))}
    noise, halves = rng.random((2, 400, 40)) < 0.05, np.arange(40) < 20
    assert judge(traces, halves ^ noise).converged
    assert (
        "different partitions"
        in judge(traces, np.array([halves, np.roll(halves, 10)])[:, None] ^ noise).sentence
    )


@pytest.mark.parametrize("memory", [0.0, 0.9, -0.5])
def test_diagnostics_agree_with_arviz(memory):
    from scipy.signal import lfilter

    draws = (
        lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 501)))
        + 0.1 * np.arange(4)[:, None]
    )
    for values in (draws, draws.round()):
        assert diagnostics.r_hat(values) == pytest.approx(float(import_arviz().rhat(values)), rel=1e-6)
        assert diagnostics.bulk_ess(values) == pytest.approx(float(import_arviz().ess(values)), rel=0.01)


def test_starts_agree_on_tweets(shared):
    data = bm.read(shared / "text/Tweet.tsv")
    starts = [np.zeros(len(data), int), np.random.default_rng(0).integers(500, size=len(data))]
    post = exact.quietly(
        bm.sample, bm.Mixture(bm.Multinomial(0.1)), data, chains=2, init=starts, draws=500, seed=0
    )
    means = post.draws["n_clusters"].mean(axis=1)
    assert means.max() < 1.1 * means.min()


def test_a_tiny_drifting_hyperparameter_or_a_nan_fails_the_verdict():
    noise = np.random.default_rng(0).random((2, 400))
    assert "alpha" in judge({"lp": noise, "alpha": np.tile(np.geomspace(1e-90, 1e-17, 400), (2, 1))}).sentence
    assert "not finite" in judge({"lp": noise * np.nan}).sentence
