"""The samplers of the families for tables, against enumeration of the partitions of five rows.

A marginal likelihood here is a function of the cells and their labels, and shares no code with the package.
"""

import functools

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import linalg, stats
from scipy.special import betaln, gammaln, logsumexp, multigammaln, softmax

import bayesmix as bm

LEVELS = np.array([[0, 0, 1], [0, 0, 1], [2, 1, 0], [2, 1, 1], [1, 0, 0.0]])
COUNTS = np.array([[0, 4], [1, 6], [5, 0], [3, 1], [2, 2.0]])
LINES = np.array([[1, 0.5, 2.1], [2, -1, 3.2], [3, 0.2, 0.4], [4, 1.5, 0.1], [2.5, 0, 1.9]])
POINTS = np.array([[3, 3.3, 4.1], [3.4, 3.1, 3.6], [5, 4.5, 4.4], [5.3, 5.4, 3.2], [4, 2.9, 4.9]])
SCALE = np.array([[1.0, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 1.2]])
SLOPES, PRECISION = np.array([1.0, 0.2, -0.3]), np.array([[0.5, 0.2, 0], [0.2, 2, 0.3], [0, 0.3, 1]])
MIXED = np.c_[LEVELS[:, 0], COUNTS[:, 0], POINTS[:, :2], LINES[:, 2]]


def without(cells, *places):
    cells = cells.copy()
    cells[tuple(zip(*places, strict=True))] = np.nan
    return cells


def by_cluster(evidence):
    return lambda cells, labels: sum(evidence(cells[..., labels == k, :]) for k in set(labels))


def by_column(evidence):
    """A missing cell is simply absent from its column."""
    return by_cluster(lambda cells: sum(evidence(x[~np.isnan(x)], at) for at, x in enumerate(cells.T)))


def categorical(concentration, sizes=(3, 2, 2), power=1.0):
    def evidence(x, at):
        prior = np.multiply.outer(concentration, np.ones(sizes[at]))
        counts = np.bincount(x.astype(int), minlength=sizes[at])
        return exact.log_beta(prior + power * counts) - exact.log_beta(prior)

    return by_column(evidence)


def poisson(shape, rate, power=1.0):
    def evidence(x, _):
        a, b = shape + power * x.sum(), rate + power * len(x)
        return (
            shape * np.log(rate) - gammaln(shape) + gammaln(a) - a * np.log(b) - power * gammaln(x + 1).sum()
        )

    return by_column(evidence)


def binomial(trials, a, b, power=1.0):
    def evidence(x, _):
        ways = np.sum(stats.binom.logpmf(x, trials, 0.5) + trials * np.log(2))
        return power * ways + betaln(a + power * x.sum(), b + power * np.sum(trials - x)) - betaln(a, b)

    return by_column(evidence)


def matrix_student(gaps, among, dof, scale, power=1.0):
    """Rows with covariance C ~ InvWishart, whose means have covariance `among` (x) C."""
    (n, d), scale = gaps.shape[-2:], np.atleast_2d(scale)
    among, after = among + np.eye(n) / power, dof + power * n
    return (
        multigammaln(after / 2, d)
        - multigammaln(dof / 2, d)
        - d / 2 * (power * n * np.log(np.pi) + np.linalg.slogdet(power * among)[1])
        + dof / 2 * np.linalg.slogdet(scale)[1]
        - after / 2 * np.linalg.slogdet(scale + gaps.mT @ np.linalg.inv(among) @ gaps)[1]
    )


def regression(power=1.0, mean=SLOPES, precision=PRECISION):
    def evidence(cells):
        cells = cells[~np.isnan(cells[:, -1])]
        x = np.c_[np.ones(len(cells)), cells[:, :-1]]
        gaps = (cells[:, -1] - x @ mean)[:, None]
        return matrix_student(gaps, x @ np.linalg.solve(precision, x.T), 4, 0.8, power)

    return by_cluster(evidence)


