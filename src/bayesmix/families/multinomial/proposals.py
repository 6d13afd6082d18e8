"""The multinomial's operations on several rows at once: group moves, splits, merges and jumps."""

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.multinomial.clusters import (
    predictive,
    score_bag,
    total_term,
    word_term,
)
from bayesmix.families.multinomial.state import END, LENGTH, REPEATED, START, Clusters
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled


@compiled
def _tally(s: Clusters, rows: Array) -> tuple[int, int]:
    """Add up the rows in `tally`, and list their words in `group`. Returns how many words and tokens."""
    size = length = 0
    for place, row in enumerate(rows):
        coming = s.rows.bounds[rows[min(place + 2, len(rows) - 1)], START]
        lanes.prefetch(s.rows.words, coming)
        lanes.prefetch(s.rows.counts, coming)
        length += s.rows.bounds[row, LENGTH]
        for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, END])):
            word = np.uint32(s.rows.words[entry])
            s.group.words[np.uint64(size)] = word
            size += s.tally[word] == 0  # a branch here would often be mispredicted
            s.tally[word] += s.rows.counts[entry]
    return size, length


@compiled
def _gather(s: Clusters, rows: Array) -> None:
    """Pool the rows' words into the one bag of `group`."""
    (size, length), words, singles = _tally(s, rows), s.group.words, 0
    for entry in range(np.uint64(size)):
        word = words[entry]
        words[entry], words[np.uint64(singles)] = words[np.uint64(singles)], word
        singles += s.tally[np.uint32(word)] == 1
    for entry in range(np.uint64(size)):
        s.group.counts[entry], s.tally[np.uint32(words[entry])] = s.tally[np.uint32(words[entry])], 0
    s.group.bounds[0, REPEATED], s.group.bounds[0, END], s.group.bounds[0, LENGTH] = singles, size, length


@compiled
def _group_evidence(s: Clusters) -> float:
    value = -total_term(s, 0, s.group.bounds[0, LENGTH])
    for entry in range(s.group.bounds[0, END]):
        value += word_term(s, s.group.words[entry], 0, s.group.counts[entry])
    return value


@kernel.score_group.register(Clusters)
def _score_group(s: Clusters, rows: Array, own: int, high: int, out: Array) -> None:
    _gather(s, rows)
    score_bag(s, s.group, 0, own, high, out)


@kernel.draft_add.register(Clusters)
def _draft_add(s: Clusters, row: int, slot: int) -> None:
    side = np.uint64(slot & 1)
    for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, END])):
        s.draft[np.uint32(s.rows.words[entry]), side] += s.rows.counts[entry]
    s.draft[-1, side] += s.rows.bounds[row, LENGTH]


@kernel.draft_odds.register(Clusters)
def _draft_odds(s: Clusters, row: int, draft: int, scratch: Array) -> float:
    length = s.rows.bounds[row, LENGTH]
    odds = total_term(s, s.draft[-1, 1], length) - total_term(s, s.draft[-1, 0], length)
    for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, END])):
        word, count = np.uint32(s.rows.words[entry]), s.rows.counts[entry]
        odds += word_term(s, word, s.draft[word, 0], count) - word_term(s, word, s.draft[word, 1], count)
    return odds


@kernel.draft_clear.register(Clusters)
def _draft_clear(s: Clusters, rows: Array, draft: int) -> None:
    s.draft[-1, 0] = s.draft[-1, 1] = 0
    for row in rows:
        for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, END])):
            word = np.uint32(s.rows.words[entry])
            s.draft[word, 0] = s.draft[word, 1] = 0


@kernel.merge_gain.register(Clusters)
def _merge_gain(
    s: Clusters, rows: Array, cut: int, first: int, second: int, draft: int, rng: Generator
) -> float:
    _gather(s, rows[:cut])
    return predictive(s, s.group, 0, second, np.int64(first == second)) - _group_evidence(s)


@kernel.merge_cost.register(Clusters)
def _merge_cost(s: Clusters, cut: int, count: int, row_cost: float) -> float:
    return row_cost * (cut // 2)


@kernel.weigh.register(Clusters)
def _weigh(s: Clusters, rows: Array, slot: int, empty: int, is_proposed: bool, rng: Generator) -> float:
    _gather(s, rows)
    return _group_evidence(s)


@kernel.score_slots.register(Clusters)
def _score_slots(s: Clusters, row: int, own: int, slots: Array, out: Array) -> None:
    for slot in slots:
        out[slot] = predictive(s, s.rows, row, slot, np.int64(slot == own))
