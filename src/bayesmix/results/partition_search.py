"""The partition of least expected loss, found by greedy search as in SALSO (Dahl, Johnson & Müller 2022).

The loss needs only each draw's contingency table with the estimate. Those are kept as short lists,
one for each cluster of each draw (a cell), so there is no rows x rows matrix and no scan of all
clusters for each draw. Rows that every draw treats alike move as one unit.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.partitions import block_terms, distances, largest_first
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.compiler.jit import compiled, entry_point
from bayesmix.support.compiler.reference import by_reference

_SCOUTING_DRAWS, _MOST_STARTS = 100, 16
_SCOUTING_CELLS = 2_000_000  # units x draws x starts
_MOST_MERGED = 4000
_UNSEATED, _BEST = -1, -2
_TOLERANCE = 1e-11


class _Tables(NamedTuple):
    cells: Array  # units x draws
    weights: Array
    terms: Array
    lists: Array  # cells x (start, length)
    entries: Array  # (cluster, rows) pairs
    labels: Array
    sizes: Array
    gains: Array
    before: Array


@compiled
def _shift(t: _Tables, unit: int, cluster: int, sign: int) -> float:
    """Add a unit to a cluster or take it out; return the change in loss."""
    step, overlap = sign * t.weights[unit], 0.0
    for cell in t.cells[unit]:
        place, end = t.lists[cell, 0], t.lists[cell, 0] + t.lists[cell, 1]
        while place < end and t.entries[place, 0] != cluster:
            place += 1
        if place == end:
            t.entries[place, 0], t.entries[place, 1] = cluster, 0
            t.lists[cell, 1] += 1
        held = t.entries[place, 1]
        overlap += t.terms[held + step] - t.terms[held]
        t.entries[place, 1] = held + step
        if held + step == 0:
            t.entries[place, 0], t.entries[place, 1] = t.entries[end - 1, 0], t.entries[end - 1, 1]
            t.lists[cell, 1] -= 1
    t.sizes[cluster] += step
    return t.terms[t.sizes[cluster]] - t.terms[t.sizes[cluster] - step] - 2 * overlap / t.cells.shape[1]


@compiled
def _best_cluster(t: _Tables, unit: int) -> int:
    weight, own, gains = t.weights[unit], t.labels[unit], t.gains
    for cell in t.cells[unit]:
        start = np.uint64(t.lists[np.uint32(cell), 0])
        for place in range(start, start + np.uint64(t.lists[np.uint32(cell), 1])):
            cluster = t.entries[place, 0]
            held = t.entries[place, 1] - weight * (cluster == own)
            gains[np.uint32(cluster)] += (
                t.terms[np.uint64(held + weight)] - t.terms[np.uint64(held)] - t.terms[weight]
            )
    best, least = 0, np.inf
    for cluster in range(len(gains)):
        size = t.sizes[cluster] - weight * (cluster == own)
        cost = t.terms[size + weight] - t.terms[size] - 2 * gains[cluster] / t.cells.shape[1]
        cost, gains[cluster] = cost - _TOLERANCE * (cluster == own), 0.0
        if cost < least:
            best, least = cluster, cost
    return best


@compiled
def _seat(t: _Tables, unit: int, target: int) -> float:
    own = np.int64(t.labels[unit])
    target = _best_cluster(t, unit) if target == _BEST else target
    change, t.labels[unit] = 0.0, target
    for cluster, sign in ((own, -1), (target, 1)):
        if own != target and cluster != _UNSEATED:
            change += _shift(t, unit, cluster, sign)
    return change


@entry_point
def _reseat(t: _Tables, units: Array, targets: Array, afresh: bool, only_if_better: bool) -> float:
    """Move units in turn, first unseating them all if `afresh`. Returns the change in loss."""
    t, change = by_reference(t), 0.0
    for unit in units:
        t.before[unit] = t.labels[unit]
        change += _seat(t, unit, np.int64(_UNSEATED if afresh else t.labels[unit]))
    for place, unit in enumerate(units):
        change += _seat(t, unit, targets[place])
    if only_if_better and change > -_TOLERANCE:
        for unit in units:
            _seat(t, unit, np.int64(t.before[unit]))
        return 0.0
    return change


@entry_point
def _merge_overlaps(t: _Tables, out: Array) -> None:
    for cell in range(len(t.lists)):
        start, end = t.lists[cell, 0], t.lists[cell, 0] + t.lists[cell, 1]
        for first in range(start, end):
            for second in range(first + 1, end):
                a, b = t.entries[first, 1], t.entries[second, 1]
                out[t.entries[first, 0], t.entries[second, 0]] += t.terms[a + b] - t.terms[a] - t.terms[b]


class _Search:
    def __init__(self, draws: Array, loss: str, rng: Generator) -> None:
        keys = np.zeros(draws.shape[1], np.uint64)
        for labels, salt in zip(draws, rng.integers(2**64, size=len(draws), dtype=np.uint64), strict=True):
            keys += labels.astype(np.uint64) * salt
        _, self.first_rows, self.unit_of, weights = np.unique(keys, True, True, True)
        self.draws, self.rng, units = draws[:, self.first_rows], rng, len(weights)
        ends = np.cumsum(self.draws.max(axis=1).astype(np.int64) + 1)
        cells = np.add(self.draws.T, np.append(0, ends[:-1]), dtype=np.int32, order="C", casting="unsafe")
        clusters = min(units + 1, 2 * int(np.diff(ends, prepend=0).max()) + 8)
        room = np.minimum(np.bincount(cells.ravel(), minlength=ends[-1]), clusters)
        self.tables = _Tables(
            cells,
            weights,
            block_terms(loss, draws.shape[1]),
            lists=np.stack([np.cumsum(room) - room, 0 * room], axis=1).astype(np.int32),
            entries=np.zeros((room.sum(), 2), np.int32),
            labels=np.full(units, _UNSEATED, np.int32),
            sizes=np.zeros(clusters, np.int64),
            gains=np.zeros(clusters),
            before=np.zeros(units, np.int32),
        )

    def _move(self, units: Array, target: Array = _BEST, afresh: bool = False, trial: bool = False) -> float:
        return _reseat(self.tables, units, np.full(len(units), target, np.int64), afresh, trial)

    def run(self, start: Array, rounds: int) -> Array:
        """Descend from a partition of the rows, or if it is None from seating them one by one."""
        t, rng = self.tables, self.rng
        t.labels[:], t.sizes[:], t.lists[:, 1] = _UNSEATED, 0, 0
        if start is None:
            self._move(rng.permutation(len(t.labels)))
        else:
            self._move(
                np.arange(len(t.labels)), np.minimum(largest_first(start[self.first_rows]), len(t.sizes) - 1)
            )
        for _ in range(rounds):
            for _ in range(20):
                if self._move(np.argsort(t.labels, kind="stable")) + self._merge() > -_TOLERANCE:
                    break
            if self._rebuild_clusters() > -_TOLERANCE:
                break
        return t.labels[self.unit_of]

    def _merge(self) -> float:
        t, change = self.tables, 0.0
        if len(t.sizes) > _MOST_MERGED:  # the table of pairs would outgrow the draws
            return change
        overlaps = np.zeros((len(t.sizes), len(t.sizes)))
        _merge_overlaps(t, overlaps)
        a, b = np.nonzero(np.triu(overlaps + overlaps.T))
        costs = t.terms[t.sizes[a] + t.sizes[b]] - t.terms[t.sizes[a]] - t.terms[t.sizes[b]]
        costs -= 2 * (overlaps[a, b] + overlaps[b, a]) / t.cells.shape[1]
        for pair in np.argsort(costs)[: np.count_nonzero(costs < -_TOLERANCE)]:
            if t.sizes[a[pair]] and t.sizes[b[pair]]:
                change += self._move(np.flatnonzero(t.labels == b[pair]), a[pair], trial=True)
        return change

    def _rebuild_clusters(self) -> float:
        """Try dissolving each cluster, and try cutting it as some draw does."""
        t, change = self.tables, 0.0
        by_cluster = np.argsort(t.labels, kind="stable")
        for members in np.split(by_cluster, np.flatnonzero(np.diff(t.labels[by_cluster])) + 1):
            change += self._move(self.rng.permutation(members), afresh=True, trial=True)
            drawn = self.draws[self.rng.integers(len(self.draws)), members]
            parts = np.bincount(drawn)
            if np.count_nonzero(parts) > 1 and not t.sizes.all():
                change += self._move(members[drawn == np.argsort(parts)[-2]], t.sizes.argmin(), trial=True)
        return change


def least_expected_loss(draws: Array, loss: str) -> Array:
    """From draws x rows. Several searches scout on a few draws; the best is finished on all of them."""
    rng, n = np.random.default_rng(0), draws.shape[1]
    few = draws[spread_out(len(draws), _SCOUTING_DRAWS)]
    scout = _Search(few, loss, rng)
    starts = int(np.clip(_SCOUTING_CELLS // scout.tables.cells.size, 2, _MOST_STARTS))
    seeds = [few[-1 - each * len(few) // starts] if each % 2 == 0 else None for each in range(starts)]
    found = [scout.run(seed, 2) for seed in seeds] + [np.zeros(n, np.int32)]
    found = list({each.tobytes(): each for each in map(largest_first, found)}.values())
    best = (
        min(found, key=lambda labels: distances(draws, labels, loss).mean()) if len(found) > 1 else found[0]
    )
    return largest_first((scout if len(few) == len(draws) else _Search(draws, loss, rng)).run(best, 4))
