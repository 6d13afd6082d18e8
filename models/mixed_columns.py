"""A mixture for a table whose columns are measurements, then one count, then one category coded from 0."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(table, k=3, levels=2, mean_precision=0.01):
    points, counts, answers = table[:, :-2], table[:, -2].astype(int), table[:, -1].astype(int)
    rows, d = points.shape
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        covariances = numpyro.sample("covariances", dist.InverseWishart(d + 2.0, jnp.eye(d)))
        means = numpyro.sample("means", dist.MultivariateNormal(jnp.zeros(d), covariances / mean_precision))
        rates = numpyro.sample("rates", dist.Gamma(1.0, 0.1))
        chances = numpyro.sample("chances", dist.Dirichlet(jnp.ones(levels)))
    with numpyro.plate("row", rows):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("points", dist.MultivariateNormal(means[labels], covariances[labels]), obs=points)
        numpyro.sample("counts", dist.Poisson(rates[labels]), obs=counts)
        numpyro.sample("answers", dist.Categorical(chances[labels]), obs=answers)
