"""The arrays of the multinomial's tuned kernel, and how they are laid out.

Counts are stored by word, with the log gain of one more token beside them, so a row is scored by
adding one vector of gains for each of its words. With hundreds of clusters those vectors come from
main memory, so a rare word is then scored from a list of the few clusters that hold it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmix.families.kernel import Costs, Kernel
from bayesmix.priors import hyperprior
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes

TABLE_LIMIT = 1 << 16  # log-gamma is tabulated below this count, and computed above it
_MOST_TABULATED = 20_000_000  # in the tables of a vector concentration together
LISTS_FROM, _MOST_LISTED_ROWS = 200, 2000  # slots; rows that hold the word


# A bag's first entry, its first entry with a count above 1, the end of its entries, and its total count.
START, REPEATED, END, LENGTH = range(4)
_MOST_DENSITY = 0.3  # where most rows hold most words, sharing one says nothing


class Bags(NamedTuple):
    bounds: Array  # bags x (START, REPEATED, END, LENGTH)
    words: Array
    counts: Array


class Clusters(NamedTuple):
    rows: Bags
    later: Array  # for each row, one that is scanned a little later
    power: float
    width: int  # the words of the vocabulary; the last row of `counts` may stand for many
    concentration_prior: Array
    concentration: Array
    prior_total: Array
    learned: Array
    sampled: Array
    spans: Array  # for a vector concentration, words x (start, length) of each one's part of `word_table`
    word_table: Array  # [n]: lgamma(concentration + power * n)
    total_table: Array  # the same for the concentrations' total
    counts: Array  # words x slots
    gains: Array  # words x slots: what one more of the word adds to the log evidence
    totals: Array
    length_terms: Array  # the score's denominator in each slot, for rows of one length
    cached: Array  # that length, and the slots for which it is filled in
    draft: Array  # (words + 1) x 2, with the totals last
    group: Bags
    tally: Array
    offsets: Array  # into `gains`, of the words being scored
    lists: Array  # words x (start, length) in `holders`; the length is -1 for a word without a list
    holders: Array  # (slot, count) for each slot that holds the word
    are_listed: Array  # (1,): whether those two are kept current, which is slow and so waits for a need


def kernel(counts: Any, width: int, by_word: Array, concentration: Any, power: float) -> Kernel:
    (n, size), lengths, largest = counts.shape, counts.sum(axis=1), int(counts.sum(axis=0).max())
    count_type, is_learned = np.int32 if largest < 2**30 else np.int64, hyperprior.is_learned(concentration)
    table_size = 0 if np.ndim(concentration) else min(2 * largest + 2, TABLE_LIMIT)
    spans, tables = _tables_by_word(counts, by_word, power) if np.ndim(concentration) else (None, None)
    order = np.argsort(lengths, kind="stable")  # rows of one length share `length_terms`
    fixed = (*_in_scan_order(counts, lengths, order), power, width, hyperprior.terms(concentration))

    def make(capacity: int) -> Clusters:
        return Clusters(
            *fixed,
            concentration=by_word.copy(),
            prior_total=lanes.zeros(1),
            learned=lanes.full(int(is_learned), by_word[0]),
            sampled=lanes.zeros((0, 0)),
            spans=np.zeros((0, 2), np.int32) if spans is None else spans,
            word_table=lanes.zeros(table_size) if tables is None else tables,
            total_table=lanes.zeros(min(2 * int(lengths.sum()) + 2, TABLE_LIMIT)),
            counts=lanes.zeros((size, capacity), count_type),
            gains=lanes.zeros((size, capacity), np.float32),
            totals=lanes.zeros(capacity, np.int64),
            length_terms=lanes.zeros(capacity),
            cached=lanes.full(2, [-1, 0], np.int64),
            draft=lanes.zeros((size + 1, 2), np.int64),
            group=Bags(
                lanes.zeros((1, 4), np.int64), lanes.zeros(size + 1, np.int32), lanes.zeros(size, np.int64)
            ),
            tally=lanes.zeros(max(size, table_size), np.int64),
            offsets=lanes.zeros(size, np.int64),
            **_empty_lists(np.bincount(counts.indices, minlength=size), capacity, count_type),
        )

    entries, repeated = counts.nnz / n, np.count_nonzero(counts.data > 1) / n
    slowness = 20 if largest >= TABLE_LIMIT * 8 else 1
    costs = Costs(
        score=0.8 + 0.2 * entries + slowness * repeated, place=40 + 6 * slowness * entries, bytes=8.0 * size
    )
    words = counts if entries <= _MOST_DENSITY * size or n < 10 else None
    return Kernel(make, costs, order, words, {"concentration": ()} if is_learned else {})


def _tables_by_word(counts: Any, by_word: Array, power: float) -> tuple[Array, Array]:
    """Words of one concentration share a table, which reaches as far as any of their counts can."""
    values, which = np.unique(by_word, return_inverse=True)
    lengths = np.zeros(len(values), np.int64)
    np.maximum.at(lengths, which, np.minimum(2 * counts.sum(axis=0) + 2, TABLE_LIMIT).astype(np.int64))
    lengths = (
        np.minimum(lengths, max(_MOST_TABULATED // len(values), 2))
        if lengths.sum() > _MOST_TABULATED
        else lengths
    )
    starts = np.cumsum(lengths) - lengths
    held = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    spans = np.stack([starts, lengths], axis=1)[which].astype(np.int32)
    return spans, special.gammaln(np.repeat(values, lengths) + power * held)


def _in_scan_order(counts: Any, lengths: Array, order: Array) -> tuple[Bags, Array]:
    """The rows, with their entries laid out so that a scan reads straight through them; and `later`."""
    counts, place = counts[order], np.argsort(order)
    row_of = np.repeat(np.arange(len(order), dtype=np.int64), np.diff(counts.indptr))
    singles_first = np.argsort(2 * row_of + (counts.data > 1), kind="stable")
    starts, singles = counts.indptr[:-1], np.bincount(row_of[counts.data == 1], minlength=len(order))
    bounds = np.stack([starts, starts + singles, counts.indptr[1:], lengths[order]], 1)[place]
    rows = Bags(
        bounds.astype(np.int64), counts.indices[singles_first].astype("i4"), counts.data[singles_first]
    )
    return rows, np.roll(order, -4)[place].astype(np.int32)


def _empty_lists(holding_rows: Array, capacity: int, count_type: Any) -> dict[str, Array]:
    has_list = (holding_rows <= _MOST_LISTED_ROWS) & (capacity >= LISTS_FROM)
    room = np.minimum(holding_rows, capacity) * has_list
    lists = np.stack([np.cumsum(room) - room, has_list - 1], axis=1)
    holders = np.zeros((room.sum() + 8, 2), count_type)
    return {"lists": lists, "holders": holders, "are_listed": lanes.zeros(1, bool)}
