"""A mixture of k linear regressions. The last column of `table` is the response to the others."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(table, k=2, precision=0.01, dof=3.0, scale=1.0):
    terms, response = jnp.column_stack([jnp.ones(len(table)), table[:, :-1]]), table[:, -1]
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        variances = numpyro.sample("variances", dist.InverseGamma(dof / 2, scale / 2))
        prior = dist.Normal(jnp.zeros(terms.shape[1]), jnp.sqrt(variances / precision)[:, None])
        coefficients = numpyro.sample("coefficients", prior.to_event(1))
    with numpyro.plate("row", len(table)):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        means = (coefficients[labels] * terms).sum(-1)
        numpyro.sample("response", dist.Normal(means, jnp.sqrt(variances[labels])), obs=response)
