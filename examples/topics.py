"""Does each document have one topic, or several? Document completion scores both kinds of model alike."""

import numpy as np

import bayesmix as bm

rng = np.random.default_rng(0)
mixes, topics = rng.dirichlet(np.full(4, 0.3), 150), rng.dirichlet(np.full(200, 0.05), 4)
counts = rng.multinomial(40, mixes @ topics)

comparison = bm.compare(counts, bm.Mixture(bm.Multinomial(0.1)), k=[2, 4, 8], topics=4, draws=300, seed=0)
print(comparison.table.query("chosen")[["method", "k", "completion", "completion_se", "converged"]])
print(comparison.fits["LDA"].top_features(5))
