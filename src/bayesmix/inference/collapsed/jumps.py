"""Jumps between the modes that warm-up found: a Metropolis-Hastings move guided by a `Library`.

The library names a few anchor rows, which its partitions group in two different ways. If the chain
groups them in one way, it proposes the other. The partitions with that grouping vote on where each row
of the anchors' clusters is launched, and one restricted Gibbs scan gives the proposal (Jain & Neal 2004).
The same from the votes for the first grouping gives the probability of coming back.

Commuters are rows that only some of the voters have with an anchor. They may also come from any other
cluster or leave for one, so a cluster that gathers rows from many others can form or melt.
"""

import math
from typing import Any, NamedTuple

from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.inference.chains.ballots import Ballots
from bayesmix.inference.chains.library import Library
from bayesmix.inference.collapsed import region, reseating
from bayesmix.inference.collapsed.moves import link_members
from bayesmix.inference.collapsed.partition import (
    CLUSTERS,
    Partition,
    draft_slot,
    reassign,
)
from bayesmix.inference.collapsed.region import ALL, ANCHORS, PRESENT, PROPOSED, Region
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, large_entry_point
from bayesmix.support.compiler.reference import by_reference

#: Operations for jumps, relative to the rest of a sweep: where the chains mix, where they are stuck,
#: and where jumps are hardly ever accepted.
_LEAST_SHARE, _MOST_SHARE, _SHARE_IF_USELESS = 0.5, 3.5, 0.1
_HOPELESS = 30.0  # a trial gives up on a log acceptance ratio this far below 0
_WORK_BETWEEN_BOUTS = 4e6  # which makes the calls from Python cheap beside the sweeps


class Bouts(NamedTuple):
    """Jumps come in bouts. Their number is fixed with the library, so the chain's state has no say in it."""

    library: Library
    period: int  # sweeps from one bout to the next
    proposals: int
    work: float

    @classmethod
    def of(cls, library: Library, sweep_work: float, each: float) -> Bouts:
        """A proposal takes `each` operations."""
        period = math.ceil(_WORK_BETWEEN_BOUTS / sweep_work)
        share = max(_MOST_SHARE * library.urgency**0.7 * library.effort, _LEAST_SHARE)
        proposals = math.ceil(
            (share if library.is_useful else _SHARE_IF_USELESS) * period * sweep_work / each
        )
        return cls(library, period, proposals, proposals * each)


@compiled
def _log_joint(state: Any, p: Partition, law: Law, r: Region, side: int, rng: Generator) -> float:
    """Of K and the anchors' clusters, up to what no jump changes."""
    value = 0.0
    for others in range(1, p.tally[CLUSTERS]):
        value += law.log_open[others]
    for slot in r.options[: region.list_options(r, side)]:
        evidence = r.weighed[slot]
        if side == PROPOSED or math.isnan(evidence):
            members = r.members[: region.list_members(p, r, slot)]
            evidence = kernel.weigh(state, members, slot, draft_slot(p), side == PROPOSED, rng)
        if side == PRESENT:
            r.weighed[slot] = evidence
        value += law.log_rising[p.sizes[slot]] + evidence
    return value


@compiled
def _reseat(state: Any, p: Partition, law: Law, r: Region, side: int, least: float, rng: Generator) -> float:
    reseating.launch(state, p, law, r, side)
    log_q = reseating.scan(state, p, law, r, side, least, rng)
    return log_q if log_q < least else log_q + reseating.seat_leavers(state, p, law, r, side, rng)


@compiled
def _jump(state: Any, p: Partition, law: Law, r: Region, is_trial: bool, rng: Generator) -> float:
    """Returns by how much the proposal passed, or -inf if it failed, or NaN if the slots ran out."""
    margin = (_HOPELESS if is_trial else rng.standard_exponential()) - _log_joint(
        state, p, law, r, PRESENT, rng
    )
    if not region.find_slots(p, r):
        return math.nan
    log_q = _reseat(state, p, law, r, PROPOSED, -math.inf, rng)
    if math.isnan(log_q) or p.tally[CLUSTERS] + r.ends[ANCHORS] >= draft_slot(p):
        return math.nan
    region.note_seats(p, r, PROPOSED)
    margin += _log_joint(state, p, law, r, PROPOSED, rng) + r.outside[0] - log_q
    if margin > 0:  # many proposals fail here, since a probability is at most 1
        margin += _reseat(state, p, law, r, PRESENT, -margin, rng)
    side = PROPOSED if margin > 0 and not is_trial else PRESENT
    for place, row in enumerate(r.rows[: r.ends[ALL]]):
        if p.labels[row] != r.seats[side, place]:
            reassign(state, p, law, row, r.seats[side, place])
    if side == PROPOSED:
        for slot in r.options[: region.list_options(r, side)]:
            kernel.adopt_weighed(state, slot)
        link_members(p)
    return margin if margin > 0 else -math.inf


@large_entry_point
def run(
    state: Any,
    p: Partition,
    law: Law,
    ballots: Ballots,
    r: Region,
    proposals: int,
    is_collapsed: bool,
    ratios: Array,
    rng: Generator,
) -> int:
    """Make some proposals. Returns how many were accepted, or -1 if the slots ran out.

    Moving commuters needs a kernel that `is_collapsed`, whose scores are the exact conditionals.
    With room for `ratios` it is a trial, which accepts nothing. It takes the lottery's disputes in order,
    and notes the log acceptance ratio of each that applies.
    """
    state, p, law, r = by_reference(state), by_reference(p), by_reference(law), by_reference(r)
    ballots, accepted, is_trial = by_reference(ballots), 0, len(ratios) > 0
    link_members(p)
    for row in range(len(p.flags)):
        p.flags[row] = 0
    # With a fixed count, a chain that accepts every jump between two modes would always end where it began.
    for step in range(proposals if is_trial else proposals + (rng.random() < 0.5)):
        dispute = ballots.lottery[step if is_trial else int(rng.random() * len(ballots.lottery))]
        held = region.side_held(p.labels, ballots, dispute)
        if held < 0:
            continue
        start, middle = ballots.bounds[dispute, 0], ballots.bounds[dispute, 1]
        commuters = ballots.rows[middle : ballots.bounds[dispute, 2] if is_collapsed else middle]
        region.set_guides(r, ballots, dispute, held, rng)
        region.enlist(p, r, ballots.rows[start:middle], commuters, rng)
        region.note_seats(p, r, PRESENT)
        margin = _jump(state, p, law, r, is_trial, rng)
        region.clear_guides(r, ballots, dispute)
        if math.isnan(margin):
            return -1
        if is_trial:
            ratios[step] = margin - _HOPELESS
        accepted += margin > 0
        if margin > 0 or not is_collapsed:
            for slot in range(len(r.weighed)):
                r.weighed[slot] = math.nan
    return accepted
