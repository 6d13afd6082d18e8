"""The compiled entry points that score rows against one stored partition after another."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.choice import peak_of
from bayesmix.inference.collapsed.partition import SPARE, Partition, reassign
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.compiler.reference import by_reference


@entry_point
def reseat(state: Any, p: Partition, law: Law, labels: Array) -> None:
    """Move the rows whose label differs, which in neighbouring draws are few."""
    state, p, law = by_reference(state), by_reference(p), by_reference(law)
    for row, label in enumerate(labels):
        if label != p.labels[row]:
            reassign(state, p, law, row, np.int64(label))


@entry_point
def weigh(
    state: Any, p: Partition, rows: Array, log_weights: Array, owners: Array, out: Array, rng: Generator
) -> None:
    """Score each of `rows` given all other labelled rows. Those past the labelled ones are new.

    log_weights: of the slots; one row of them, or one for the labelled rows of each slot.
    owners: the column of `out` to which each slot's chance is added. If there are none, the one
        column of `out` gets the row's log density.
    """
    state, high, n = by_reference(state), log_weights.shape[1], len(p.labels)
    for row in rows:
        own = np.int64(p.labels[row]) if row < n else np.int64(kernel.NOWHERE)
        weights, result = log_weights[max(own, 0)], out[row if row < n else row - n]
        if len(owners):
            kernel.score(state, row, own, np.int64(0), high, p.scores)
        else:
            kernel.offer(state, row, p.tally[SPARE], rng)
            kernel.density(state, row, own, high, p.scores)
        peak, sums = peak_of(p.scores, weights, high), lanes.splat(0.0)
        for low in range(0, high, WIDTH):
            masses = lanes.exp(lanes.load(p.scores, low) + lanes.load(weights, low) - peak)
            lanes.store(p.scores, low, masses)
            sums += masses
        if len(owners) == 0:
            result[0] = peak + math.log(lanes.total(sums))
        scale = 1 / lanes.total(sums)
        for slot in range(np.uint64(len(owners))):
            result[np.uint64(owners[slot])] += scale * p.scores[slot]
