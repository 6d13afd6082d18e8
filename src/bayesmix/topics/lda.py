"""Latent Dirichlet allocation by collapsed Gibbs sampling (Griffiths & Steyvers 2004)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from bayesmix.inference.chain import TRACED, Batch, Position
from bayesmix.support import lanes
from bayesmix.support.arrays import Array, pad
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.jit import entry_point
from bayesmix.support.lanes import WIDTH


class _Counts(NamedTuple):
    starts: Array
    words: Array
    alphas: Array  # zero for the topics that are padding
    concentration: float
    document_terms: Array  # [n]: lgamma(alpha + n) - lgamma(alpha)
    topics: Array
    by_word: Array  # words x topics
    totals: Array
    mix: Array  # of the current document, plus alpha
    sums: Array


@entry_point
def _sweep(c: _Counts, rng: Generator) -> float:
    """Returns the documents' part of the log joint. Nothing is written for a token that stays put."""
    k, prior_total, log_joint = len(c.totals), c.concentration * len(c.by_word), 0.0
    for document in range(len(c.starts) - 1):
        start, end = np.uint64(c.starts[document]), np.uint64(c.starts[document + 1])
        for topic in range(k):
            c.mix[topic] = 0.0
        for token in range(start, end):
            c.mix[np.uint32(c.topics[token])] += 1.0
        for token in range(start, end):
            word, old, running = np.int64(c.words[token]), np.int64(c.topics[token]), 0.0
            lanes.prefetch(c.by_word, c.words[min(token + np.uint64(4), end - np.uint64(1))] * k)
            for low in range(0, k, WIDTH):
                own = lanes.unit(old - low)
                in_document = lanes.load(c.mix, low) - own + lanes.load(c.alphas, low)
                of_word = lanes.load(c.by_word, word * k + low) - own + c.concentration
                sums = running + lanes.running_sum(
                    in_document * of_word / (lanes.load(c.totals, low) - own + prior_total)
                )
                lanes.store(c.sums, low, sums)
                running = lanes.last(sums)
            threshold, new = rng.random() * running, 0
            for low in range(0, k, WIDTH):
                new += lanes.count_at_most(lanes.load(c.sums, low), threshold)
            if new != old:
                c.topics[token] = new
                for topic, sign in (
                    (int(old), -1),
                    (new, 1),
                ):  # whole lanes, which the next load can take at once
                    low = topic & -WIDTH
                    change = sign * lanes.unit(topic - low)
                    lanes.store(c.mix, low, lanes.load(c.mix, low) + change)
                    lanes.store(c.totals, low, lanes.load(c.totals, low) + change)
                    c.by_word[np.uint64(word), np.uint64(topic)] += sign
        for topic in range(k):
            log_joint += c.document_terms[np.uint64(c.mix[topic])]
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
        self.words, self.concentration = tokens_of(counts), concentration
        alphas = pad(np.full(k, alpha), lanes.padded(k))
        self.fixed = (
            np.append(0, np.cumsum(lengths)),
            self.words,
            alphas,
            concentration,
            _terms(alpha, lengths.max()),
        )
        self.word_terms = _terms(concentration, counts.sum(axis=0).max())
        self.constant = -float(np.sum(special.gammaln(k * alpha + lengths) - math.lgamma(k * alpha)))

    def start(self, labels: Array, alpha: float, rng: Generator) -> Position:
        return Position(
            labels.astype(np.int32), alpha, np.zeros((0, 0)), np.zeros(0), dict(rng.bit_generator.state)
        )

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        slots, topics, rng = lanes.padded(self.k), position.labels.copy(), position.generator()
        by_word = np.bincount(self.words.astype(np.int64) * slots + topics, minlength=self.width * slots)
        by_word = by_word.reshape(-1, slots).astype(np.int32)
        counts = _Counts(
            *self.fixed, topics, by_word, by_word.sum(axis=0, dtype=float), np.zeros(slots), np.zeros(slots)
        )
        trace = np.full((len(kept), len(TRACED)), math.nan)
        partitions = []
        prior_total = self.concentration * self.width
        for draw in range(-warmup, len(kept)):
            log_joint = _sweep(counts, rng) + self.constant
            if draw >= 0:
                totals = counts.totals[counts.totals > 0]
                log_joint += self.word_terms[by_word].sum() - np.sum(
                    special.gammaln(prior_total + totals) - math.lgamma(prior_total)
                )
                trace[draw, :3] = len(totals), log_joint, special.entr(totals / len(topics)).sum()
                partitions += [topics.copy()] if kept[draw] else []
        work = (warmup + len(kept)) * (1e4 + len(topics) * (4 + slots / 4))
        stored = np.array(partitions, np.int32).reshape(-1, len(topics))
        return Batch(self.start(topics, position.alpha, rng), trace, stored, work)


def _terms(prior: float, most: int) -> Array:
    return special.gammaln(prior + np.arange(most + 1)) - math.lgamma(prior)