def tied(power=1.0):
    def evidence(cells, labels):
        d = cells.shape[-1]
        return matrix_student(cells - 4, (labels[:, None] == labels) / 0.3, 5, SCALE[:d, :d], power)

    return evidence


def full(power=1.0):
    return by_cluster(lambda cells: tied(power)(cells, np.zeros(cells.shape[-2])))


def diagonal(power=1.0):
    return by_column(lambda x, _: matrix_student(x[:, None] - 4, 1 / 0.3, 5, 0.9, power))


@by_cluster
def spherical(cells):
    among = linalg.block_diag(*(np.full((n, n), 1 / 0.3) for n in np.sum(~np.isnan(cells), axis=0)))
    return matrix_student(cells.T[~np.isnan(cells.T)][:, None] - 4, among, 5, 0.9)


@by_column
def known(x, _):
    return stats.multivariate_normal.logpdf(x - 4, None, 0.64 * (np.eye(len(x)) + 1 / 0.3)) if len(x) else 0.0


def completions(cells):
    """Quadrature over all missing cells: the completed tables, and their log weights."""
    steps, gone = np.linspace(-3.6, 3.6, 25), np.isnan(cells)
    grid = steps[np.indices([len(steps)] * gone.sum()).reshape(gone.sum(), len(steps) ** gone.sum()).T]
    filled = np.tile(cells, (len(grid), 1, 1))
    filled[:, gone] = 4 + np.sinh(grid)
    return filled, np.log(np.cosh(grid) * (steps[1] - steps[0])).sum(axis=1)


def integrated(evidence):
    def marginal(cells, labels):
        filled, log_weights = completions(cells)
        return logsumexp(evidence(filled, labels) + log_weights)

    return marginal


@by_cluster
def incomplete(cells):
    return _incomplete(cells.tobytes(), cells.shape)


@functools.cache
def _incomplete(cells, shape):
    return integrated(tied())(np.frombuffer(cells).reshape(shape), np.zeros(shape[0]))


def side_by_side(*parts):
    return lambda cells, labels: sum(evidence(cells[:, places], labels) for places, evidence in parts)


def gaussian(kind, d=3, power=1.0):
    return bm.Gaussian(kind, 4, 0.3, 5, SCALE[:d, :d] if kind in ("full", "tied") else 0.9, power=power)


def line(power=1.0):
    return bm.Regression(2, [0, 1], SLOPES, PRECISION, 4, 0.8, power)


def mixed(kind, evidence, cells=MIXED):
    """The regression's predictor is a column that another family models."""
    families = {
        0: bm.Categorical(0.6, levels=3),
        1: bm.Poisson(1.5, 0.7),
        (2, 3): gaussian(kind, 2),
        4: bm.Regression(4, [1], SLOPES[:2], PRECISION[:2, :2], 4, 0.8),
    }
    parts = side_by_side(
        ([0], categorical(0.6)),
        ([1], poisson(1.5, 0.7)),
        ([2, 3], evidence),
        ([1, 4], regression(1.0, SLOPES[:2], PRECISION[:2, :2])),
    )
    return bm.Columns(families), cells, parts


