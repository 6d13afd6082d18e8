"""A mixture of k Gaussians that share one covariance matrix."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(points, k=3, mean=0.0, mean_precision=0.01, extra_dof=2.0, scale=1.0):
    points = points.reshape(len(points), -1)
    rows, d = points.shape
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    covariance = numpyro.sample("covariance", dist.InverseWishart(d + extra_dof, scale * jnp.eye(d)))
    with numpyro.plate("component", k):
        means = numpyro.sample(
            "means", dist.MultivariateNormal(mean * jnp.ones(d), covariance / mean_precision)
        )
    with numpyro.plate("row", rows):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("points", dist.MultivariateNormal(means[labels], covariance), obs=points)
