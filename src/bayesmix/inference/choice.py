"""Log weights turned into a choice, inside Numba."""

import math

import numpy as np

from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import inlined
from bayesmix.support.compiler.lanes import WIDTH

NEGLIGIBLE = 45.0  # a log weight this far below the largest is lost in a double's rounding
_FAR_BEHIND = 10.0
_FAR_BEHIND_WEIGHT = math.exp(-_FAR_BEHIND)


@inlined
def peak_of(scores: Array, log_priors: Array, high: int) -> float:
    peaks = lanes.splat(-math.inf)
    for low in range(0, high, WIDTH):
        peaks = lanes.maximum(peaks, lanes.load(scores, low) + lanes.load(log_priors, low))
    return lanes.largest(peaks)


@inlined
def log_total(scores: Array, log_priors: Array, high: int) -> float:
    """log(sum(exp(scores + log_priors))) below `high`."""
    peak, sums = peak_of(scores, log_priors, high), lanes.splat(0.0)
    for low in range(0, high, WIDTH):
        logs = lanes.load(scores, low) + lanes.load(log_priors, low) - peak
        if lanes.count_at_most(logs, -NEGLIGIBLE) < WIDTH:
            sums += lanes.exp(logs)
    return peak + math.log(lanes.total(sums))


@inlined
def rough_log_total(scores: Array, log_priors: Array, high: int) -> float:
    """As `log_total`, with (1 + x / 64)^64 for exp(x). The order of the slots must still be of no account."""
    peak, sums = peak_of(scores, log_priors, high), lanes.splat(0.0)
    for low in range(0, high, WIDTH):
        logs = lanes.load(scores, low) + lanes.load(log_priors, low) - peak
        terms = lanes.maximum(1.0 + logs * (1 / 64), lanes.splat(0.5))  # whose power is lost in rounding
        for _ in range(6):
            terms *= terms
        sums += terms
    return peak + math.log(lanes.total(sums))


@inlined
def _clear_winner(scores: Array, log_priors: Array, high: int, peak: float, uniform: float) -> int:
    """The peak's slot, if the others are too light for the uniform to reach them at either end; or -1.

    This gives the same draw as the running sums would, without any exponential.
    """
    near = at = 0
    for low in range(0, high, WIDTH):
        logs = lanes.load(scores, low) + lanes.load(log_priors, low)
        found = WIDTH - lanes.count_at_most(logs, peak - _FAR_BEHIND)
        near, at = near + found, at + found * low
    if near != 1 or min(uniform, 1 - uniform) <= high * _FAR_BEHIND_WEIGHT:
        return -1
    winner = 0
    for slot in range(at, at + WIDTH):
        winner += slot * (scores[np.uint64(slot)] + log_priors[np.uint64(slot)] > peak - _FAR_BEHIND)
    return winner


@inlined
def choose_by_sums(scores: Array, log_priors: Array, high: int, peak: float, uniform: float) -> int:
    """As `choose`. It leaves in `scores` the running sums of the weights, each over that of the peak."""
    running = 0.0
    for low in range(0, high, WIDTH):
        logs = lanes.load(scores, low) + lanes.load(log_priors, low) - peak
        sums = lanes.splat(running)
        if lanes.count_at_most(logs, -NEGLIGIBLE) < WIDTH:
            sums += lanes.running_sum(lanes.exp(logs))
            running = lanes.last(sums)
        lanes.store(scores, low, sums)
    threshold, chosen = uniform * running, 0
    for low in range(0, high, WIDTH):
        chosen += lanes.count_at_most(lanes.load(scores, low), threshold)
    return chosen


@inlined
def choose(scores: Array, log_priors: Array, high: int, uniform: float) -> int:
    """Draw a slot below `high` in proportion to exp(scores + log_priors). It may overwrite the scores."""
    if high == WIDTH:  # with that known, the loops become straight code
        return choose_by_sums(scores, log_priors, WIDTH, peak_of(scores, log_priors, WIDTH), uniform)
    peak = peak_of(scores, log_priors, high)
    winner = _clear_winner(scores, log_priors, high, peak, uniform) if high > 2 * WIDTH else -1
    return winner if winner >= 0 else choose_by_sums(scores, log_priors, high, peak, uniform)
