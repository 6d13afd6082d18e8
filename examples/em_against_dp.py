"""EM against the DP on a corpus: python em_against_dp.py [FILE]. Without a file, the corpus is simulated."""

import sys
from pathlib import Path

import bayesmix as bm

truth = bm.Mixture(bm.Multinomial(concentration=0.05), bm.Finite(10, weight_concentration=3))
data = (
    bm.read(sys.argv[1]) if len(sys.argv) > 1 else truth.simulate(600, features=1000, length=(3, 9), seed=0)
)

comparison = bm.compare(data, seed=0)
print(comparison.summary())

Path("out").mkdir(exist_ok=True)
comparison.plot().savefig("out/em_against_dp.png", dpi=100)
print("\nThe figure is in out/em_against_dp.png")
