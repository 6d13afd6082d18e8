"""The programs for tables in models/ are read as the mixtures that they declare."""

import functools
import runpy

import numpy as np
import pandas as pd
import pytest
from exact import ROOT

import bayesmix as bm

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=12),
        "y": RNG.normal(size=12),
        "visits": RNG.poisson(4, 12),
        "smokes": ["no", "yes", "no"] * 4,
    }
)


def program(name, **arguments):
    return functools.partial(runpy.run_path(str(ROOT / "models" / f"{name}.py"))["model"], **arguments)


@pytest.mark.parametrize("last", ["no", None])
def test_latent_classes_whose_items_have_their_own_levels(last):
    answers = pd.DataFrame(
        {"tea": ["yes", "no", "maybe", "yes", last], "milk": ["no", "yes", "yes", "no", "no"]}
    )
    model = bm.from_numpyro(program("latent_classes", concentration=0.5), answers)
    assert model == bm.Mixture(bm.Categorical(0.5), bm.Finite(3, 1.0))
    assert bm.fit_em(model, answers, seed=0).components["tea"].columns.tolist() == ["maybe", "no", "yes"]


def test_latent_classes_coded_from_one():
    answers = np.array([[1, 3], [2, 1], [1, 2], [np.nan, 3]])
    model = bm.from_numpyro(program("latent_classes"), answers)
    assert model.resolve(answers).family.levels == [(1, 2), (1, 2, 3)]


def test_poisson():
    model = bm.from_numpyro(program("poisson_mixture", shape=2.0), RNG.poisson(4, (12, 3)))
    assert model == bm.Mixture(bm.Poisson(2.0, 0.1), bm.Finite(2, 1.0))


def test_regression():
    family = bm.from_numpyro(program("regression_mixture", scale=2.0), TABLE[["x", "visits", "y"]]).family
    assert (family.response, family.predictors, family.dof, family.scale) == ("y", ["x", "visits"], 3, 2)
    assert family.precision == pytest.approx(0.01)


def test_tied_gaussians():
    family = bm.from_numpyro(program("tied_gaussians"), TABLE[["x", "y"]]).family
    assert (family.covariance, family.dof, family.mean_precision) == ("tied", 4, 0.01)


def test_mixed_columns():
    families = dict(bm.from_numpyro(program("mixed_columns"), TABLE).family.families)
    assert list(families) == [("x", "y"), "visits", "smokes"]
    assert families["x", "y"].covariance == "full"
    assert (families["visits"], families["smokes"]) == (bm.Poisson(1.0, 0.1), bm.Categorical(1.0))
