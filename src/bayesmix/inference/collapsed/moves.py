"""The moves of the collapsed sampler. Each leaves the posterior over partitions exactly invariant."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.choice import choose
from bayesmix.inference.collapsed.affinity import Affinity, anchors
from bayesmix.inference.collapsed.partition import (
    CLUSTERS,
    SPARE,
    TOP,
    Partition,
    draft_slot,
    is_full,
    lanes_to,
    log_join,
    reassign,
)
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, inlined, needing

# Each group move draws its bonds' strength, and the size at which it gives up, log-uniformly between these.
_WEAKEST, _STRONGEST = 1.5, 11.0
_LEAST_LIMIT, _MOST_LIMIT = 12.0, 300.0
_GROWTH_COST = 50.0  # operations to grow a group by one row


@compiled
def gibbs_scan(state: Any, p: Partition, law: Law, order: Array, rng: Generator) -> None:
    """Draw each row's cluster given all others (Neal's algorithm 3; with explicit parameters, 8).

    A lone row may always leave, but others may be offered a cluster only now and then. To keep the balance,
    the weight of being alone is divided by that chance.
    """
    for position in range(len(order)):
        row = np.int64(order[position])
        own = np.int64(p.labels[row])
        is_alone, own_weight, end = p.sizes[own] == 1, p.log_join[own], p.tally[TOP]
        chance = kernel.chance_of_offer(state, row, rng)
        spare = own if is_alone else p.tally[SPARE]  # the slot that stands for a new cluster
        p.log_join[own] = log_join(law, p.sizes[own] - 1)
        if is_alone or chance == 1 or rng.random() < chance:
            p.log_join[spare] = law.log_open[p.tally[CLUSTERS] - is_alone] - math.log(chance)
        if is_alone:
            kernel.offer_own(state, row, own, rng)
        elif p.log_join[spare] > -math.inf:
            kernel.offer(state, row, spare, rng)
            end = max(end, spare + 1)
        following = np.int64(order[min(position + 1, len(order) - 1)])
        kernel.anticipate(state, following, np.int64(p.labels[following]), lanes_to(end))
        kernel.score(state, row, own, np.int64(0), lanes_to(end), p.scores)
        target = choose(p.scores, p.log_join, lanes_to(end), rng.random())
        p.log_join[spare] = -math.inf
        p.log_join[own] = own_weight
        kernel.redraw(state, row, own, np.int64(target), rng)
        if target != own:
            if target == spare:
                kernel.take_offer(state, row, spare, rng)
            reassign(state, p, law, row, target)
            if is_full(p):
                return


@compiled
def link_members(p: Partition) -> None:
    """Chain each cluster's rows through `heads` and `links`, which `split_or_merge` then maintains."""
    for slot in range(len(p.heads)):
        p.heads[slot] = -1
    for row in range(len(p.labels)):
        p.links[row], p.heads[p.labels[row]] = p.heads[p.labels[row]], row


@inlined
def _list_members(p: Partition, slot: int, end: int, side: int) -> int:
    row = p.heads[slot]
    while row >= 0:
        p.rows[end], p.flags[row] = row, side
        row, end = p.links[row], end + 1
    return end


@compiled
def _allocate(
    state: Any,
    p: Partition,
    law: Law,
    count: int,
    a: int,
    b: int,
    is_free: bool,
    least: float,
    rng: Generator,
) -> tuple[float, int]:
    """Seat rows[:count] one by one, in random order, beside anchor a (side 0) or b (side 1).

    The sides are drawn if `is_free`, and otherwise read from `flags`. Returns their log probability,
    or something below `least` as soon as it is certain to be, and how many rows were drafted.
    """
    rows, draft, log_q, product = p.rows, draft_slot(p), 0.0, 1.0
    sizes0 = sizes1 = 1
    for end, anchor in enumerate((a, b)):
        at = end
        while rows[at] != anchor:
            at += 1
        rows[at], rows[end], p.flags[anchor] = rows[end], anchor, end
        kernel.draft_add(state, anchor, draft + end)
    for place in range(2, count):
        pick = place + int(rng.random() * (count - place))
        row = np.int64(rows[pick])
        rows[pick], rows[place] = rows[place], row
        odds = kernel.draft_odds(state, row, draft, p.scores) + log_join(law, sizes0) - log_join(law, sizes1)
        unlikelier, ratio = np.int64(odds > 0), math.exp(-abs(odds))
        if is_free:
            p.flags[row] = unlikelier if rng.random() * (1.0 + ratio) < ratio else 1 - unlikelier
        side = int(p.flags[row])
        log_q -= abs(odds) * (side == unlikelier)
        product *= 1.0 + ratio  # one logarithm serves many rows
        if product > 1e3:
            log_q, product = log_q - math.log(product), 1.0
        if log_q < least:
            return log_q, place
        kernel.draft_add(state, row, draft + side)
        sizes0, sizes1 = sizes0 + 1 - side, sizes1 + side
    return log_q - math.log(product), count


@inlined
def _smaller_side_first(p: Partition, count: int) -> int:
    second = 0
    for row in p.rows[:count]:
        second += p.flags[row]
    smaller, cut = np.int64(2 * second < count), 0
    for place in range(count):
        if p.flags[p.rows[place]] == smaller:
            p.rows[place], p.rows[cut] = p.rows[cut], p.rows[place]
            cut += 1
    return cut


