"""Partitions that warm-up visited, and the places where they differ, for a sampler to jump between.

Nothing here needs to be accurate: a jump is exact under any library that does not depend on the chain.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.disputes import disputes_in
from bayesmix.inference.chains.lottery import Lottery
from bayesmix.inference.chains.modes import Modes, sorted_by_cluster
from bayesmix.support.arrays import Array, spread_out

_LABELS_KEPT, _MOST_PARTITIONS, _LEAST_PARTITIONS = 8_000_000, 112, 8
_LABELS_COMPARED, _MOST_PAIRS, _LEAST_PAIRS = 6_000_000, 400, 8
_MOST_SCOUTED = 48
_TICKETS_COSTED = 48
TRIAL_ROUNDS, _PROSPECTING_ROUNDS = 8, 2


class Tables(NamedTuple):
    """A library as compiled code reads it."""

    partitions: Array
    voters: Array
    starts: Array
    anchors: Array
    lottery: Array
    members: Array  # each partition's rows, sorted by cluster
    bounds: Array  # of each cluster in those


@dataclasses.dataclass(frozen=True, eq=False)
class Library:
    """A dispute is a few anchor rows that two of the partitions group in different ways."""

    partitions: Array
    scouts: int  # how many of the last of those came from scouts, and not from chains
    #: Disputes x 2 x `MOST_VOTERS`: each of those two, then others that are in its mode, or -1.
    voters: Array
    starts: Array  # of each dispute's rows in `anchors`
    anchors: Array
    lottery: Array  # disputes, each as often as it should be proposed
    applies: float  # the share of proposals that find a chain in one of their two groupings
    rows: float  # that a proposal moves, on average
    seats: float  # that it scores, on average
    commuters: float  # that it may move in or out, on average
    urgency: float  # of the proposals on average: near 1 if most go where the chains are stuck
    #: Large disputes whose second mode no chain has held of late, the most promising first.
    leads: Array
    is_mature: bool  # the chains had the scouts' modes to jump to while they made its partitions
    effort: float = 1.0  # on jumps, relative to what the urgency calls for
    is_useful: bool = True  # or else hardly any jump was accepted under the last two libraries

    def anchors_of(self, dispute: int) -> Array:
        return self.anchors[self.starts[dispute] : self.starts[dispute + 1]]

    @functools.cached_property
    def clusters(self) -> int:
        return len(np.unique(self.partitions[0]))

    @functools.cached_property
    def tables(self) -> Tables:
        given = self.partitions, self.voters, self.starts, self.anchors, self.lottery
        return Tables(*given, *sorted_by_cluster(self.partitions))


#: Tries a sample of some tickets. Gives the disputes tried, and each one's log acceptance ratio or NaN.
type Trial = Callable[[Library, Array, Generator], tuple[Array, Array]]


def partitions_wanted(chains: int, n: int) -> int:
    """From each chain, for one library."""
    return max(int(np.clip(_LABELS_KEPT // n, _LEAST_PARTITIONS, _MOST_PARTITIONS)) // chains, 3)


def library_of(
    visited: Array,
    earlier: Library | None,
    rng: Generator,
    scouted: Sequence[Array] = (),
    trial: Trial | None = None,
) -> Library | None:
    """From chains x draws x rows, a few partitions of the last library, and what scouts have found.

    None if the partitions do not differ.
    """
    chains, draws, n = visited.shape
    recent = visited[:, spread_out(draws, partitions_wanted(chains, n))].astype(np.uint16)
    history, scouted = _with_remembered(recent, scouted, earlier)
    partitions, held = np.array([*history.reshape(-1, n), *scouted], np.uint16), history[..., 0].size
    # One of each pair is where a chain has just been.
    latest = np.arange(held).reshape(chains, -1)[:, -recent.shape[1] :]
    first = rng.choice(latest.ravel(), size=np.clip(_LABELS_COMPARED // n, _LEAST_PAIRS, _MOST_PAIRS))
    pairs = np.stack([first, (first + rng.integers(1, len(partitions), len(first))) % len(partitions)], 1)
    disputes = disputes_in(partitions, pairs, rng)
    if disputes is None:
        return None
    modes = Modes.of(partitions, pairs[disputes.pair], disputes, held)
    anchors = np.split(disputes.anchors, disputes.starts[1:-1])
    voters, lottery = modes.voters(rng), Lottery.of(disputes, modes, partitions, latest)

    def as_tried() -> Library:
        tickets = lottery.tickets()
        rows = (modes.applies * disputes.rows)[tickets]
        commuters = [
            modes.applies[each] * _commuters(partitions, voters[each], anchors[each])
            for each in tickets[spread_out(len(tickets), _TICKETS_COSTED)]
        ]
        return Library(
            partitions,
            len(scouted),
            voters,
            disputes.starts,
            disputes.anchors,
            tickets,
            applies=float(modes.applies[tickets].mean()),
            rows=float(rows.mean()),
            seats=float(np.mean(rows * (disputes.counts[tickets] + 1) / 2)),
            commuters=float(np.mean(commuters)),
            urgency=float(lottery.urgency[tickets].mean()),
            leads=lottery.leads(),
            is_mature=bool(earlier and earlier.scouts),
        )

    if trial:
        untried = as_tried()
        for turn in range(TRIAL_ROUNDS):
            lottery.add_trials(
                *trial(untried, lottery.tickets(is_prospecting=turn < _PROSPECTING_ROUNDS), rng)
            )
    return as_tried()


def _with_remembered(
    recent: Array, scouted: Sequence[Array], earlier: Library | None
) -> tuple[Array, list[Array]]:
    """Each chain's partitions after some of its earlier ones, and likewise the scouts'.

    Otherwise a mode would be forgotten whenever all chains happened to be out of it.
    """
    if earlier is None:
        return recent, list(scouted)
    chains, count, n = recent.shape
    own, found = np.split(earlier.partitions, [len(earlier.partitions) - earlier.scouts])
    own = own.reshape(chains, -1, n)
    kept = spread_out(own.shape[1], count if earlier.is_mature else count // 7 + 1)
    return np.concatenate([own[:, kept], recent], axis=1), [*found, *scouted][-_MOST_SCOUTED:]


def _commuters(partitions: Array, voters: Array, anchors: Array) -> int:
    """How many rows only some of the voters have with an anchor."""
    voting = partitions[voters[voters >= 0]]
    is_inside = functools.reduce(np.logical_or, (voting == voting[:, [anchor]] for anchor in anchors))
    return int(np.count_nonzero(is_inside.any(axis=0) & ~is_inside.all(axis=0)))
