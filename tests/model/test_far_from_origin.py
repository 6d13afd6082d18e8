"""Programs whose parameters matter only far from zero, or cannot come near it."""

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import bayesmix as bm
from bayesmix.model.general.evaluation import evaluator

YEARS, Y = np.array([1985.0, 1995, 2005, 2015]), np.array([0.2, 2.6, -1.5, 2.9])


def labels():
    return sample("z", dist.Categorical(sample("w", dist.Dirichlet(jnp.ones(2)))).expand([len(Y)]))


def shifted(base, by):
    return dist.TransformedDistribution(base, dist.transforms.AffineTransform(by, 1.0))


def test_a_year_of_change_matches_enumeration():
    def program(x, y):
        year, effect = sample("year", dist.Normal(2000, 10)), sample("effect", dist.Normal(0, 3).expand([2]))
        sample("y", dist.Normal(effect[labels()] * (x > year), 1.0), obs=y)

    def log_joint(is_after, together):
        covariance = np.eye(4) + 9 * np.outer(is_after, is_after) * together
        return stats.multivariate_normal.logpdf(Y, None, covariance)

    edges, law = np.r_[-np.inf, YEARS, np.inf], exact.finite(2, 1.0)
    joints = [
        [log_joint(edge < YEARS, z[:, None] == z) + law(np.bincount(z)) for z in exact.partitions(4)]
        for edge in edges[:-1]
    ]
    chances = special.softmax(joints + np.log(np.diff(stats.norm.cdf(edges, 2000, 10)))[:, None])
    post = exact.quietly(bm.sample, program, (YEARS, Y), chains=1, warmup=100, draws=4000, seed=0)
    exact.assert_frequencies(np.searchsorted(YEARS, post.draws["year"]), chances.sum(axis=1), 0.05)
    exact.assert_frequencies(exact.partition_number(post.partitions), chances.sum(axis=0), 0.05)


def test_each_component_owns_the_middle_of_its_logistic_curve():
    def program(x, y):
        middle = sample("middle", dist.Normal(2000, 10).expand([2]))
        top, z = sample("top", dist.Normal(0, 3).expand([2])), labels()
        sample("y", dist.Normal(top[z] * jax.nn.sigmoid(x - middle[z]), 1.0), obs=y)

    assert "each component: middle, top)" in str(bm.from_numpyro(program, (YEARS, Y)))


def test_shifted_distributions_end_where_their_bases_do():
    def program(y):
        start = sample("start", shifted(dist.Exponential(2.0), -3.0).expand([2]))
        sample("y", shifted(dist.Exponential(1.0), start[labels()]), obs=y)

    code, free = bm.from_numpyro(program, Y).family.code(), np.array([[-4.0], [0.0], [1.5]])
    gaps = np.exp(free[:, 0])
    assert code.priors_at(free)[:-1, 0] == pytest.approx(stats.expon.logpdf(gaps, scale=0.5) + free[:, 0])
    assert evaluator(code, Y[:, None]).table(free) == pytest.approx(stats.expon.logpdf(Y[:, None], gaps - 3))
    drawn = code.from_prior(1000, np.zeros(0), np.random.default_rng(0))
    assert stats.kstest(np.exp(drawn[:, 0]), stats.expon(scale=0.5).cdf).pvalue > 1e-3
