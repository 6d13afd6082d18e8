"""The overdispersed family's operations for the sampler, with each cluster's parameters explicit.

Rows move by Neal's algorithm 8 with one auxiliary cluster. Parameters move by exact Gibbs steps on
an augmentation: with q ~ Beta(total, length) for each row, and the number of tables that its counts
fill in a Chinese restaurant, every parameter is conditionally Gamma. A split or merge proposes
parameters from Gamma distributions fitted to the rows of each cluster that it makes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.data.dataset import Dataset
from bayesmix.families import kernel
from bayesmix.support.arrays import Array
from bayesmix.support.jit import compiled, inlined

_TINY = 1e-300
_FIT_STEPS = 12
_DRAFT_PRIOR_ROWS = 3.0  # each side of a draft starts from the pooled fit, with this many rows' weight
_MERGED = 2


class _Clusters(NamedTuple):
    starts: Array
    words: Array
    counts: Array
    lengths: Array
    shape: float
    rate: float
    pooled: Array  # the fit of one cluster to all rows, with its total last
    draft_prior: float
    sampled: Array  # slots x words
    totals: Array
    sizes: Array
    offered: Array  # the slot on offer, and the total of its parameters that are not drawn yet
    tables: Array  # slots x words
    rates: Array
    factors: Array
    draft_tables: Array  # 2 x (words + 1)
    draft_rates: Array
    proposed: Array  # (first part, second part, merged) x words
    fitted: Array  # (mode, curvature, step) x words


def factory(data: Dataset, shape: float, rate: float, pooled: Array) -> Callable[[int], _Clusters]:
    counts, width, total = data.counts, data.width, pooled.sum()
    rate_a_row = np.mean(special.digamma(total + data.lengths) - special.digamma(total))
    rows = (counts.indptr, counts.indices, counts.data.astype(float), data.lengths.astype(float))
    fixed = (*rows, shape, rate, np.append(pooled, total), float(_DRAFT_PRIOR_ROWS * rate_a_row + rate))
    return lambda capacity: _Clusters(
        *fixed,
        sampled=np.tile(pooled, (capacity, 1)),
        totals=np.zeros(capacity),
        sizes=np.zeros(capacity, np.int64),
        offered=np.array([-1.0, 0.0]),
        tables=np.zeros((capacity, width)),
        rates=np.zeros(capacity),
        factors=np.zeros(capacity),
        draft_tables=np.zeros((2, width + 1)),
        draft_rates=np.zeros(2),
        proposed=np.zeros((3, width)),
        fitted=np.zeros((3, width)),
    )


@compiled
def _log_rising(start: float, count: float) -> float:
    if count > 8:
        return math.lgamma(start + count) - math.lgamma(start)
    product = 1.0
    for step in range(int(count)):
        product *= start + step
    return math.log(product)


@compiled
def _gamma(shape: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape), _TINY)


@compiled
def _sum(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@inlined
def _copy(source: Array, target: Array) -> None:
    for place in range(len(target)):
        target[place] = source[place]


@compiled
def _log_likelihood(s: _Clusters, row: int, alpha: Array, total: float) -> float:
    value, product = -_log_rising(total, s.lengths[row]), 1.0
    for entry in range(s.starts[row], s.starts[row + 1]):
        start = alpha[s.words[entry]]
        if s.counts[entry] > 8 or start < 1e-50:
            value += _log_rising(start, s.counts[entry])
            continue
        for step in range(int(s.counts[entry])):  # one logarithm serves many small counts
            product *= start + step
        if not 1e-150 < product < 1e150:
            value, product = value + math.log(product), 1.0
    return value + math.log(product)


@compiled
def _log_prior(s: _Clusters, alpha: Array) -> float:
    """In log parameters."""
    value = -len(alpha) * math.lgamma(s.shape)
    for each in alpha:
        value += s.shape * math.log(s.rate * each) - s.rate * each
    return value


@kernel.move.register(_Clusters)
def _move(s: _Clusters, row: int, slot: int, sign: int) -> None:
    s.sizes[slot] += sign


@kernel.rebuild.register(_Clusters)
def _rebuild(s: _Clusters, labels: Array, capacity: int) -> None:
    for slot in range(capacity):
        s.sizes[slot], s.totals[slot] = 0, _sum(s.sampled[slot])
    for label in labels:
        s.sizes[label] += 1


@kernel.score.register(_Clusters)
def _score(s: _Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    for slot in range(low, high):
        is_option = s.sizes[slot] > 0 or slot == s.offered[0]
        out[slot] = _log_likelihood(s, row, s.sampled[slot], s.totals[slot]) if is_option else 0.0
    s.offered[0] = -1


@kernel.offer.register(_Clusters)
def _offer(s: _Clusters, row: int, spare: int, rng: Generator) -> None:
    absent = s.sampled.shape[1] - (s.starts[row + 1] - s.starts[row])
    s.offered[0], s.offered[1] = spare, _gamma(s.shape * absent, rng) / s.rate if absent else 0.0
    s.totals[spare] = s.offered[1]
    for word in s.words[s.starts[row] : s.starts[row + 1]]:
        s.sampled[spare, word] = _gamma(s.shape, rng) / s.rate
        s.totals[spare] += s.sampled[spare, word]


@kernel.take_offer.register(_Clusters)
def _take_offer(s: _Clusters, row: int, spare: int, rng: Generator) -> None:
    """Gamma variables given their sum are that sum times a Dirichlet."""
    shares = s.fitted[0]
    for word in range(len(shares)):
        shares[word] = _gamma(s.shape, rng)
    for word in s.words[s.starts[row] : s.starts[row + 1]]:
        shares[word] = 0.0
    total = _sum(shares)
    for word in range(len(shares)):
        if shares[word] > 0:
            s.sampled[spare, word] = max(s.offered[1] * (shares[word] / total), _TINY)


@kernel.relabel.register(_Clusters)
def _relabel(s: _Clusters, source: int, target: int) -> None:
    _copy(s.sampled[source], s.sampled[target])
    s.totals[target] = s.totals[source]


@compiled
def _draw_tables(alpha: float, customers: float, rng: Generator) -> int:
    """Customer j + 1 opens a table with chance alpha / (alpha + j); thinning skips the long gaps."""
    tables, seated = 1, 1.0
    while seated < customers:
        bound = alpha / (alpha + seated)
        if bound > 0.2 or customers - seated < 4:
            tables += rng.random() < bound
        else:
            seated += np.floor(math.log1p(-rng.random()) / math.log1p(-bound))
            tables += seated < customers and rng.random() * bound < alpha / (alpha + seated)
        seated += 1
    return tables


@compiled
def _rescale(s: _Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    """A Metropolis step on each cluster's total, which the augmentation moves slowly when it is large."""
    for slot in range(len(sizes)):
        if sizes[slot]:
            log_factor = (2 * rng.random() - 1) * math.exp(2 * rng.random()) / math.sqrt(sizes[slot])
            s.factors[slot] = factor = math.exp(log_factor)
            s.rates[slot] = s.shape * s.sampled.shape[1] * log_factor - s.rate * s.totals[slot] * (factor - 1)
            for word in range(s.sampled.shape[1]):
                s.tables[slot, word] = factor * s.sampled[slot, word]
    for row, slot in enumerate(labels):
        s.rates[slot] += _log_likelihood(s, row, s.tables[slot], s.factors[slot] * s.totals[slot])
        s.rates[slot] -= _log_likelihood(s, row, s.sampled[slot], s.totals[slot])
    for slot in range(len(sizes)):
        if sizes[slot]:
            if math.log1p(-rng.random()) < s.rates[slot]:
                _copy(s.tables[slot], s.sampled[slot])
            s.totals[slot], s.rates[slot] = _sum(s.sampled[slot]), 0.0
            for word in range(s.sampled.shape[1]):
                s.tables[slot, word] = 0.0


