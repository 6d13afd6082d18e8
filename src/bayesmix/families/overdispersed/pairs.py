"""Rows as the distinct (word, count) pairs that they hold. A row's total is a pair too, with word -1."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.support.arrays import Array

_PAIR = np.dtype([("word", np.int64), ("count", np.int64)])


class Pairs(NamedTuple):
    distinct: Array  # sorted
    places: Array  # in `distinct`, of each pair that occurs
    rows: Array  # of each pair that occurs


def pairs_of(counts: Any) -> Pairs:
    every_row = np.arange(counts.shape[0])
    value_of, values = pd.factorize(np.append(counts.data, counts.sum(axis=1)), sort=True)
    words = np.append(counts.indices, np.full(len(every_row), -1))
    places, keys = pd.factorize(words * len(values) + value_of, sort=True)
    distinct = np.empty(len(keys), _PAIR)
    distinct["word"], distinct["count"] = keys // len(values), values[keys % len(values)]
    return Pairs(distinct, places, np.append(np.repeat(every_row, np.diff(counts.indptr)), every_row))
