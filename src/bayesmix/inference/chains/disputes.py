"""The places where partitions differ, each marked by a few anchor rows."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesmix.support.arrays import Array
from bayesmix.support.threads import map_threads

MOST_ANCHORS = 16
_STEADINESS_PAIRS, _PAIRS_AN_ORDER = 24, 16


class Disputes(NamedTuple):
    pair: Array
    counts: Array  # of anchors
    anchors: Array
    moved: Array  # rows that change cluster
    rows: Array  # of the anchors' clusters
    omitted: Array  # the size of the largest cell in those that has no anchor
    starts: Array  # of each dispute's rows in `anchors`


def _overlaps(one: Array, other: Array) -> Array:
    """For each row, a number for its pair of clusters."""
    return one.astype(np.int64) << 16 | other


def _steadiness(partitions: Array, pairs: Array) -> Array:
    """How surely each row stays with its companions, from 0 to 1. Steady rows make good anchors."""
    total = np.zeros(partitions.shape[1])
    for one, other in (partitions[pair] for pair in pairs):
        _, cell, sizes = np.unique(_overlaps(one, other), return_inverse=True, return_counts=True)
        total += sizes[cell] / np.minimum(np.bincount(one)[one], np.bincount(other)[other])
    return total / len(pairs)


def _cells(partitions: Array, pairs: Array, rng: Generator) -> Array:
    """Of each pair's cross-table, largest first: (pair, one cluster, the other, a steady row, size) x cells.

    No two partitions of any pair share a cluster's number.
    """
    steadiness, slots = _steadiness(partitions, pairs[:_STEADINESS_PAIRS]), int(partitions.max()) + 1
    noise = 0.05 * rng.random((-(-len(pairs) // _PAIRS_AN_ORDER), len(steadiness)), np.float32)
    orders = np.argsort(-steadiness - noise, axis=1)

    def cells_of(number: int) -> Array:
        order = orders[number // _PAIRS_AN_ORDER]
        keys, first, sizes = np.unique(_overlaps(*partitions[pairs[number]])[order], True, False, True)
        one, other = 2 * number * slots + (keys >> 16), (2 * number + 1) * slots + (keys & 0xFFFF)
        return np.stack([np.full(len(keys), number), one, other, order[first], sizes])

    cells = np.hstack(list(map_threads(cells_of, range(len(pairs)))))
    return cells[:, np.argsort(-cells[-1], kind="stable")]


def disputes_in(partitions: Array, pairs: Array, rng: Generator) -> Disputes | None:
    """Cells that are linked by their clusters make a dispute, with one anchor each.

    This is done for cells of at least 2, 4, 8, ... rows. A cluster's largest cell stands for all of it.
    """
    from scipy.sparse.csgraph import connected_components

    pair, one, other, anchor, size = _cells(partitions, pairs, rng)
    whole, worth = np.bincount(np.append(one, other), np.tile(size, 2)), size.astype(float)
    is_main, covered = np.ones(len(size), bool), np.zeros(len(size))
    for cluster in (one, other):
        is_largest = np.isin(np.arange(len(size)), np.unique(cluster, return_index=True)[1])
        is_main, worth = is_main & is_largest, np.maximum(worth, is_largest * whole[cluster])
        covered += is_largest * whole[cluster] / 2
    found = []
    for least in 2 ** np.arange(1, int(worth.max()).bit_length()):
        at = np.flatnonzero(worth >= least)
        links = sparse.coo_array((np.ones(len(at)), (one[at], other[at])), (len(whole), len(whole)))
        part = connected_components(links, directed=False)[1][one[at]]
        counts = np.bincount(part)
        is_new = np.bincount(part, worth[at] < 2 * least) > 0  # or else the next round finds it too
        is_kept = is_new & (counts > 1) & (counts <= MOST_ANCHORS)
        cells = at[is_kept[part]][np.argsort(part[is_kept[part]], kind="stable")]
        moved, rows = (np.bincount(part, each[at])[is_kept] for each in (worth * ~is_main, covered))
        by_cluster, omitted = np.zeros(len(whole)), np.zeros(len(counts))
        for cluster in (one, other):
            np.maximum.at(by_cluster, cluster, size * (worth < least))
            np.maximum.at(omitted, part, by_cluster[cluster[at]])
        counts = counts[is_kept]
        found.append(
            (pair[cells[np.cumsum(counts) - counts]], counts, anchor[cells], moved, rows, omitted[is_kept])
        )
    if not any(len(each[0]) for each in found):
        return None
    pair, counts, anchors, moved, rows, omitted = map(np.concatenate, zip(*found, strict=True))
    return Disputes(pair, counts, anchors, moved, rows, omitted, np.append(0, np.cumsum(counts)))


def changes_k(partitions: Array, pairs: Array, disputes: Disputes) -> Array:
    """Whether each dispute's two partitions have its anchors in different numbers of clusters."""
    owners = np.repeat(np.arange(len(pairs)), disputes.counts)
    one, other = (
        np.bincount(np.unique(owners << 16 | partitions[side[owners], disputes.anchors]) >> 16)
        for side in pairs.T
    )
    return one != other


def groupings_of(partitions: Array, disputes: Disputes) -> Array:
    """Disputes x partitions: a number that is the same where the anchors are grouped alike."""
    codes = np.zeros((len(disputes.counts), len(partitions)), np.uint64)
    for count in np.unique(disputes.counts):
        at = np.flatnonzero(disputes.counts == count)
        labels = partitions[:, disputes.anchors[disputes.starts[at, None] + np.arange(count)]]
        for place in range(1, count):
            leaders = (labels == labels[..., place, None]).argmax(axis=-1).astype(np.uint64)
            codes[at] = codes[at] * np.uint64(MOST_ANCHORS) + leaders.T
    return codes
