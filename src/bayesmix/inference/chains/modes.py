"""Which partitions are in the two modes of a dispute, and which disputes are about the same two modes."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.ballots import Memberships
from bayesmix.inference.chains.disputes import Disputes, groupings_of
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.threads import map_threads

MOST_VOTERS = 24
_LEAST_APPLYING = 0.02
#: Two disputes agree by 4 if they have the same two modes, and by 2 if they have only one in common.
_SAME_CHANGE = {False: 2.4, True: 3.5}
_ROWS_COMPARED = 128  # of one cluster, at the least
_SLACK = 3  # rows that any two clusters are taken to share, since a stray row means little
#: Rows that wander come and go alike, so sizes that differ by this many standard errors show another mode.
_MOST_SHIFT = 3.0
#: A partition is in a mode if it has this share of the likeness that the third most alike has, within bounds.
_NEARLY, _LEAST_LIKENESS, _ENOUGH_LIKENESS = 0.85, 0.55, 0.8


@entry_point
def _lower_to_likeness(
    by_row: Array,
    members: Array,
    bounds: Array,
    starts: Array,
    anchors: Array,
    own: Array,
    out: Array,
    shared: Array,
) -> None:
    """The least Jaccard index of an anchor's clusters, in a dispute's `own` partition and in each other."""
    for dispute, at in enumerate(own):
        for anchor in anchors[starts[dispute] : starts[dispute + 1]]:
            labels = by_row[anchor]
            low, high = bounds[at, labels[at]], bounds[at, labels[at] + 1]
            compared = members[at, low : high : max((high - low) // _ROWS_COMPARED, 1)]
            for other in range(len(shared)):
                shared[other] = 0
            for row in compared:
                theirs = by_row[row]
                for other in range(len(shared)):
                    shared[other] += theirs[other] == labels[other]
            for other, label in enumerate(labels):
                size = bounds[other, label + 1] - bounds[other, label]
                both = min(shared[other] * (high - low) / len(compared), size)
                either = high - low + size - both
                is_shifted = (high - low - size) ** 2 > _MOST_SHIFT**2 * (either - both + 1)
                likeness = 0.0 if is_shifted else (both + _SLACK) / (either + _SLACK)
                out[dispute, other] = min(out[dispute, other], likeness)


class Modes(NamedTuple):
    """Partitions that part the same anchors may split their cluster in quite different ways.

    Votes that mix those ways propose none of them, so a partition holds a mode only if its clusters are
    also much like those of the partition that the dispute was made from.
    """

    pairs: Array  # disputes x 2: the partitions that each was made from
    holds: Array  # 2 x disputes x partitions
    held: int  # the first partitions are the chains', and the others come from scouts
    applies: Array  # the share of the chains' partitions that group a dispute's anchors in either way

    @classmethod
    def of(cls, clusters: Memberships, pairs: Array, disputes: Disputes, held: int) -> Modes:
        partitions, members, bounds = clusters
        groupings, by_row = groupings_of(partitions, disputes), np.ascontiguousarray(partitions.T)
        is_alike = groupings == np.take_along_axis(groupings, pairs, 1).T[..., None]
        likeness = is_alike.astype(np.float32, order="C")

        def compare(side: int) -> None:
            own, scratch = pairs[:, side].copy(), np.zeros(len(partitions), np.int32)
            _lower_to_likeness(
                by_row, members, bounds, disputes.starts, disputes.anchors, own, likeness[side], scratch
            )

        list(map_threads(compare, range(2)))
        third = np.sort(likeness)[..., -min(4, len(partitions)), None]  # the first is the partition itself
        holds = likeness >= np.clip(_NEARLY * third, _LEAST_LIKENESS, _ENOUGH_LIKENESS)
        applies = np.maximum(is_alike[..., :held].mean(axis=2).sum(axis=0), _LEAST_APPLYING)
        return cls(pairs, holds, held, applies)

    @property
    def support(self) -> Array:
        """For each dispute, the voters of the mode that has fewer."""
        return np.minimum(self.holds.sum(axis=2).min(axis=0), MOST_VOTERS)

    def voters(self, rng: Generator) -> Array:
        """As `Library.voters`. The chains' partitions come before the rougher ones of scouts."""
        holds = self.holds.swapaxes(0, 1)
        ranks = np.where(holds, rng.random(holds.shape, np.float32), np.inf)
        ranks[..., self.held :] += 1
        np.put_along_axis(ranks, self.pairs[..., None], -1, 2)
        first = np.argsort(ranks)[..., :MOST_VOTERS]
        return np.ascontiguousarray(np.where(np.take_along_axis(holds, first, 2), first, -1), np.int16)

    def changes(self, place: Array, is_deserted: Array) -> Array:
        """A number shared by the disputes of a place that divide the partitions in nearly the same way.

        They propose one change, by means of different anchors. A deserted mode may be a better variant of one
        that the chains have rightly left, so there the partitions must agree more closely.
        """
        place = 2 * place + is_deserted
        shares = self.holds / self.holds.sum(axis=2, keepdims=True, dtype=np.float32)
        sides, contrasts = self.holds[0].astype(np.float32) - self.holds[1], shares[0] - shares[1]
        change, order = np.zeros(len(place), int), np.lexsort([-self.holds.sum(axis=2).min(axis=0), place])
        for left in np.split(order, np.flatnonzero(np.diff(place[order])) + 1):
            while len(left):
                agreement = sides[left] * contrasts[left[0]] + contrasts[left] * sides[left[0]]
                is_same = np.abs(agreement.sum(axis=1)) > _SAME_CHANGE[is_deserted[left[0]]]
                change[left[is_same]], left = left[0], left[~is_same]
        return change
