"""Each family's draws, kernels and EM steps, against textbook formulas."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.families import kernel
from bayesmix.families.conjugate import ColumnFamily
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.compiler.reference import by_reference

_rng = np.random.default_rng(0)
CLASSES = np.arange(60) % 3
LEVELS = _rng.binomial([2, 1, 3], 0.2 + 0.3 * CLASSES[:, None]).astype(float)
COUNTS = _rng.binomial(9, [0.1, 0.2] + CLASSES[:, None] * [0.35, 0.1]).astype(float)
POINTS = _rng.normal(size=(60, 3)) @ [[1, 0.8, 0], [0, 2, -0.5], [0, 0, 0.3]] + 2 * CLASSES[:, None] + 5
LINES = np.c_[POINTS[:, :2], (CLASSES - 1) * POINTS[:, 0] + _rng.normal(size=60)]
SCALE = np.array([[1.0, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 1.2]])
SLOPES, PRECISION = np.array([1.0, 0.2, -0.3]), np.array([[0.5, 0.2, 0], [0.2, 2, 0.3], [0, 0.3, 1]])
DRAWS = 20_000


def with_gaps(cells, first_column=0):
    gone = (np.random.default_rng(1).random(cells.shape) < 0.2) & (np.arange(cells.shape[1]) >= first_column)
    return np.where(gone, np.nan, cells)


def prepared(family, cells):
    data = family.check(bm.Dataset(cells))
    return family.resolve(data), data


def posterior_draws(family, cells):
    """Many components that each hold all the rows."""
    family, data = prepared(family, cells)
    formulas = family.formulas(family.survey(data))
    sums = formulas.design(data).sums(np.ones((len(data), 1)), None, None)
    return formulas.components(formulas.draw(np.tile(sums, DRAWS), np.random.default_rng(0)))


def assert_moments(drawn, mean, variance):
    drawn = np.asarray(drawn)
    for values, expected in (drawn, mean), ((drawn - mean) ** 2, variance):
        assert np.all(np.abs(values.mean(axis=0) - expected) < 5 * values.std(axis=0) / np.sqrt(len(values)))


def assert_law(drawn, law):
    assert_moments(drawn, law.mean(), law.var())


def test_categorical_draws_are_dirichlet():
    cells = with_gaps(LEVELS[:12])
    drawn = posterior_draws(bm.Categorical(0.6, levels=[range(3), range(2), range(5)]), cells)
    for at, size in enumerate([3, 2, 5]):
        assert_law(drawn[at], stats.dirichlet(0.6 + (cells[:, [at]] == np.arange(size)).sum(axis=0)))


def test_poisson_draws_are_gamma():
    cells = with_gaps(COUNTS[:8])
    law = stats.gamma(1.5 + np.nansum(cells, axis=0), scale=1 / (0.7 + np.isfinite(cells).sum(axis=0)))
    assert_law(posterior_draws(bm.Poisson(1.5, 0.7), cells), law)


def test_binomial_draws_are_beta():
    cells = with_gaps(COUNTS[:8])
    law = stats.beta(0.7 + np.nansum(cells, axis=0), 1.5 + np.nansum(9 - cells, axis=0))
    assert_law(posterior_draws(bm.Binomial(9, 0.7, 1.5), cells), law)


def test_regression_draws_are_normal_inverse_gamma():
    x, y = np.c_[np.ones(10), LINES[:10, :2]], LINES[:10, 2]
    precision = PRECISION + x.T @ x
    mean = np.linalg.solve(precision, PRECISION @ SLOPES + x.T @ y)
    scale = 0.8 + y @ y + SLOPES @ PRECISION @ SLOPES - mean @ precision @ mean
    drawn = posterior_draws(bm.Regression(2, [0, 1], SLOPES, PRECISION, 4, 0.8), LINES[:10])
    assert_law(drawn["variance"], stats.invgamma(14 / 2, scale=scale / 2))
    white = (drawn["coefficients"].to_numpy() - mean) @ np.linalg.cholesky(precision)
    assert_law(white / np.sqrt(drawn["variance"])[:, None], stats.norm)


def updated(points):
    """The posterior's mean, and what the rows add to its scale, for a prior mean of 4 worth 0.3 rows."""
    n, centre = len(points), points.mean(axis=0)
    added = (points - centre).T @ (points - centre) + 0.3 * n / (0.3 + n) * np.outer(centre - 4, centre - 4)
    return (1.2 + n * centre) / (0.3 + n), added


