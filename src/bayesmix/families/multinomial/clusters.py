"""The multinomial kernel's operations on one row: scoring it, moving it, and keeping the tables current."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel as operations
from bayesmix.families.multinomial.concentration import draw_concentration, log_gamma_step
from bayesmix.families.multinomial.state import END, LENGTH, LISTS_FROM, REPEATED, START, Bags, Clusters
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

#: Counts up to the first are scored by products. So many factors within that extreme stay in range.
_MOST_MULTIPLIED, _MOST_FACTORS, _EXTREME = 6, 16, 1e18
_FEW_SLOTS = 2 * WIDTH  # for which tables are faster than the logarithm of a product
_ALWAYS_CACHED = 8192  # words times slots


@inlined
def _span(s: Clusters, word: int) -> tuple[Any, Any]:
    if len(s.spans):
        return np.int64(s.spans[np.uint64(word), 0]), np.int64(s.spans[np.uint64(word), 1])
    return 0, len(s.word_table)


@inlined
def word_term(s: Clusters, word: int, held: int, more: int) -> float:
    start, length = _span(s, word)
    if held + more < length:
        return s.word_table[np.uint64(start + held + more)] - s.word_table[np.uint64(start + held)]
    return log_gamma_step(s.concentration[word] + s.power * held, s.power * more)


@inlined
def total_term(s: Clusters, held: int, more: int) -> float:
    if held + more < len(s.total_table):
        return s.total_table[np.uint64(held + more)] - s.total_table[np.uint64(held)]
    return log_gamma_step(s.prior_total[0] + s.power * held, s.power * more)


@inlined
def predictive(s: Clusters, bags: Bags, bag: int, slot: int, is_inside: int) -> float:
    length = bags.bounds[bag, LENGTH]
    value = -total_term(s, s.totals[slot] - is_inside * length, length)
    for entry in range(np.uint64(bags.bounds[bag, START]), np.uint64(bags.bounds[bag, END])):
        word, count = np.uint32(bags.words[entry]), bags.counts[entry]
        value += word_term(s, word, s.counts[word, np.uint64(slot)] - is_inside * count, count)
    return value


@inlined
def _is_listed(s: Clusters, word: int, high: int) -> bool:
    return high >= LISTS_FROM and 0 <= 4 * s.lists[np.uint64(word), 1] < high


@compiled
def _add_listed(s: Clusters, bags: Bags, bag: int, high: int, out: Array) -> None:
    everywhere = 0.0
    for entry in range(bags.bounds[bag, START], bags.bounds[bag, END]):
        word, count = bags.words[entry], bags.counts[entry]
        if _is_listed(s, word, high):
            absent, first = word_term(s, word, 0, count), np.uint64(s.lists[word, 0])
            everywhere += absent
            for place in range(first, first + np.uint64(s.lists[word, 1])):
                out[np.uint32(s.holders[place, 0])] += word_term(s, word, s.holders[place, 1], count) - absent
    for low in range(0, high, WIDTH):
        lanes.store(out, low, lanes.load(out, low) + everywhere)


@compiled
def _fill_lists(s: Clusters) -> None:
    s.are_listed[0] = True
    for word in range(len(s.lists)):
        s.lists[word, 1] = min(s.lists[word, 1], 0)
        for slot in range(len(s.totals) if s.lists[word, 1] == 0 else 0):
            if s.counts[word, slot]:
                place = s.lists[word, 0] + s.lists[word, 1]
                s.holders[place, 0], s.holders[place, 1] = slot, s.counts[word, slot]
                s.lists[word, 1] += 1


@compiled
def _list(s: Clusters, word: int, slot: int) -> None:
    """Bring a word's list in line with its count in one slot."""
    place, end = s.lists[word, 0], s.lists[word, 0] + s.lists[word, 1]
    while place < end and s.holders[place, 0] != slot:
        place += 1
    if s.counts[word, slot]:
        s.holders[place, 0], s.holders[place, 1] = slot, s.counts[word, slot]
        s.lists[word, 1] += place == end
    else:
        s.holders[place, 0], s.holders[place, 1] = s.holders[end - 1, 0], s.holders[end - 1, 1]
        s.lists[word, 1] -= 1


@inlined
def _add_from_table(s: Clusters, word: int, count: int, high: int, out: Array) -> None:
    (start, length), absent = _span(s, word), word_term(s, word, 0, count)
    for low in range(0, high, WIDTH):
        held = lanes.load(s.counts, word * s.counts.shape[1] + low)
        if lanes.count_at_most(held, 0.0) == WIDTH:
            lanes.store(out, low, lanes.load(out, low) + absent)
        elif lanes.count_at_most(held, length - count - 1.0) == WIDTH:
            at = word * s.counts.shape[1] + low
            gains = lanes.gather(s.word_table[start + count :], s.counts, at)
            lanes.store(
                out, low, lanes.load(out, low) + (gains - lanes.gather(s.word_table[start:], s.counts, at))
            )
        else:
            for slot in range(np.uint64(low), np.uint64(low + WIDTH)):
                out[slot] += word_term(s, word, s.counts[word, slot], count)


