"""One Newton step towards the mode of a cluster's log parameters, for EM and for the sampler's proposals."""

from typing import Any

from bayesmix.families.overdispersed.bags import set_total
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import compiled, entry_point, inlined
from bayesmix.support.compiler.lanes import WIDTH


@inlined
def _clip(x: Any, least: float, most: float) -> Any:
    return 0.0 - lanes.maximum(0.0 - lanes.maximum(x, least), -most)


@compiled
def newton_step(
    mode: Array, tables: Array, curvatures: Array, width: int, rate: float, coupling: float
) -> float:
    """Move `mode`, and return the largest squared step in posterior variances. `tables` is overwritten.

    In log parameters the gradient is tables - rate * mode, and the negative Hessian is
    diag(curvatures) - coupling * mode mode'. The gradient is taken on a log scale, which is the same
    near the mode and far safer away from it.
    """
    pulls = squares = largest = lanes.splat(0.0)
    for low in range(0, width, WIDTH):
        alpha, curvature, count = lanes.load(mode, low), lanes.load(curvatures, low), lanes.load(tables, low)
        step = lanes.log(count / (rate * alpha)) * count / curvature
        lanes.store(tables, low, step)
        alpha *= lanes.first(width - low)
        pulls, squares = pulls + alpha * _clip(step, -1.0, 1.0), squares + alpha * alpha / curvature
    pull = coupling * lanes.total(pulls) / max(1 - coupling * lanes.total(squares), 0.02)
    for low in range(0, width, WIDTH):
        alpha, curvature = lanes.load(mode, low), lanes.load(curvatures, low)
        step = lanes.load(tables, low) + _clip(pull * alpha / curvature, -1.0, 1.0)
        step = _clip(step, -4.0, 2.0) * lanes.first(width - low)
        lanes.store(mode, low, alpha * lanes.exp(step))
        largest = lanes.maximum(largest, step * step * curvature)
    set_total(mode, width)
    return lanes.largest(largest)


@entry_point
def newton_steps(
    modes: Array, tables: Array, curvatures: Array, width: int, rates: Array, couplings: Array
) -> None:
    for component in range(len(modes)):
        newton_step(
            modes[component],
            tables[component],
            curvatures[component],
            width,
            rates[component],
            couplings[component],
        )
