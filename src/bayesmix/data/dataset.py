"""The table that every engine fits, and the checks on what users pass as one."""

import dataclasses
import functools
import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.text import Tokeniser
from bayesmix.support.arrays import Array
from bayesmix.support.checks import DataWarning, InputError, fits_in_memory

MOST_COUNT = 10**12  # in a whole table; past it, differences of log-gamma lose their digits
MOST_SIZE = 2**31 - 1  # rows, features or non-zeros


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows of features, with their names.

    values: rows x features, a NumPy array or a SciPy CSR array.
    rows, columns: names, as pandas indexes; positions where none are given.
    labels: known classes, one a row. No fit looks at them; they score it.
    trials: for `Binomial`, the number of trials of each row.
    tokeniser: how text became these counts, so that new text is treated alike.
    notes: what a reader left out or assumed.
    """

    values: Any
    rows: Any = None
    columns: Any = None
    labels: Any = None
    trials: Any = None
    tokeniser: Tokeniser | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        values, rows, columns = self.values, self.rows, self.columns
        if isinstance(values, pd.Series):
            values = values.to_frame()
        if isinstance(values, pd.DataFrame):
            rows = values.index if rows is None else rows
            columns = values.columns if columns is None else columns
            values = _frame_values(values)
        values = _matrix(values)
        n, width = values.shape
        checked = {
            "values": values,
            "rows": _names("rows", rows, n),
            "columns": _names("columns", columns, width),
            "labels": _one_a_row("labels", self.labels, n),
            "trials": _one_a_row("trials", self.trials, n),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self.refuse(~np.isfinite(self.entries), "the data has a missing or infinite value")

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def __repr__(self) -> str:
        extras = "".join(f", with {name}" for name in ("labels", "trials") if getattr(self, name) is not None)
        return f"<Dataset: {len(self):,} rows x {self.width:,} features{extras}>"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.values))

    @property
    def entries(self) -> Array:
        """The stored values, flat."""
        return self.values.data if self.is_sparse else self.values.reshape(-1)

    @property
    def is_counts(self) -> bool:
        return bool((self.entries >= 0).all() and not self._fractional().any())

    @functools.cached_property
    def counts(self) -> Any:
        """The values as a CSR array of integers, refused if they are not counts."""
        self.refuse(self.entries < 0, "counts cannot be negative")
        self.refuse(
            self._fractional(),
            "counts must be whole numbers, not proportions or tf-idf (fit_plsa takes weights, "
            "and Gaussian takes measurements)",
        )
        if self.entries.sum(dtype=float) > MOST_COUNT:
            raise InputError(f"the counts add up to more than the limit of {MOST_COUNT:.0e}")
        return _csr(sparse.csr_array(self.values, dtype=np.int64))

    @functools.cached_property
    def weights(self) -> Any:
        """The values as a CSR array of doubles, refused if any is negative."""
        self.refuse(self.entries < 0, "counts or weights cannot be negative")
        return _csr(sparse.csr_array(self.values, dtype=float))

    @functools.cached_property
    def lengths(self) -> Array:
        """Each row's total count."""
        return self.counts.sum(axis=1)

    def dense(self) -> Array:
        """The values as a dense array of doubles."""
        fits_in_memory(16.0 * len(self) * self.width, "a dense copy of the data", "use a count family")
        return np.asarray(self.values.toarray() if self.is_sparse else self.values, dtype=float)

    def take(self, positions: Any) -> "Dataset":
        """The rows at the given positions, slice or mask."""
        per_row = {name: getattr(self, name) for name in ("values", "rows", "labels", "trials")}
        return self.replace(**{name: each[positions] for name, each in per_row.items() if each is not None})

    def halves(self, rng: np.random.Generator) -> tuple["Dataset", "Dataset"]:
        """Each row's tokens dealt at random into two. Weights that are not counts are dealt whole."""
        matrix, first = self.weights, self.weights.copy()
        is_counts = self.is_counts
        coins = matrix.data.astype(np.int64) if self.is_counts else np.ones(matrix.nnz, int)
        first.data = rng.binomial(coins, 0.5) * (1.0 if is_counts else matrix.data)
        return self.replace(values=first), self.replace(values=matrix - first)

    def with_whole_numbers(self) -> "Dataset":
        """The same data, as integers if that is what its values are."""
        is_whole = not self._fractional().any() and np.abs(self.entries).max(initial=0) < 2**53
        return self.replace(values=self.values.astype(np.int64)) if is_whole else self

    def replace(self, **changes: Any) -> "Dataset":
        return dataclasses.replace(self, **changes)

    def refuse(self, bad: Array, cause: str) -> None:
        """Raise for the first of `entries` that is flagged, saying where it is."""
        if not bad.any():
            return
        first = int(np.argmax(bad))
        row, column = divmod(first, self.width)
        if self.is_sparse:
            row = int(np.searchsorted(self.values.indptr, first, "right")) - 1
            column = self.values.indices[first]
        row_name, column_name = self.rows[[row]].tolist()[0], self.columns[[column]].tolist()[0]
        raise InputError(f"{cause}: row {row_name!r}, column {column_name!r} is {self.entries[first]:g}")

    def _fractional(self) -> Array:
        return self.entries != np.rint(self.entries) if self.entries.dtype.kind == "f" else np.zeros(0, bool)


def as_dataset(data: Any) -> Dataset:
    if isinstance(data, str | os.PathLike):
        raise InputError(f"the data is a path; pass bayesmix.read({os.fspath(data)!r})")
    return data if isinstance(data, Dataset) else Dataset(data)


