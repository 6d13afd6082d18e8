"""Multinomial components with a Dirichlet prior."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families import kernel
from bayesmix.families.base import (
    WordCounts,
    component_table,
    feature_bucket,
    floored_log,
    unit_rows,
    with_entries,
)
from bayesmix.priors import hyperprior
from bayesmix.support import checks, lanes
from bayesmix.support.arrays import Array, log_of_normal, namespace, pad, special
from bayesmix.support.jit import compiled, entry_point, inlined
from bayesmix.support.lanes import WIDTH

_MOST_DENSITY = 0.3
_TABLE_LIMIT = 1 << 16  # log-gamma is tabulated below this count, and computed above it


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Multinomial(WordCounts):
    """Each cluster has its own word probabilities, drawn from a Dirichlet.

    concentration: the Dirichlet parameter of each word: a number, a vector, or a NumPyro distribution
        to learn one number under. Unset, it is 50 / features, kept between 0.05 and 1.
    power: raises each row's likelihood given its cluster to this power.
    """

    concentration: Any = None
    power: float = 1.0

    def __post_init__(self) -> None:
        self._set(power=checks.positive("power", self.power))
        if self.concentration is not None:
            self._set(concentration=hyperprior.fixed_or_learned("concentration", self.concentration, 1))

    @property
    def likelihood_power(self) -> float:
        return self.power

    def hyperparameter(self) -> Any:
        return self.concentration

    def _by_word(self, width: int) -> Array:
        return checks.per_feature("concentration", hyperprior.quantile(self.concentration), width)

    def resolve(self, data: Dataset) -> Self:
        if self.concentration is None:
            return self.replace(concentration=round(min(1.0, max(0.05, 50 / data.width)), 4))
        if np.ndim(self.concentration) and np.ptp(self._by_word(data.width)) == 0:
            return self.replace(concentration=self.concentration[0])
        return self

    def n_parameters(self, width: int) -> int:
        return width - 1

    def geometry(self, data: Dataset) -> Any:
        counts = data.counts
        rarity = np.log1p(len(data) / np.maximum(np.bincount(counts.indices, minlength=data.width), 1))
        return unit_rows(with_entries(counts, np.sqrt(counts.data) * rarity[counts.indices]))

    def scan_order(self, data: Dataset) -> Array:
        return np.argsort(data.lengths, kind="stable")  # rows of one length share `length_terms`

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        entries, repeated = data.counts.nnz / len(data), np.count_nonzero(data.counts.data > 1) / len(data)
        slowness = (
            20 if data.counts.sum(axis=0).max() >= _TABLE_LIMIT * 8 or np.ndim(self.concentration) else 1
        )
        return 0.8 + 0.2 * entries + slowness * repeated, 40 + 6 * slowness * entries, 8.0 * data.width

    def words(self, data: Dataset) -> Any:
        """Where most rows hold most words, sharing one says nothing."""
        return (
            data.counts
            if data.counts.nnz <= _MOST_DENSITY * len(data) * data.width or len(data) < 10
            else None
        )

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        counts, width, by_word = data.counts, data.width, self._by_word(data.width)
        largest = int(counts.sum(axis=0).max())
        count_type = np.int32 if largest < 2**30 else np.int64
        row_of = np.repeat(np.arange(len(data), dtype=np.int64), np.diff(counts.indptr))
        singles_first = np.argsort(2 * row_of + (counts.data > 1), kind="stable")
        singles = np.bincount(row_of[counts.data == 1], minlength=len(data))
        bounds = np.stack(
            [counts.indptr[:-1], counts.indptr[:-1] + singles, counts.indptr[1:], data.lengths], 1
        )
        rows = _Bags(bounds.astype(np.int64), counts.indices[singles_first], counts.data[singles_first])
        table_size = 0 if np.ndim(self.concentration) else min(2 * largest + 2, _TABLE_LIMIT)
        fixed = (rows, self.power, hyperprior.terms(self.concentration), counts.sum(axis=0))
        return lambda capacity: _Clusters(
            *fixed,
            concentration=by_word.copy(),
            prior_total=np.zeros(1),
            sampled=np.full((1, 1), by_word[0]),
            word_table=np.zeros(table_size),
            total_table=np.zeros(min(2 * int(data.lengths.sum()) + 2, _TABLE_LIMIT)),
            counts=np.zeros((width, capacity), count_type),
            gains=np.zeros((width, capacity), np.float32),
            totals=np.zeros(capacity, np.int64),
            length_terms=np.zeros(capacity),
            cached=np.array([-1, 0]),
            draft=np.zeros((width + 1, 2), np.int64),
            group=_Bags(np.zeros((1, 4), np.int64), np.zeros(width, np.int32), np.zeros(width, np.int64)),
            tally=np.zeros(max(width, table_size), np.int64),
        )

    def algebra(self, width: int, survey: Array) -> "_Algebra":
        size = feature_bucket(width)
        concentration = pad(self._by_word(width), size, constant_values=1.0)
        return _Algebra(concentration[:, None], pad(np.ones(width), size)[:, None])

    def draw_hyperparameter(self, stats: Array, width: int, value: float, rng: Generator) -> float:
        counts, prior = (
            np.rint(stats[:width] / self.power).astype(np.int64),
            hyperprior.terms(self.concentration),
        )
        scratch = np.zeros(min(counts.max() + 1, _TABLE_LIMIT), np.int64)
        return _draw_concentration_of_table(
            counts, counts.sum(axis=0), scratch, self.power, prior, value, rng
        )

    def encode(self, data: Dataset, survey: Array) -> Any:
        counts = data.counts
        arrays = (counts.data.astype(float), counts.indices, counts.indptr)
        return sparse.csr_array(arrays, (len(data), feature_bucket(data.width)))

    def components(self, parameters: Array, width: int) -> Array:
        probabilities = np.exp(parameters[:width].T)
        return np.where(probabilities > 1e-280, probabilities, 0.0)

    def parameters(self, components: Any, k: int, width: int, floor: float) -> Array:
        table = component_table(components, k, width, 1.0)
        if not np.allclose(table.sum(axis=0), 1, atol=1e-4):
            raise checks.InputError("init's word probabilities must add up to 1 in each component")
        return pad(floored_log(table / table.sum(axis=0), floor), feature_bucket(width))

    def draw_rows(self, components: Array, labels: Array, lengths: Array, rng: Generator) -> Any:
        shape = (len(labels), components.shape[1])
        if lengths.mean() > shape[1]:
            return sparse.csr_array(
                rng.multinomial(lengths, components[labels] / components.sum(1)[labels, None])
            )
        order = np.argsort(labels, kind="stable")
        tokens = np.bincount(labels, lengths, len(components)).astype(np.int64)
        cumulative = np.cumsum(components, axis=1)
        words = [
            np.searchsorted(c, c[-1] * rng.random(m), "right")
            for c, m in zip(cumulative, tokens, strict=True)
        ]
        places = (np.repeat(order, lengths[order]), np.concatenate(words))
        return sparse.csr_array((np.ones(tokens.sum(), np.int64), places), shape)

    def sites(self, k: int, width: int) -> Any:
        import jax.numpy as jnp
        import numpyro

        concentration = hyperprior.site("concentration", self.concentration) * jnp.ones(width)
        with numpyro.plate("component", k):
            return numpyro.sample("components", numpyro.distributions.Dirichlet(concentration))

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        from numpyro import distributions

        return distributions.Multinomial(lengths, sampled[labels], total_count_max=int(np.max(lengths)))

    @classmethod
    def from_program(cls, program: Any) -> WordCounts | None:
        site = program.observes("Multinomial") and program.claim("components", "Dirichlet", program.table)
        if not site:
            return None
        concentration = site.read("concentration")[0]
        if np.ptp(concentration) == 0:
            concentration = program.number_or_prior("concentration", concentration[0])
        return cls(concentration, program.power)


class _Algebra(NamedTuple):
    """Parameters are log word probabilities, F x K."""

    concentration: Array  # F x 1
    is_real: Array  # F x 1: zero for padding

    @property
    def n_features(self) -> int:
        return len(self.is_real)

    def features(self, encoded: Array) -> Array:
        return encoded

    def coefficients(self, parameters: Array) -> tuple[Array, Array]:
        return parameters, 0.0

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Array:
        xp = namespace(stats)
        pseudo_counts = xp.full_like(self.concentration, 1e-300) if maximum_likelihood else self.concentration
        return log_of_normal(stats + pseudo_counts) - xp.log(
            stats.sum(0) + xp.sum(pseudo_counts * self.is_real)
        )

    def log_prior(self, parameters: Array) -> Array:
        return (self.concentration * self.is_real)[:, 0] @ parameters - self._log_beta(self.concentration)

    def draw(self, stats: Array, sizes: Array, random: Any) -> Array:
        logs = namespace(stats).where(self.is_real > 0, random.log_gamma(stats + self.concentration), -1e300)
        return (logs - special(stats).logsumexp(logs, axis=0)) * self.is_real

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        return self._log_beta(stats + self.concentration) - self._log_beta(self.concentration)

    def _log_beta(self, concentration: Array) -> Array:
        gammaln = special(concentration).gammaln  # padding holds ones, whose log-gamma is zero
        return gammaln(concentration).sum(0) - gammaln((concentration * self.is_real).sum(0))


class _Bags(NamedTuple):
    bounds: Array  # bags x (first entry, first entry with a count above 1, end, total count)
    words: Array
    counts: Array


class _Clusters(NamedTuple):
    rows: _Bags
    power: float
    concentration_prior: Array
    word_totals: Array
    concentration: Array
    prior_total: Array
    sampled: Array
    word_table: Array  # [n]: lgamma(concentration + power * n); empty for a vector concentration
    total_table: Array  # the same for the concentrations' total
    counts: Array  # words x slots
    gains: Array  # words x slots: what one more of the word adds to the log evidence
    totals: Array
    length_terms: Array  # the score's denominator in each slot, for rows of one length
    cached: Array  # that length, and the slots for which it is filled in
    draft: Array  # (words + 1) x 2, with the totals last
    group: _Bags
    tally: Array


@inlined
def _word_term(s: _Clusters, word: int, held: int, more: int) -> float:
    if held + more < len(s.word_table):
        return s.word_table[np.uint64(held + more)] - s.word_table[np.uint64(held)]
    return _log_gamma_step(s.concentration[word] + s.power * held, s.power * more)


@inlined
def _total_term(s: _Clusters, held: int, more: int) -> float:
    if held + more < len(s.total_table):
        return s.total_table[np.uint64(held + more)] - s.total_table[np.uint64(held)]
    return _log_gamma_step(s.prior_total[0] + s.power * held, s.power * more)


@compiled
def _log_gamma_step(start: float, step: float) -> float:
    if step == 1.0:
        return math.log(start)
    return math.lgamma(start + step) - math.lgamma(start)


@inlined
def _predictive(s: _Clusters, bags: _Bags, bag: int, slot: int, is_inside: int) -> float:
    length = bags.bounds[bag, 3]
    value = -_total_term(s, s.totals[slot] - is_inside * length, length)
    for entry in range(np.uint64(bags.bounds[bag, 0]), np.uint64(bags.bounds[bag, 2])):
        word, count = np.uint32(bags.words[entry]), bags.counts[entry]
        value += _word_term(s, word, s.counts[word, np.uint64(slot)] - is_inside * count, count)
    return value


@inlined
def _score_bag(s: _Clusters, bags: _Bags, bag: int, own: int, high: int, out: Array) -> None:
    start, middle = np.uint64(bags.bounds[bag, 0]), np.uint64(bags.bounds[bag, 1])
    length, capacity = bags.bounds[bag, 3], s.counts.shape[1]
    if s.cached[0] != length or s.cached[1] < high:
        s.cached[0], s.cached[1] = length, high
        for slot in range(high):
            s.length_terms[slot] = -_total_term(s, s.totals[slot], length)
    wide = high & -(4 * WIDTH)
    for low in range(0, wide, 4 * WIDTH):  # four sums at once hide the latency of each
        a, b = lanes.load(s.length_terms, low), lanes.load(s.length_terms, low + WIDTH)
        c, d = lanes.load(s.length_terms, low + 2 * WIDTH), lanes.load(s.length_terms, low + 3 * WIDTH)
        for entry in range(start, middle):
            at = bags.words[entry] * capacity + low
            a, b = a + lanes.load(s.gains, at), b + lanes.load(s.gains, at + WIDTH)
            c, d = c + lanes.load(s.gains, at + 2 * WIDTH), d + lanes.load(s.gains, at + 3 * WIDTH)
        lanes.store(out, low, a)
        lanes.store(out, low + WIDTH, b)
        lanes.store(out, low + 2 * WIDTH, c)
        lanes.store(out, low + 3 * WIDTH, d)
    for low in range(wide, high, WIDTH):
        a = lanes.load(s.length_terms, low)
        for entry in range(start, middle):
            a += lanes.load(s.gains, bags.words[entry] * capacity + low)
        lanes.store(out, low, a)
    for entry in range(middle, np.uint64(bags.bounds[bag, 2])):
        word, count = np.uint32(bags.words[entry]), bags.counts[entry]
        absent = _word_term(s, word, 0, count)
        for low in range(0, high, WIDTH):
            if lanes.count_at_most(lanes.load(s.counts, word * capacity + low), 0.0) == WIDTH:
                lanes.store(out, low, lanes.load(out, low) + absent)
            else:
                for slot in range(np.uint64(low), np.uint64(low + WIDTH)):
                    out[slot] += _word_term(s, word, s.counts[word, slot], count)
    if own >= 0:
        out[own] = _predictive(s, bags, bag, own, 1)


@compiled
def _gather(s: _Clusters, rows: Array) -> None:
    """Pool the rows' words into the one bag of `group`."""
    words, counts, size, length = s.group.words, s.group.counts, 0, 0
    for row in rows:
        length += s.rows.bounds[row, 3]
        for entry in range(s.rows.bounds[row, 0], s.rows.bounds[row, 2]):
            word = s.rows.words[entry]
            if s.tally[word] == 0:
                words[size] = word
                size += 1
            s.tally[word] += s.rows.counts[entry]
    singles = 0
    for entry in range(size):
        word = words[entry]
        counts[entry], s.tally[word] = s.tally[word], 0
        if counts[entry] == 1:
            words[entry], counts[entry] = words[singles], counts[singles]
            words[singles], counts[singles] = word, 1
            singles += 1
    s.group.bounds[0, 1], s.group.bounds[0, 2], s.group.bounds[0, 3] = singles, size, length


