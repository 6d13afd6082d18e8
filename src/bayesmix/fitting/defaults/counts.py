"""The family for a table of counts, by how much they vary."""

import math

import numpy as np
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.data.pilot import PILOT_ROWS, in_content_order
from bayesmix.families.base import Family
from bayesmix.families.binomial import Binomial
from bayesmix.families.multinomial import Multinomial
from bayesmix.families.overdispersed import OverdispersedMultinomial
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.support.arrays import Array

_PILOT_ENTRIES, _PILOT_SWEEPS = 400_000, 12
_LEAST_EFFECT, _MOST_EFFECT = 1.2, 8.0
_MOST_OVERDISPERSED_WIDTH = 1000


def family_for(data: Dataset) -> tuple[Family, str]:
    counts = data.counts
    if data.trials is not None:
        return Binomial(), "they have trials, so they are binomial"
    if counts.max() == 1 and not data.is_sparse and counts.nnz > 0.1 * math.prod(data.shape):
        return Binomial(1), "each column is a coin"
    rows = in_content_order(data, min(max(len(data) * _PILOT_ENTRIES // max(counts.nnz, 1), 200), PILOT_ROWS))
    plain = Multinomial().resolve(data)
    rng = np.random.default_rng(0)
    k = math.ceil(2 * math.sqrt(len(rows)))
    is_narrow = data.width <= _MOST_OVERDISPERSED_WIDTH
    if is_narrow and rows.lengths.mean() > data.width / 2:
        k = min(k, 12)  # in a deep table, many small clusters would pass dispersion off as structure
    k = min(k, max(len(rows) // 4, 1))
    sampler = CollapsedSampler(Mixture(plain, Finite(k, 1.0)), LocalRows(rows))
    labels = sampler.labels_after(_PILOT_SWEEPS, rng.integers(k, size=len(rows)), rng)
    effect, error = design_effect(rows, labels)
    found = f"the counts' design effect within pilot clusters is {effect:.3g}"
    if effect < np.clip(1 + 3 * error, _LEAST_EFFECT, _MOST_EFFECT / 2):
        return plain, f"{found}, so a multinomial will do"
    if is_narrow or effect > _MOST_EFFECT:
        return OverdispersedMultinomial(), f"{found}, so components are overdispersed"
    # The pilot's clusters absorb part of each burst, so its effect is too low, and that of none too high.
    effect = max(effect, min(2 * effect - 1, design_effect(rows, 0 * labels)[0]))
    tempered = Multinomial(round(plain.concentration * effect, 3), round(1 / effect, 3))
    return tempered, f"{found}: words come in bursts, so the likelihood has the power 1/{effect:.2f}"


def design_effect(data: Dataset, labels: Array) -> tuple[float, float]:
    """By what factor counts vary more than a multinomial's within clusters, with its standard error.

    Two tokens of one row match more often than two tokens of different rows in its cluster. With
    the excess as a correlation rho, a row of L tokens has the variance factor 1 + (L - 1) rho.
    The mean over tokens is taken with the top 1% of rows capped, so that a few cannot decide it.
    """
    counts, lengths = data.counts.astype(float), data.lengths.astype(float)
    members = sparse.csr_array((np.ones(len(data)), (labels, np.arange(len(data)))))
    squares, pooled = (counts * counts).sum(axis=1), members @ counts
    pairs = (members @ lengths) ** 2 - members @ lengths**2
    matching = (((pooled * pooled).sum(axis=1) - members @ squares) / np.maximum(pairs, 1))[labels]
    usable = (pairs[labels] > 0) & (lengths > 0)
    if usable.sum() < 2:
        return 1.0, 0.0
    squares, lengths, matching = squares[usable], lengths[usable], matching[usable]
    excess = (squares / lengths - 1 - (lengths - 1) * matching) / np.maximum(1 - matching, 0.05)
    excess = np.minimum(excess, np.quantile(excess, 0.99, method="higher"))
    shares = lengths / lengths.sum()
    mean = float(shares @ excess)
    # Rows' own terms cancel within a cluster, so the error is taken from the clusters' totals.
    totals = np.bincount(labels[usable], shares * (excess - mean))
    return 1 + mean, float(np.sqrt(np.sum(totals**2)))
