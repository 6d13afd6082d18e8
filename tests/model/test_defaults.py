import exact
import numpy as np
import pytest
from scipy import sparse

import bayesmix as bm
from bayesmix.fitting.defaults.counts import design_effect
from bayesmix.results.base import agreement

RNG = np.random.default_rng(0)


def test_the_family_suits_the_data(documents, corpus):
    bursty = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(3)).simulate(100, 40, 500, seed=0)
    expected = [
        (documents, bm.Multinomial(1.0)),
        (corpus, bm.Multinomial(0.05)),
        (bursty, bm.OverdispersedMultinomial()),
        (RNG.integers(2, size=(50, 600)), bm.Binomial(1)),
        (bm.Dataset([1, 2], trials=[3, 4]), bm.Binomial()),
    ]
    assert [bm.default_model(data).family for data, _ in expected] == [family for _, family in expected]
    assert [bm.default_model(RNG.normal(size=(50, width))).family.directions for width in (2, 40)] == [
        None,
        5,
    ]


def test_repeating_every_token_lowers_the_power_to_match(corpus):
    model = bm.default_model(3 * corpus.values)
    assert 1 / 6 < model.family.power <= 1 / 2.7
    assert "bursts" in model.reason
    assert (
        agreement(corpus.labels, exact.quietly(bm.sample, model, 3 * corpus.values, draws=50, seed=0).labels)[
            "ARI"
        ]
        > 0.95
    )


def test_design_effect_is_that_of_the_dirichlet_multinomial():
    data = bm.Mixture(bm.OverdispersedMultinomial(), bm.Finite(1)).simulate(
        3000, length=40, components=np.full((1, 20), 0.5), seed=0
    )
    assert design_effect(data, data.labels)[0] == pytest.approx((40 + 10) / (1 + 10), rel=0.03)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (sparse.random_array((20, 30), density=0.1, rng=0), "sparse"),
        (RNG.dirichlet(np.ones(3), 20), "add up to 1"),
        (np.where(np.arange(15).reshape(5, 3) == 4, -1, exact.FIVE), "row 1, column 1"),
        (np.where(np.arange(15).reshape(5, 3) == 4, 2.5, exact.FIVE), "row 1, column 1"),
    ],
)
def test_ambiguous_data_needs_a_named_family(data, cause):
    with pytest.raises(bm.InputError, match=cause):
        bm.default_model(data)


@pytest.mark.parametrize(
    ("name", "measure", "least", "most_clusters"), [("Tweet", "NMI", 0.89, 200), ("BBC", "ARI", 0.7, 25)]
)
def test_quality_on_real_text(shared, name, measure, least, most_clusters):
    data = bm.read(shared / f"text/{name}.tsv")
    post = exact.quietly(bm.sample, bm.default_model(data), data, chains=2, warmup=150, draws=100, seed=0)
    assert agreement(data.labels, post.labels)[measure] >= least
    assert post.labels.max() < most_clusters


@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("k", [1, 3])
def test_unset_gaussian_priors_recover_plain_normal_groups(k, width):
    points = np.random.default_rng(width).normal(size=(300, width)) + 6 * (np.arange(300) % k)[:, None]
    post = exact.quietly(
        bm.sample, bm.Mixture(bm.Gaussian(), bm.MixtureOfFinite()), points, draws=1000, seed=0
    )
    assert post.cluster_count()[k] > 0.2
