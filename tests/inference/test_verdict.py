"""A verdict for each question: P(K), the clusters in dispute, and whether more sweeps would help."""

import exact
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.inference.chains import diagnostics
from bayesmix.inference.chains.verdict import judge


def traces(**shifts):
    """Four chains of independent draws, of which the last is shifted in the named quantities."""
    rng, last = np.random.default_rng(0), np.arange(4)[:, None] == 3
    drawn = {"n_clusters": rng.poisson(4, (4, 500)) + 1, "lp": rng.normal(size=(4, 500))}
    drawn["entropy"] = rng.normal(size=(4, 500))
    return {name: draws + last * shifts.get(name, 0) for name, draws in drawn.items()}


@pytest.mark.parametrize(
    ("drawn", "dispersed", "reason"),
    [
        (traces(n_clusters=3), True, "R-hat of K"),
        (traces(lp=5), True, "log joint"),
        (traces(entropy=5), False, "did not start apart"),
        (traces(entropy=5) | {"n_clusters": np.full((4, 500), 4)}, True, "K hardly moved"),
        ({name: draws[:1] for name, draws in traces().items()}, True, "two chains"),
    ],
)
def test_agreement_on_k_can_be_luck(drawn, dispersed, reason):
    verdict = judge(drawn, None, dispersed)
    assert not verdict.k_is_reportable
    assert reason in verdict.k_sentence


def test_k_can_be_reported_while_something_else_is_stuck():
    verdict = judge(traces(entropy=5))
    assert verdict.k_is_reportable
    assert not verdict.converged
    assert "figures other than P(K)" in verdict.sentence
    assert "unlikely to help" in verdict.outlook


def test_chains_that_agree_do_not_pass_while_the_search_still_finds_better_modes():
    drawn = traces()
    assert judge(drawn, before=drawn["lp"][:, :20]).converged
    verdict = judge(drawn, before=drawn["lp"][:, :20] - 30)
    assert not verdict.converged
    assert not verdict.k_is_reportable
    assert "raised the log joint by 30" in verdict.sentence
    assert "longer search" in verdict.outlook


def test_chains_that_shared_their_modes_do_not_pass_for_independent_ones():
    drawn = traces()
    assert "second seed" in judge(drawn, before=drawn["lp"][:, :20]).sentence
    assert "second seed" not in judge(drawn).sentence


def test_the_outlook_says_how_much_longer_a_slow_run_needs():
    from scipy.signal import lfilter

    slow = lfilter([1], [1, -0.98], np.random.default_rng(1).normal(size=(4, 40_000)))[:, 1000:]
    short = judge({"lp": slow[:, :600]})
    assert "times as many draws" in short.outlook
    assert 2 < short.shortfall < 12  # the true ESS of those draws is 24
    assert judge({"lp": slow[:, : round(600 * 3 * short.shortfall)]}).converged


def test_an_error_is_at_least_the_spread_between_chains():
    draws = np.random.default_rng(0).normal(size=(4, 5000)) + 0.05 * np.arange(4)[:, None]
    assert diagnostics.mean_error(draws, 1) >= draws.std()
    assert diagnostics.mean_error(draws) >= draws.mean(axis=1).std(ddof=1) / 2 - 1e-12


def test_stuck_chains_name_their_disputed_clusters_and_stop_early():
    """Three groups stand apart. Four more pair off in two ways, and a stated warm-up of 0 allows no jumps."""
    pairing = np.hstack([np.eye(2)[[0, 0, 1, 1]], np.eye(2)[[0, 1, 0, 1]]])
    counts = np.repeat(np.block([[6 * pairing, np.zeros((4, 3))], [np.zeros((3, 4)), 60 * np.eye(3)]]), 12, 0)
    starts = [np.repeat([*way, 2, 3, 4], 12) for way in ([0, 0, 1, 1], [0, 1, 0, 1])]
    model, options = bm.Mixture(bm.Multinomial(0.5), bm.Finite(5, 1.0)), {"chains": 2, "warmup": 0, "seed": 0}
    post = exact.quietly(bm.sample, model, counts, init=starts, budget=0.01, **options)
    disputed = post.disputed_clusters()
    assert set(disputed.index) == set(post.labels[:48])
    assert f"3 clusters agree across chains; {len(disputed)}, with 48 rows, do not" in post.summary()
    assert "unlikely to help" in post.summary()
    assert not post.cluster_count().attrs["reportable"]
    assert post.run.chains[0].work < 0.9 * post.run.budget
