"""Three Gaussian clusters: what BIC says, and what the DP, Pitman-Yor and MFM say."""

import bayesmix as bm

means = [[0, 0], [6, 0], [3, 5]]
data = bm.Mixture(bm.Gaussian(sd=1), bm.Finite(3, 10)).simulate(200, components=means, seed=0)

bic = {k: bm.fit_em(bm.Mixture(bm.Gaussian(), bm.Finite(k)), data, seed=0).bic for k in range(1, 6)}
print("BIC chooses", min(bic, key=bic.get))

for prior in (bm.DirichletProcess(bm.alpha_for(3, n=200)), bm.PitmanYor(1, 0.25), bm.MixtureOfFinite()):
    post = bm.sample(bm.Mixture(bm.Gaussian(), prior), data, seed=0)
    print(f"{prior}: P(K = 3) = {post.cluster_count()[3]:.2f} ± {post.cluster_count_error()[3]:.2f}")
print(post.parameters().round(2))
