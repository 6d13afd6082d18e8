"""New rows, put into the features of a fit."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data import conversion
from bayesmix.data.dataset import Dataset, as_dataset, listed
from bayesmix.data.text import Tokeniser
from bayesmix.support.checks import DataWarning, InputError


def match_features(data: Any, fitted: Dataset, *, takes_text: bool) -> Dataset:
    """Match by name where both have names, and otherwise by position.

    Only text has an open vocabulary, in which an absent word is a zero count.
    """
    if takes_text and (isinstance(data, str) or conversion.is_text(data)):
        data = _counted([data] if isinstance(data, str) else list(data), fitted)
    new = as_dataset(data, may_be_text=False)
    if new.columns.equals(fitted.columns) or not _go_by_name(new.columns, fitted.columns):
        if new.width != fitted.width:
            raise InputError(f"the new data has {new.width:,} features, but the fit has {fitted.width:,}")
        return new.replace(columns=fitted.columns).with_levels(fitted.levels)
    new_names, fitted_names = new.columns.astype(str), fitted.columns.astype(str)
    if not (new_names.is_unique and fitted_names.is_unique):
        raise InputError("features cannot be matched by name, since a name is repeated")
    target = fitted_names.get_indexer(new_names)
    known = np.flatnonzero(target >= 0)
    is_open = takes_text and (new.tokeniser or fitted.tokeniser) is not None
    if not is_open and len(known) < fitted.width:
        absent = fitted_names.difference(new_names, sort=False)
        raise InputError(f"the new data lacks {len(absent):,} of the fit's features: {listed(absent, 5)}")
    if not len(known) and new.tokeniser is None:
        raise InputError(
            f"none of the new data's features, such as {new_names[0]!r}, is a feature of the fit"
        )
    if unknown := [name for name in new_names[target < 0] if name not in fitted.roles]:
        message = f"left out {len(unknown):,} features that the fit has not seen, such as {unknown[0]!r}"
        warnings.warn(message, DataWarning, stacklevel=4)
    if not is_open:
        order = known[np.argsort(target[known])]
        levels = {int(target[place]): each for place, each in new.levels.items() if target[place] >= 0}
        new = new.replace(values=new.values[:, order], columns=fitted.columns, levels=levels)
        return new.with_levels(fitted.levels)
    placing = sparse.csr_array(
        (np.ones(len(known), np.int8), (known, target[known])), (new.width, fitted.width)
    )
    return new.replace(values=new.numbers().values @ placing, columns=fitted.columns, levels={})


def _counted(documents: list[Any], fitted: Dataset) -> Dataset:
    if pd.api.types.is_numeric_dtype(fitted.columns):
        raise InputError("the fit has no vocabulary, so it cannot take text; pass counts")
    tokeniser = fitted.tokeniser or Tokeniser()
    counts, words = tokeniser.without_cutoffs().count(documents)
    if not len(words):
        counts, words = sparse.csr_array((counts.shape[0], 1)), fitted.columns[:1]
    return Dataset(counts, columns=words, tokeniser=tokeniser)


def _go_by_name(new: pd.Index, fitted: pd.Index) -> bool:
    """An array's columns have no names, and a frame's default 0, 1, 2 are names only among numbers."""
    if len(new) == len(fitted) and isinstance(new, pd.RangeIndex):
        return False
    if any(each.equals(pd.RangeIndex(len(each))) for each in (new, fitted)):
        has_all = bool(fitted.astype(str).isin(new.astype(str)).all())
        if isinstance(fitted, pd.RangeIndex):
            return has_all and len(new) == len(fitted)
        return has_all or all(map(pd.api.types.is_integer_dtype, (new, fitted)))
    return True
