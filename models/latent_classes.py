"""A latent class model. `answers` is rows x items, with NaN where an answer is missing."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def model(answers, k=3, concentration=1.0):
    is_known = ~np.isnan(answers)
    # Each item's answers become 0, 1, 2, ..., so that codes which start at 1 add no empty level.
    codes = np.column_stack([np.unique(item, return_inverse=True)[1] for item in answers.T]) * is_known
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
    with numpyro.plate("component", k):
        chances = [
            numpyro.sample(f"chances_{item}", dist.Dirichlet(jnp.full(levels, concentration)))
            for item, levels in enumerate(codes.max(axis=0) + 1)
        ]
    with numpyro.plate("row", len(answers)):
        labels = numpyro.sample("labels", dist.Categorical(weights), infer={"enumerate": "parallel"})
        for item, own in enumerate(chances):
            answer = dist.Categorical(own[labels]).mask(is_known[:, item])
            numpyro.sample(f"answer_{item}", answer, obs=codes[:, item])
