"""A Gaussian's learned scale and its rounding, against marginal likelihoods integrated by quadrature."""

import functools
import itertools
from typing import Any, NamedTuple

import exact
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")

KINDS = ("full", "tied", "diag", "spherical")
ROWS = np.array([[10.0, -3.0], [10.6, -1.0], [12.5, 4.0], [13.4, 2.0]])
NEW = np.array([[11.0, -1.5], [14.0, 0.0]])
ROUNDING = np.array([0.15, 0.5])
LAW = exact.finite(3, 1.0)


class Case(NamedTuple):
    kind: str
    d: int = 2
    rounded: bool = False
    missing: bool = False
    power: float = 1.0
    precision: Any = None
    apart: bool = False  # each column has its own Gaussian, within Columns

    def __str__(self):
        changed = [name for name, usual in self._field_defaults.items() if getattr(self, name) != usual]
        return "-".join([self.kind, *changed])

    @property
    def rows(self):
        rows = ROWS[:, : self.d].copy()
        rows[1, 0] = np.nan if self.missing else rows[1, 0]
        return rows

    @property
    def rounding(self):
        return ROUNDING[: self.d] * self.rounded

    @property
    def model(self):
        def gaussian(columns):
            rounding = self.rounding[columns] if self.rounded else None
            return bm.Gaussian(self.kind, mean_precision=self.precision, rounding=rounding)

        family = bm.Columns({j: gaussian([j]) for j in range(2)}) if self.apart else gaussian(slice(None))
        return bm.Mixture(family.replace(power=self.power), bm.Finite(3, 1.0))

    @property
    def squared_units(self):
        variances = np.nanvar(self.rows, axis=0)
        return variances.mean(keepdims=True) if self.kind == "spherical" else variances

    @property
    def dof(self):
        return self.d + 3 if self.kind in ("full", "tied") and not self.apart else 4

    def log_hyperprior(self, logs):
        """Of the logs of the scale in standard units, with their common level integrated out."""
        identity = np.eye(logs.shape[-1])
        covariance = 1.5**2 * identity + 3.0**2 * (identity if self.apart else 1)
        return stats.multivariate_normal.logpdf(logs, 0 * identity[0], covariance)

    def mean_precisions(self, logs):
        shared = logs if self.apart else logs.mean(axis=-1, keepdims=True)
        return 0 * shared + self.precision if self.precision else np.exp(shared) / 100


def log_evidence(case, groups, gaps, weights, roundings, logs):
    """Of clusters that share one covariance, as cells x scales. `gaps` is cells x rows x columns."""
    d, scales, precisions = case.d, np.exp(logs) * case.squared_units, case.mean_precisions(logs)
    pairs = [(j, j) for j in range(d)] + [(0, 1)] * (d - 1)
    value, count, scatter = 0.0, 0.0, dict.fromkeys(pairs, 0.0)
    for rows in map(list, groups):
        w, x, kappa = weights[rows], gaps[:, rows], np.broadcast_to(precisions, (len(logs), d))
        value, count = value - np.log1p(w.sum() / kappa).sum(axis=1) / 2, count + w.sum()
        for i, j in pairs:
            squares = (x[..., i] * x[..., j]) @ w + (i == j) * w @ roundings[rows, i]
            shrunk = np.outer((x[..., i] @ w) * (x[..., j] @ w), 1 / (kappa[:, i] + w.sum()))
            scatter[i, j] = scatter[i, j] + squares[:, None] - shrunk

    def wishart(size, before, after, seen):
        dofs = case.dof, case.dof + seen
        gammas = special.multigammaln(dofs[1] / 2, size) - special.multigammaln(dofs[0] / 2, size)
        return gammas + (dofs[0] * np.log(before) - dofs[1] * np.log(after)) / 2

    value = value - count * d / 2 * np.log(np.pi)
    if case.kind == "spherical":
        return value + wishart(
            1, scales[:, 0], scales[:, 0] + sum(scatter[j, j] for j in range(d)), count * d
        )
    after = [scales[:, j] + scatter[j, j] for j in range(d)]
    if case.kind == "diag" or case.apart or d == 1:
        return value + sum(wishart(1, scales[:, j], after[j], count) for j in range(d))
    return value + wishart(2, scales.prod(axis=1), after[0] * after[1] - scatter[0, 1] ** 2, count)


