"""Categories, counts, regressions and missing cells, through the command line, estimators and experiments."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import bayesmix as bm
from bayesmix.cli import main
from bayesmix.experiments import scoring
from bayesmix.model.naming import parse_family
from bayesmix.plots.report import as_png

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")

SHORT = {"chains": 2, "warmup": 10, "draws": 20}
MIXED = "Columns({('x', 'y'): Gaussian(), 'visits': Poisson(), ('tea', 'town'): Categorical()})"
FAMILIES = {
    "categorical": ["tea", "milk", "town"],
    "poisson": ["visits"],
    "Gaussian('tied')": ["x", "y"],
    "Regression('y', ['x', 'town'])": ["x", "town", "y"],
    MIXED: ["x", "y", "visits", "tea", "town"],
}


@pytest.fixture(scope="module")
def table():
    """Two groups of 50 rows. Every column but the predictors, x and town, has missing cells."""
    rng, group = np.random.default_rng(0), np.arange(100) % 2
    x = rng.normal(size=100)
    frame = pd.DataFrame(
        {
            "y": 8 * group + x + rng.normal(0, 0.5, 100),
            "visits": rng.poisson(2 + 12 * group),
            "tea": np.where(rng.random(100) < 0.1 + 0.8 * group, "yes", "no"),
            "milk": np.where(rng.random(100) < 0.1 + 0.8 * group, "some", "never"),
        }
    )
    frame = frame.mask((rng.random(frame.shape) < 0.08) & (np.arange(100) > 3)[:, None])
    return frame.assign(x=x, town=np.array(["Ayr", "Bath", "Cork"])[np.arange(100) % 3])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line, *more: (main([*line.split(), *more]), *capsys.readouterr())


def fitted(family, table):
    return bm.fit_em(bm.Mixture(parse_family(family), bm.Finite(2)), table[FAMILIES[family]], seed=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_command_line_fits_and_predicts(family, table, run):
    table[FAMILIES[family]].to_csv("table.csv")
    status, _, err = run("fit table.csv --no-label-column --method em -k 2 --seed 0 -o out --family", family)
    assert status == 0, err
    for rows in (1, 2, 4):  # in so few rows, a category looks like ids or labels
        table[FAMILIES[family][::-1]][:rows].to_csv("new.csv", index=False)
        status, out, err = run("predict out/run.nc new.csv --json")
        assert status == 0, err
        assert [row["cluster"] for row in json.loads(out)] == fitted(family, table).labels[:rows].tolist()


def test_the_command_line_names_a_level_that_was_not_fitted(table, run):
    fitted("categorical", table).save("run.nc")
    table[:3].assign(town="Derry").to_csv("new.csv", index=False)
    status, _, err = run("predict run.nc new.csv")
    assert (status, "'Derry', which is not among the fitted" in err) == (2, True)


@pytest.mark.parametrize(("flags", "shown"), [("", "Gaussian("), ("--family poisson", "Poisson(")])
def test_any_family_takes_a_power(flags, shown, table, run):
    table[["visits" if flags else "x"]].to_csv("table.csv")
    model = json.loads(run(f"fit table.csv --method em -k 2 --power 0.5 --json {flags}")[1])["model"]
    assert shown in model
    assert "power=0.5" in model


@pytest.mark.parametrize("family", ["regression", "Regression(y, [x])", "columns"])
def test_a_family_without_its_columns_gets_an_example(family, table, run):
    table.to_csv("table.csv")
    status, _, err = run("fit table.csv --family", family)
    assert (status, "name the columns in quotes" in err) == (2, True)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_estimator_equals_the_library(family, table):
    frame, expected = table[FAMILIES[family]], fitted(family, table)
    estimator = clone(bm.EMMixture(2, parse_family(family), random_state=0)).fit(frame)
    assert estimator.score_samples(frame) == pytest.approx(expected.log_predictive(frame))
    if "[" not in family and family != MIXED:  # these name no columns, so they take arrays
        assert estimator.fit(frame.to_numpy()).predict(frame.to_numpy()).tolist() == expected.labels.tolist()


def test_cross_validation_knows_every_level_of_a_pandas_category(table):
    frame = table[["tea", "milk"]].assign(town=["Derry", *table.town[1:]]).astype("category")
    estimator = bm.BayesianMixture(bm.Categorical(), random_state=0, **SHORT)
    assert np.isfinite(cross_val_score(estimator, frame, cv=KFold(2), error_score="raise")).all()


@pytest.mark.parametrize(
    ("family", "columns"),
    [
        *(each for each in FAMILIES.items() if each[0] != MIXED),
        ("Columns({('tea', 'town'): Categorical(), 'visits': Poisson()})", ["tea", "town", "visits"]),
    ],
)
def test_experiments_score_a_level_that_only_held_out_rows_have(family, columns, table):
    frame, model = table.copy(), bm.Mixture(parse_family(family))
    for rng in (np.random.default_rng(0), np.random.default_rng([0, 1])):  # compare's split, and a study's
        row = scoring.held_out_rows(100, 0.2, rng).argmax()
        frame.loc[row, "town"] = f"town {row}"
    frame = frame[columns]
    result = bm.compare(frame, model, k=[1, 2], restarts=1, seed=0, **SHORT)
    assert np.isfinite(result.table.held_out).all()
    assert result.table.query("method == 'EM' and chosen").adjusted_bic.item() == result.em.adjusted_bic
    methods = {"em": {"method": "em", "k": [1, 2], "criterion": "validation"}, "gibbs": SHORT}
    cells = bm.Study({"table": frame}, {"model": model}, methods, seeds=1).run().table
    assert cells.error.tolist() == ["", ""]
    assert np.isfinite(cells.held_out).all()


def test_a_study_takes_a_column_of_words_as_a_category(table):
    model = bm.Mixture(bm.Categorical(), bm.Finite(1))
    cells = bm.Study({"town": table.town}, {"model": model}, {"em": "em"}, seeds=1).run().table
    assert cells.held_out.item() == pytest.approx(-np.log(3), abs=0.1)


@pytest.mark.parametrize("criterion", ["adjusted_bic", "entropy"])
def test_a_criterion_chooses_k(criterion, table):
    frame, model = table[["visits"]], bm.Mixture(bm.Poisson())
    result = bm.compare(frame, model, k=[1, 2, 4], criterion=criterion, seed=0, **SHORT)
    assert result.k == 2
    assert f"chosen by {criterion}" in result.summary()
    method = {"method": "em", "k": [1, 2, 4], "criterion": criterion}
    study = bm.Study({"table": frame}, {"model": model}, {"em": method}, seeds=1).run()
    assert study.table.k.item() == 2
    assert criterion.replace("_", " ") in study.to_markdown([criterion]).lower()


@pytest.mark.parametrize(
    ("prior", "further", "sampled"),
    [
        (bm.MixtureOfFinite(), [], ["MFM", "DP"]),
        (bm.MixtureOfFinite(), [bm.DirichletProcess(2), bm.MixtureOfFinite()], ["MFM", "DP"]),
        (bm.Finite(2), [], ["DP"]),
    ],
)
def test_compare_samples_one_dirichlet_process_whatever_the_prior(prior, further, sampled, table):
    model = bm.Mixture(bm.Poisson(), prior)
    result = bm.compare(table[["visits"]], model, k=[2], priors=further, seed=0, **SHORT)
    assert list(result.fits) == [*sampled, "Finite", "VI"]


def test_profiles_are_the_fitted_probabilities(table):
    fit = fitted("categorical", table)
    ax = bm.plots.profiles(fit)
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert names == ["tea=yes", "milk=some", "town=Ayr", "town=Bath", "town=Cork"]
    for cluster, line in enumerate(ax.lines):
        heights = line.get_ydata()
        assert heights[~np.isnan(heights)] == pytest.approx(fit.profiles().loc["probability"][cluster][names])
    assert "2 of 3 columns" in bm.plots.profiles(fit, features=2).get_title("left")


def test_fitted_lines_have_the_fitted_slopes(table):
    fit = fitted("Regression('y', ['x', 'town'])", table)
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in bm.plots.fitted_lines(fit).lines]
    assert slopes == pytest.approx(fit.components["coefficients"].x.tolist())
    assert len(bm.plots.fitted_lines(fit, predictor="town").get_xticks()) == 3
    with pytest.raises(bm.InputError, match="not among the predictors"):
        bm.plots.fitted_lines(fit, predictor="y")
    with pytest.raises(bm.InputError, match="use fitted_lines"):
        bm.plots.profiles(fit)


@pytest.mark.parametrize(
    ("family", "title"), list(zip(FAMILIES, ["Prof", "Prof", "Predictive", "Fitted", "Prof"], strict=True))
)
def test_the_overview_suits_the_family(family, title, table):
    figure = bm.plots.overview(fitted(family, table))
    assert any(ax.get_title("left").startswith(title) for ax in figure.axes)
    assert as_png(figure).startswith(b"\x89PNG")


def test_the_density_of_a_column_with_missing_cells_integrates_to_one(table):
    fit = bm.fit_em(bm.Mixture(bm.Gaussian(), bm.Finite(2)), table[["y"]], seed=0)
    x, y = bm.plots.density(fit).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.02)