@compiled
def _add_products(s: Clusters, bags: Bags, entries: Array, high: int, out: Array) -> None:
    """Without a power, a word's term is the log of a rising product, and one log serves several words."""
    for low in range(0, high, WIDTH):
        product = lanes.splat(1.0)
        for entry in entries:
            word = np.uint32(bags.words[np.uint64(entry)])
            factor = lanes.load(s.counts, word * s.counts.shape[1] + low) + s.concentration[word]
            product *= factor * (factor + 1.0)
            for more in range(2, bags.counts[np.uint64(entry)]):
                product *= factor + float(more)
        lanes.store(out, low, lanes.load(out, low) + lanes.log(product))


@compiled
def _add_repeated(s: Clusters, bags: Bags, bag: int, high: int, out: Array) -> None:
    waiting, factors, multiplies = 0, 0, s.power == 1.0 and high > _FEW_SLOTS
    for entry in range(bags.bounds[bag, REPEATED], bags.bounds[bag, END]):
        word, count = np.uint32(bags.words[entry]), bags.counts[entry]
        if _is_listed(s, word, high):
            continue
        if not (multiplies and count <= _MOST_MULTIPLIED and 1 / _EXTREME < s.concentration[word] < _EXTREME):
            _add_from_table(s, word, count, high, out)
            continue
        if factors + count > _MOST_FACTORS:
            _add_products(s, bags, s.offsets[:waiting], high, out)
            waiting, factors = 0, 0
        s.offsets[waiting], waiting, factors = entry, waiting + 1, factors + count
    if waiting:
        _add_products(s, bags, s.offsets[:waiting], high, out)


@compiled
def score_bag(s: Clusters, bags: Bags, bag: int, own: int, high: int, out: Array) -> None:
    start, middle = np.uint64(bags.bounds[bag, START]), np.uint64(bags.bounds[bag, REPEATED])
    length, capacity = bags.bounds[bag, LENGTH], s.counts.shape[1]
    if high >= LISTS_FROM and not s.are_listed[0]:
        _fill_lists(s)
    if s.cached[0] != length or s.cached[1] < high:
        s.cached[0], s.cached[1] = length, high
        for slot in range(high):
            s.length_terms[slot] = -total_term(s, s.totals[slot], length)
    dense = 0
    for entry in range(start, middle):
        if not _is_listed(s, bags.words[entry], high):
            s.offsets[dense] = bags.words[entry] * capacity
            dense += 1
    wide = high & -(4 * WIDTH)
    for low in range(0, wide, 4 * WIDTH):  # four sums at once hide the latency of each
        a, b = lanes.load(s.length_terms, low), lanes.load(s.length_terms, low + WIDTH)
        c = lanes.load(s.length_terms, low + 2 * WIDTH)
        d = lanes.load(s.length_terms, low + 3 * WIDTH)
        for offset in s.offsets[:dense]:
            at = offset + low
            a, b = a + lanes.load(s.gains, at), b + lanes.load(s.gains, at + WIDTH)
            c = c + lanes.load(s.gains, at + 2 * WIDTH)
            d = d + lanes.load(s.gains, at + 3 * WIDTH)
        lanes.store(out, low, a)
        lanes.store(out, low + WIDTH, b)
        lanes.store(out, low + 2 * WIDTH, c)
        lanes.store(out, low + 3 * WIDTH, d)
    for low in range(wide, high, WIDTH):
        a = lanes.load(s.length_terms, low)
        for offset in s.offsets[:dense]:
            a += lanes.load(s.gains, offset + low)
        lanes.store(out, low, a)
    _add_repeated(s, bags, bag, high, out)
    if high >= LISTS_FROM:
        _add_listed(s, bags, bag, high, out)
    if own >= 0:
        out[own] = predictive(s, bags, bag, own, 1)


@operations.score.register(Clusters)
def _score(s: Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    score_bag(s, s.rows, row, own, high, out)


@operations.anticipate.register(Clusters)
def _anticipate(s: Clusters, row: int, own: int, high: int) -> None:
    if s.gains.size < _ALWAYS_CACHED:
        return
    lanes.prefetch(s.rows.bounds, 4 * s.later[row])
    for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, REPEATED])):
        word = s.rows.words[entry]
        lanes.prefetch(s.counts, word * s.counts.shape[1] + own)
        if _is_listed(s, word, high):
            for place in range(s.lists[word, 0], s.lists[word, 0] + s.lists[word, 1] + 7, 8):
                lanes.prefetch(s.holders, 2 * place)
        else:
            lanes.prefetch(s.gains, word * s.counts.shape[1])
    for entry in range(np.uint64(s.rows.bounds[row, REPEATED]), np.uint64(s.rows.bounds[row, END])):
        lanes.prefetch(s.counts, s.rows.words[entry] * s.counts.shape[1])