@kernel.refresh.register(_Clusters)
def _refresh(s: _Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    _rescale(s, labels, sizes, rng)
    for row, slot in enumerate(labels):
        total = s.totals[slot]
        if s.lengths[row]:
            log_odds = (
                math.log(_gamma(s.lengths[row], rng) / _gamma(total + 1, rng))
                - math.log1p(-rng.random()) / total
            )
            s.rates[slot] += max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))  # -log q
        for entry in range(s.starts[row], s.starts[row + 1]):
            word = s.words[entry]
            s.tables[slot, word] += _draw_tables(s.sampled[slot, word], s.counts[entry], rng)
    for slot in range(len(sizes)):
        if sizes[slot]:
            for word in range(s.sampled.shape[1]):
                drawn = _gamma(s.shape + s.tables[slot, word], rng) / (s.rate + s.rates[slot])
                s.sampled[slot, word], s.tables[slot, word] = max(drawn, _TINY), 0.0
            s.totals[slot], s.rates[slot] = _sum(s.sampled[slot]), 0.0


@kernel.total_evidence.register(_Clusters)
def _total_evidence(s: _Clusters, labels: Array, sizes: Array, top: int) -> float:
    value = 0.0
    for row, slot in enumerate(labels):
        value += _log_likelihood(s, row, s.sampled[slot], s.totals[slot])
    for slot in range(top):
        if sizes[slot]:
            value += _log_prior(s, s.sampled[slot])
    return value


@inlined
def _expected_tables(alpha: float, customers: float) -> float:
    """About alpha * (digamma(alpha + customers) - digamma(alpha)); it only shapes proposals."""
    if customers <= 1:
        return customers
    near, far = alpha + 0.5, alpha + customers - 0.5
    return 1.0 + alpha * (math.log(far / near) + (1 / (far * far) - 1 / (near * near)) / 28)


@inlined
def _curvature(alpha: float, customers: float) -> float:
    """About alpha^2 * (trigamma(alpha) - trigamma(alpha + customers))."""
    return 1 + alpha * alpha * (1 / (alpha + 0.55) - 1 / (alpha + customers - 0.45)) if customers else 0.0


