"""Exact answers by enumeration, from textbook formulas that share no code with the package."""

import functools
import itertools
import runpy
import warnings
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from scipy import integrate, stats
from scipy.special import betaln, gammaln, logsumexp, softmax

import bayesmix as bm

ROOT = Path(__file__).parents[1]
FIVE = np.array([[3, 1, 1], [1, 1, 4], [0, 0, 3], [3, 1, 2], [1, 0, 2]])
AWKWARD = np.array([[2, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 3, 0], [1, 1, 0, 1]])  # empty, disjoint
CRP_SOURCES = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]


def program(name):
    return runpy.run_path(str(ROOT / "models" / f"{name}.py"))["model"]


def quietly(function, *arguments, **options):
    """For runs that are too short to converge on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.ConvergenceWarning)
        return function(*arguments, **options)


@functools.cache
def partitions(n):
    grown = [(0,)]
    for _ in range(n - 1):
        grown = [(*labels, label) for labels in grown for label in range(max(labels) + 2)]
    return np.array(grown)


def partition_number(labels):
    """The place in `partitions` of each of ... x rows label vectors."""
    n = labels.shape[-1]

    def code(each):
        return (each[..., :, None] == each[..., None, :]).argmax(-1) @ n ** np.arange(n)

    codes = code(partitions(n))
    order = np.argsort(codes)
    return order[np.searchsorted(codes[order], code(labels))]


def log_beta(values):
    return gammaln(values).sum(-1) - gammaln(np.sum(values, -1))


def multinomial(counts, concentration, power=1.0):
    prior = np.full(counts.shape[1], concentration, dtype=float)
    constants = gammaln(counts.sum(1) + 1) - gammaln(counts + 1).sum(1)
    return lambda rows: (
        power * constants[rows].sum() + log_beta(prior + power * counts[rows].sum(0)) - log_beta(prior)
    )


def binomial(heads, trials, a, b):
    def evidence(rows):
        ways = (
            stats.binom.logpmf(heads[rows], trials[rows, None], 0.5) + trials[rows, None] * np.log(2)
        ).sum()
        won = heads[rows].sum(0)
        return ways + np.sum(betaln(a + won, b + trials[rows].sum() - won) - betaln(a, b))

    return evidence


def gaussian(points, kind, mean, precision, dof=None, scale=None, sd=None):
    """A cluster's rows are jointly normal given the spread, so Student, or matrix Student, without it."""
    d = points.shape[1]

    def evidence(rows):
        gaps, n = points[rows] - mean, len(points[rows])
        among = np.eye(n) + 1 / precision
        if kind == "known":
            return sum(stats.multivariate_normal.logpdf(column, None, sd**2 * among) for column in gaps.T)
        if kind == "diag":
            return sum(
                stats.multivariate_t.logpdf(column, None, scale / dof * among, dof) for column in gaps.T
            )
        if kind == "spherical":
            return stats.multivariate_t.logpdf(
                gaps.ravel(), None, scale / dof * np.kron(among, np.eye(d)), dof
            )
        total, centre, weight, spread = 0.0, np.zeros(d), precision, np.array(scale, dtype=float)
        for seen, gap in enumerate(gaps):
            freedom = dof + seen - d + 1
            total += stats.multivariate_t.logpdf(
                gap, centre, spread * (weight + 1) / (weight * freedom), freedom
            )
            spread = spread + weight / (weight + 1) * np.outer(gap - centre, gap - centre)
            centre, weight = (weight * centre + gap) / (weight + 1), weight + 1
        return total

    return evidence


def overdispersed(counts, shape, rate, power=1.0):
    """For two words, by quadrature over the logs of both parameters."""
    logs = np.linspace(-14, 4.5, 150)
    alphas = np.exp(np.stack(np.meshgrid(logs, logs), -1))
    prior = (stats.gamma.logpdf(alphas, shape, scale=1 / rate) + np.log(alphas * (logs[1] - logs[0]))).sum(-1)
    each = np.array(
        [
            stats.dirichlet_multinomial.logpmf(row, alphas, row.sum()) if row.any() else 0 * prior
            for row in counts
        ]
    )
    return lambda rows: logsumexp(prior + power * each[rows].sum(0))


