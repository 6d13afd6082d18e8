"""The short-text table beside the published one: python short_text_study.py [STUDY.toml]."""

import sys
from pathlib import Path

import pandas as pd

import bayesmix as bm

# GSDMM, the mean of 20 runs (Yin & Wang, KDD 2014). Tweet's figures are read off their plot.
published = pd.DataFrame(
    {"published_nmi": [0.89, 0.874, 0.928], "published_ari": [0.845, 0.693, 0.789]},
    pd.Index(["Tweet", "GoogleNews_T", "GoogleNews_TS"], name="data"),
)

result = bm.Study.from_toml(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_suffix(".toml")).run(
    "out/short_text"
)
print(result.summary())
print(result.over_seeds().filter(regex="nmi|ari|converged").join(published).round(3).to_string())
