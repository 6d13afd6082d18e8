"""Latent Dirichlet allocation by collapsed Gibbs sampling (Griffiths & Steyvers 2004)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.inference.chains.chain import TRACED, Batch, Position
from bayesmix.support import lanes
from bayesmix.support.arrays import Array, pad
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.jit import entry_point, inlined
from bayesmix.support.lanes import WIDTH

_AHEAD = 6  # tokens by which a word's counts are fetched early


class _Counts(NamedTuple):
    starts: Array
    words: Array  # with _AHEAD more at the end
    k: int
    alpha: float
    concentration: float
    document_terms: Array  # [n]: lgamma(alpha + n) - lgamma(alpha)
    topics: Array
    by_word: Array  # words x topics
    totals: Array
    mix: Array  # the current document's counts
    factors: Array  # the weight but for the word's part: as it is, with a token fewer, and with one more
    sums: Array  # of the weights down each lane; then across the lanes


@inlined
def _factor(c: _Counts, topic: int, more: float) -> float:
    at = np.uint64(topic)
    return (c.mix[at] + (c.alpha + more)) / (c.totals[at] + (c.concentration * len(c.by_word) + more))


@inlined
def _other_topic(c: _Counts, slots: int, across: Any, old: int, old_weight: float, threshold: float) -> int:
    """Find the lane, then the topic within it, so that only one running sum is needed."""
    lanes.store(c.sums, slots + WIDTH, across)
    lane = min(lanes.count_at_most(across, threshold), WIDTH - 1)
    threshold, new = threshold - c.sums[np.uint64(slots + WIDTH - 1 + lane)], lane
    for low in range(0, slots - WIDTH, WIDTH):
        topic = low + lane
        is_past_old = (topic >= old) & (lane == old & (WIDTH - 1))
        new += WIDTH * (c.sums[np.uint64(topic)] - old_weight * is_past_old <= threshold)
    return new


@entry_point
def _sweep(c: _Counts, groups: tuple[int, ...], rng: Generator) -> float:
    """Returns the documents' part of the log joint.

    A token's own topic is tried first, and nothing is written if it stays.
    """
    slots, log_joint = WIDTH * len(groups) if len(groups) else len(c.totals), 0.0
    for document in range(len(c.starts) - 1):
        start, end = np.uint64(c.starts[document]), np.uint64(c.starts[document + 1])
        for token in range(start, end):
            c.mix[np.uint32(c.topics[token])] += 1.0
        for topic in range(c.k):
            for row, more in enumerate((0.0, -1.0, 1.0)):
                c.factors[row, topic] = _factor(c, topic, more)
        for token in range(start, end):
            uniform, word, old = rng.random(), np.uint32(c.words[token]), np.uint32(c.topics[token])
            coming = c.words[token + np.uint64(_AHEAD)] * slots
            for low in range(0, slots, 2 * WIDTH):
                lanes.prefetch(c.by_word, coming + low)
            by_lane = lanes.splat(0.0)
            for low in range(0, slots, WIDTH):
                of_word = lanes.load(c.by_word, np.int64(word) * slots + low) + c.concentration
                by_lane += of_word * lanes.load(c.factors, low)
                lanes.store(c.sums, low, by_lane)
            held = c.by_word[word, old] + c.concentration
            counted, staying = held * c.factors[0, old], (held - 1) * c.factors[1, old]
            across = lanes.running_sum(by_lane - counted * lanes.unit(old & (WIDTH - 1)))
            threshold = uniform * (lanes.last(across) + staying) - staying
            new = np.uint32(_other_topic(c, slots, across, old, counted, threshold))
            if threshold >= 0 and new < c.k:  # rounding alone can reach the padding
                c.topics[token] = new
                for moved, sign, ahead, behind in ((old, -1, 1, 2), (new, 1, 2, 1)):
                    # The next token waits for no division.
                    c.factors[behind, moved] = c.factors[0, moved]
                    c.factors[0, moved] = c.factors[ahead, moved]
                    c.mix[moved] += sign
                    c.totals[moved] += sign
                    c.by_word[word, moved] += sign
                    c.factors[ahead, moved] = _factor(c, moved, 1.0 * sign)
        for topic in range(c.k):
            log_joint += c.document_terms[np.uint64(c.mix[topic])]
            c.mix[topic] = 0.0
    return log_joint


def tokens_of(counts: Any) -> Array:
    """The word of each token, document by document."""
    fits_in_memory(
        200.0 * counts.data.sum(), f"a topic for each of {counts.data.sum():,} tokens", "use fit_plsa"
    )
    return np.repeat(counts.indices, counts.data)


class LDASampler:
    """A chain's labels are its tokens' topics."""

    def __init__(self, counts: Any, k: int, alpha: float, concentration: float) -> None:
        lengths, self.k, self.width = counts.sum(axis=1), k, counts.shape[1]
        fits_in_memory(64.0 * self.width * k, f"{k:,} topics", "use fewer topics or words")
        by_frequency = np.argsort(np.argsort(-counts.sum(axis=0), kind="stable"))  # for the cache's sake
        self.words, self.concentration = by_frequency.astype(np.int32)[tokens_of(counts)], concentration
        starts, words = np.append(0, np.cumsum(lengths)), pad(self.words, len(self.words) + _AHEAD)
        self.fixed = (starts, words, k, alpha, concentration, _terms(alpha, lengths.max()))
        self.live: dict[int, Any] = {}
        self.word_terms = _terms(concentration, counts.sum(axis=0).max())
        self.constant = -float(np.sum(special.gammaln(k * alpha + lengths) - math.lgamma(k * alpha)))

    def start(self, labels: Array, alpha: float, rng: Generator) -> Position:
        return Position.of(labels, alpha, np.zeros((0, 0)), np.zeros(0), rng)

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        slots, topics, rng = lanes.padded(self.k), position.labels.copy(), position.generator()
        left_at, by_word = self.live.pop(chain, (None, None))
        if left_at != position.rng:
            by_word = np.bincount(self.words.astype(np.int64) * slots + topics, minlength=self.width * slots)
            by_word = lanes.copy(by_word.reshape(-1, slots), np.int32)
        scratch = (np.zeros(slots), lanes.zeros((3, slots)), lanes.zeros(slots + 2 * WIDTH))
        counts = _Counts(*self.fixed, topics, by_word, by_word.sum(axis=0, dtype=float), *scratch)
        trace = np.full((len(kept), len(TRACED)), math.nan)
        partitions = []
        prior_total = self.concentration * self.width
        for draw in range(-warmup, len(kept)):
            log_joint = _sweep(counts, lanes.unrolled(slots), rng) + self.constant
            if draw >= 0:
                totals = counts.totals[counts.totals > 0]
                log_joint += self.word_terms[by_word].sum() - np.sum(
                    special.gammaln(prior_total + totals) - math.lgamma(prior_total)
                )
                trace[draw, :3] = len(totals), log_joint, special.entr(totals / len(topics)).sum()
                partitions += [topics.copy()] if kept[draw] else []
        work = (warmup + len(kept)) * (1e4 + len(topics) * (12 + slots / 5))
        stored = np.array(partitions, np.int32).reshape(-1, len(topics))
        reached = self.start(topics, position.alpha, rng)
        self.live[chain] = reached.rng, by_word
        return Batch(reached, trace, stored, work)


def _terms(prior: float, most: int) -> Array:
    return special.gammaln(prior + np.arange(most + 1)) - math.lgamma(prior)
