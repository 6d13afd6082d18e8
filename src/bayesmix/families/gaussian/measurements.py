"""What a Gaussian's unset priors take from the columns: their location, spread and rounding."""

import numpy as np

from bayesmix.support.arrays import Array

_TAIL, _FENCE, _NO_VARIANCE = 0.02, 3.0, 1e-9


def without_wild_cells(values: Array) -> Array:
    """NaN in place of cells that lie beyond the middle 96% of their column by three times its range."""
    if len(values) < 10:
        return values
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    tail = np.minimum(np.ceil(_TAIL * counts), counts // 4).astype(int)
    low, high = np.take_along_axis(ordered, np.stack([tail, counts - 1 - tail]), axis=0)
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    return np.where((values < low - reach) | (values > high + reach), np.nan, values)


def rounding_variances(values: Array, is_joint: bool) -> Array:
    """For each column with many ties, the variance of a value about the one that was recorded.

    That is a twelfth of the squared step between values. Two or three values are codes more than
    measurements, and take a quarter, at which no split by the code alone can gain. Under a joint
    covariance, columns that determine each other count as rounded to a hundredth of their spread.
    """
    is_dependent = dependent_columns(values) if is_joint else np.zeros(values.shape[1], bool)
    variances = np.where(is_dependent, 1e-4 * np.nanvar(values, axis=0), 0.0)
    for place, column in enumerate(np.sort(values.T)):
        steps = np.diff(column[~np.isnan(column)])
        is_step = steps > 1e-9 * steps.max(initial=0.0)
        if len(steps) >= 10 and 0 < is_step.sum() < 0.75 * len(steps):
            step = np.quantile(steps[is_step], 0.5, method="lower")
            variances[place] = step**2 / (4 if is_step.sum() <= 2 else 12)
    return variances


def dependent_columns(values: Array) -> Array:
    """Whether each column is a linear function of the others, as a total is, in the complete rows."""
    rows = values[~np.isnan(values).any(axis=1)]
    if len(rows) <= 2 * rows.shape[1] or not rows.size:
        return np.zeros(values.shape[1], bool)
    varies = rows.std(axis=0) > 1e-13 * np.abs(rows).max(axis=0)
    standard = (rows - rows.mean(axis=0)) * varies / np.where(varies, rows.std(axis=0), 1.0)
    sizes, vectors = np.linalg.eigh(standard.T @ standard / len(rows) + np.diag(~varies))
    return np.sum(vectors[:, sizes < _NO_VARIANCE] ** 2, axis=1) > 1e-6
