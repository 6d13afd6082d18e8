"""The classic CRP demonstration: 100 documents of 5 to 20 words, from 3 sources over 3 words."""

import bayesmix as bm

sources = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
truth = bm.Mixture(bm.Multinomial(), bm.Finite(3, weight_concentration=10))
data = truth.simulate(100, length=(5, 20), components=sources, seed=0)

post = bm.sample(bm.Mixture(bm.Multinomial(concentration=1), bm.DirichletProcess(alpha=1)), data, seed=0)
print(post.summary())
print("\nThe DP always adds a few tiny clusters. Counting only those of 10 rows or more:")
print(post.cluster_count(min_size=10).to_string())
