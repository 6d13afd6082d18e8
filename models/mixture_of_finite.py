"""A mixture of multinomials whose number of components is itself unknown, from 1 to `most`."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, most=20, weight_concentration=1.0, concentration=0.1):
    documents, words = counts.shape
    last = numpyro.sample("last", dist.Categorical(jnp.full(most, 1 / most)), infer={"enumerate": "parallel"})
    with numpyro.plate("component", most):
        masses = numpyro.sample("masses", dist.Gamma(weight_concentration, 1.0))
        components = numpyro.sample("components", dist.Dirichlet(jnp.full(words, concentration)))
    masses = jnp.where(jnp.arange(most) <= jnp.expand_dims(last, -1), masses, 1e-30)
    weights = masses / masses.sum(-1, keepdims=True)  # Dirichlet over the first last + 1
    with numpyro.plate("document", documents):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("counts", dist.Multinomial(counts.sum(-1), components[labels]), obs=counts)
