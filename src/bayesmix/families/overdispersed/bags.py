"""The Dirichlet-multinomial likelihood of a row or a group of rows, inside Numba.

A vector of parameters holds one for each word, then their total, then padding to whole lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.families.overdispersed.pairs import Pairs
from bayesmix.support import lanes
from bayesmix.support.arrays import Array, pad
from bayesmix.support.gamma import log_gamma
from bayesmix.support.jit import compiled, inlined
from bayesmix.support.lanes import WIDTH


class Bags(NamedTuple):
    """A bag's entries are its counts of 1, its other counts, and its total; an empty row has none."""

    bounds: Array  # bags x (first entry, first past the counts of 1, end)
    words: Array  # a total's is the number of words
    counts: Array
    times: Array  # how many rows hold the entry; negative for a total
    places: Array  # among the distinct pairs


def bags_of(pairs: Pairs, n: int, width: int) -> Bags:
    words, counts = (pairs.distinct[name][pairs.places] for name in ("word", "count"))
    keys = 3 * pairs.rows + np.where(words < 0, 2, counts > 1)
    order = np.argsort(keys, kind="stable")
    order = order[counts[order] > 0]
    bounds = np.searchsorted(keys[order], 3 * np.arange(n)[:, None] + [0, 1, 3])
    entries = (np.where(words < 0, width, words), counts, np.where(words < 0, -1, 1), pairs.places)
    kinds = (np.int32, float, np.float32, np.int32)
    return Bags(
        bounds,
        *(
            pad(each[order].astype(kind), len(order) + WIDTH)
            for each, kind in zip(entries, kinds, strict=True)
        ),
    )


def empty_group(rows: Bags, pairs: int) -> Bags:
    return Bags(np.zeros((1, 3), np.int64), *(np.zeros(pairs + WIDTH, each.dtype) for each in rows[1:]))


@compiled
def pool(bags: Bags, rows: Array, group: Bags, tally: Array) -> None:
    """Make the one bag of `group` from some rows, with each pair once. `tally` is zeros, and is left so."""
    size = 0
    for row in rows:
        for entry in range(np.uint64(bags.bounds[row, 0]), np.uint64(bags.bounds[row, 2])):
            place = np.uint32(bags.places[entry])
            if tally[place] == 0:
                group.words[size], group.counts[size] = bags.words[entry], bags.counts[entry]
                group.places[size] = place
                size += 1
            tally[place] += np.int64(bags.times[entry])
    for entry in range(size):
        group.times[entry], tally[group.places[entry]] = tally[group.places[entry]], 0
    group.bounds[0, 2] = size


@inlined
def times_from(bags: Bags, at: int, end: int) -> Any:
    return lanes.load(bags.times, at) * lanes.first(end - at)


@compiled
def log_likelihood(bags: Bags, bag: int, alpha: Array, scale: float) -> float:
    """Under the parameters scale * alpha."""
    middle, end, sums = bags.bounds[bag, 1], bags.bounds[bag, 2], lanes.splat(0.0)
    for at in range(bags.bounds[bag, 0], middle, WIDTH):
        sums += times_from(bags, at, middle) * lanes.log(scale * lanes.gather(alpha, bags.words, at))
    for at in range(middle, end, WIDTH):
        start = scale * lanes.gather(alpha, bags.words, at)
        sums += times_from(bags, at, end) * (
            log_gamma(start + lanes.load(bags.counts, at)) - log_gamma(start)
        )
    return lanes.total(sums)


@compiled
def set_total(alpha: Array, width: int) -> None:
    sums = lanes.splat(0.0)
    for low in range(0, width, WIDTH):
        sums += lanes.load(alpha, low) * lanes.first(width - low)
    alpha[width] = lanes.total(sums)


@inlined
def copy_vector(source: Array, target: Array) -> None:
    for low in range(0, len(target), WIDTH):
        lanes.store(target, low, lanes.load(source, low))
