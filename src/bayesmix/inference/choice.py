"""Log weights turned into a choice, inside Numba."""

import math

from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import inlined
from bayesmix.support.compiler.lanes import WIDTH

NEGLIGIBLE = 45.0  # a log weight this far below the largest is lost in a double's rounding


@inlined
def peak_of(scores: Array, log_priors: Array, high: int) -> float:
    peaks = lanes.splat(-math.inf)
    for low in range(0, high, WIDTH):
        peaks = lanes.maximum(peaks, lanes.load(scores, low) + lanes.load(log_priors, low))
    return lanes.largest(peaks)


@inlined
def log_total(scores: Array, log_priors: Array, high: int, negligible: float) -> float:
    """log(sum(exp(scores + log_priors))) below `high`, less any terms that are `negligible` nats down."""
    peak, sums = peak_of(scores, log_priors, high), lanes.splat(0.0)
    for low in range(0, high, WIDTH):
        logs = lanes.load(scores, low) + lanes.load(log_priors, low) - peak
        if lanes.count_at_most(logs, -negligible) < WIDTH:
            sums += lanes.exp(logs) * lanes.above(logs, -negligible)  # or else slot numbers would count
    return peak + math.log(lanes.total(sums))


@inlined
def choose(scores: Array, log_priors: Array, high: int, uniform: float) -> int:
    """Draw a slot below `high` in proportion to exp(scores + log_priors). Overwrites the scores."""
    peak, running = peak_of(scores, log_priors, high), 0.0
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