@kernel.score.register(_Clusters)
def _score(s: _Clusters, row: int, own: int, low: int, high: int, out: Array) -> None:
    _score_bag(s, s.rows, row, own, high, out)


@kernel.anticipate.register(_Clusters)
def _anticipate(s: _Clusters, row: int, high: int) -> None:
    for entry in range(np.uint64(s.rows.bounds[row, 0]), np.uint64(s.rows.bounds[row, 1])):
        lanes.prefetch(s.gains, s.rows.words[entry] * s.counts.shape[1])


@kernel.score_group.register(_Clusters)
def _score_group(s: _Clusters, rows: Array, own: int, high: int, out: Array) -> None:
    _gather(s, rows)
    _score_bag(s, s.group, 0, own, high, out)


@kernel.density.register(_Clusters)
def _density(s: _Clusters, row: int, own: int, high: int, out: Array) -> None:
    if s.power == 1.0:
        _score_bag(s, s.rows, row, own, high, out)
        return
    length = s.rows.bounds[row, 3]
    for slot in range(high):
        out[slot] = -_log_gamma_step(
            s.prior_total[0] + s.power * (s.totals[slot] - (slot == own) * length), length
        )
    for entry in range(s.rows.bounds[row, 0], s.rows.bounds[row, 2]):
        word, count = s.rows.words[entry], s.rows.counts[entry]
        absent = _log_gamma_step(s.concentration[word], count)
        for slot in range(high):
            held = s.counts[word, slot] - (slot == own) * count
            out[slot] += _log_gamma_step(s.concentration[word] + s.power * held, count) if held else absent


