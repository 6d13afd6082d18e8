"""Two coins: EM step by step, as it is taught, and then the Bayesian answer."""

import bayesmix as bm

heads = [4, 9, 8, 3, 7]  # in ten flips each
coins = bm.Binomial(trials=10)

even = bm.Mixture(coins, bm.Finite(2, weights=[0.5, 0.5]))
em = bm.fit_em(even, heads, init=[[0.60], [0.82]], estimate="ml", max_iter=5, tol=0, history=True)
for number, step in enumerate(em.history):
    print(
        f"step {number}: biases {step.components[:, 0].round(3)}, "
        f"first coin {step.responsibilities[:, 0].round(3)}"
    )

print("\nHow many coins were there?")
print(bm.sample(bm.Mixture(coins, bm.MixtureOfFinite()), heads, seed=0).cluster_count().to_string())
