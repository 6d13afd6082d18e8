"""The compiled entry points: load a partition, and run sweeps."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.collapsed import moves
from bayesmix.inference.collapsed.affinity import Affinity
from bayesmix.inference.collapsed.partition import (
    CLUSTERS,
    TOP,
    Partition,
    compact,
    is_full,
    log_prior,
    recount,
)
from bayesmix.priors.base import Law, update_alpha
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, large_entry_point
from bayesmix.support.compiler.reference import by_reference

#: The first columns of the table that `run` fills. The kernel's own hyperparameters follow.
RECORDED = ("n_clusters", "lp", "entropy", "alpha")
_SPLIT_MERGE = 0  # the first kind of move; the second is the group move
_UPDATES_TO_SETTLE = 8


class Plan(NamedTuple):
    """What one sweep does."""

    order: Array  # rows for the Gibbs scan
    proposals: Array  # of each kind of move; tuned in warm-up, then fixed
    shares: Array  # operations for each kind in warm-up, relative to the scan's
    score_cost: float
    row_cost: float
    block_rows: Array  # this and the next are as in `Library`
    blocks: Array
    block_moves: int


@large_entry_point
def load(state: Any, p: Partition, law: Law) -> None:
    """Bring the statistics in line with the labels."""
    recount(by_reference(p), by_reference(law))
    kernel.rebuild(by_reference(state), p.labels, len(p.sizes))


@large_entry_point
def settle(state: Any, p: Partition, by_slot: Array, rng: Generator) -> None:
    """Draw explicit parameters and missing cells given the labels: approximately, then by exact updates.

    `by_slot` sorts the rows.
    """
    state, end = by_reference(state), 0
    for slot, size in enumerate(p.sizes):
        if size:
            kernel.settle(state, by_slot[end : end + size], slot, rng)
        end += size
    kernel.rebuild(state, p.labels, len(p.sizes))
    for _ in range(_UPDATES_TO_SETTLE):
        for row, slot in enumerate(p.labels):
            kernel.redraw(state, row, np.int64(slot), np.int64(slot), rng)
        kernel.refresh(state, p.labels, p.sizes, rng)


@compiled
def _record(state: Any, p: Partition, law: Law, out: Array) -> None:
    n, top, entropy = len(p.labels), p.tally[TOP], 0.0
    for size in p.sizes[:top]:
        if size:
            entropy -= size / n * math.log(size / n)
    out[0] = p.tally[CLUSTERS]
    out[1] = log_prior(p, law) + kernel.total_evidence(state, p.labels, p.sizes, top)
    out[2], out[3] = entropy, law.alpha[0]
    kernel.record(state, out, np.int64(len(RECORDED)))


@large_entry_point
def run(
    state: Any,
    p: Partition,
    law: Law,
    alike: Affinity,
    plan: Plan,
    warmup: int,
    trace: Array,
    kept: Array,
    partitions: Array,
    rng: Generator,
) -> float:
    """`warmup` sweeps that tune the plan, then one sweep for each row of `trace`.

    Labels of the draws flagged in `kept` go to `partitions`. Returns the operations spent, or -1 if
    the slots ran out.
    """
    state = by_reference(state)
    p = by_reference(p)
    law = by_reference(law)
    alike = by_reference(alike)
    n, work, stored = len(p.labels), 0.0, 0
    for draw in range(-warmup, len(trace)):
        scan_work = n * (plan.row_cost + plan.score_cost * (p.tally[TOP] + 8))
        moves.gibbs_scan(state, p, law, plan.order, rng)
        work += scan_work
        for kind in range(2 if n > 1 else 0):
            if plan.shares[kind] == 0:
                continue
            if kind == _SPLIT_MERGE:
                moves.link_members(p)
            else:
                for row in range(n):
                    p.flags[row] = 0
            made, spent, budget = 0, 0.0, plan.shares[kind] * scan_work
            while spent < budget if draw < 0 else made < plan.proposals[kind]:
                if is_full(p):
                    return -1.0
                if kind == _SPLIT_MERGE:
                    spent += moves.split_or_merge(state, p, law, alike, plan.row_cost, rng)
                else:
                    step_cost = plan.row_cost + plan.score_cost * p.tally[TOP]
                    spent += plan.row_cost + moves.move_group(state, p, law, alike, step_cost, rng)
                made += 1
            if draw < 0:
                plan.proposals[kind] += 0.1 * (made * budget / spent - plan.proposals[kind])
            work += spent
        for _ in range(plan.block_moves):
            if is_full(p):
                return -1.0
            start, end = plan.blocks[int(rng.random() * len(plan.blocks))]
            work += scan_work / n * moves.move_block(state, p, law, alike, plan.block_rows[start:end], rng)
        if is_full(p):
            return -1.0
        compact(state, p, law)
        update_alpha(law, n, p.tally[CLUSTERS], rng)
        kernel.refresh(state, p.labels, p.sizes, rng)
        if draw >= 0:
            _record(state, p, law, trace[draw])
            if kept[draw]:
                for row in range(n):
                    partitions[stored, row] = p.labels[row]
                stored += 1
    return work