@kernel.move.register(_Clusters)
def _move(s: _Clusters, row: int, slot: int, sign: int) -> None:
    column = np.uint64(slot)
    for entry in range(np.uint64(s.rows.bounds[row, 0]), np.uint64(s.rows.bounds[row, 2])):
        word = np.uint32(s.rows.words[entry])
        s.counts[word, column] += sign * s.rows.counts[entry]
        s.gains[word, column] = _word_term(s, word, s.counts[word, column], 1)
    s.totals[column] += sign * s.rows.bounds[row, 3]
    if s.cached[0] >= 0:
        s.length_terms[column] = -_total_term(s, s.totals[column], s.cached[0])


@compiled
def _tabulate(s: _Clusters) -> None:
    s.prior_total[0], s.cached[0] = 0.0, -1
    for word in range(len(s.concentration)):
        if len(s.concentration_prior):
            s.concentration[word] = s.sampled[0, 0]
        s.prior_total[0] += s.concentration[word]
    for held in range(len(s.word_table)):
        s.word_table[held] = math.lgamma(s.concentration[0] + s.power * held)
    for held in range(len(s.total_table)):
        s.total_table[held] = math.lgamma(s.prior_total[0] + s.power * held)
    for word in range(len(s.concentration)):
        absent = _word_term(s, word, 0, 1)
        for slot in range(s.counts.shape[1]):
            s.gains[word, slot] = (
                _word_term(s, word, s.counts[word, slot], 1) if s.counts[word, slot] else absent
            )


