"""R-hat and effective sample size as ArviZ defines them (Vehtari et al. 2021).

They are computed here because the sampler needs them between rounds, ArviZ takes seconds to
import, and constant chains need an answer other than ArviZ's NaN and perfect ESS.
"""

import math

import numpy as np
from scipy import special

from bayesmix.support.arrays import Array


def r_hat(draws: Array) -> float:
    """Of chains x draws. 1 for one constant; infinite for chains stuck at different values."""
    if draws.shape[1] < 4:
        return math.nan
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves))
    return max(_plain_r_hat(_normal_scores(halves)), _plain_r_hat(_normal_scores(folded)))


def bulk_ess(draws: Array) -> float:
    return _ess(_normal_scores(_split(draws))) if draws.shape[1] >= 4 else math.nan


def mean_error(draws: Array, most_ess: float = math.inf) -> float:
    """The Monte Carlo standard error of the mean, at least as large as the chains' spread shows it."""
    if draws.shape[1] < 4:
        return math.nan
    between = draws.mean(axis=1).var(ddof=1) / len(draws) if len(draws) > 1 else 0.0
    return math.sqrt(max(np.var(draws, ddof=1) / min(_ess(_split(draws).astype(float)), most_ess), between))


def _split(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    _, which, ties = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return special.ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[which].reshape(draws.shape)


def _plain_r_hat(draws: Array) -> float:
    if not np.ptp(draws, axis=1).any():
        return math.inf if np.ptp(draws) else 1.0
    n, within = draws.shape[1], draws.var(axis=1, ddof=1).mean()
    return math.sqrt((n - 1) / n + draws.mean(axis=1).var(ddof=1) / within)


def _ess(draws: Array) -> float:
    """By Geyer's initial monotone sequence."""
    if not np.ptp(draws):
        return float(draws.size)
    n = draws.shape[1]
    size = 1 << (2 * n - 1).bit_length()
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), size)
    covariance = np.fft.irfft((spectrum * spectrum.conj()).mean(axis=0), size)[:n] / n
    within = covariance[0] * n / (n - 1)
    variance = covariance[0] + draws.mean(axis=1).var(ddof=1)
    correlation = np.append(1.0, 1 - (within - covariance[1:]) / variance)
    pairs = correlation[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    end = int(np.argmax(np.append(pairs[:-1] <= 0, True)))
    tau = -1 + 2 * np.minimum.accumulate(pairs[:end]).sum() + max(correlation[2 * end], 0)
    return float(draws.size / max(tau, 1 / math.log10(draws.size)))