GAPS, SIZES = ((0, 1), (2, 0), (3, 1)), [(0, 1, 2), (0, 1), (0, 1)]
MIXED_GAPS = without(MIXED, (1, 0), (0, 3), (2, 2), (3, 4))
PLAIN = {
    "categorical": (bm.Categorical(0.6, levels=SIZES), LEVELS, categorical(0.6)),
    "poisson": (bm.Poisson(1.5, 0.7), COUNTS, poisson(1.5, 0.7)),
    "regression": (line(), LINES, regression()),
    "tied": (gaussian("tied"), POINTS, tied()),
    "columns": mixed("full", full()),
}
MISSING = {
    "categorical missing": (PLAIN["categorical"][0], without(LEVELS, *GAPS), categorical(0.6)),
    "poisson missing": (bm.Poisson(1.5, 0.7), without(COUNTS, (1, 0), (1, 1), *GAPS), poisson(1.5, 0.7)),
    "binomial missing": (bm.Binomial(6, 0.7, 1.5), without(COUNTS, *GAPS), binomial(6, 0.7, 1.5)),
    "regression missing": (line(), without(LINES, (1, 2)), regression()),
    "full missing": (gaussian("full"), without(POINTS, (0, 1), (2, 0), (2, 2)), incomplete),
    "tied missing": (gaussian("tied", 2), without(POINTS[:, :2], *GAPS[:2]), integrated(tied())),
    "diag missing": (gaussian("diag"), without(POINTS, (2, 2), *GAPS), diagonal()),
    "spherical missing": (gaussian("spherical"), without(POINTS, (2, 2), *GAPS), spherical),
    "known missing": (bm.Gaussian(mean=4, mean_precision=0.3, sd=0.8), without(POINTS, *GAPS), known),
    "columns missing": mixed("full", incomplete, MIXED_GAPS),
}
TEMPERED = {
    "categorical power": (
        bm.Categorical(0.6, 1.7, SIZES),
        without(LEVELS, *GAPS),
        categorical(0.6, power=1.7),
    ),
    "poisson power": (bm.Poisson(1.5, 0.7, power=0.5), COUNTS, poisson(1.5, 0.7, 0.5)),
    "binomial power": (bm.Binomial(6, 0.7, 1.5, power=0.5), COUNTS, binomial(6, 0.7, 1.5, 0.5)),
    "regression power": (line(0.5), LINES, regression(0.5)),
    "full power": (gaussian("full", power=0.5), POINTS, full(0.5)),
    "diag power": (gaussian("diag", power=1.6), POINTS, diagonal(1.6)),
    "tied power": (gaussian("tied", power=0.5), POINTS, tied(0.5)),
    "columns power": (
        bm.Columns({0: bm.Poisson(1.5, 0.7), 1: bm.Poisson(2.5, 0.4)}, 0.5),
        COUNTS,
        side_by_side(([0], poisson(1.5, 0.7, 0.5)), ([1], poisson(2.5, 0.4, 0.5))),
    ),
}
CASES = PLAIN | MISSING | TEMPERED
#: The chain carries these cases' missing cells, and its log joint is that of the completed rows.
DRAWS_CELLS = {f"{kind} missing" for kind in ("full", "tied", "diag", "spherical", "known", "columns")}
PRIORS = exact.exchangeable_priors()
BLOCKED_DRAWS = {"columns": 1500, "diag power": 2000}  # where the chain mixes slowly
ENGINES = ["collapsed", "blocked"]


@functools.cache
def log_laws(n, law):
    return np.array([law(np.bincount(labels)) for labels in exact.partitions(n)])


def log_joints(cells, evidence, law):
    evidences = np.array([evidence(cells, labels) for labels in exact.partitions(len(cells))])
    return evidences.T + log_laws(len(cells), law)


def run(family, prior, cells, engine, draws):
    options = {"method": engine, "chains": 2, "warmup": 30, "draws": draws, "seed": 0, "threads": 1}
    return exact.quietly(bm.sample, bm.Mixture(family, prior), cells, **options)