@kernel.rebuild.register(_Clusters)
def _rebuild(s: _Clusters, labels: Array, capacity: int) -> None:
    for slot in range(capacity):
        s.totals[slot] = 0
    for word in range(len(s.concentration)):
        for slot in range(capacity):
            s.counts[word, slot] = 0
    for row in range(len(labels)):
        s.totals[labels[row]] += s.rows.bounds[row, 3]
        for entry in range(s.rows.bounds[row, 0], s.rows.bounds[row, 2]):
            s.counts[s.rows.words[entry], labels[row]] += s.rows.counts[entry]
    _tabulate(s)


class _WordEvidence(NamedTuple):
    """The marginal likelihood of a words x clusters table of counts, as a function of the concentration."""

    counts: Array
    totals: Array
    histogram: Array  # of the counts below its length
    has_larger: bool
    power: float


@hyperprior.log_likelihood.register(_WordEvidence)
def _word_evidence(table: _WordEvidence, concentration: float) -> float:
    value = 0.0
    for held in range(1, len(table.histogram)):
        if table.histogram[held]:
            value += table.histogram[held] * _log_gamma_step(concentration, table.power * held)
    for slot in range(len(table.totals)):
        if table.totals[slot]:
            value -= _log_gamma_step(concentration * len(table.counts), table.power * table.totals[slot])
    for word in range(len(table.counts) if table.has_larger else 0):
        for slot in range(len(table.totals)):
            if table.counts[word, slot] >= len(table.histogram):
                value += _log_gamma_step(concentration, table.power * table.counts[word, slot])
    return value


