"""The rows that one jump may move, and how they are seated before and after it."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.families.kernel import NOWHERE
from bayesmix.inference.chains.ballots import FAVOURITE, WHOLE, WITH_ANY, WITH_FAVOURITE, Ballots, leader
from bayesmix.inference.chains.disputes import MOST_ANCHORS
from bayesmix.inference.collapsed.partition import CLUSTERS, Partition, draft_slot
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, inlined

PRESENT, PROPOSED = range(2)
ANCHORS, COMMUTERS, ALL = range(3)
#: A row's guide depends on whether the chain has it with an anchor, or in some other cluster.
IF_INSIDE, IF_OUTSIDE = range(2)
#: In place of an anchor: the row waits for the scan, or stays in another cluster until then.
WAITS, STAYS = -1, -2
#: Each proposal draws from these ranges what share of the votes is a clear majority, and what a clear shift.
_MAJORITIES, _SHIFTS = (0.75, 0.97), (0.05, 1.2)


class Region(NamedTuple):
    rows: Array  # the anchors, the commuters, and then the other rows of the anchors' clusters
    ends: Array  # of those three
    seats: Array  # (present, proposed) x rows: each one's slot
    slots: Array  # (present, proposed) x anchors: its slot, or NOWHERE if an earlier anchor shares it
    homes: Array  # of each row when a reseating began: its slot if that has no anchor, or else NOWHERE
    guides: Array  # all rows x (present, proposed) x (IF_INSIDE, IF_OUTSIDE): an anchor, WAITS or STAYS
    order: Array  # the places in `rows` as a scan takes them
    outside: Array  # (1,): what the reseating has added to the log joint of the clusters without anchors
    weighed: Array  # each slot's present log evidence, or NaN until a jump needs it
    members: Array  # the rest are scratch
    options: Array


def allocate(n: int, capacity: int) -> Region:
    return Region(
        rows=lanes.zeros(n, np.int32),
        ends=lanes.zeros(3, np.int64),
        seats=lanes.zeros((2, n), np.int32),
        slots=lanes.zeros((2, MOST_ANCHORS), np.int64),
        homes=lanes.zeros(n, np.int32),
        guides=lanes.full((n, 2, 2), WAITS, np.int8),
        order=lanes.zeros(n, np.int32),
        outside=lanes.zeros(1),
        weighed=lanes.full(capacity, np.nan),
        members=lanes.zeros(n, np.int32),
        options=lanes.zeros(MOST_ANCHORS + 2, np.int64),
    )


@compiled
def side_held(labels: Array, ballots: Ballots, dispute: int) -> int:
    """The side of a dispute that groups its anchors as the labels do, or -1."""
    start, end = ballots.bounds[dispute, 0], ballots.bounds[dispute, 1]
    is_first = is_second = True
    for entry in range(start, end):
        place = leader(labels, ballots.rows[start:end], ballots.rows[entry])
        is_first &= place == ballots.counts[entry, 0, FAVOURITE]
        is_second &= place == ballots.counts[entry, 1, FAVOURITE]
    return 0 if is_first else 1 if is_second else -1


@compiled
def _enlist(p: Partition, r: Region, row: int, start: int, rng: Generator) -> None:
    """Add a row that is not yet listed, at a random place from `start` on."""
    if not p.flags[row]:
        end = r.ends[ALL]
        pick = start + int(rng.random() * (end + 1 - start))
        r.rows[end], r.rows[pick], p.flags[row], r.ends[ALL] = r.rows[pick], row, 1, end + 1


@compiled
def set_guides(r: Region, ballots: Ballots, dispute: int, held: int, rng: Generator) -> None:
    """A row is launched with an anchor that has a clear majority, and otherwise waits for the scan.

    Doubtful rows often hold on to each other, so a scan could not undo a guess at where they all belong.
    A row that is with an anchor needs a majority only among the voters who agree on that, and one that is
    elsewhere stays there, unless the votes clearly shift the other way. No one meaning of "clear" suits
    every partition, and a chain would be stuck in those that it does not suit.
    """
    majority, shift = rng.uniform(*_MAJORITIES), WHOLE * rng.uniform(*_SHIFTS)
    for entry in range(ballots.bounds[dispute, 0], ballots.bounds[dispute, 3]):
        row, counts = np.uint32(ballots.rows[entry]), ballots.counts[entry]
        for side in range(2):
            own = side ^ held
            favourite, votes = np.int8(counts[own, FAVOURITE]), counts[own, WITH_FAVOURITE]
            gain, is_firm = (
                np.int64(counts[own, WITH_ANY]) - counts[1 - own, WITH_ANY],
                votes > majority * WHOLE,
            )
            may_remain = (votes > majority * counts[own, WITH_ANY]) & (gain > -shift)
            r.guides[row, side, IF_INSIDE] = favourite if is_firm | may_remain else WAITS
            r.guides[row, side, IF_OUTSIDE] = favourite if is_firm else WAITS if gain > shift else STAYS


@compiled
def clear_guides(r: Region, ballots: Ballots, dispute: int) -> None:
    for row in ballots.rows[ballots.bounds[dispute, 0] : ballots.bounds[dispute, 3]]:
        r.guides[row, PRESENT, IF_INSIDE] = r.guides[row, PROPOSED, IF_INSIDE] = WAITS


@compiled
def enlist(p: Partition, r: Region, anchors: Array, commuters: Array, rng: Generator) -> None:
    r.ends[ANCHORS] = r.ends[ALL] = len(anchors)
    for place, anchor in enumerate(anchors):
        r.rows[place], p.flags[anchor] = anchor, 1
    for commuter in commuters:
        _enlist(p, r, commuter, r.ends[ANCHORS], rng)
    r.ends[COMMUTERS] = r.ends[ALL]
    for place, anchor in enumerate(anchors):
        is_leader = r.guides[anchor, PRESENT, IF_INSIDE] == place
        r.slots[PRESENT, place] = p.labels[anchor] if is_leader else NOWHERE
        row = p.heads[p.labels[anchor]] if is_leader else -1
        while row >= 0:
            _enlist(p, r, row, r.ends[COMMUTERS], rng)
            row = p.links[row]


@inlined
def has_anchor(r: Region, side: int, slot: int) -> bool:
    found = False
    for each in r.slots[side, : r.ends[ANCHORS]]:
        found |= each == slot
    return found


@compiled
def note_seats(p: Partition, r: Region, side: int) -> None:
    for place, row in enumerate(r.rows[: r.ends[ALL]]):
        r.seats[side, place], p.flags[row] = p.labels[row], 0


@compiled
def find_slots(p: Partition, r: Region) -> bool:
    """Give each proposed cluster the slot that its leader has, or an empty one. False if there is none."""
    anchors, spare = r.rows[: r.ends[ANCHORS]], 0
    for place, anchor in enumerate(anchors):
        r.slots[PROPOSED, place] = r.slots[PRESENT, place]
        if r.guides[anchor, PROPOSED, IF_INSIDE] != place:
            r.slots[PROPOSED, place] = NOWHERE
        elif r.slots[PRESENT, place] == NOWHERE:
            while p.sizes[spare]:
                spare += 1
            r.slots[PROPOSED, place], spare = spare, spare + 1
    return spare < draft_slot(p) and p.tally[CLUSTERS] + len(anchors) < draft_slot(p)


@compiled
def list_options(r: Region, side: int) -> int:
    count = 0
    for slot in r.slots[side, : r.ends[ANCHORS]]:
        if slot != NOWHERE:
            r.options[count], count = slot, count + 1
    return count


@compiled
def list_members(p: Partition, r: Region, slot: int) -> int:
    found = 0
    for row in r.rows[: r.ends[ALL]]:
        r.members[found] = row
        found += p.labels[row] == slot
        if found == p.sizes[slot]:
            break
    return found
