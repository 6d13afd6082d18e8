"""pLSA by EM (Hofmann 1999). One pass over the non-zeros does the E-step and gathers the M-step's sums."""

import concurrent.futures
import dataclasses
import itertools
from typing import Any

import numpy as np

from bayesmix.support.arrays import Array, pad
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.threads import stretches

_AHEAD = 8  # entries by which a word's rows are fetched early


@entry_point
def _pass(
    starts: Array,
    words: Array,
    weights: Array,
    mixes: Array,
    topics: Array,
    next_mixes: Array,
    sums: Array,
    chances: Array,
    groups: tuple[int, ...],
) -> float:
    """Write documents' expected topic counts; add the words' to `sums`, unless it is empty."""
    k, log_likelihood = WIDTH * len(groups) if len(groups) else mixes.shape[1], 0.0
    for document in range(len(mixes)):
        start, end, row = starts[document], starts[document + 1], document * k
        for entry in range(start, end):
            products, at = lanes.splat(0.0), words[np.uint64(entry)] * k
            coming = words[np.uint64(min(entry + _AHEAD, len(words) - 1))] * k
            for low in range(0, k, WIDTH):
                lanes.prefetch(topics, coming + low)
                if len(sums):
                    lanes.prefetch(sums, coming + low)
                products += lanes.load(mixes, row + low) * lanes.load(topics, at + low)
            chances[np.uint64(entry - start)] = lanes.total(products)
        for entry in range(start, end, WIDTH):
            chance = lanes.maximum(lanes.load(chances, entry - start), 1e-280)
            weight = lanes.load(weights, entry) * lanes.first(end - entry)
            log_likelihood += lanes.total(weight * lanes.log(chance))
            lanes.store(chances, entry - start, weight / chance)
        for low in range(0, k, WIDTH):
            lanes.store(next_mixes, row + low, lanes.splat(0.0))
        for entry in range(start, end):
            at, ratio = words[np.uint64(entry)] * k, chances[np.uint64(entry - start)]
            for low in range(0, k, WIDTH):
                share = ratio * lanes.load(mixes, row + low) * lanes.load(topics, at + low)
                lanes.store(next_mixes, row + low, lanes.load(next_mixes, row + low) + share)
                if len(sums):
                    lanes.store(sums, at + low, lanes.load(sums, at + low) + share)
    return log_likelihood


@entry_point
def _normalise(counts: Array, prior: Array, by_row: bool, totals: Array) -> float:
    """Turn counts + prior into probabilities, in place. Returns sum(prior * log probability)."""
    k, log_prior, has_prior = counts.shape[1], lanes.splat(0.0), prior[0] > 1e-100
    for row in range(len(counts)):
        total = lanes.splat(0.0)
        for low in range(0, k if by_row else 0, WIDTH):
            total += lanes.load(counts, row * k + low) + lanes.load(prior, low)
        for low in range(0, k, WIDTH):
            scale = lanes.splat(lanes.total(total)) if by_row else lanes.load(totals, low)
            values = (lanes.load(counts, row * k + low) + lanes.load(prior, low)) / scale
            lanes.store(counts, row * k + low, values)
            if has_prior:
                log_prior += lanes.load(prior, low) * lanes.log(lanes.maximum(values, 1e-300))
    return lanes.total(log_prior)


@dataclasses.dataclass(frozen=True)
class Topics:
    mixes: Array  # documents x k
    words: Array  # k x words
    objective: Array
    log_likelihood: float
    converged: bool


def run(
    matrix: Any,
    mixes: Array,
    words: Array,
    priors: tuple[float, float],
    max_iter: int,
    tol: float,
    threads: int,
    fold_in: bool = False,
) -> Topics:
    """EM from the given start. With `fold_in` the topics stay as they are.

    `priors` are pseudo-counts for the mixes and the words; zeros give maximum likelihood.
    """
    width, k = matrix.shape[1], len(words)
    # Frequent words first, so that their rows share the cache's pages.
    order = np.argsort(-np.bincount(matrix.indices, minlength=width), kind="stable")
    place = np.argsort(order).astype(np.int32)
    indices, words = place[matrix.indices], words[:, order]
    slots, weights = lanes.padded(k), pad(matrix.data.astype(float), matrix.nnz + WIDTH)
    mixes, topics = lanes.copy(mixes), lanes.copy(words.T)
    # A trace of prior keeps probabilities out of the subnormal range, where arithmetic is slow.
    mix_prior, word_prior = (pad(np.full(k, max(prior, 1e-120)), slots) for prior in priors)
    ranges = stretches(matrix.indptr, width)
    shards = len(ranges)
    sums = lanes.zeros((shards, 0 if fold_in else width, slots))
    chances = np.ones((shards, np.diff(matrix.indptr).max() + WIDTH))
    next_mixes = lanes.zeros(mixes.shape)

    def visit(shard: int) -> float:
        low, high = ranges[shard]
        sums[shard] = 0
        arrays = (
            mixes[low:high],
            topics,
            next_mixes[low:high],
            sums[shard],
            chances[shard],
            lanes.unrolled(slots),
        )
        return float(_pass(matrix.indptr[low : high + 1], indices, weights, *arrays))

    objective: list[float] = []
    log_prior, least_gain = -np.inf, tol * weights.sum()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for step in itertools.count():
            log_likelihood = sum((pool.map if shards > 1 < threads else map)(visit, range(shards)))
            objective.append(log_likelihood + log_prior)
            converged = step > 1 and abs(objective[-1] - objective[-2]) < least_gain
            if converged or step == max_iter:
                break
            mixes, next_mixes = next_mixes, mixes
            log_prior = _normalise(mixes, mix_prior, True, mix_prior)
            if not fold_in:
                np.sum(sums, axis=0, out=topics)
                totals = np.maximum(np.einsum("wk->k", topics) + width * word_prior, 1e-300)
                log_prior += _normalise(topics, word_prior, False, totals)
    return Topics(
        mixes[:, :k].copy(), topics[place, :k].T.copy(), np.array(objective[1:]), log_likelihood, converged
    )


def fold_in(matrix: Any, words: Array, alpha: float, threads: int) -> Array:
    """New documents' topic mixes. The steps are fixed, so no document's result depends on the others."""
    even = np.full((matrix.shape[0], len(words)), 1 / len(words))
    return run(matrix, even, words, (alpha, 0.0), 100, 0.0, threads, fold_in=True).mixes