def log_joints(case, logs, new=None, without=None):
    """Partitions x scales of log p(rows, partition | scale). A new row has no power and no rounding."""
    rows, weights = case.rows, np.full(4, case.power)
    roundings, mean = case.rounding * ~np.isnan(rows), np.nanmean(rows, axis=0)
    if new is not None:
        rows, weights, roundings = np.r_[rows, [new]], np.r_[weights, 1], np.r_[roundings, 0 * roundings[:1]]
    if without is not None:
        rows, weights, roundings = (np.delete(each, without, 0) for each in (rows, weights, roundings))
    gaps, log_widths = (rows - mean)[None], np.zeros(1)
    if np.isnan(gaps).any():  # one cell, integrated out on a grid that widens in the tails
        steps = np.arange(-6, 6.01, 0.15)
        gaps = np.where(np.isnan(gaps), np.sinh(steps)[:, None, None], gaps)
        log_widths = np.log(0.15 * np.cosh(steps))
    evidence = functools.cache(lambda *groups: log_evidence(case, groups, gaps, weights, roundings, logs))
    table = []
    for labels in exact.partitions(len(rows)):
        groups = [tuple(np.flatnonzero(labels == k)) for k in range(max(labels) + 1)]
        total = evidence(*groups) if case.kind == "tied" else sum(map(evidence, groups))
        table.append(LAW(np.bincount(labels)) + special.logsumexp(total + log_widths[:, None], axis=0))
    return np.array(table)


def grid(case):
    return np.array(list(itertools.product(np.arange(-10, 10, 0.7), repeat=len(case.squared_units))))


def drawn_logs(case, post):
    scales = [post.draws[name] for name in post.model.family.hyperpriors()]
    return np.log(np.concatenate(scales, axis=-1) / case.squared_units)


COLLAPSED = [
    Case("full", d=1),
    Case("full", precision=0.5),
    Case("diag", precision=0.5, rounded=True),
    *(
        Case(kind, **options)
        for kind in ("full", "diag", "spherical")
        for options in (
            {},
            {"missing": True},
            {"rounded": True, "missing": True},
            {"rounded": True, "power": 0.6},
        )
    ),
    Case("full", apart=True, rounded=True, power=0.6),
]
BLOCKED = [
    Case("full", rounded=True, missing=True),
    Case("tied", rounded=True, missing=True),
    Case("tied", rounded=True, power=0.6, precision=0.5),
    Case("diag", rounded=True, missing=True),
    Case("spherical", rounded=True, missing=True),
    Case("full", apart=True, rounded=True, power=0.6),
]
DRAWS = {"collapsed": 20_000, "blocked": 1500}


@pytest.mark.parametrize(
    ("method", "case"), [*(("collapsed", x) for x in COLLAPSED), *(("blocked", x) for x in BLOCKED)], ids=str
)
def test_partitions_scale_and_predictions_are_exact(method, case):
    post = bm.sample(case.model, case.rows, method=method, chains=1, warmup=50, draws=DRAWS[method], seed=0)
    logs = grid(case)
    prior = case.log_hyperprior(logs)
    joint = log_joints(case, logs) + prior
    chances, drawn = special.softmax(joint), drawn_logs(case, post)
    exact.assert_frequencies(exact.partition_number(post.partitions), chances.sum(axis=1), 0.06)
    for moment in (lambda x: x[..., 0], lambda x: x[..., -1], lambda x: x[..., 0] * x[..., -1]):
        exact.assert_mean(moment(drawn), chances.sum(axis=0) @ moment(logs))
    counts = exact.partitions(4).max(axis=1) + 1
    exact.assert_mean(post.draws["n_clusters"] * drawn[..., 0], counts @ chances @ logs[:, 0])

    new = NEW[:, : case.d] if case.missing or case.d == 1 or case.power != 1 else [*NEW, [np.nan, 1.0]]
    for row, densities in zip(new, np.exp(post.log_predictive_draws(np.array(new))).T, strict=True):
        expected = special.logsumexp(log_joints(case, logs, row) + prior) - special.logsumexp(joint)
        exact.assert_mean(densities[None], np.exp(expected))