@compiled
def _draw_concentration(
    counts: Array, totals: Array, scratch: Array, power: float, prior: Array, value: float, rng: Generator
) -> float:
    """Slice-sample the concentration. `scratch` is zeros, and is left so."""
    has_larger = False
    for word in range(len(counts)):
        for slot in range(len(totals)):
            if counts[word, slot] >= len(scratch):
                has_larger = True
            elif counts[word, slot]:
                scratch[counts[word, slot]] += 1
    value = hyperprior.slice_step(
        _WordEvidence(counts, totals, scratch, has_larger, power), prior, value, rng
    )
    for held in range(len(scratch)):
        scratch[held] = 0
    return value


_draw_concentration_of_table = entry_point(_draw_concentration.py_func)


@kernel.refresh.register(_Clusters)
def _refresh(s: _Clusters, labels: Array, sizes: Array, rng: Generator) -> None:
    if len(s.concentration_prior):
        prior, value = s.concentration_prior, s.sampled[0, 0]
        s.sampled[0, 0] = _draw_concentration(s.counts, s.totals, s.tally, s.power, prior, value, rng)
        _tabulate(s)


@kernel.learned.register(_Clusters)
def _learned(s: _Clusters) -> float:
    return s.sampled[0, 0]


@kernel.total_evidence.register(_Clusters)
def _total_evidence(s: _Clusters, labels: Array, sizes: Array, top: int) -> float:
    value, capacity = 0.0, s.counts.shape[1]
    for slot in range(top):
        value -= _total_term(s, 0, s.totals[slot])
    for word in range(np.uint64(len(s.concentration))):
        for low in range(0, top, WIDTH):
            if lanes.count_at_most(lanes.load(s.counts, np.int64(word) * capacity + low), 0.0) < WIDTH:
                part = 0.0
                for slot in range(np.uint64(low), np.uint64(low + WIDTH)):
                    part += _word_term(s, word, 0, s.counts[word, slot])
                value += part
    return value


