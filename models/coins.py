"""A mixture of k coins. `heads` is rows x columns; `trials` is a number, or one a row."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(heads, k=2, trials=10, a=1.0, b=1.0):
    heads = heads.reshape(len(heads), -1)
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        chances = numpyro.sample("chances", dist.Beta(a, b).expand([heads.shape[1]]).to_event(1))
    with numpyro.plate("row", len(heads)):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        tosses = dist.Binomial(jnp.reshape(jnp.asarray(trials), (-1, 1)), chances[labels])
        numpyro.sample("heads", tosses.to_event(1), obs=heads)