@compiled
def _fit(s: _Clusters, rows: Array) -> None:
    """Newton's method in log parameters, as in EM. Leaves their mode and its curvatures in `fitted`."""
    mode, curvatures, steps = s.fitted[0], s.fitted[1], s.fitted[2]
    _copy(s.pooled, mode)
    for _ in range(_FIT_STEPS):
        total, rate, coupling = _sum(mode), s.rate, 0.0
        for word in range(len(mode)):
            steps[word] = curvatures[word] = s.shape
        for row in rows:
            rate += _expected_tables(total, s.lengths[row]) / total
            coupling += _curvature(total, s.lengths[row]) / total**2
            for entry in range(s.starts[row], s.starts[row + 1]):
                word = s.words[entry]
                steps[word] += _expected_tables(mode[word], s.counts[entry])
                curvatures[word] += _curvature(mode[word], s.counts[entry])
        pull, damping, largest = 0.0, 1.0, 0.0
        for word in range(len(mode)):
            tables = steps[word]
            steps[word] = math.log(tables / (rate * mode[word])) * tables / curvatures[word]
            pull += mode[word] * min(max(steps[word], -1.0), 1.0)
            damping -= coupling * mode[word] ** 2 / curvatures[word]
        for word in range(len(mode)):
            shared = coupling * pull / max(damping, 0.05) * mode[word] / curvatures[word]
            step = min(max(steps[word] + min(max(shared, -1.0), 1.0), -4.0), 2.0)
            mode[word] = mode[word] * math.exp(step)
            largest = max(largest, step * step * curvatures[word])
        if largest < 0.2:  # in posterior variances
            return


@compiled
def _weight(s: _Clusters, rows: Array, alpha: Array, is_drawn: bool, rng: Generator) -> float:
    """log p(alpha, rows) - log q(alpha | rows), after drawing alpha from q if asked.

    q is a Gamma for each parameter, with the fitted mode and curvature in the log.
    """
    _fit(s, rows)
    mode, shapes, width = s.fitted[0], s.fitted[1], len(alpha)
    value = 0.0
    for word in range(width):
        shape, rate = shapes[word], shapes[word] / mode[word]
        if is_drawn:
            alpha[word] = max(_gamma(shape, rng) / rate, _TINY)
        value -= shape * math.log(rate * alpha[word]) - rate * alpha[word] - math.lgamma(shape)
    total = _sum(alpha)
    for row in rows:
        value += _log_likelihood(s, np.int64(row), alpha, total)
    return value + _log_prior(s, alpha)


@kernel.merge_gain.register(_Clusters)
def _merge_gain(
    s: _Clusters, rows: Array, cut: int, first: int, second: int, draft: int, rng: Generator
) -> float:
    is_split = first == second
    gain = _weight(s, rows, s.sampled[first] if is_split else s.proposed[_MERGED], not is_split, rng)
    gain -= _weight(s, rows[:cut], s.proposed[0] if is_split else s.sampled[first], is_split, rng)
    return gain - _weight(s, rows[cut:], s.proposed[1] if is_split else s.sampled[second], is_split, rng)


@kernel.settle.register(_Clusters)
def _settle(s: _Clusters, rows: Array, slot: int, rng: Generator) -> None:
    _weight(s, rows, s.sampled[slot], True, rng)
    s.totals[slot] = _sum(s.sampled[slot])


@kernel.adopt.register(_Clusters)
def _adopt(s: _Clusters, first: int, second: int) -> None:
    for part, slot in enumerate((first, second)):
        _copy(s.proposed[_MERGED if first == second else part], s.sampled[slot])
        s.totals[slot] = _sum(s.sampled[slot])


@inlined
def _drafted(s: _Clusters, side: int, word: int) -> float:
    """A running estimate of a side's parameter; word -1 gives their total."""
    return (s.draft_prior * s.pooled[word] + s.draft_tables[side, word]) / (
        s.draft_prior + s.draft_rates[side]
    )


@kernel.draft_add.register(_Clusters)
def _draft_add(s: _Clusters, row: int, slot: int) -> None:
    side, total = slot & 1, _drafted(s, slot & 1, -1)
    for entry in range(s.starts[row], s.starts[row + 1]):
        tables = _expected_tables(_drafted(s, side, s.words[entry]), s.counts[entry])
        s.draft_tables[side, s.words[entry]] += tables
        s.draft_tables[side, -1] += tables
    s.draft_rates[side] += _expected_tables(total, s.lengths[row]) / total


@kernel.draft_odds.register(_Clusters)
def _draft_odds(s: _Clusters, row: int, draft: int, scratch: Array) -> float:
    odds = 0.0
    for side in range(2):
        for word in s.words[s.starts[row] : s.starts[row + 1]]:
            s.fitted[0, word] = _drafted(s, side, word)
        odds += (1 - 2 * side) * _log_likelihood(s, row, s.fitted[0], _drafted(s, side, -1))
    return odds


@kernel.draft_clear.register(_Clusters)
def _draft_clear(s: _Clusters, rows: Array, draft: int) -> None:
    for side in range(2):
        s.draft_rates[side] = 0.0
        for word in range(s.draft_tables.shape[1]):
            s.draft_tables[side, word] = 0.0
