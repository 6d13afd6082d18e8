"""Seating a jump's rows: the launch state, and the Gibbs scans from it.

A scan draws the proposed seats, or retakes the present ones, and returns their log probability.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.kernel import NOWHERE
from bayesmix.inference.choice import choose, log_total, rough_log_total
from bayesmix.inference.collapsed import region
from bayesmix.inference.collapsed.partition import (
    CLUSTERS,
    SPARE,
    TOP,
    Partition,
    draft_slot,
    lanes_to,
    log_join,
    reassign,
)
from bayesmix.inference.collapsed.region import (
    ALL,
    ANCHORS,
    COMMUTERS,
    IF_INSIDE,
    IF_OUTSIDE,
    PRESENT,
    PROPOSED,
    STAYS,
    WAITS,
    Region,
)
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

_FLOOR = 30.0  # a seat this far below the best is given that weight; any floor is valid


@compiled
def _log_seat(state: Any, p: Partition, law: Law, r: Region, row: int, slot: int) -> float:
    """What the row adds to the log joint of a slot, apart from the prior's factor for K."""
    own, r.options[-1] = np.int64(p.labels[row]), slot
    kernel.score_slots(state, row, own if own == slot else np.int64(NOWHERE), r.options[-1:], p.scores)
    others = p.sizes[slot] - (own == slot)
    return p.scores[slot] + (log_join(law, others) if others else 0.0)


@inlined
def _move(state: Any, p: Partition, law: Law, r: Region, place: int, slot: int) -> None:
    row, home = np.int64(r.rows[place]), np.int64(r.homes[place])
    if slot != p.labels[row]:
        if home != NOWHERE and (home == slot or home == p.labels[row]):
            r.outside[0] += (1 if home == slot else -1) * _log_seat(state, p, law, r, row, home)
        reassign(state, p, law, row, slot)


@compiled
def launch(state: Any, p: Partition, law: Law, r: Region, side: int) -> None:
    """Seat each row with its guide. One that has none stays in another cluster, or waits for the scan."""
    r.outside[0] = 0.0
    for place in range(r.ends[ALL]):
        row = np.uint32(r.rows[place])
        is_commuter = r.ends[ANCHORS] <= place < r.ends[COMMUTERS]
        is_outside = is_commuter and not region.has_anchor(r, 1 - side, p.labels[row])
        r.homes[place] = p.labels[row] if is_outside else NOWHERE
        guide = r.guides[row, side, IF_OUTSIDE if is_outside else IF_INSIDE]
        if guide != STAYS:
            _move(state, p, law, r, place, NOWHERE if guide == WAITS else r.slots[side, guide])
    for slot in r.options[: region.list_options(r, side)]:
        kernel.fit_launch(state, r.members[: region.list_members(p, r, slot)], slot)


@compiled
def _weigh_everywhere(state: Any, p: Partition, law: Law, row: int, spare: int, barred: Array) -> int:
    """Score the row in every cluster, and in a new one at `spare`. Returns the end of those slots.

    The log weights, with -inf for the `barred` slots, are left in `slot_values`.
    """
    own, high = np.int64(p.labels[row]), lanes_to(max(p.tally[TOP], spare + 1))
    kernel.call_score(state, row, own, np.int64(0), high, p.scores)
    for low in range(0, high, WIDTH):
        lanes.store(p.slot_values, low, lanes.load(p.log_join, low))
    if own != NOWHERE:
        p.slot_values[own] = log_join(law, p.sizes[own] - 1)
    p.slot_values[spare] = max(law.log_open[p.tally[CLUSTERS]], -_FLOOR)
    for slot in barred:
        p.slot_values[slot] = -math.inf
    return high


@inlined
def _weigh_options(p: Partition, law: Law, own: int, options: Array) -> float:
    """Turn each option's score into its weight, and return their total.

    An empty slot stands for all other clusters, and its score already includes their prior weights.
    """
    peak, total = -math.inf, 0.0
    for slot in options:
        peak = max(peak, p.scores[slot])
    for slot in options:
        gap = p.scores[slot] - peak
        likelihood = 1.0 if gap == 0 else math.exp(gap) if gap > -_FLOOR else math.exp(-_FLOOR)
        p.scores[slot] = (p.sizes[slot] - (slot == own) + law.offset if p.sizes[slot] else 1.0) * likelihood
        total += p.scores[slot]
    return total


