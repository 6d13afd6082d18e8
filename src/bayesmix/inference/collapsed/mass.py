"""How much posterior mass lies around a partition, roughly, by which warm-up knows a stranded chain."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.choice import NEGLIGIBLE, peak_of
from bayesmix.inference.collapsed.partition import TOP, Partition, draft_slot, lanes_to, log_prior
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, large_entry_point
from bayesmix.support.compiler.reference import by_reference


@compiled
def _log_joint(state: Any, p: Partition, law: Law, by_slot: Array, rng: Generator) -> float:
    value, end = log_prior(p, law), 0
    for slot, size in enumerate(p.sizes):
        if size:
            value += kernel.weigh(state, by_slot[end : end + size], slot, draft_slot(p), np.bool_(0), rng)
        end += size
    return value


@compiled
def _entropy(state: Any, p: Partition) -> float:
    entropy, high = 0.0, lanes_to(p.tally[TOP])
    for row, own in enumerate(p.labels):
        kernel.call_score(state, row, np.int64(own), np.int64(0), high, p.scores)
        peak, total, weighted = peak_of(p.scores, p.log_join, high), 0.0, 0.0
        for slot in range(high):
            gap = p.scores[slot] + p.log_join[slot] - peak
            if gap > -NEGLIGIBLE:
                total, weighted = total + math.exp(gap), weighted + gap * math.exp(gap)
        entropy += math.log(total) - weighted / total
    return entropy


@large_entry_point
def log_mass(state: Any, p: Partition, law: Law, by_slot: Array, rng: Generator) -> tuple[float, float]:
    """The partition's log joint, and the sum of each row's entropy given the others.

    `by_slot` sorts the rows.
    """
    held, seats = by_reference(state), by_reference(p)
    return _log_joint(held, seats, by_reference(law), by_slot, rng), _entropy(held, seats)
