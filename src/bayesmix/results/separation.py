"""Which columns tell clusters apart."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.support.arrays import Array


def explained_shares(data: Dataset, labels: Array) -> pd.Series:
    """The share of each column's variation that lies between clusters, the largest first.

    That is eta squared for numbers, and its like for categories, Goodman and Kruskal's tau.
    """
    values, members = data.dense(), sparse.csr_array((np.ones(len(data)), (labels, np.arange(len(data)))))
    between, total = _variation(values, members)
    for place, levels in data.levels.items():
        codes = values[:, [place]]
        indicators = np.where(np.isnan(codes), np.nan, codes == np.arange(len(levels)))
        between[place], total[place] = (each.sum() for each in _variation(indicators, members))
    shares = pd.Series(between / np.maximum(total, 1e-300), data.columns, name="explained")
    return shares.sort_values(ascending=False, kind="stable")


def _variation(values: Array, members: sparse.csr_array) -> tuple[Array, Array]:
    is_known = ~np.isnan(values)
    gaps = np.nan_to_num(values - np.nansum(values, axis=0) / np.maximum(is_known.sum(axis=0), 1))
    return np.sum((members @ gaps) ** 2 / np.maximum(members @ (1.0 * is_known), 1), 0), np.sum(gaps**2, 0)
