"""The Dirichlet-multinomial likelihood of a row or a group of rows, inside Numba.

A vector of parameters holds one for each word, then their total, then padding to whole lanes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesmix.families.overdispersed.pairs import Pairs
from bayesmix.support.arrays import Array, pad
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gamma
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

START, REPEATED, END = range(3)  # a bag's first entry, its first past the counts of 1, and their end


class Bags(NamedTuple):
    """A row's entries are its counts of 1, its other counts, and its total; an empty row has none."""

    bounds: Array  # bags x (START, REPEATED, END)
    words: Array  # a total's is the number of words
    counts: Array
    times: Array  # how many rows hold the entry; negative for a total. The power is in it too


class Pool(NamedTuple):
    """Room to make one bag from many rows, with each distinct pair once and in sorted order."""

    places: Array  # among the distinct pairs, of each entry of the rows
    every: Bags  # of the distinct pairs
    tally: Array
    group: Bags


def _bags(bounds: Any, words: Array, counts: Array, width: int, power: float) -> Bags:
    is_total = words < 0
    entries = (
        np.where(is_total, width, words).astype("i4"),
        counts.astype(float),
        power * (1.0 - 2 * is_total),
    )
    return Bags(np.array(bounds, np.int64), *(pad(each, len(words) + WIDTH) for each in entries))


def bags_of(pairs: Pairs, n: int, width: int, power: float) -> tuple[Bags, Callable[[], Pool]]:
    """The rows, and a function that makes room to pool them."""
    words, counts = pairs.distinct["word"], pairs.distinct["count"]
    keys = 3 * pairs.rows + np.where(words < 0, 2, counts > 1)[pairs.places]
    order = np.argsort(keys, kind="stable")
    order = order[counts[pairs.places[order]] > 0]
    bounds, places = np.searchsorted(keys[order], 3 * np.arange(n)[:, None] + [0, 1, 3]), pairs.places[order]
    rows, places = _bags(bounds, words[places], counts[places], width, power), places.astype(np.int32)
    one_bag = functools.partial(_bags, [[0, 0, 0]], words, counts, width, power)
    return rows, lambda: Pool(places, one_bag(), np.zeros(len(words), np.int32), one_bag())


@compiled
def fill(pool: Pool, bags: Bags, rows: Array) -> None:
    """Make `pool.group` from some rows."""
    for row in rows:
        for entry in range(np.uint64(bags.bounds[row, START]), np.uint64(bags.bounds[row, END])):
            pool.tally[np.uint32(pool.places[entry])] += 1
    size, group, every = np.uint64(0), pool.group, pool.every
    for place in range(np.uint64(len(pool.tally))):
        if pool.tally[place]:
            group.words[size], group.counts[size] = every.words[place], every.counts[place]
            group.times[size], pool.tally[place] = pool.tally[place] * every.times[place], 0
            size += np.uint64(1)
    group.bounds[0, END] = size


@inlined
def times_from(bags: Bags, at: int, end: int) -> Any:
    return lanes.load(bags.times, at) * lanes.first(end - at)


@compiled
def log_likelihood(bags: Bags, bag: int, alpha: Array, scale: float) -> float:
    """Under the parameters scale * alpha."""
    middle, end, sums = bags.bounds[bag, REPEATED], bags.bounds[bag, END], lanes.splat(0.0)
    for at in range(bags.bounds[bag, START], middle, WIDTH):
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