@compiled
def split_or_merge(
    state: Any, p: Partition, law: Law, alike: Affinity, row_cost: float, rng: Generator
) -> float:
    """One sequentially allocated split-merge proposal (Dahl 2003). Returns the operations spent."""
    a, b = anchors(alike, len(p.labels), rng)
    if p.sizes[p.labels[a]] > p.sizes[p.labels[b]]:
        a, b = b, a  # the allocation is symmetric in its anchors
    first, second, draft = np.int64(p.labels[a]), np.int64(p.labels[b]), draft_slot(p)
    is_split = first == second
    log_open = law.log_open[p.tally[CLUSTERS] - (not is_split)]
    if log_open == -math.inf:
        return row_cost
    cut = count = _list_members(p, first, 0, 0)
    log_q, drafted, threshold = 0.0, 0, math.log1p(-rng.random())
    if is_split:
        log_q, drafted = _allocate(state, p, law, count, a, b, is_split, -math.inf, rng)
        cut = _smaller_side_first(p, count)
    else:
        count = _list_members(p, second, cut, 1)
    gain = kernel.merge_gain(state, p.rows[:count], cut, first, second, draft, rng)
    gain += law.log_rising[count] - law.log_rising[cut] - law.log_rising[count - cut] - log_open
    if is_split:
        is_accepted = threshold < -gain - log_q
    elif gain > threshold:  # most merges fail here, before the reverse proposal is needed
        log_q, drafted = _allocate(state, p, law, count, a, b, is_split, threshold - gain, rng)
        is_accepted = threshold < gain + log_q
    else:
        is_accepted = False
    kernel.draft_clear(state, p.rows[:drafted], draft)
    if is_accepted:
        target, moving = (p.tally[SPARE], p.flags[p.rows[0]]) if is_split else (second, np.uint8(0))
        kernel.adopt(state, target, second)
        p.heads[first] = p.heads[second] = p.heads[target] = -1
        for row in p.rows[:count]:
            if p.flags[row] == moving:
                reassign(state, p, law, np.int64(row), target)
            p.links[row], p.heads[p.labels[row]] = p.heads[p.labels[row]], row
    return row_cost * (drafted + count // 16 + 2) + kernel.merge_cost(state, cut, count, row_cost)


@needing(kernel.score_group)
def move_group(
    state: Any, p: Partition, law: Law, alike: Affinity, step_cost: float, rng: Generator
) -> float:
    """Grow a group along random bonds between alike rows of one cluster, and draw its cluster anew.

    This is a Swendsen-Wang cut (Barbu & Zhu 2005): each cluster's weight carries the chance that no
    bond would have tied the group to it. `flags` must be zeros. Returns the operations spent,
    given those to score one row in every cluster.
    """
    graph, seed = alike.neighbours, int(rng.random() * len(p.labels))
    own, count, done = np.int64(p.labels[seed]), 1, 0
    strength = _WEAKEST * (_STRONGEST / _WEAKEST) ** rng.random()
    limit = int(_LEAST_LIMIT * (_MOST_LIMIT / _LEAST_LIMIT) ** rng.random())
    p.rows[0], p.flags[seed], wait = seed, 1, rng.standard_exponential() / strength
    while done < count <= limit:
        row, done = p.rows[done], done + 1
        for edge in range(np.uint64(graph.starts[row]), np.uint64(graph.starts[row + 1])):
            other = np.uint32(graph.items[edge])
            wait -= graph.values[edge] * np.float32((p.labels[other] == own) & (p.flags[other] == 0))
            if wait < 0:  # bonds are the events of one Poisson process along the edges
                p.rows[count], p.flags[other] = other, 1
                count, wait = count + 1, rng.standard_exponential() / strength
    is_moved = 1 < count <= limit
    if is_moved:
        _draw_cluster(state, p, law, alike, p.rows[:count], strength, rng)
    for row in p.rows[:count]:
        p.flags[row] = 0
    return _GROWTH_COST * done + step_cost * count * is_moved


@needing(kernel.score_group)
def move_block(state: Any, p: Partition, law: Law, alike: Affinity, rows: Array, rng: Generator) -> float:
    """If some given rows share a cluster, draw it anew. Returns how many rows it scored."""
    for row in rows:
        if p.labels[row] != p.labels[rows[0]]:
            return 0.0
    _draw_cluster(state, p, law, alike, rows, 0.0, rng)
    return float(len(rows))


@compiled
def _draw_cluster(
    state: Any, p: Partition, law: Law, alike: Affinity, group: Array, strength: float, rng: Generator
) -> None:
    """A group that was grown along bonds has a `strength` above 0, and is marked in `flags`."""
    own, count, graph = np.int64(p.labels[group[0]]), len(group), alike.neighbours
    is_whole = count == p.sizes[own]
    spare = own if is_whole else p.tally[SPARE]
    high = lanes_to(max(p.tally[TOP], spare + 1))
    for slot in range(high):
        size = p.sizes[slot] - count * (slot == own)
        p.slot_values[slot] = law.log_rising[size + count] - law.log_rising[size] if size else -math.inf
    p.slot_values[spare] = law.log_open[p.tally[CLUSTERS] - is_whole] + law.log_rising[count]
    for row in group[: count if strength else 0]:
        for edge in range(graph.starts[row], graph.starts[row + 1]):
            other = graph.items[edge]
            if not p.flags[other]:
                p.slot_values[p.labels[other]] -= strength * graph.values[edge]
    kernel.score_group(state, group, own, high, p.scores)
    target = choose(p.scores, p.slot_values, high, rng.random())
    for row in group[: count if target != own else 0]:
        reassign(state, p, law, np.int64(row), target)
