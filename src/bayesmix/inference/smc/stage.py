"""The compiled part of a stage: a chain on the rows so far, each of whose draws is extended to more rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.choice import choose_by_sums, peak_of
from bayesmix.inference.collapsed import moves
from bayesmix.inference.collapsed.affinity import Affinity
from bayesmix.inference.collapsed.partition import (
    CLUSTERS,
    SPARE,
    TOP,
    Partition,
    draft_slot,
    is_full,
    lanes_to,
    log_join,
    recount,
)
from bayesmix.priors.base import Law, update_alpha
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, large_entry_point
from bayesmix.support.compiler.reference import by_reference


class Particles(NamedTuple):
    """One particle in each row of each array."""

    labels: Array
    variables: Array  # alpha, the kernel's learned hyperparameters, and missing cells
    log_weights: Array
    log_joints: Array  # log p(rows, partition | hyperparameters); filled only if no rows are added


@compiled
def _log_factor(law: Law, clusters: int) -> float:
    """log V(n, K), the part of a partition's probability that its clusters' sizes do not decide."""
    value = law.log_single[0]
    for others in range(clusters):
        value += law.log_open[others]
    return value


@compiled
def _extend(state: Any, p: Partition, before: Law, after: Law, labels: Array, rng: Generator) -> float:
    """Seat the new rows in turn, each from its exact conditional, and take them out again.

    Returns the log importance weight, or NaN if the slots ran out.
    """
    first, clusters, top, spare = len(p.labels), p.tally[CLUSTERS], p.tally[TOP], p.tally[SPARE]
    log_weight, log_open = _log_factor(after, clusters) - _log_factor(before, clusters), after.log_open
    if len(before.alpha_prior):  # only `before` follows a learned alpha, and they open clusters alike
        alpha, log_open = before.alpha[0], before.log_open
        log_weight = math.lgamma(alpha + max(first, 1)) - math.lgamma(alpha + len(labels))
    for slot in range(len(p.sizes)):
        p.slot_values[slot] = p.log_join[slot]
    for row in range(first, len(labels)):
        high, p.slot_values[spare] = lanes_to(max(top, spare + 1)), log_open[clusters]
        kernel.call_score(state, np.int64(row), np.int64(kernel.NOWHERE), np.int64(0), high, p.scores)
        peak = peak_of(p.scores, p.slot_values, high)
        target = np.int64(choose_by_sums(p.scores, p.slot_values, high, peak, rng.random()))
        log_weight += peak + math.log(p.scores[high - 1])
        kernel.move(state, np.int64(row), target, np.int64(1))
        kernel.redraw(state, np.int64(row), target, target, rng)
        labels[row], clusters, top = target, clusters + (target == spare), max(top, target + 1)
        p.sizes[target] += 1
        p.slot_values[target] = log_join(after, p.sizes[target])
        while p.sizes[spare]:
            spare += 1
        if spare >= draft_slot(p):
            return math.nan
    for row in range(first, len(labels)):
        kernel.move(state, np.int64(row), np.int64(labels[row]), np.int64(-1))
        p.sizes[labels[row]] -= 1
    return log_weight


@compiled
def _log_joint(state: Any, p: Partition, law: Law) -> float:
    value = _log_factor(law, p.tally[CLUSTERS])
    for size in p.sizes:
        value += law.log_rising[size]
    return value + kernel.total_evidence(state, p.labels, p.sizes, p.tally[TOP])


@large_entry_point
def advance(
    state: Any,
    p: Partition,
    before: Law,
    after: Law,
    alike: Affinity,
    order: Array,
    proposals: int,
    variables: tuple[Array, ...],
    out: Particles,
    rng: Generator,
) -> bool:
    """Fill `out` with one particle for each sweep from the labels in `p`. False if the slots ran out.

    A sweep scans the rows in `order`, and then makes so many split-merge `proposals`.
    `before` is the law of the rows that `p` labels, and `after` that of the rows in `out`.
    `variables` are the arrays of the state and of `before` that a particle holds a copy of.
    """
    state, p, alike = by_reference(state), by_reference(p), by_reference(alike)
    law, next_law, n = by_reference(before), by_reference(after), len(p.labels)
    recount(p, law)
    kernel.rebuild(state, p.labels, len(p.sizes))
    for draw in range(len(out.labels)):
        if not is_full(p):
            moves.gibbs_scan(state, p, law, order, rng)
        moves.link_members(p)
        for _ in range(proposals):
            if n > 1 and not is_full(p):
                moves.split_or_merge(state, p, law, alike, 0.0, rng)
        if is_full(p):
            return False
        update_alpha(law, max(n, 1), p.tally[CLUSTERS], rng)  # one row says as little about it as none
        kernel.refresh(state, p.labels, p.sizes, rng)
        labels, place = out.labels[draw], 0
        for row in range(n):
            labels[row] = p.labels[row]
        if len(labels) == n:
            out.log_joints[draw] = _log_joint(state, p, law)
        out.log_weights[draw] = _extend(state, p, law, next_law, labels, rng)
        if math.isnan(out.log_weights[draw]):
            return False
        for values in variables:
            for value in values:
                out.variables[draw, place], place = value, place + 1
    return True