def assert_partitions(post, chances):
    """Each partition alone, and then what adds up small errors: how often each pair of rows is together."""
    exact.assert_frequencies(exact.partition_number(post.partitions), chances, most_error=0.05)
    for first, second in zip(*np.triu_indices(5, 1), strict=True):
        together = chances @ np.equal(*exact.partitions(5).T[[first, second]])
        drawn = post.partitions[..., first] == post.partitions[..., second]
        exact.assert_frequencies(1 * drawn, np.array([1 - together, together]), most_error=0.05)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("case", "prior"),
    [(case, prior) for case in PLAIN for prior in PRIORS]
    + [(case, ["finite", "dp", "py"][at % 3]) for at, case in enumerate(MISSING | TEMPERED)],
)
def test_sampler_matches_enumeration(case, prior, engine):
    (family, cells, evidence), (prior, *laws) = CASES[case], PRIORS[prior]
    law = laws[engine == "blocked"]
    if law is None or (case.startswith("tied") and engine == "collapsed"):
        with pytest.raises(bm.InputError):
            run(family, prior, cells, engine, 10)
        return
    post = run(family, prior, cells, engine, BLOCKED_DRAWS.get(case, 700) if engine == "blocked" else 10_000)
    assert_partitions(post, softmax(log_joints(cells, evidence, law)))
    if case not in DRAWS_CELLS:
        joints = log_joints(cells, evidence, laws[0])[exact.partition_number(post.partitions)]
        np.testing.assert_allclose(post.draws["lp"], joints, atol=1e-8)


