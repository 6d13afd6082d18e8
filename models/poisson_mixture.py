"""A mixture of k Poisson components. `counts` is rows x columns, and each column has its own rates."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, k=2, shape=1.0, rate=0.1):
    counts = counts.reshape(len(counts), -1)
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        rates = numpyro.sample("rates", dist.Gamma(shape, rate).expand([counts.shape[1]]).to_event(1))
    with numpyro.plate("row", len(counts)):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("counts", dist.Poisson(rates[labels]).to_event(1), obs=counts)
