"""A latent class model. `answers` is rows x items, each coded from 0 to `levels` - 1, or NaN if missing."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def model(answers, k=3, levels=None, concentration=1.0):
    rows, items = answers.shape
    is_known, codes = ~np.isnan(answers), np.nan_to_num(answers).astype(int)
    each_level = jnp.full((items, levels or codes.max() + 1), concentration)
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        chances = numpyro.sample("chances", dist.Dirichlet(each_level).to_event(1))
    with numpyro.plate("row", rows):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("answers", dist.Categorical(chances[labels]).mask(is_known).to_event(1), obs=codes)