GAMMA, NODES = dist.Gamma(2.0, 2.0), stats.gamma.ppf((np.arange(400) + 0.5) / 400, 2, scale=0.5)
LEARNED = {
    "concentration": (bm.Categorical(GAMMA), without(LEVELS, *GAPS), categorical(NODES)),
    "rate": (bm.Poisson(1.5, GAMMA, power=0.5), COUNTS, poisson(1.5, NODES, 0.5)),
    "shape_2": (
        bm.Columns({0: bm.Categorical(0.6), 1: bm.Poisson(GAMMA, 0.7)}),
        MIXED[:, :2],
        side_by_side(([0], categorical(0.6)), ([1], poisson(NODES, 0.7))),
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", LEARNED)
def test_learned_hyperparameter_matches_quadrature(name, engine):
    (family, cells, evidence), (prior, law, _) = LEARNED[name], PRIORS["finite"]
    post, chances = run(family, prior, cells, engine, 300), softmax(log_joints(cells, evidence, law))
    assert_partitions(post, chances.sum(axis=0))
    exact.assert_mean(post.draws[name], chances.sum(axis=1) @ NODES)


@pytest.mark.parametrize("engine", ENGINES)
def test_learned_alpha_matches_quadrature(engine):
    family, cells, evidence = MISSING["poisson missing"]
    given = functools.partial(exact.truncated, 4) if engine == "blocked" else exact.pitman_yor
    law = exact.averaged(given, stats.gamma(2, scale=0.5))
    post = run(family, bm.DirichletProcess(GAMMA, 4), cells, engine, 1500)
    assert_partitions(post, softmax(log_joints(cells, evidence, law)))


def test_columns_with_explicit_parameters_match_enumeration():
    """One part carries its clusters' parameters through the chain, and the other its missing cells."""
    bursts, (prior, law, _) = np.array([[30, 1], [9, 2], [0, 0], [1, 14], [2, 2]]), PRIORS["dp"]
    family = bm.Columns({(0, 1): bm.OverdispersedMultinomial(1.0, 0.5), (2, 3): gaussian("diag")})
    points, of_rows = without(POINTS[:, :2], *GAPS), exact.overdispersed(bursts, 1.0, 0.5)

    def evidence(cells, labels):
        return diagonal()(cells, labels) + sum(of_rows(labels == k) for k in set(labels))

    post = run(family, prior, np.c_[bursts, points], "auto", 10_000)
    assert_partitions(post, softmax(log_joints(points, evidence, law)))


def test_matrix_student_is_scipys_where_they_overlap():
    gaps = POINTS[:, :1] - 4
    expected = stats.multivariate_t.logpdf(gaps.ravel(), None, 0.9 / 5 * (np.eye(5) + 2), 5)
    assert matrix_student(gaps, 2.0, 5, 0.9) == pytest.approx(expected)
    expected = stats.multivariate_t.logpdf([-1, 0.1], None, SCALE[::2, ::2] * (1 + 1 / 0.3) / 3, 3)
    assert incomplete(np.array([[3, np.nan, 4.1]]), np.zeros(1)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("case", PLAIN | MISSING)
@pytest.mark.parametrize("new", [4, 2])
def test_log_predictive_is_a_ratio_of_evidences(case, new):
    """Row 4 is complete, and row 2 has missing cells wherever any row has."""
    (family, cells, evidence), (prior, law, _) = CASES[case], PRIORS["finite"]
    fitted = np.delete(cells, new, axis=0)
    post = run(family, prior, fitted, "auto", 80 if case.startswith("tied") else 500)
    expected = logsumexp(log_joints(cells, evidence, law)) - logsumexp(log_joints(fitted, evidence, law))
    logs = post.log_predictive_draws(cells[[new]])
    exact.assert_mean(np.exp(logs.T), np.exp(expected))
    assert post.log_predictive(cells[[new]]) == pytest.approx(logsumexp(logs) - np.log(len(logs)))


def test_log_predictive_of_a_tempered_fit_has_no_power():
    (family, cells, evidence), (prior, law, _) = TEMPERED["poisson power"], PRIORS["finite"]
    fitted, expected = cells[:4], 0.0
    for labels, chance in zip(exact.partitions(4), softmax(log_joints(fitted, evidence, law)), strict=True):
        for own in (fitted[labels == k] for k in range(3)):
            shape, rate = 1.5 + 0.5 * own.sum(axis=0), 0.7 + 0.5 * len(own)
            density = stats.nbinom.pmf(cells[4], shape, rate / (rate + 1)).prod()
            expected += chance * (len(own) + 0.7) / (4 + 3 * 0.7) * density
    for engine in ENGINES:
        exact.assert_mean(
            np.exp(run(family, prior, fitted, engine, 500).log_predictive_draws(cells[4:]).T), expected
        )


def cell_posterior(cells, place, values, evidence, law):
    """The log posterior of one missing cell, up to a constant."""
    filled = np.tile(cells, (len(values), 1, 1))
    filled[:, *place] = values
    return np.array([logsumexp(log_joints(each, evidence, law)) for each in filled])


@pytest.mark.parametrize(
    ("case", "place"),
    [
        ("poisson missing", (2, 0)),
        ("binomial missing", (2, 0)),
        ("regression missing", (1, 2)),
        ("diag missing", (3, 1)),
        ("full missing", (0, 1)),
        ("tied missing", (2, 0)),
        ("columns missing", (0, 3)),
    ],
)
def test_impute_gives_the_posterior_mean(case, place):
    (family, cells, evidence), (prior, law, _) = CASES[case], PRIORS["finite"]
    values, widths = (each.ravel() for each in completions(np.full((1, 1), np.nan)))
    if case.startswith(("poisson", "binomial")):
        values, widths = np.arange(25.0 if case.startswith("poisson") else 7.0), 0.0
    chances = softmax(cell_posterior(cells, place, values, evidence, law) + widths)
    mean = chances @ values
    table = run(family, prior, cells, "auto", 200).impute().to_numpy(float)
    # The cell's own spread bounds that of its conditional mean; the 400 draws are worth at least 250.
    assert abs(table[place] - mean) < 4 * np.sqrt(chances @ (values - mean) ** 2 / 250)
    np.testing.assert_array_equal(table[~np.isnan(cells)], cells[~np.isnan(cells)])


def test_impute_gives_the_likeliest_level():
    (family, _, evidence), (prior, law, _) = PLAIN["categorical"], PRIORS["finite"]
    cells = without(np.array([[0, 0, 1], [0, 0, 1], [2, 1, 0], [2, 1, 0], [2, 1, 0.0]]), (0, 1), (2, 0))
    table = run(family, prior, cells, "auto", 500).impute().to_numpy(float)
    for place in (0, 1), (2, 0):
        assert table[place] == cell_posterior(cells, place, SIZES[place[1]], evidence, law).argmax()