def stack(parts: list[Dataset]) -> Dataset:
    """The rows of several datasets with the same features."""
    values = [part.values for part in parts]
    any_sparse = any(part.is_sparse for part in parts)
    joined = sparse.vstack([sparse.csr_array(each) for each in values]) if any_sparse else np.vstack(values)
    has_trials = all(part.trials is not None for part in parts)
    trials = np.concatenate([part.trials for part in parts]) if has_trials else None
    return parts[0].replace(values=joined, rows=None, labels=None, trials=trials)


def spread_out(n: int, most: int) -> Array:
    """Up to `most` positions, evenly spaced over `range(n)`."""
    return np.arange(min(n, most)) * n // min(n, most)


def match_features(data: Any, fitted: Dataset, *, open_vocabulary: bool) -> Dataset:
    """New rows in the features of a fit: by name where both have names, otherwise by position.

    With an open vocabulary an absent feature is a zero count, and an unknown one is left out.
    """
    if _is_text(data):
        if not _is_named(fitted.columns):
            raise InputError("the fit has no vocabulary, so it cannot take text; pass counts")
        tokeniser = fitted.tokeniser or Tokeniser()
        counts, words = tokeniser.without_cutoffs().count([data] if isinstance(data, str) else list(data))
        if not len(words):
            counts, words = sparse.csr_array((counts.shape[0], 1)), fitted.columns[:1]
        data = Dataset(counts, columns=words, tokeniser=tokeniser)
    new = as_dataset(data)
    if not (_is_named(new.columns) and _is_named(fitted.columns)) or new.columns.equals(fitted.columns):
        if new.width != fitted.width:
            raise InputError(f"the new data has {new.width:,} features, but the fit has {fitted.width:,}")
        return new.replace(columns=fitted.columns)
    new_names, fitted_names = new.columns.astype(str), fitted.columns.astype(str)
    if not (new_names.is_unique and fitted_names.is_unique):
        raise InputError("features cannot be matched by name, since a name is repeated")
    target = fitted_names.get_indexer(new_names)
    known = np.flatnonzero(target >= 0)
    if not open_vocabulary and len(known) < fitted.width:
        raise InputError(f"the new data lacks the feature {fitted_names.difference(new_names)[0]!r}")
    if not len(known) and new.tokeniser is None:
        raise InputError(
            f"none of the new data's features, such as {new_names[0]!r}, is a feature of the fit"
        )
    if len(known) < new.width:
        unknown = new_names[target < 0]
        message = f"left out {len(unknown):,} features that the fit has not seen, such as {unknown[0]!r}"
        warnings.warn(message, DataWarning, stacklevel=4)
    placing = sparse.csr_array(
        (np.ones(len(known), np.int8), (known, target[known])), (new.width, fitted.width)
    )
    return new.replace(values=new.values @ placing, columns=fitted.columns)


def _is_text(data: Any) -> bool:
    if isinstance(data, str):
        return True
    is_list = isinstance(data, list | tuple) or (isinstance(data, np.ndarray | pd.Series) and data.ndim == 1)
    return is_list and len(data) > 0 and all(isinstance(each, str) for each in data)


def _is_named(index: pd.Index) -> bool:
    return not index.equals(pd.RangeIndex(len(index)))


def _frame_values(frame: pd.DataFrame) -> Any:
    for name, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype):
            raise InputError(f"column {name!r} is not numeric; drop it, or make it the index")
    if frame.size and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes
    ):
        return frame.sparse.to_coo()
    values = frame.to_numpy()
    return frame.to_numpy(dtype=float, na_value=np.nan) if values.dtype == object else values


def _matrix(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if not sparse.issparse(values):
        try:
            values = np.asarray(values)
        except InputError:
            raise
        except ValueError:
            raise InputError("the data's rows differ in length; pass a table of rows x features") from None
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"the data must hold numbers, not {values.dtype}; bayesmix.read turns text into counts"
        )
    if values.ndim == 1:
        values = values.reshape((-1, 1))
    if values.ndim != 2:
        raise InputError(f"the data must be a table of rows x features, not {values.ndim}-dimensional")
    if 0 in values.shape:
        raise InputError(f"the data has no {'rows' if values.shape[0] == 0 else 'features'}")
    if max(*values.shape, values.size if sparse.issparse(values) else 0) > MOST_SIZE:
        raise InputError(f"the data is past the limit of {MOST_SIZE:,} rows, features or non-zeros")
    values = values.astype(float if values.dtype.kind == "f" else np.int64, copy=False)
    return _csr(sparse.csr_array(values)) if sparse.issparse(values) else np.ascontiguousarray(values)


def _csr(matrix: Any) -> Any:
    """Sorted 32-bit indices and no repeats or stored zeros, without changing the caller's arrays."""
    arrays = (matrix.data, matrix.indices, matrix.indptr)
    usable = all(array.flags.writeable and array.flags.c_contiguous for array in arrays)
    if not (usable and matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    return matrix


def _names(what: str, names: Any, size: int) -> pd.Index:
    index = (
        pd.RangeIndex(size) if names is None else names if isinstance(names, pd.Index) else pd.Index(names)
    )
    if len(index) != size:
        raise InputError(f"{len(index):,} names were given for {size:,} {what}")
    return index.to_flat_index().map(str) if isinstance(index, pd.MultiIndex) else index


def _one_a_row(what: str, values: Any, n: int) -> Array | None:
    if values is None:
        return None
    array = np.asarray(values)
    if array.shape not in {(n,), (n, 1)}:
        raise InputError(f"{what} must have one entry for each of the {n:,} rows, not shape {array.shape}")
    return array.reshape(n)