def assert_normal_inverse_wishart(means, covariances, centre, count, dof, scale):
    """The precision is Wishart, whose light tails show one degree of freedom too many or too few."""
    assert_law(np.linalg.inv(covariances), stats.wishart(dof, np.linalg.inv(scale)))
    white = np.linalg.solve(np.linalg.cholesky(covariances / count), (means - centre)[..., None])
    assert_law(white, stats.norm)


def test_full_draws_are_normal_inverse_wishart():
    drawn, (centre, added) = (
        posterior_draws(bm.Gaussian("full", 4, 0.3, 5, SCALE), POINTS[:6]),
        updated(POINTS[:6]),
    )
    assert_normal_inverse_wishart(drawn["mean"], drawn["covariance"], centre, 6.3, 11, SCALE + added)


def test_tied_draws_pool_the_scatter_and_count_the_prior_once():
    family, data = prepared(bm.Gaussian("tied", 4, 0.3, 5, SCALE), POINTS[:6])
    formulas, rng = family.formulas(family.survey(data)), np.random.default_rng(0)
    sums = formulas.design(data).sums(np.eye(3)[[0, 0, 0, 0, 1, 1]], None, None)
    drawn = [formulas.components(formulas.draw(sums, rng)) for _ in range(2000)]
    means, covariances = (np.array([each[name] for each in drawn]) for name in ("mean", "covariance"))
    (first, scatter), (second, more) = updated(POINTS[:4]), updated(POINTS[4:6])
    assert np.all(covariances == covariances[:, :1])
    for k, (centre, count) in enumerate([(first, 4.3), (second, 2.3), (4, 0.3)]):
        assert_normal_inverse_wishart(
            means[:, k], covariances[:, k], centre, count, 11, SCALE + scatter + more
        )


@pytest.mark.parametrize("kind", ["diag", "spherical", "known"])
def test_draws_of_separate_columns_count_only_observed_cells(kind):
    cells = with_gaps(POINTS[:8])
    counts = np.isfinite(cells).sum(axis=0)
    centres, added = (
        np.ravel(each) for each in zip(*(updated(x[np.isfinite(x), None]) for x in cells.T), strict=True)
    )
    family = bm.Gaussian("diag", 4, 0.3, sd=0.8) if kind == "known" else bm.Gaussian(kind, 4, 0.3, 5, 0.9)
    drawn = posterior_draws(family, cells)
    assert_law((drawn["mean"] - centres) * np.sqrt((0.3 + counts) / drawn["covariance"]), stats.norm)
    if kind == "known":
        np.testing.assert_allclose(drawn["covariance"], 0.64)
    else:
        counts, added = (counts, added) if kind == "diag" else (counts.sum(), added.sum())
        assert_law(1 / drawn["covariance"], stats.gamma((5 + counts) / 2, scale=2 / (0.9 + added)))


def test_missing_cells_are_drawn_from_their_conditional_normal():
    """With a component for each copy of a row, the components' totals are the completed copies."""
    family, row, k = prepared(bm.Gaussian(), POINTS)[0], [np.nan, 3.0, np.nan], 400
    data = bm.Dataset(np.tile(row, (k, 1)))
    formulas, noise = family.formulas(family.survey(data)), np.random.default_rng(0).normal(size=(k, 3))
    given = {"mean": np.full((k, 3), 4.0), "covariance": np.tile(SCALE, (k, 1, 1))}
    natural, _ = formulas.natural_parameters(formulas.parameters(given, k, -700))
    sums = formulas.design(data).sums(np.eye(k), natural, noise)
    drawn = formulas.components(formulas.maximise(sums, None, True))["mean"][:, ::2]
    slopes = SCALE[::2, 1] / SCALE[1, 1]
    root = np.linalg.cholesky(SCALE[::2, ::2] - np.outer(slopes, SCALE[1, ::2]))
    white = np.linalg.solve(root, (drawn - (4 + slopes * (3 - 4))).T).T
    assert_law(np.c_[white, white.sum(axis=1) / np.sqrt(2)], stats.norm)