@pytest.mark.parametrize("method", DRAWS)
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_lp_is_the_joint_density_given_the_scale(kind, method):
    case = Case(kind, rounded=True, power=0.6)
    post = bm.sample(case.model, case.rows, method=method, chains=1, warmup=5, draws=20, seed=0)
    table = log_joints(case, drawn_logs(case, post)[0])
    assert post.draws["lp"][0] == pytest.approx(table[exact.partition_number(post.partitions[0]), range(20)])


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_the_pointwise_likelihood_is_what_a_row_adds_to_the_joint(kind, rounded):
    """Leave-one-out weights are its inverse, so it has the row's rounding whichever cluster is scored."""
    case = Case(kind, rounded=rounded)
    post = bm.sample(case.model, case.rows, chains=1, warmup=5, draws=20, seed=0)
    (found,) = post.to_arviz(log_likelihood=True).log_likelihood.data_vars.values()
    logs = drawn_logs(case, post)[0]
    every = log_joints(case, logs)
    for row in range(4):
        others = exact.partition_number(np.delete(post.partitions[0], row, axis=1))
        agrees = exact.partition_number(np.delete(exact.partitions(4), row, axis=1))[:, None] == others
        expected = (
            special.logsumexp(every, 0, agrees) - log_joints(case, logs, without=row)[others, range(20)]
        )
        assert found.values[0, :, row] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("method", "case"),
    [
        *itertools.product(DRAWS, [Case("spherical"), Case("full", rounded=True, missing=True), BLOCKED[-1]]),
        ("blocked", Case("tied", missing=True)),
        ("blocked", Case("diag", missing=True, rounded=True)),
    ],
    ids=str,
)
def test_extending_gives_the_draws_of_a_longer_run(method, case, tmp_path):
    run = functools.partial(bm.sample, case.model, case.rows, method=method, chains=2, warmup=5, seed=3)
    whole, short = run(draws=30), run(draws=12)
    short.save(tmp_path / "run.nc")
    for extended in (short.extend(18), bm.load(tmp_path / "run.nc").extend(18)):
        np.testing.assert_equal(extended.draws, whole.draws)
        np.testing.assert_equal(extended.partitions, whole.partitions)


@pytest.mark.parametrize(
    "case",
    [
        *(Case(kind, rounded=True, missing=True) for kind in KINDS),
        Case("full", rounded=True, power=0.6, precision=0.5),
    ],
    ids=str,
)
def test_the_numpyro_program_has_the_same_density(case):
    rng, rows, gaps, has_matrix = np.random.default_rng(0), case.rows, [], case.kind in ("full", "tied")
    for _ in range(3):
        level, logs, labels = rng.normal(), rng.normal(size=len(case.squared_units)), rng.integers(3, size=4)
        scale, means = np.exp(logs) * case.squared_units, rng.normal(ROWS.mean(axis=0), 2, (3, 2))
        sites = {"log_scale_level": level, "standard_scale": np.exp(logs), "means": means, "labels": labels}
        expected = stats.norm.logpdf(level, 0, 3) + np.sum(stats.norm.logpdf(logs, level, 1.5) - logs)
        if has_matrix:
            law = stats.invwishart(case.dof, np.diag(scale))
            sites["covariances"] = drawn = law.rvs(1 if case.kind == "tied" else 3, rng)
            expected, covariances = expected + law.logpdf(drawn.T).sum(), np.broadcast_to(drawn, (3, 2, 2))
        else:
            law = stats.invgamma(case.dof / 2, scale=scale / 2)
            sites["variances"] = drawn = law.rvs((3, len(scale)), rng)
            expected, covariances = expected + law.logpdf(drawn).sum(), drawn[:, None] * np.eye(2)
        for mean, covariance in zip(means, covariances, strict=True):
            spread = covariance / case.mean_precisions(logs)
            expected += stats.multivariate_normal.logpdf(mean, np.nanmean(rows, axis=0), spread)
        for row, mean, covariance in zip(rows, means[labels], covariances[labels], strict=True):
            seen = ~np.isnan(row)
            plain = stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[seen][:, seen])
            expected += case.power * (plain - np.diag(np.linalg.inv(covariance)) @ (case.rounding * seen) / 2)
        with jax.enable_x64(True):
            sites = jax.tree.map(jax.numpy.asarray, sites | {"weights": np.full(3, 1 / 3)})
            gaps.append(float(log_density(case.model.to_numpyro(), (rows,), {}, sites)[0]) - expected)
    assert np.ptp(gaps) < 1e-6


