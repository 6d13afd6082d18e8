"""Enterotypes: python enterotypes.py [FILE with taxa as rows]. Without a file, the samples are simulated."""

import sys

import bayesmix as bm

family = bm.OverdispersedMultinomial()
truth = bm.Mixture(family, bm.Finite(3, 10))
data = (
    bm.read(sys.argv[1], transpose=True) if len(sys.argv) > 1 else truth.simulate(90, 30, (200, 2000), seed=0)
)

for k in range(1, 6):
    print(
        f"k = {k}: Laplace "
        f"{bm.fit_em(bm.Mixture(family, bm.Finite(k)), data, restarts=3, seed=0).laplace:,.1f}"
    )

print(bm.sample(bm.Mixture(family, bm.MixtureOfFinite()), data, seed=0).summary())
