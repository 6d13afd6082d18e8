"""Partitions that warm-up visited, and the places where they differ, for a sampler to jump between.

Nothing here needs to be accurate: a jump is exact under any library that does not depend on the chain.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.ballots import Ballots, Memberships, ballots_of
from bayesmix.inference.chains.blocks import blocks_in
from bayesmix.inference.chains.disputes import disputes_in
from bayesmix.inference.chains.lottery import Lottery
from bayesmix.inference.chains.modes import Modes
from bayesmix.support.arrays import Array, spread_out

_LABELS_KEPT, _MOST_PARTITIONS, _LEAST_PARTITIONS = 8_000_000, 112, 8
_LABELS_COMPARED, _MOST_PAIRS, _LEAST_PAIRS = 6_000_000, 400, 8
_MOST_SCOUTED, _LEAST_SCOUTED, _PAIRS_A_SCOUT = 128, 32, 3
_TICKETS_COSTED = 48
TRIAL_ROUNDS, _PROSPECTING_ROUNDS = 8, 4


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
    block_rows: Array
    blocks: Array  # tickets x (start, end) in `block_rows`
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

    @functools.cached_property
    def anchors_by_dispute(self) -> list[Array]:
        return np.split(self.anchors, self.starts[1:-1])

    @functools.cached_property
    def clusters(self) -> int:
        return len(np.unique(self.partitions[0]))

    @functools.cached_property
    def block_size(self) -> float:
        return float(np.diff(self.blocks).mean())

    @functools.cached_property
    def _sorted(self) -> Memberships:
        return Memberships.of(self.partitions)

    def ballots_for(self, lottery: Array) -> Ballots:
        return ballots_of(self._sorted, self.anchors_by_dispute, self.voters, lottery)

    @functools.cached_property
    def ballots(self) -> Ballots:
        return self.ballots_for(self.lottery)


#: Tries samples of a lottery. For each partition tried from, it gives the disputes and their log ratios.
type Trial = Callable[[Library, Generator], Iterable[tuple[Array, Array]]]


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
    latest = np.arange(held).reshape(chains, -1)[:, -recent.shape[1] :]
    pairs = _pairs(latest, len(scouted), np.clip(_LABELS_COMPARED // n, _LEAST_PAIRS, _MOST_PAIRS), rng)
    disputes = disputes_in(partitions, pairs, rng)
    if disputes is None:
        return None
    modes = Modes.of(clusters := Memberships.of(partitions), pairs[disputes.pair], disputes, held)
    anchors = np.split(disputes.anchors, disputes.starts[1:-1])
    voters, lottery = modes.voters(rng), Lottery.of(disputes, modes, partitions, latest)
    blocks = blocks_in(partitions[:held], rng)

    def proposing(tickets: Array) -> Library:
        rows = (modes.applies * disputes.rows)[tickets]
        costed = tickets[spread_out(len(tickets), _TICKETS_COSTED)]
        commuters = modes.applies[costed] * ballots_of(clusters, anchors, voters, costed).commuters
        library = Library(
            partitions,
            len(scouted),
            voters,
            disputes.starts,
            disputes.anchors,
            tickets,
            *blocks,
            applies=float(modes.applies[tickets].mean()),
            rows=float(rows.mean()),
            seats=float(np.mean(rows * (disputes.counts[tickets] + 1) / 2)),
            commuters=float(np.mean(commuters)),
            urgency=float(lottery.urgency[tickets].mean()),
            leads=lottery.leads(),
            is_mature=bool(earlier and earlier.scouts),
        )
        vars(library).update(_sorted=clusters, anchors_by_dispute=anchors)  # they are slow to work out again
        return library

    if trial:
        for turn in range(TRIAL_ROUNDS):
            for tried in trial(proposing(lottery.tickets(turn < _PROSPECTING_ROUNDS)), rng):
                lottery.add_trials(*tried)
    return proposing(lottery.tickets())


def _pairs(latest: Array, scouts: int, most: int, rng: Generator) -> Array:
    """The first of each is where a chain has just been. Each scout is paired with several chains in turn."""
    held = int(latest.max()) + 1
    with_scouts = np.arange(min(_PAIRS_A_SCOUT * scouts, most))
    first = rng.choice(latest.ravel(), max(most * 2 // 3, 1))
    others = (first + rng.integers(1, held, len(first))) % held
    found = with_scouts * scouts // max(len(with_scouts), 1)
    nearby = latest[with_scouts % len(latest), rng.integers(latest.shape[1], size=len(found))]
    return np.stack([np.append(first, nearby), np.append(others, held + found)], axis=1)


def _with_remembered(
    recent: Array, scouted: Sequence[Array], earlier: Library | None
) -> tuple[Array, list[Array]]:
    """Each chain's partitions after some of its earlier ones, and likewise the scouts'.

    Otherwise a mode would be forgotten whenever all chains happened to be out of it.
    """
    if earlier is None:
        return recent, list(scouted)
    chains, count, n = recent.shape
    most = np.clip(_LABELS_KEPT // n, _LEAST_SCOUTED, _MOST_SCOUTED)
    own, found = np.split(earlier.partitions, [len(earlier.partitions) - earlier.scouts])
    own = own.reshape(chains, -1, n)
    kept = spread_out(own.shape[1], count if earlier.is_mature else count // 7 + 1)
    return np.concatenate([own[:, kept], recent], axis=1), [*found, *scouted][-most:]
