"""A Pitman-Yor mixture of multinomials, by truncated stick-breaking."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, truncation=20, alpha=1.0, discount=0.25, concentration=0.1):
    documents, words = counts.shape
    with numpyro.plate("stick", truncation - 1):
        sticks = numpyro.sample(
            "sticks", dist.Beta(1 - discount, alpha + discount * jnp.arange(1, truncation))
        )
    weights = jnp.append(sticks, 1.0) * jnp.append(1.0, jnp.cumprod(1 - sticks))
    with numpyro.plate("component", truncation):
        components = numpyro.sample("components", dist.Dirichlet(jnp.full(words, concentration)))
    with numpyro.plate("document", documents):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("counts", dist.Multinomial(counts.sum(-1), components[labels]), obs=counts)
