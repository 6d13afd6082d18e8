"""How an overdispersed cluster's parameters move, by exact Gibbs steps on an augmentation.

Given q ~ Beta(total, length) for each row, and the number of tables that its counts fill in a
Chinese restaurant, every parameter is Gamma.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.overdispersed.bags import END, Bags, fill, log_likelihood, set_total, times_from
from bayesmix.families.overdispersed.clusters import TINY, Clusters, draw_gamma
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gamma
from bayesmix.support.compiler.jit import compiled
from bayesmix.support.compiler.lanes import WIDTH

_WORTH_A_BINOMIAL = 4.0  # expected tables


@compiled
def _further_tables(alpha: float, seated: float, customers: float, rng: Generator) -> int:
    """In one restaurant, where the customer after j others opens a table with chance alpha / (alpha + j).

    That is the chance of a point in [j, j + 1) under a Poisson process of rate log(1 + alpha / j),
    so where it is small, the process is drawn by thinning.
    """
    tables = 0
    while seated < min(customers, 4 * alpha + 2):
        tables += rng.random() * (alpha + seated) < alpha
        seated += 1
    position = seated
    while seated < customers:
        position += rng.standard_exponential() * seated / alpha
        reached = np.floor(position)
        if not reached < customers:
            break
        level, seated = rng.random() / seated, reached
        if level * (alpha + seated) < 1 or (
            level * seated < 1 and level * alpha < math.log1p(alpha / seated)
        ):
            tables, seated, position = tables + 1, seated + 1, seated + 1
    return tables


@compiled
def draw_tables(alpha: float, counts: Array, times: Array, rng: Generator) -> int:
    """In all restaurants together, of which times[i] have counts[i] customers; the counts rise."""
    still_open = 0
    for each in times:
        still_open += int(each)
    tables, seated = still_open, 1.0
    for place, customers in enumerate(counts):
        while seated < customers and still_open * alpha > _WORTH_A_BINOMIAL * (alpha + seated):
            tables += rng.binomial(still_open, alpha / (alpha + seated))
            seated += 1
        for _ in range(int(times[place]) if seated < customers else 0):
            tables += _further_tables(alpha, seated, customers, rng)
        still_open -= int(times[place])
    return tables


@compiled
def _rescale(s: Clusters, group: Bags, alpha: Array, size: int, rng: Generator) -> None:
    """A Metropolis step on the total, which the augmentation moves slowly when it is large."""
    log_factor = (2 * rng.random() - 1) * math.exp(2 * rng.random()) / math.sqrt(size)
    factor = math.exp(log_factor)
    log_ratio = s.shapes[s.width] * log_factor - s.rate * alpha[s.width] * (factor - 1)
    log_ratio += log_likelihood(group, 0, alpha, factor) - log_likelihood(group, 0, alpha, 1.0)
    if math.log1p(-rng.random()) < log_ratio:
        for word in range(s.width + 1):
            alpha[word] *= factor


@compiled
def _draw_parameters(s: Clusters, group: Bags, alpha: Array, rng: Generator) -> None:
    entry, end, total, rate = 0, group.bounds[0, END], alpha[s.width], s.rate
    while entry < end and group.words[entry] == s.width:  # the rows' totals come first
        for _ in range(int(-group.times[entry])):
            odds = draw_gamma(group.counts[entry], 1.0, rng) / draw_gamma(total + 1, 1.0, rng)
            log_odds = math.log(odds) + rng.standard_exponential() / total
            rate += max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))  # -log q
        entry += 1
    for word in range(s.width):
        start = entry
        while entry < end and group.words[entry] == word:
            entry += 1
        tables = draw_tables(alpha[word], group.counts[start:entry], group.times[start:entry], rng)
        alpha[word] = draw_gamma(s.shapes[word] + tables, rate, rng)
    set_total(alpha, s.width)


@compiled
def _change(group: Bags, start: int, end: int, before: float, after: float) -> float:
    """In the log-likelihood of some entries, when the parameter that they share changes."""
    sums, constant = lanes.splat(0.0), math.lgamma(before) - math.lgamma(after)
    for at in range(start, end, WIDTH):
        counts = lanes.load(group.counts, at)
        sums += times_from(group, at, end) * (
            log_gamma(counts + after) - log_gamma(counts + before) + constant
        )
    return lanes.total(sums)


@compiled
def _walk_parameters(s: Clusters, group: Bags, alpha: Array, rng: Generator) -> None:
    """Under a power the augmentation fails, so each log parameter takes a Metropolis step instead."""
    totals, end = 0, group.bounds[0, END]
    while totals < end and group.words[totals] == s.width:
        totals += 1
    entry = totals
    for word in range(s.width):
        start, information = entry, s.shapes[word]
        while entry < end and group.words[entry] == word:
            information, entry = information + group.times[entry], entry + 1
        step = 2 * rng.standard_normal() / min(math.sqrt(information), information)
        proposed = alpha[word] * math.exp(min(step, 600.0))
        total = max(alpha[s.width] - alpha[word], 0.0) + proposed
        if TINY < proposed < 1e30:
            log_ratio = s.shapes[word] * step - s.rate * (proposed - alpha[word])
            log_ratio += _change(group, start, entry, alpha[word], proposed)
            if math.log1p(-rng.random()) < log_ratio + _change(group, 0, totals, alpha[s.width], total):
                alpha[word], alpha[s.width] = proposed, total
    set_total(alpha, s.width)


@kernel.refresh.register(Clusters)
def _refresh(s: Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    for slot in range(len(sizes)):
        s.ends[slot] = s.ends[slot - 1] + sizes[slot - 1] if slot else 0
    for row, label in enumerate(labels):
        s.by_slot[s.ends[label]] = row
        s.ends[label] += 1
    for slot, size in enumerate(sizes):
        if size:
            fill(s.pool, s.rows, s.by_slot[s.ends[slot] - size : s.ends[slot]])
            _rescale(s, s.pool.group, s.alphas[slot], size, rng)
            if s.power == 1:
                _draw_parameters(s, s.pool.group, s.alphas[slot], rng)
            else:
                _walk_parameters(s, s.pool.group, s.alphas[slot], rng)
