"""One set of array functions over NumPy and JAX, so that a formula is written once for both."""

from typing import Any, TypeAlias

import numpy as np
import scipy.special

#: A NumPy or JAX array.
Array: TypeAlias = Any

#: Stands for log(0) where an infinity could meet a zero count and give NaN.
LOG_TINY = -708.0

#: For m within a factor of sqrt(2) of 1, log(m) = r * this series in r^2, where r = (m - 1) / (m + 1).
ATANH_SERIES, ROOT_HALF_BITS = [2 / (2 * order + 1) for order in range(10)], 0x3FE6A09E667F3BCD


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return array.__array_namespace__()


def special(array: Array) -> Any:
    """`scipy.special` or `jax.scipy.special`, whichever suits the array."""
    if namespace(array) is np:
        return scipy.special
    import jax.scipy.special as jax_special

    return jax_special


def log_of_normal(x: Array) -> Array:
    """log(x) for positive, normal doubles. XLA's own is not vectorised on a CPU, and is half of an M-step."""
    if namespace(x) is np:
        return np.log(x)
    exponent = (x.view("int64") - ROOT_HALF_BITS) >> 52
    mantissa = (x.view("int64") - (exponent << 52)).view("float64")
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in reversed(ATANH_SERIES):
        series = series * ratio**2 + coefficient
    return exponent.astype("int32") * np.log(2) + ratio * series


def sum_by(index: Array, values: Array, size: int) -> Array:
    """Add up the rows of `values` that share an index."""
    xp = namespace(values)
    sums = xp.zeros((size, *values.shape[1:]))
    if xp is not np:
        return sums.at[index].add(values)
    np.add.at(sums, index, values)
    return sums


def log_sum_rows(logs: Array) -> Array:
    """SciPy's logsumexp along rows, at a fifth of its cost."""
    peak = np.maximum(logs.max(axis=1), -1e300)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1))


def bucket(size: int, least: int, fine_from: int) -> int:
    """Round a size up to one of a few, so that JAX does not compile again for each.

    Powers of two up to `fine_from`, where padding is cheap; eight steps a doubling above it.
    """
    power = max(least, 1 << (size - 1).bit_length())
    step = power if power <= fine_from else max(power // 16, least)
    return -(-size // step) * step


def pad(array: Array, size: int, axis: int = 0, **how: Any) -> Array:
    """Extend one axis to `size`, with zeros unless `numpy.pad` is told otherwise."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths, **how)


class Random:
    """The random draws that conjugate updates need, from NumPy."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape)

    def log_gamma(self, shape: Array) -> Array:
        """Logs of Gamma(shape, 1) draws, which stay finite where the draws would underflow."""
        boosted = self.rng.standard_gamma(shape + 1.0)
        return np.log(boosted) - self.rng.standard_exponential(np.shape(shape)) / shape
