"""Latent Dirichlet allocation, with each word's topic summed out.

`bayesmix.sample_lda` samples it, and `bayesmix.fit_plsa` finds its mode.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(counts, k=10, alpha=0.1, concentration=0.01):
    documents, words = counts.shape
    with numpyro.plate("topic", k):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(jnp.full(words, concentration)))
    with numpyro.plate("document", documents):
        document_topics = numpyro.sample("document_topics", dist.Dirichlet(jnp.full(k, alpha)))
        numpyro.sample("counts", dist.Multinomial(counts.sum(-1), document_topics @ topic_words), obs=counts)