@entry_point
def _weigh_all(state, labels, capacity, scores, densities, evidences):
    state = by_reference(state)
    kernel.rebuild(state, labels, capacity)
    for row in range(len(labels), len(scores)):
        kernel.density(state, row, np.int64(kernel.NOWHERE), np.int64(16), densities[row])
    kernel.rebuild(state, labels, capacity)  # a state may keep terms for densities or for scores, not both
    for row in range(len(scores)):
        own = np.int64(labels[row]) if row < len(labels) else np.int64(kernel.NOWHERE)
        kernel.score(state, row, own, np.int64(0), np.int64(16), scores[row])
    for slot in range(len(evidences)):
        evidences[slot] = kernel.evidence(state, slot, slot + 1)


def probed(made):
    """Eleven clusters, some of one row, over two groups of lanes; the last rows are in none."""
    labels = np.r_[np.arange(11), np.arange(39) % 4].astype(np.int32)
    tables = lanes.zeros((60, 16)), lanes.zeros((60, 16)), lanes.zeros(11)
    _weigh_all(made.make(32), labels, 32, *tables)
    return tables[0][:, :12], tables[1][:, :12], tables[2]


@pytest.mark.parametrize(
    ("family", "cells"),
    [
        (bm.Categorical(0.6), with_gaps(LEVELS)),
        (bm.Categorical(1e-4), with_gaps(np.tile(LEVELS, 40))),
        (bm.Binomial(9, 0.7, 1.5), COUNTS),
        *((bm.Gaussian(kind, power=x), POINTS) for kind in ("full", "diag", "spherical") for x in (1, 0.6)),
        *((bm.Gaussian(sd=0.8, power=x), POINTS) for x in (1, 0.6)),
    ],
    ids=lambda each: str(each) if not isinstance(each, np.ndarray) else "",
)
def test_tuned_kernel_equals_derived_kernel(family, cells):
    family, data = prepared(family, cells)
    tuned, derived = family.kernel(data), family.derived_kernel(data)
    assert type(tuned.make(32)) is not type(derived.make(32))
    for found, expected in zip(probed(tuned), probed(derived), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_family_that_omits_a_method_is_refused_by_name():
    with pytest.raises(TypeError, match=r"Halfway must define .*draw_cells.*log_normaliser") as error:

        @dataclasses.dataclass(frozen=True)
        class Halfway(ColumnFamily):
            def statistics(self, data):
                return (data.values,)

    assert "statistics" not in str(error.value)


class Motionless(NamedTuple):
    learned: np.ndarray


@entry_point
def _move_first_row(state):
    kernel.move(by_reference(state), 0, 0, 1)


def test_kernel_that_omits_an_operation_is_refused_by_name():
    with pytest.raises(Exception, match="Motionless must register the operation move"):
        _move_first_row(Motionless(np.zeros(1)))


# Rows x components of log densities, from a fit's `components`.


def categorical(components, cells):
    chances = [
        components[name].reindex(columns=x).to_numpy()
        for name, x in zip(components.columns.unique(0), cells.T, strict=True)
    ]
    with np.errstate(divide="ignore"):
        return np.nansum(np.log(chances), axis=0).T


def poisson(components, cells):
    return np.nansum(stats.poisson.logpmf(cells[:, None], components), axis=-1)


def binomial(components, cells):
    return np.nansum(stats.binom.logpmf(cells[:, None], 9, components), axis=-1)


def regression(components, cells):
    means = np.c_[np.ones(len(cells)), cells[:, :-1]] @ components["coefficients"].to_numpy().T
    return np.nan_to_num(stats.norm.logpdf(cells[:, -1:], means, np.sqrt(components["variance"])))


def gaussian(components, cells):
    logs = np.zeros((len(cells), len(components["mean"])))
    for k, (mean, spread) in enumerate(zip(components["mean"], components["covariance"], strict=True)):
        matrix = spread if spread.ndim == 2 else np.diag(spread)
        for seen in filter(np.any, np.unique(np.isfinite(cells), axis=0)):
            rows = (np.isfinite(cells) == seen).all(axis=1)
            logs[rows, k] = stats.multivariate_normal.logpdf(
                cells[rows][:, seen], mean[seen], matrix[seen][:, seen]
            )
    return logs


def columns(components, cells):
    parts = (0, categorical, [0]), (1, poisson, [1]), ((2, 3), gaussian, [2, 3]), (5, regression, [4, 5])
    return sum(density(components[key], cells[:, places]) for key, density, places in parts)


MIXED = np.c_[LEVELS[:, 0], COUNTS[:, 0], POINTS[:, 1:], LINES[:, [0, 2]]]
PARTS = {0: bm.Categorical(), 1: bm.Poisson(), (2, 3): bm.Gaussian(), 5: bm.Regression(5, [4])}
# The family; its rows; the same with missing cells; the densities; the free parameters of three components.
FITS = {
    "categorical": (bm.Categorical(), LEVELS, with_gaps(LEVELS), categorical, 3 * 6),
    "poisson": (bm.Poisson(), COUNTS, with_gaps(COUNTS), poisson, 3 * 2),
    "binomial": (bm.Binomial(9), COUNTS, with_gaps(COUNTS), binomial, 3 * 2),
    "regression": (bm.Regression(2), LINES, with_gaps(LINES, 2), regression, 3 * 4),
    **{
        kind: (bm.Gaussian(kind), POINTS, with_gaps(POINTS), gaussian, 9 + spreads)
        for kind, spreads in {"full": 18, "tied": 6, "diag": 9, "spherical": 3}.items()
    },
    "columns": (
        bm.Columns(PARTS),
        MIXED,
        np.where(np.arange(6) == 4, MIXED, with_gaps(MIXED)),
        columns,
        3 * 11,
    ),
}


@pytest.mark.parametrize("variant", ["complete", "missing", "power"])
@pytest.mark.parametrize("name", FITS)
def test_em_climbs_scipys_log_likelihood(name, variant):
    family, cells, gappy, density, free = FITS[name]
    cells, power = gappy if variant == "missing" else cells, 0.6 if variant == "power" else 1.0
    start = np.where(np.arange(60) % 7 < 2, np.arange(60) // 20, CLASSES)
    for prior, estimate in (bm.DirichletProcess(1.0, 4), "map"), (bm.Finite(3), "map"), (bm.Finite(3), "ml"):
        model = bm.Mixture(family.replace(power=power), prior)
        fit = bm.fit_em(model, cells, init=start, estimate=estimate, max_iter=25, tol=0)
        assert np.diff(fit.objective).min() > -1e-8
        assert fit.objective[-1] > fit.objective[0]
        logs, log_weights = density(fit.components, cells), np.log(fit.weights)
        each = special.logsumexp(logs + log_weights, axis=1)
        assert fit.log_likelihood == pytest.approx(each.sum())
        np.testing.assert_allclose(fit.log_predictive(cells), each, atol=1e-7)
    shares = special.softmax(power * logs + log_weights, axis=1)
    assert fit.objective[-1] == pytest.approx(special.logsumexp(power * logs + log_weights, axis=1).sum())
    assert fit.entropy == pytest.approx(1 - stats.entropy(shares, axis=1, base=3).mean())
    assert fit.adjusted_bic == pytest.approx((free + 2) * np.log(62 / 24) - 2 * each.sum())


def log_prior(name, components):
    """Rates in logs and probabilities in log-ratios, where EM takes the mode; the rest as they stand."""
    if name == "poisson":
        return np.sum(stats.gamma.logpdf(components, 1.5, scale=1 / 0.7) + np.log(components))
    if name == "categorical":
        rows = [row for at in range(3) for row in components[at].to_numpy()]
        return sum(stats.dirichlet.logpdf(x, np.full(len(x), 0.6)) + np.log(x).sum() for x in rows)
    if name == "regression":
        pairs = zip(components["coefficients"].to_numpy(), components["variance"], strict=True)
        return sum(
            stats.multivariate_normal.logpdf(x, SLOPES, v * np.linalg.inv(PRECISION))
            + stats.invgamma.logpdf(v, 2, scale=0.4)
            for x, v in pairs
        )
    pairs = zip(components["mean"], components["covariance"], strict=True)
    spreads = components["covariance"][: 1 if name == "tied" else None]
    return sum(stats.multivariate_normal.logpdf(x, np.full(3, 4), v / 0.3) for x, v in pairs) + sum(
        stats.invwishart.logpdf(v, 5, SCALE) for v in spreads
    )


def nudged(components, rng, step):
    """A small move within the parameter space, which keeps tied covariances tied."""
    if isinstance(components, dict):
        return {name: nudged(each, rng, step) for name, each in components.items()}
    if np.ndim(components) == 3:
        turn = np.eye(3) + step * rng.normal(size=(3, 3))
        return turn @ components @ turn.T
    moved = components * np.exp(step * rng.normal(size=components.shape))
    is_chances = isinstance(getattr(moved, "columns", None), pd.MultiIndex)
    return moved / moved.T.groupby(level=0).transform("sum").T if is_chances else moved


STATED = {
    "categorical": bm.Categorical(0.6),
    "poisson": bm.Poisson(1.5, 0.7),
    "regression": bm.Regression(2, None, SLOPES, PRECISION, 4, 0.8),
    "full": bm.Gaussian("full", 4, 0.3, 5, SCALE),
    "tied": bm.Gaussian("tied", 4, 0.3, 5, SCALE),
}


@pytest.mark.parametrize("name", STATED)
def test_em_with_missing_cells_ends_at_a_mode_of_scipys_log_posterior(name):
    _, _, cells, density, _ = FITS[name]
    model = bm.Mixture(STATED[name], bm.Finite(3, weights=np.full(3, 1 / 3)))
    fit = bm.fit_em(model, cells, init=CLASSES, tol=1e-13, max_iter=5000)

    def objective(components):
        return special.logsumexp(density(components, cells), 1, 1 / 3).sum() + log_prior(name, components)

    assert fit.objective[-1] == pytest.approx(objective(fit.components))
    for seed in range(3):
        up, down = (objective(nudged(fit.components, np.random.default_rng(seed), x)) for x in (1e-6, -1e-6))
        assert abs(up - down) / 2e-6 < 0.01


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_em_imputes_conditional_means(kind):
    cells = with_gaps(POINTS)
    fit = bm.fit_em(bm.Mixture(bm.Gaussian(kind), bm.Finite(3)), cells, init=CLASSES)
    shares, expected = special.softmax(gaussian(fit.components, cells) + np.log(fit.weights), axis=1), []
    for row, own in zip(cells, shares, strict=True):
        seen, pairs = np.isfinite(row), zip(fit.components["mean"], fit.components["covariance"], strict=True)
        expected.append(
            own @ [m + c[:, seen] @ np.linalg.solve(c[seen][:, seen], (row - m)[seen]) for m, c in pairs]
        )
    np.testing.assert_allclose(fit.impute(), expected)
    np.testing.assert_allclose(fit.impute(cells[::-1]), expected[::-1])


def test_count_that_maximum_likelihood_makes_impossible_has_no_density():
    fit = bm.fit_em(bm.Mixture(bm.Poisson(), bm.Finite(1)), [[0, 1], [0, 3]], estimate="ml")
    assert fit.components[0, 0] == 0
    assert fit.log_predictive([[1, 0], [0, 0]]) == pytest.approx([-np.inf, -2])


def test_negative_rate_is_refused_as_a_start():
    with pytest.raises(bm.InputError, match="between 0 and"):
        bm.fit_em(bm.Mixture(bm.Poisson(), bm.Finite(2)), COUNTS, init=[[1, 2], [-1, 2]])
