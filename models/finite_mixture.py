"""A finite mixture of multinomials. `counts` is documents x words."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, k=10, weight_concentration=1.0, concentration=0.1):
    documents, words = counts.shape
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.full(k, weight_concentration)))
    with numpyro.plate("component", k):
        components = numpyro.sample("components", dist.Dirichlet(jnp.full(words, concentration)))
    with numpyro.plate("document", documents):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("counts", dist.Multinomial(counts.sum(-1), components[labels]), obs=counts)