@operations.density.register(Clusters)
def _density(s: Clusters, row: int, own: int, high: int, out: Array) -> None:
    if s.power == 1.0:
        score_bag(s, s.rows, row, own, high, out)
        return
    length = s.rows.bounds[row, LENGTH]
    for slot in range(high):
        out[slot] = -log_gamma_step(
            s.prior_total[0] + s.power * (s.totals[slot] - (slot == own) * length), length
        )
    for entry in range(s.rows.bounds[row, START], s.rows.bounds[row, END]):
        word, count = s.rows.words[entry], s.rows.counts[entry]
        absent = log_gamma_step(s.concentration[word], count)
        for slot in range(high):
            held = s.counts[word, slot] - (slot == own) * count
            out[slot] += log_gamma_step(s.concentration[word] + s.power * held, count) if held else absent


@operations.move.register(Clusters)
def _move(s: Clusters, row: int, slot: int, sign: int) -> None:
    column = np.uint64(slot)
    for entry in range(np.uint64(s.rows.bounds[row, START]), np.uint64(s.rows.bounds[row, END])):
        word = np.uint32(s.rows.words[entry])
        s.counts[word, column] += sign * s.rows.counts[entry]
        s.gains[word, column] = word_term(s, word, s.counts[word, column], 1)
        if s.are_listed[0] and s.lists[word, 1] >= 0:
            _list(s, word, slot)
    s.totals[column] += sign * s.rows.bounds[row, LENGTH]
    if s.cached[0] >= 0:
        s.length_terms[column] = -total_term(s, s.totals[column], s.cached[0])


@compiled
def _tabulate(s: Clusters) -> None:
    s.prior_total[0], s.cached[0] = 0.0, -1
    for word in range(len(s.concentration)):
        if len(s.concentration_prior):
            is_last = word == len(s.concentration) - 1
            s.concentration[word] = s.learned[0] * (s.width - word if is_last else 1)
        s.prior_total[0] += s.concentration[word]
    for held in range(0 if len(s.spans) else len(s.word_table)):
        s.word_table[held] = math.lgamma(s.concentration[0] + s.power * held)
    for held in range(len(s.total_table)):
        s.total_table[held] = math.lgamma(s.prior_total[0] + s.power * held)
    for word in range(len(s.concentration)):
        absent = word_term(s, word, 0, 1)
        for slot in range(s.counts.shape[1]):
            s.gains[word, slot] = (
                word_term(s, word, s.counts[word, slot], 1) if s.counts[word, slot] else absent
            )


@operations.rebuild.register(Clusters)
def _rebuild(s: Clusters, labels: Array, capacity: int) -> None:
    for slot in range(capacity):
        s.totals[slot] = 0
    for word in range(len(s.concentration)):
        for slot in range(capacity):
            s.counts[word, slot] = 0
    for row in range(len(labels)):
        s.totals[labels[row]] += s.rows.bounds[row, LENGTH]
        for entry in range(s.rows.bounds[row, START], s.rows.bounds[row, END]):
            s.counts[s.rows.words[entry], labels[row]] += s.rows.counts[entry]
    s.are_listed[0] = False
    _tabulate(s)


@operations.refresh.register(Clusters)
def _refresh(s: Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    is_crowded = False
    for size in sizes[LISTS_FROM - 2 * WIDTH :]:
        is_crowded |= size > 0
    s.are_listed[0] &= is_crowded
    if len(s.concentration_prior):
        prior, value = s.concentration_prior, s.learned[0]
        s.learned[0] = draw_concentration(s.counts, s.totals, s.tally, s.power, s.width, prior, value, rng)
        _tabulate(s)


@operations.total_evidence.register(Clusters)
def _total_evidence(s: Clusters, labels: Array, sizes: Array, top: int) -> float:
    value, capacity = 0.0, s.counts.shape[1]
    for slot in range(top):
        value -= total_term(s, 0, s.totals[slot])
    for word in range(np.uint64(len(s.concentration))):
        for low in range(0, top, WIDTH):
            if lanes.count_at_most(lanes.load(s.counts, np.int64(word) * capacity + low), 0.0) < WIDTH:
                part = 0.0
                for slot in range(np.uint64(low), np.uint64(low + WIDTH)):
                    part += word_term(s, word, 0, s.counts[word, slot])
                value += part
    return value
