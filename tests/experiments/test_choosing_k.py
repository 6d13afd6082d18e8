"""EM's K, against published choices and known truths."""

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmix as bm
from bayesmix.experiments import comparison
from bayesmix.experiments.choosing_k import Search, criterion_for, simplest_near_best

SHORT = {"chains": 2, "warmup": 30, "draws": 60}


def searched(data, seed=0):
    model = bm.default_model(data)
    rows, options = model.rows_of(data), {"seed": seed, "restarts": 3}
    search = Search(model, rows, criterion_for("auto", model, rows), options, np.random.default_rng(seed))
    search.run(None)
    return search


def test_old_faithful_has_two_components_on_every_seed(shared):
    data = bm.read(shared / "continuous/faithful.csv")
    assert {searched(data, seed).k for seed in range(5)} == {2}


def test_bic_is_the_one_that_latent_class_papers_report(shared):
    search = searched(bm.read(shared / "tables/carcinoma.csv"))
    assert [search.scores[k] for k in (2, 3)] == pytest.approx([706.074, 697.136], abs=0.01)
    assert (search.k, search.fit_to_score(3).estimate) == (3, "map")


def test_cross_validation_finds_ten_sources_that_the_coarse_grid_skips():
    truth = bm.Mixture(bm.Multinomial(0.05), bm.Finite(10, 30))
    search = searched(truth.simulate(400, 600, (5, 10), seed=0))
    assert (search.criterion, search.k, sorted(search.scored_rows)) == ("validation", 10, list(range(400)))


@given(st.integers(1, 150))
def test_the_grid_closes_in_on_any_minimum(best):
    search = Search(None, range(1000), "bic", {}, None)
    search._score = lambda k: search.scores.update({k: abs(np.log(k / best))})
    assert abs(search.run(None) - best) <= 0.06 * best
    assert len(search.grid) < 25


def test_a_gain_within_its_error_does_not_buy_a_component():
    noise = np.tile([1.0, -1.0], 50)  # its mean has an error of 0.1
    assert simplest_near_best({1: noise - 5, 2: 0 * noise, 3: noise + 0.09}) == 2
    assert simplest_near_best({1: noise - 5, 2: 0 * noise, 3: noise + 0.11}) == 3


def test_compare_says_when_the_held_out_rows_changed_the_choice():
    is_held = np.random.default_rng(0).permutation(50) < 10
    counts = np.where(is_held, 40, np.random.default_rng(1).poisson(2, 50))
    result = exact.quietly(bm.compare, counts, bm.Mixture(bm.Poisson()), k=[1, 2], seed=0, **SHORT)
    assert result.k == 2
    assert "Had the held-out rows no say, EM's K would be 1" in result.summary()


def test_compare_leaves_vi_out_for_a_family_that_is_not_conjugate(documents):
    model = bm.Mixture(bm.OverdispersedMultinomial())
    result = exact.quietly(bm.compare, documents, model, k=[2], restarts=1, seed=0, **SHORT)
    assert list(result.fits) == ["DP", "Finite"]
    assert "Variational inference was left out" in result.summary()


def test_a_study_gives_the_modal_k_and_the_chance_of_the_true_one(documents):
    model = bm.Mixture(bm.Multinomial(1.0))
    methods = {"gibbs": SHORT, "vi": "vi", "em": {"method": "em", "criterion": "auto", "restarts": 2}}
    methods["two"] = {"method": "em", "k": 2}
    table = bm.Study({"three": documents}, {"dp": model}, methods, [0], 0).run().table
    counts = exact.quietly(bm.sample, model, documents, seed=0, **SHORT).cluster_count()
    assert table.modal_clusters.tolist() == [counts.idxmax(), 3, 3, 2]
    assert table.p_true_clusters.tolist() == [counts[3], 1, 1, 0]
    assert (table.criterion[2], table.elbo.notna().tolist()) == ("bic", [False, True, False, False])


@pytest.mark.parametrize(("sticks", "has_pilot"), [(None, False), (2, True)])
def test_on_many_rows_vi_takes_its_truncation_from_the_samplers_unless_that_binds(
    sticks, has_pilot, documents, monkeypatch
):
    monkeypatch.setattr(comparison, "_MANY_ROWS", 50)
    if sticks:
        monkeypatch.setattr(comparison, "sticks_for", lambda prior, n, found: sticks if n < 100 else 20)
    result = exact.quietly(bm.compare, documents, k=[3], chains=2, warmup=20, draws=20, seed=0)
    assert any("short CRP run" in remark for remark in result.scored["VI"].remarks) == has_pilot
    assert result.fits["VI"].n_clusters == 3