@kernel.draft_add.register(_Clusters)
def _draft_add(s: _Clusters, row: int, slot: int) -> None:
    side = np.uint64(slot & 1)
    for entry in range(np.uint64(s.rows.bounds[row, 0]), np.uint64(s.rows.bounds[row, 2])):
        s.draft[np.uint32(s.rows.words[entry]), side] += s.rows.counts[entry]
    s.draft[-1, side] += s.rows.bounds[row, 3]


@kernel.draft_odds.register(_Clusters)
def _draft_odds(s: _Clusters, row: int, draft: int, scratch: Array) -> float:
    length = s.rows.bounds[row, 3]
    odds = _total_term(s, s.draft[-1, 1], length) - _total_term(s, s.draft[-1, 0], length)
    for entry in range(np.uint64(s.rows.bounds[row, 0]), np.uint64(s.rows.bounds[row, 2])):
        word, count = np.uint32(s.rows.words[entry]), s.rows.counts[entry]
        odds += _word_term(s, word, s.draft[word, 0], count) - _word_term(s, word, s.draft[word, 1], count)
    return odds


@kernel.draft_clear.register(_Clusters)
def _draft_clear(s: _Clusters, rows: Array, draft: int) -> None:
    s.draft[-1, 0] = s.draft[-1, 1] = 0
    for row in rows:
        for entry in range(np.uint64(s.rows.bounds[row, 0]), np.uint64(s.rows.bounds[row, 2])):
            word = np.uint32(s.rows.words[entry])
            s.draft[word, 0] = s.draft[word, 1] = 0


@kernel.merge_gain.register(_Clusters)
def _merge_gain(
    s: _Clusters, rows: Array, cut: int, first: int, second: int, draft: int, rng: Generator
) -> float:
    _gather(s, rows[:cut])
    length = s.group.bounds[0, 3]
    gain = _predictive(s, s.group, 0, second, np.int64(first == second)) + _total_term(s, 0, length)
    for entry in range(s.group.bounds[0, 2]):
        gain -= _word_term(s, s.group.words[entry], 0, s.group.counts[entry])
    return gain
