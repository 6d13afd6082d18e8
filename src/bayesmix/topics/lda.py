"""Latent Dirichlet allocation by collapsed Gibbs sampling (Griffiths & Steyvers 2004)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.inference.chains.chain import Batch, Position
from bayesmix.support.arrays import Array, pad
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.compiler.lanes import WIDTH

LEAST_PRIOR, MOST_PRIOR = 1e-12, 1e12  # beyond them weights leave the range of single precision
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
    factors: Array  # each topic's weight but for the word's part
    fewer: Array  # the same with a token fewer
    sums: Array  # of the weights down each lane; then across the lanes


@entry_point
def _sweep(c: _Counts, groups: tuple[int, ...], bits: Array) -> float:
    """Takes 32 random bits a token, and returns the documents' part of the log joint.

    A token's own topic is tried first, and nothing is written if it stays. Another is found by its
    lane, then by its place within that, so that only one running sum is needed. Weights have
    single precision; counts and the log joint are exact.
    """
    starts, words, k, alpha, beta, document_terms, topics, by_word, totals, mix, factors, fewer, sums = c
    slots, all_betas, log_joint = (
        WIDTH * len(groups) if len(groups) else len(totals),
        beta * len(by_word),
        0.0,
    )
    one, single_beta = np.float32(1), np.float32(beta)
    for document in range(len(starts) - 1):
        start, end = np.uint64(starts[document]), np.uint64(starts[document + 1])
        for token in range(start, end):
            mix[np.uint32(topics[token])] += 1.0
        for topic in range(k):
            factors[topic] = (mix[topic] + alpha) / (totals[topic] + all_betas)
            fewer[topic] = (mix[topic] - 1 + alpha) / (totals[topic] - 1 + all_betas)
        for token in range(start, end):
            word, old = np.uint32(words[token]), np.uint32(topics[token])
            for low in range(0, slots, 2 * WIDTH):
                lanes.prefetch(by_word, words[token + np.uint64(_AHEAD)] * slots + low)
            staying = (np.float32(by_word[word, old] - 1) + single_beta) * fewer[old]
            by_lane = lanes.load_singles(sums, 0)  # only to give it its type
            for low in range(0, slots, WIDTH):
                of_word = lanes.load_singles(by_word, np.int64(word) * slots + low) + single_beta
                weights = lanes.without(of_word, np.float32(old) - np.float32(low))
                weights *= lanes.load_singles(factors, low)
                by_lane = by_lane + weights if low else weights
                lanes.store(sums, low, by_lane)
            across, uniform = lanes.running_sum(by_lane), np.float32(bits[token]) * np.float32(2.0**-32)
            threshold = uniform * lanes.last(across) - (one - uniform) * staying
            lanes.store(sums, slots + WIDTH, across)
            found = lane = min(lanes.count_at_most(across, threshold), WIDTH - 1)
            rest = threshold - sums[np.uint64(slots + WIDTH - 1 + lane)]
            for low in range(0, slots - WIDTH, WIDTH):
                found += WIDTH * (sums[np.uint64(low + lane)] <= rest)
            if threshold >= 0 and found < k:  # rounding alone can reach the padding
                topics[token] = new = np.uint32(found)
                factors[old] = fewer[old]
                mix[old], totals[old] = mix[old] - 1, totals[old] - 1
                fewer[new] = factors[new]
                mix[new], totals[new] = mix[new] + 1, totals[new] + 1
                factors[new] = np.float32(mix[new] + alpha) / np.float32(totals[new] + all_betas)
                by_word[word, old] -= 1
                by_word[word, new] += 1
                fewer[old] = (mix[old] - 1 + alpha) / (totals[old] - 1 + all_betas)
        for topic in range(k):
            log_joint += document_terms[np.uint64(mix[topic])]
            mix[topic] = 0.0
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

    def start(self, labels: Array, rng: Generator) -> Position:
        return Position.of(labels, {}, [], np.zeros(0), rng)

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        slots, topics, rng = lanes.padded(self.k), position.labels.copy(), position.generator()
        left_at, by_word, totals = self.live.pop(chain, (None, None, None))
        if left_at != position.rng:
            by_word = np.bincount(self.words.astype(np.int64) * slots + topics, minlength=self.width * slots)
            by_word = lanes.copy(by_word.reshape(-1, slots), np.int32)
            totals = lanes.copy(by_word.sum(axis=0))
        scratch = (lanes.zeros(slots), *(lanes.zeros(slots + 2 * WIDTH, np.float32) for _ in range(3)))
        counts = _Counts(*self.fixed, topics, by_word, totals, *scratch)
        trace = {name: np.zeros(len(kept)) for name in ("lp", "entropy")}
        partitions = []
        prior_total = self.concentration * self.width
        for draw in range(-warmup, len(kept)):
            bits = rng.bit_generator.random_raw(len(topics) // 2 + 1).view(np.uint32)
            log_joint = _sweep(counts, lanes.unrolled(slots), bits) + self.constant
            if draw >= 0:
                sizes = totals[totals > 0]
                log_joint += self.word_terms[by_word].sum() - np.sum(
                    special.gammaln(prior_total + sizes) - math.lgamma(prior_total)
                )
                trace["lp"][draw], trace["entropy"][draw] = log_joint, special.entr(sizes / len(topics)).sum()
                partitions += [topics.copy()] if kept[draw] else []
        work = (warmup + len(kept)) * (1e4 + len(topics) * (12 + slots / 5))
        stored = np.array(partitions, np.int32).reshape(-1, len(topics))
        reached = self.start(topics, rng)
        self.live[chain] = reached.rng, by_word, totals
        return Batch(reached, trace, stored, work)


def _terms(prior: float, most: int) -> Array:
    return special.gammaln(prior + np.arange(most + 1)) - math.lgamma(prior)