def pitman_yor(alpha, discount=0.0):
    def law(sizes):
        opening = np.log(alpha + discount * np.arange(1, len(sizes))).sum()
        return (
            opening
            + np.sum(gammaln(sizes - discount) - gammaln(1 - discount))
            + gammaln(alpha + 1)
            - gammaln(alpha + sizes.sum())
        )

    return law


def finite(k, weight):
    def law(sizes):
        if len(sizes) > k:
            return -np.inf
        every = np.pad(sizes, (0, k - len(sizes)))
        return (
            gammaln(k + 1)
            - gammaln(k - len(sizes) + 1)
            + log_beta(weight + every)
            - log_beta(np.full(k, weight))
        )

    return law


def mixture_of_finite(pmf, weight):
    return lambda sizes: logsumexp([np.log(p) + finite(k, weight)(sizes) for k, p in enumerate(pmf, 1)])


def labelled(k, log_labels):
    """The law of partitions that a law of labelled sizes implies."""

    def law(sizes):
        places = itertools.permutations(range(k), len(sizes))
        return logsumexp([-np.inf, *(log_labels(np.bincount(place, sizes, k)) for place in places)])

    return law


def truncated(k, alpha, discount=0.0):
    a, b = 1 - discount, alpha + discount * np.arange(1, k)
    return labelled(k, lambda n: np.sum(betaln(a + n[:-1], b + n.sum() - np.cumsum(n)[:-1]) - betaln(a, b)))


def averaged(make_law, prior):
    """A law with its hyperparameter integrated out under a SciPy distribution."""

    @functools.cache
    def of(sizes):
        integral = integrate.fixed_quad(
            lambda u: np.exp([make_law(x)(np.array(sizes)) for x in prior.ppf(u)]), 0, 1, n=60
        )[0]
        return np.log(integral) if integral else -np.inf

    return lambda sizes: of(tuple(sorted(sizes)))


def exchangeable_priors():
    """By name: the prior, its law under the CRP, and its law with explicit weights."""
    return {
        "finite": (bm.Finite(3, 0.7), finite(3, 0.7), finite(3, 0.7)),
        "dp": (bm.DirichletProcess(1.5, 4), pitman_yor(1.5), truncated(4, 1.5)),
        "py": (bm.PitmanYor(0.8, 0.3, 4), pitman_yor(0.8, 0.3), truncated(4, 0.8, 0.3)),
        "mfm": (
            bm.MixtureOfFinite(dist.Poisson(2.0), 0.7),
            mixture_of_finite(stats.poisson.pmf(range(30), 2), 0.7),
            None,
        ),
    }


def log_joints(n, evidence, law):
    """log p(data, partition) for every partition of the first n rows."""
    of_rows = functools.cache(lambda rows: evidence(list(rows)))
    of_sizes = functools.cache(lambda sizes: law(np.array(sizes)))
    return np.array(
        [
            of_sizes(tuple(sorted(np.bincount(labels))))
            + sum(of_rows(tuple(np.flatnonzero(labels == k))) for k in range(max(labels) + 1))
            for labels in partitions(n)
        ]
    )


def posterior(n, evidence, law):
    return softmax(log_joints(n, evidence, law))


def assert_frequencies(drawn, expected, most_error=0.01):
    """Chains x draws of categories match probabilities, within five Monte Carlo errors by batch means."""
    batches = drawn[:, : drawn.shape[1] // 20 * 20].reshape(20 * len(drawn), -1)
    shares = np.array([np.bincount(batch, minlength=len(expected)) for batch in batches]) / batches.shape[1]
    independent = np.sqrt((expected * (1 - expected) + 1 / drawn.size) / drawn.size)
    errors = np.maximum(shares.std(0, ddof=1) / np.sqrt(len(shares)), independent)
    assert errors.max() < most_error, "too few draws to tell"
    assert np.abs((shares.mean(0) - expected) / errors).max() < 5


def assert_mean(drawn, expected):
    means = drawn[:, : drawn.shape[1] // 20 * 20].reshape(20 * len(drawn), -1).mean(1)
    assert abs(means.mean() - expected) < 5 * means.std(ddof=1) / np.sqrt(len(means))