def two_groups(missing=0.0):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 3)) + 8 * (np.arange(80) % 2)[:, None]
    return np.where(rng.random(rows.shape) < missing, np.nan, rows)


@pytest.mark.parametrize(("missing", "power"), [(0.0, 1.0), (0.0, 0.6), (0.15, 1.0)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_objective_of_em_never_falls_with_rounding(kind, missing, power):
    model = bm.Mixture(bm.Gaussian(kind, power=power), bm.Finite(4))
    fit = bm.fit_em(model, np.round(two_groups(missing) / 2), restarts=2, max_iter=40, seed=0)
    assert np.min(fit.model.family.rounding) > 0
    assert min(np.diff(each).min() for each in fit.restart_objectives) > -1e-8


@pytest.mark.parametrize("kind", [*KINDS, "columns"])
def test_summaries_work_with_a_learned_scale(kind):
    table = pd.DataFrame(np.round(two_groups(0.05)), columns=list("xyz")).assign(constant=2.0)
    family = (
        bm.Columns({("x", "y"): bm.Gaussian("tied"), ("z", "constant"): bm.Gaussian("diag")})
        if kind == "columns"
        else bm.Gaussian(kind)
    )
    model, group = bm.Mixture(family, bm.Finite(2)), np.arange(80) % 2
    post = bm.sample(model, table, chains=2, warmup=20, draws=10, init=group, seed=0)
    groups = post.to_arviz(log_likelihood=True, posterior_predictive=True)
    assert any(name.startswith("scale") for name in groups.posterior.data_vars)
    assert all(np.isfinite(x).all() for x in groups.log_likelihood.data_vars.values())
    means = post.parameters().xs(("mean", "x"), level=("parameter", "feature"))["mean"]
    assert sorted(means) == pytest.approx([0, 8], abs=0.6)
    assert np.nanstd(post.replicate(2)[0].dense()[::2, 0]) == pytest.approx(1, abs=0.5)
    assert np.abs(post.impute().x - 8 * group).max() < 4
    assert bm.plots.overview(post).axes


@pytest.mark.parametrize("wild", [1e6, 1e12])
@pytest.mark.parametrize("method", [*DRAWS, "em"])
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_wild_cell_costs_at_most_one_cluster(kind, method, wild):
    rows, model = two_groups(), bm.Mixture(bm.Gaussian(kind), bm.Finite(3))
    rows[0, 1] = wild * rows[:, 1].std()
    if method == "em":
        fit = bm.fit_em(model, rows, restarts=3, seed=0)
    else:
        fit = bm.sample(model.replace(prior=bm.Finite(5)), rows, method=method, warmup=60, draws=20, seed=0)
    assert sorted(np.bincount(fit.labels)) == [1, 39, 40]
    assert len(set(fit.labels[1::2])) == 1
    assert np.isfinite(fit.log_predictive(rows[1:5])).all()


@pytest.mark.parametrize("beside", [np.nan, 3e12])
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_wild_row_stays_alone_whatever_its_other_cells(kind, beside):
    rows = two_groups()
    rows[0, 1:], rows[3::7, 0] = (4e12, beside), np.nan
    post = bm.sample(bm.Mixture(bm.Gaussian(kind)), rows, warmup=100, draws=100, seed=0)
    assert (post.partitions[..., 1:] != post.partitions[..., :1]).all()
    assert np.isfinite(post.draws["lp"]).all()
    assert sorted(np.bincount(post.labels)) == [1, 39, 40]


@pytest.mark.parametrize("method", ["blocked", "em"])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_two_wild_cells_in_a_row_leave_the_covariance_positive(kind, method):
    rows, model, init = two_groups(), bm.Mixture(bm.Gaussian(kind), bm.Finite(3)), np.arange(80) % 2
    rows[0, 1:], init[0] = (4e12, 3e12), 2
    if method == "em":
        fit = bm.fit_em(model, rows, init=init, seed=0)
    else:
        fit = bm.sample(model, rows, method=method, chains=1, warmup=20, draws=20, init=init, seed=0)
    assert np.count_nonzero(fit.labels == fit.labels[0]) == 1
    assert np.isfinite(fit.log_predictive(rows[1:5])).all()
