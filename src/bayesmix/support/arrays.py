"""Small helpers for NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

#: A NumPy array; inside `Algebra.features`, perhaps a JAX one.
type Array = Any

#: Stands for log(0) where an infinity could meet a zero count and give NaN.
LOG_TINY = -708.0


def map_arrays(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply a function to arrays, or place by place to tuples, lists or dictionaries of them."""
    if isinstance(first, dict):
        return {key: map_arrays(function, *(each[key] for each in (first, *others))) for key in first}
    if isinstance(first, tuple | list):
        mapped = [map_arrays(function, *each) for each in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(mapped)
    return function(first, *others)


def log_sum_rows(logs: Array) -> Array:
    """SciPy's logsumexp along rows, at a fifth of its cost."""
    peak = np.maximum(logs.max(axis=1), -1e300)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1))


def floored_log(values: Array, floor: float) -> Array:
    if values.min(initial=1) > 0:  # a masked logarithm takes three times as long
        return np.log(values, dtype=float)
    return np.log(values, out=np.full(values.shape, floor, float), where=values > 0)


def pad(array: Array, size: int) -> Array:
    """Extend the first axis to `size` with zeros."""
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def log_gamma_draws(shape: Array, rng: np.random.Generator) -> Array:
    """Logs of Gamma(shape, 1) draws, which stay finite where the draws would underflow."""
    boosted = rng.standard_gamma(shape + 1.0)
    return np.log(boosted) - rng.standard_exponential(np.shape(shape)) / shape


def tickets_for(weights: Array, count: int) -> Array:
    """So many places in `weights`, in order, each about as often as its weight says."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum())


def spread_out(n: int, most: int) -> Array:
    """Up to `most` positions, evenly spaced over `range(n)`."""
    return np.arange(min(n, most)) * n // max(min(n, most), 1)


def in_pieces(function: Callable[[Array], Array], points: Array, size: int = 64) -> Array:
    """A function of each point that was compiled for so many of them, for any number."""
    pieces = [function(pad(points[at : at + size], size)) for at in range(0, len(points), size)]
    return np.concatenate(pieces)[: len(points)]
