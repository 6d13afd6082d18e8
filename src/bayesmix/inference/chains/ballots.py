"""The voters' count for each dispute: which rows a jump may move, and where they have them."""

from typing import NamedTuple

import numpy as np

from bayesmix.inference.chains.disputes import MOST_ANCHORS
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled, entry_point, inlined

#: What is known of a row on each side: the anchor that most voters have it with, and the shares of the
#: voters who have it with that one and with any, in parts of `WHOLE`.
FAVOURITE, WITH_FAVOURITE, WITH_ANY = range(3)
WHOLE = 240
_TOTAL = MOST_ANCHORS  # the place among a row's votes of their sum


class Ballots(NamedTuple):
    """A dispute lists its anchors, then its commuters, and then the other rows that have votes."""

    lottery: Array  # disputes as they are numbered here
    bounds: Array  # disputes x 4: where its rows start, and where each of those three parts ends
    rows: Array
    counts: Array  # those rows x 2 sides x (FAVOURITE, WITH_FAVOURITE, WITH_ANY)

    @property
    def commuters(self) -> Array:
        """How many there are for each entry of the lottery."""
        return (self.bounds[:, 2] - self.bounds[:, 1])[self.lottery]


class Memberships(NamedTuple):
    """Of several partitions: each row's cluster, and each cluster's rows."""

    labels: Array
    members: Array  # each partition's rows, sorted by cluster
    bounds: Array  # of each cluster in those

    @classmethod
    def of(cls, partitions: Array) -> Memberships:
        slots = int(partitions.max()) + 1
        sizes = [np.bincount(labels + 1, minlength=slots + 1) for labels in partitions.astype(np.int64)]
        return cls(partitions, np.argsort(partitions, 1, kind="stable").astype(np.int32), np.cumsum(sizes, 1))


@inlined
def leader(labels: Array, anchors: Array, row: int) -> int:
    """The place of the first anchor that shares a cluster with the row, or -1."""
    found = -1
    for place in range(len(anchors) - 1, -1, -1):
        found = place if labels[anchors[place]] == labels[row] else found
    return found


@compiled
def _tally(clusters: Memberships, anchors: Array, voters: Array, votes: Array, voted: Array) -> int:
    """Returns how many rows have votes. They are listed in `voted`."""
    count = 0
    for side in range(2):
        for voter in voters[side]:
            for place in range(len(anchors) if voter >= 0 else 0):
                if leader(clusters.labels[voter], anchors, anchors[place]) == place:
                    label = clusters.labels[voter, anchors[place]]
                    start, end = clusters.bounds[voter, label], clusters.bounds[voter, label + 1]
                    for member in clusters.members[voter, start:end]:
                        row = voted[count] = np.uint32(member)
                        count += (votes[row, 0, _TOTAL] | votes[row, 1, _TOTAL]) == 0
                        votes[row, np.uint64(side), np.uint64(place)] += 1
                        votes[row, np.uint64(side), _TOTAL] += 1
    return count


@entry_point
def _count(
    clusters: Memberships,
    anchors: Array,
    voters: Array,
    votes: Array,
    voted: Array,
    rows: Array,
    counts: Array,
) -> tuple[int, int]:
    """List one dispute's rows and their counts, and return the ends of its commuters and of all.

    `votes` is scratch that is left as zeros.
    """
    voted = voted[: _tally(clusters, anchors, voters, votes, voted)]
    end = last_start = len(anchors)
    asked = votes[anchors[0], 0, _TOTAL], votes[anchors[0], 1, _TOTAL]
    for place, anchor in enumerate(anchors):
        rows[place] = anchor
    for wants_commuters in (True, False):
        last_start = end
        for row in voted:
            is_commuter = votes[row, 0, _TOTAL] + votes[row, 1, _TOTAL] < asked[0] + asked[1]
            is_listed = is_commuter == wants_commuters
            for anchor in anchors:
                is_listed &= row != anchor
            if is_listed:
                rows[end], end = row, end + 1
    for entry, row in enumerate(rows[:end]):
        for side in range(2):
            own, best = votes[row, side], 0
            for place in range(1, len(anchors)):
                best = place if own[place] > own[best] else best
            counts[entry, side, FAVOURITE] = best
            counts[entry, side, WITH_FAVOURITE] = WHOLE * np.int64(own[best]) // asked[side]
            counts[entry, side, WITH_ANY] = WHOLE * np.int64(own[_TOTAL]) // asked[side]
            for place in range(_TOTAL + 1):
                own[place] = 0
    return last_start, end


def ballots_of(clusters: Memberships, anchors: list[Array], voters: Array, lottery: Array) -> Ballots:
    """For the disputes of `lottery`, given every dispute's anchors and voters."""
    n, (disputes, numbers) = clusters.labels.shape[1], np.unique(lottery, return_inverse=True)
    scratch = np.zeros((n, 2, _TOTAL + 1), np.uint8), np.zeros(n + 1, np.int32)
    rows, counts = np.zeros(n, np.int32), np.zeros((n, 2, 3), np.uint8)
    bounds, all_rows, all_counts, start = [], [], [], 0
    for dispute in disputes:
        commuters, end = _count(clusters, anchors[dispute], voters[dispute], *scratch, rows, counts)
        bounds.append((start, start + len(anchors[dispute]), start + commuters, start := start + end))
        all_rows.append(rows[:end].copy())
        all_counts.append(counts[:end].copy())
    return Ballots(
        numbers.astype(np.int32), np.array(bounds), np.concatenate(all_rows), np.concatenate(all_counts)
    )
