"""A family's formulas applied to rows in NumPy, for seeds and results, with nothing to compile."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family
from bayesmix.support.arrays import Array

_CELLS_AT_ONCE = 4_000_000


class Encoded:
    def __init__(self, family: Family, data: Dataset, survey: Array = None) -> None:
        survey = family.survey(data) if survey is None else survey
        self.family, self.data = family, data
        self.algebra = family.algebra(data.width, survey)
        self.rows = family.encode(data, survey)

    def _chunks(self, k: int) -> Iterator[tuple[slice, Any]]:
        step = max(
            _CELLS_AT_ONCE // (k if sparse.issparse(self.rows) else max(k, self.algebra.n_features)), 1
        )
        for start in range(0, len(self.data), step):
            chunk = slice(start, start + step)
            yield chunk, self.algebra.features(self.rows if step >= len(self.data) else self.rows[chunk])

    def _sums(self, labels: Array, k: int) -> Array:
        if hasattr(self.algebra, "sums"):
            return self.algebra.sums(self.rows, 1.0 * (labels[:, None] == np.arange(k)))
        stats = np.zeros((self.algebra.n_features, k))
        for chunk, features in self._chunks(1):
            own = labels[chunk]
            if sparse.issparse(features):
                cells = features.indices * np.int64(k) + np.repeat(own, np.diff(features.indptr))
                stats += np.bincount(cells, features.data, stats.size).reshape(stats.shape)
            else:
                members = sparse.csc_array((np.ones(len(own)), own, np.arange(len(own) + 1)), (k, len(own)))
                stats += (members @ features).T
        return stats

    def statistics(self, labels: Array, k: int) -> tuple[Array, Array]:
        """Of labelled rows, with the power applied."""
        power = self.family.likelihood_power
        return power * self._sums(labels, k), power * np.bincount(labels, minlength=k)

    def fit(self, labels: Array, k: int, maximum_likelihood: bool = False, steps: int | None = None) -> Any:
        """The parameters that fit labelled rows best."""
        stats, sizes = self.statistics(labels, k)
        parameters = self.algebra.maximise(stats, sizes, None, maximum_likelihood)
        for _ in range(min(self.family.steps_to_settle, steps or self.family.steps_to_settle) - 1):
            parameters = self.algebra.maximise(stats, sizes, parameters, maximum_likelihood)
        return parameters

    def log_likelihoods(self, parameters: Any, k: int) -> Iterator[Array]:
        """Chunks of rows x k: log p(row | component), less the rows' constants and without the power."""
        slopes, offsets = self.algebra.coefficients(parameters)
        if hasattr(self.algebra, "products"):
            return iter([self.algebra.products(self.rows, slopes) + offsets])
        slopes = np.ascontiguousarray(slopes)
        return (features @ slopes + offsets for _, features in self._chunks(k))
