"""The rows from which defaults and seeds are worked out, chosen by their content and not their order."""

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.support.arrays import Array, spread_out

PILOT_ROWS = 50_000
_FEW_VALUES, _MOST_RARE_VALUES = 200, 1000


def row_keys(data: Dataset) -> Array:
    """A hash of each row's cells. Zeros add nothing, so sparse and dense rows hash alike."""
    if data.is_sparse:
        terms = _mixed(data.entries, data.values.indices.astype(np.uint64))
        sums = np.append(np.uint64(0), np.cumsum(terms))
        return np.diff(sums[data.values.indptr])
    places, step = np.arange(data.width, dtype=np.uint64), max(2**18 // data.width, 1)
    blocks = (data.values[start : start + step] for start in range(0, len(data), step))
    return np.concatenate([_mixed(block, places).sum(axis=1) for block in blocks])


def _mixed(values: Array, columns: Array) -> Array:
    bits = np.nan_to_num(values + 0.0, nan=np.pi).view(np.uint64)
    bits = (bits ^ (bits >> 32)) * (2 * columns * np.uint64(0x9E3779B97F4A7C15) + 1)
    bits = (bits ^ (bits >> 29)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> 32)


def sample_by_key(keys: Array, most: int) -> Array:
    """Positions spaced evenly over the sorted keys, so that repeated rows keep their share."""
    return np.argsort(keys, kind="stable")[spread_out(len(keys), most)]


def rare_rows(data: Dataset, sample: Dataset) -> Array:
    """One row for each value that the sample lacks, in the columns where it has few.

    Without them a column could look constant, or a category could lose a level.
    """
    found = [np.zeros(0, np.int64)]
    for place in range(0 if data.is_sparse else data.width):
        first = sample.values[: 4 * _FEW_VALUES, place].astype(float)
        if place not in data.levels and len(np.unique(first.astype(np.float32))) > _FEW_VALUES:
            continue
        (codes, levels), (held, names) = data.factorised(place), sample.factorised(place)
        seen = {names[int(code)] for code in np.unique(held[~np.isnan(held)])}
        rare = [code for code, level in enumerate(levels) if level not in seen]
        holders = np.flatnonzero(np.isin(codes, rare))
        firsts = holders[np.unique(codes[holders], return_index=True)[1]]
        found.append(firsts[spread_out(len(firsts), _MOST_RARE_VALUES)])
    return np.unique(np.concatenate(found))


def pilot_positions(data: Dataset) -> Array:
    if len(data) <= PILOT_ROWS:
        return np.arange(len(data))
    chosen = np.sort(sample_by_key(row_keys(data), PILOT_ROWS))
    return np.union1d(chosen, rare_rows(data, data.take(chosen)))


def pilot(data: Dataset) -> Dataset:
    return data if len(data) <= PILOT_ROWS else data.take(pilot_positions(data))


def in_content_order(data: Dataset, most: int) -> Dataset:
    """Up to `most` rows, the same and in the same order however the data's rows are ordered."""
    return data.take(sample_by_key(row_keys(data), most))
