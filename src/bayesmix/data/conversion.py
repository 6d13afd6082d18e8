"""Arrays, sparse matrices, DataFrames and AnnData objects, as one checked matrix of numbers."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError

MOST_SIZE = 2**31 - 1  # rows, features or non-zeros


class Table(NamedTuple):
    values: Any
    rows: Any = None
    columns: Any = None
    levels: Any = None


def as_table(data: Any) -> Table:
    if hasattr(data, "obs_names") and hasattr(data, "var_names"):
        if data.X is None:
            raise InputError("the AnnData object has no X; pass one of its layers")
        matrix = data.X.to_memory() if hasattr(data.X, "to_memory") else data.X
        return Table(_checked(matrix), data.obs_names, data.var_names)
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return _from_frame(data)
    if sparse.issparse(data):
        return Table(_checked(data))
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except InputError:
        raise
    except ValueError:
        raise InputError("the data's rows differ in length; pass a table of rows x features") from None
    if array.dtype.names:
        return _from_frame(pd.DataFrame(array))
    if array.dtype.kind in "OU" and array.ndim in (1, 2):
        return _from_frame(pd.DataFrame(np.asarray(data, object)))._replace(rows=None, columns=None)
    return Table(_checked(array))


def is_text(data: Any) -> bool:
    """Whether the data is a list of strings, or a list of lists of strings."""
    is_list = isinstance(data, list | tuple) or (isinstance(data, np.ndarray | pd.Series) and data.ndim == 1)
    if not is_list or isinstance(getattr(data, "dtype", None), pd.CategoricalDtype) or not len(data):
        return False
    return all(isinstance(each, str) for each in data) or (
        all(isinstance(each, list | tuple) and all(isinstance(x, str) for x in each) for each in data)
        and any(map(len, data))
    )


def _from_frame(frame: pd.DataFrame) -> Table:
    # A frame's columns are names even when they are 0, 1, 2, which a RangeIndex would not show.
    names = pd.Index(frame.columns.to_numpy()) if isinstance(frame.columns, pd.RangeIndex) else frame.columns
    dtypes = frame.dtypes.tolist()
    if frame.size and all(isinstance(each, pd.SparseDtype) and each.fill_value == 0 for each in dtypes):
        return Table(_checked(frame.sparse.to_coo()), frame.index, names)
    kinds = {each.kind if isinstance(each, np.dtype) else "O" for each in set(dtypes)}
    if kinds <= set("iufc") or kinds == {"b"}:
        return Table(_checked(frame.to_numpy()), frame.index, names)
    values, levels = np.empty(frame.shape), {}
    for place, (name, cells) in enumerate(frame.items()):
        holds = pd.api.types.infer_dtype(cells)
        if holds in ("integer", "floating", "mixed-integer-float", "decimal", "empty") or cells.isna().all():
            values[:, place] = cells.where(cells.notna()).to_numpy(float, na_value=np.nan)
            continue
        try:
            values[:, place], levels[place] = factorise(cells)
        except TypeError:
            raise InputError(f"column {name!r} holds cells that are neither numbers nor words") from None
    return Table(_checked(values), frame.index, names, levels)


def factorise(cells: Any) -> tuple[Array, tuple[Any, ...]]:
    """Each cell's position among the levels, NaN where it is missing, and the levels that occur."""
    is_ordered = isinstance(cells.dtype, pd.CategoricalDtype)
    codes, found = pd.factorize(cells, sort=is_ordered)
    own = [_plain_level(level) for level in found.tolist()]
    levels = tuple(dict.fromkeys(own)) if is_ordered else in_order(own)
    return np.append(positions_among(own, levels), np.nan)[codes], levels


def _plain_level(level: Any) -> Any:
    """A level as JSON can save it."""
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if isinstance(level, numbers.Real):
        return int(level) if float(level).is_integer() else float(level)  # type: ignore[call-overload]
    return str(level)


def in_order(levels: list[Any]) -> tuple[Any, ...]:
    """The distinct levels: numbers by size, then words by the alphabet."""
    return tuple(sorted(set(levels), key=lambda level: (isinstance(level, str), level)))


def positions_among(own: Any, wanted: tuple[Any, ...]) -> Array:
    """The position of each of `own` in `wanted`, or -1. A file's "True" is a DataFrame's True."""
    by_text = {str(level).casefold(): place for place, level in enumerate(wanted)}
    exactly = {level: place for place, level in enumerate(wanted)}
    return np.array([exactly.get(level, by_text.get(str(level).casefold(), -1)) for level in own], float)


def look_up(table: Array, codes: Array) -> Array:
    """table[codes], with NaN where a code is missing."""
    return np.append(table, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.int64)]


def _checked(values: Any) -> Any:
    if not sparse.issparse(values):
        values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"the data must hold numbers or categories, not {values.dtype}")
    if values.ndim == 1:
        values = values.reshape((-1, 1))
    if values.ndim != 2:
        raise InputError(f"the data must be a table of rows x features, not {values.ndim}-dimensional")
    if 0 in values.shape:
        raise InputError(f"the data has no {'rows' if values.shape[0] == 0 else 'features'}")
    if max(*values.shape, values.size if sparse.issparse(values) else 0) > MOST_SIZE:
        raise InputError(f"the data is past the limit of {MOST_SIZE:,} rows, features or non-zeros")
    if sparse.issparse(values):
        values = sound(sparse.csr_array(sound(values)))
    is_float = values.dtype.kind == "f" or (values.dtype == np.uint64 and values.max() >= 2**63)
    values = values.astype(float if is_float else np.int64, copy=False)
    return canonical(values) if sparse.issparse(values) else np.ascontiguousarray(values)


def sound(matrix: Any) -> Any:
    """A sparse matrix whose indices lie within its shape. SciPy's compiled code takes that on trust."""
    try:
        if matrix.format == "coo":
            return type(matrix)((matrix.data, matrix.coords), matrix.shape)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format(full_check=True)
            if not matrix.nnz and matrix.indptr.any():
                raise ValueError("indptr must be a non-decreasing sequence")
    except ValueError as error:
        raise InputError(
            f"the sparse matrix does not fit its shape of {matrix.shape} ({error}); indices count from 0"
        ) from error
    return matrix


def canonical(matrix: Any) -> Any:
    """Sorted 32-bit indices and no repeats or stored zeros, without changing the caller's arrays."""
    arrays = (matrix.data, matrix.indices, matrix.indptr)
    usable = all(array.flags.writeable and array.flags.c_contiguous for array in arrays)
    if not (usable and matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    return matrix
