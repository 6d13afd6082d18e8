"""Labels that users give as a start."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.priors.base import MOST_COMPONENTS
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError


def checked_labels(init: Any, n: int) -> Array:
    """Users' labels as numbers from 0. Those that already are keep their values."""
    labels = np.asarray(init)
    if labels.shape != (n,):
        raise InputError(f"init must have one label for each of the {n:,} rows, not shape {labels.shape}")
    codes, names = pd.factorize(labels, sort=True)
    if codes.min() < 0 or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise InputError("init's labels must be whole numbers or names, with none missing")
    is_numbered = labels.dtype.kind in "iuf" and names[0] >= 0 and names[-1] < MOST_COMPONENTS
    return labels.astype(np.int64) if is_numbered else codes


def within(labels: Array, most: float) -> Array:
    """Labels below `most`, renumbered only if they have to be."""
    labels = (
        labels
        if labels.max() < min(most, 2 * len(labels) + 100_000)
        else np.unique(labels, return_inverse=True)[1]
    )
    if labels.max() >= most:
        raise InputError(f"init has {labels.max() + 1} clusters, but the prior allows {most}")
    return labels


def given_starts(init: Any, chains: int, n: int) -> list[Array]:
    """`init`, one label vector or one a chain, as one a chain."""
    if isinstance(init, list | tuple) and len(init) and np.ndim(init[0]):
        vectors = list(init)
    else:
        vectors = list(np.asarray(init)) if np.ndim(init) == 2 else [init] * chains
    if len(vectors) != chains:
        raise InputError(f"init has {len(vectors)} label vectors, but there are {chains} chains")
    return [checked_labels(each, n) for each in vectors]