@inlined
def _draw(weights: Array, options: Array, threshold: float) -> int:
    chosen = 0
    for slot in options[:-1]:
        threshold -= weights[slot]
        chosen += threshold >= 0
    return options[chosen]


@inlined
def _in_turn(side: int, start: int, end: int, step: int) -> int:
    """The way back takes each block of rows in the opposite order, which retraces a Gibbs scan.

    That is valid only within a block, whose order is random, so that its opposite is as likely.
    """
    return start + step if side == PRESENT else end - 1 - step


@compiled
def _put_in_order(p: Partition, r: Region, side: int) -> None:
    """Commuters come last. Among them and among the others, the rows that wait come first."""
    count = 0
    for start, end in ((r.ends[COMMUTERS], r.ends[ALL]), (r.ends[ANCHORS], r.ends[COMMUTERS])):
        for wants_waiting in (True, False):
            for step in range(end - start):
                r.order[count] = place = _in_turn(side, start, end, step)
                count += (p.labels[np.uint32(r.rows[place])] == NOWHERE) == wants_waiting


@compiled
def scan(state: Any, p: Partition, law: Law, r: Region, side: int, least: float, rng: Generator) -> float:
    """Among the anchors' clusters, and for a commuter also all others as one option.

    A commuter that takes that option goes home, or has none and waits.
    It gives up once the result is certain to be below `least`.
    """
    count, log_q, product = region.list_options(r, side), 0.0, 1.0
    _put_in_order(p, r, side)
    order = r.order[: r.ends[ALL] - r.ends[ANCHORS]]
    for step, place in enumerate(order):
        is_commuter = place < r.ends[COMMUTERS]
        row, slot = np.int64(r.rows[place]), r.options[0]
        own, options, elsewhere = np.int64(p.labels[row]), r.options[: count + is_commuter], p.tally[SPARE]
        if is_commuter:
            following = np.int64(r.rows[order[min(step + 1, len(order) - 1)]])
            kernel.anticipate(state, following, r.options[0], lanes_to(p.tally[TOP]))
            high = _weigh_everywhere(state, p, law, row, elsewhere, options[:-1])
            options[-1], p.scores[elsewhere] = elsewhere, rough_log_total(p.scores, p.slot_values, high)
        elif count > 1:
            kernel.score_slots(state, row, own, options, p.scores)
        if len(options) > 1:
            total = _weigh_options(p, law, own, options)
            if side == PROPOSED:
                slot = _draw(p.scores, options, rng.random() * total)
            else:
                slot = np.int64(r.seats[side, place])
                slot = elsewhere if is_commuter and not region.has_anchor(r, side, slot) else slot
            product *= p.scores[slot] / total
            if product < 1e-3:  # one logarithm serves many rows
                log_q, product = log_q + math.log(product), 1.0
                if log_q < least:
                    break
        _move(state, p, law, r, place, np.int64(r.homes[place]) if slot == elsewhere else slot)
    return log_q + math.log(product)


@compiled
def seat_leavers(state: Any, p: Partition, law: Law, r: Region, side: int, rng: Generator) -> float:
    """Among the clusters without anchors, and a new one. Returns NaN if the slots run out."""
    log_q, barred = 0.0, r.options[: region.list_options(r, side)]
    for step in range(r.ends[COMMUTERS] - r.ends[ANCHORS]):
        place = _in_turn(side, r.ends[ANCHORS], r.ends[COMMUTERS], step)
        row, slot = np.int64(r.rows[place]), np.int64(r.seats[PRESENT, place])
        if p.labels[row] == NOWHERE:
            spare = slot if side == PRESENT and p.sizes[slot] == 0 else p.tally[SPARE]
            while side == PROPOSED and (p.sizes[spare] or region.has_anchor(r, PRESENT, spare)):
                spare += 1  # the way back needs the anchors' slots
            if spare >= draft_slot(p):
                return math.nan
            high = _weigh_everywhere(state, p, law, row, spare, barred)
            log_q -= log_total(p.scores, p.slot_values, high)
            if side == PROPOSED:
                slot = choose(p.scores, p.slot_values, high, rng.random())
            log_seat = _log_seat(state, p, law, r, row, slot)
            log_q += log_seat + (p.slot_values[slot] if slot == spare else 0.0)
            r.outside[0] += log_seat
            reassign(state, p, law, row, slot)
    return log_q
