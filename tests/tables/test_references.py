"""Default EM restarts reach published maximum log-likelihoods on at least nine seeds in ten."""

import exact
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
# The file, the rows and columns that are fitted, the family, and the log-likelihood at each K.
REFERENCES = {
    # poLCA's manual
    "carcinoma": ("carcinoma", lambda x: x, bm.Categorical(), {2: -317.2568, 3: -293.705, 4: -289.2858}),
    "gss82": ("gss82", lambda x: x, bm.Categorical(), {2: -2783.268, 3: -2754.545, 4: -2746.621}),
    "complete election": (
        "election",
        lambda x: x.iloc[:, :12].dropna(),
        bm.Categorical(),
        {1: -18647.31, 2: -17344.92, 3: -16714.66},
    ),
    # a plain EM that sums the missing cells out
    "election": (
        "election",
        lambda x: x.iloc[:, :12],
        bm.Categorical(),
        {1: -23782.306, 2: -22127.913, 3: -21311.536},
    ),
    # the vignettes of mixtools, flexmix and mclust
    "CO2": ("CO2data", lambda x: x[["GNP", "CO2"]], bm.Regression("CO2"), {2: -66.93977}),
    "NPreg": ("NPreg", lambda x: x[["x", "yn"]].assign(square=x.x**2), bm.Regression("yn"), {2: -642.5451}),
    "tied acidity": ("acidity", lambda x: x, bm.Gaussian("tied"), {2: -185.9493}),
    # scikit-learn
    "acidity": ("acidity", lambda x: x, bm.Gaussian(), {3: -178.7544}),
    "penguins": ("penguins", lambda x: x[MEASUREMENTS].dropna(), bm.Gaussian(), {3: -5150.6881}),
}
LOWER_BOUNDS = {"NPreg", "acidity"}


def fitted(shared, name, k, seed=0):
    file, choose, family, _ = REFERENCES[name]
    table = choose(pd.read_csv(shared / "tables" / f"{file}.csv"))
    return exact.quietly(bm.fit_em, bm.Mixture(family, bm.Finite(k)), table, estimate="ml", seed=seed)


@pytest.mark.parametrize(("name", "k"), [(name, k) for name, each in REFERENCES.items() for k in each[-1]])
def test_default_restarts_reach_the_reference(shared, name, k):
    gaps = (
        np.array([fitted(shared, name, k, seed).log_likelihood for seed in range(10)])
        - REFERENCES[name][-1][k]
    )
    assert np.sum(gaps > -0.006) >= 9
    assert name in LOWER_BOUNDS or gaps.max() < 0.006


def test_estimates_and_criteria_match_the_references(shared):
    fits = [fitted(shared, "carcinoma", k) for k in (2, 3, 4)]
    assert [fit.n_parameters for fit in fits] == [15, 23, 31]
    assert [fit.bic for fit in fits] == pytest.approx([706.074, 697.136, 726.463], abs=2e-3)
    assert fitted(shared, "gss82", 3).weights == pytest.approx([0.621, 0.207, 0.172], abs=1e-3)
    assert fitted(shared, "NPreg", 2).n_parameters == 9
    lines = fitted(shared, "CO2", 2)
    assert lines.weights == pytest.approx([0.755, 0.245], abs=1e-3)
    assert lines.components["coefficients"]["GNP"].tolist() == pytest.approx([-0.0233, 0.6766], abs=1e-4)


def test_crossing_lines_are_found():
    """No distance between rows tells these two apart, so seeds by k-means alone never find them."""
    rng = np.random.default_rng(0)
    x, slopes = rng.uniform(-1, 1, 200), np.resize([-3, 3], 200)
    table = pd.DataFrame({"x": x, "y": slopes * x + rng.normal(0, 0.3, 200)})
    for seed in range(10):
        fit = bm.fit_em(bm.Mixture(bm.Regression("y"), bm.Finite(2)), table, seed=seed)
        assert sorted(fit.components["coefficients"]["x"]) == pytest.approx([-3, 3], abs=0.2)
