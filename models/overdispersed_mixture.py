"""A mixture of Dirichlet-multinomials (Holmes, Harris & Quince 2012). `counts` is samples x taxa."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, k=4, shape=0.1, rate=0.1):
    samples, taxa = counts.shape
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        components = numpyro.sample("components", dist.Gamma(shape, rate).expand([taxa]).to_event(1))
    with numpyro.plate("sample", samples):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("counts", dist.DirichletMultinomial(components[labels], counts.sum(-1)), obs=counts)
