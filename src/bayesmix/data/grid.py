"""A table's cells, before any column has a role."""

import functools
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.numbers import MISSING, MISSING_WORDS, to_number
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError


class Written:
    """A column that the parser did not take for numbers: its distinct cells, and which each row has."""

    def __init__(self, cells: pd.Series, decimal: str) -> None:
        self.decimal = decimal
        self.codes, distinct = pd.factorize(cells.to_numpy(object))
        self.distinct = distinct.tolist()
        self.texts = [each.strip() if type(each) is str else _as_text(each) for each in self.distinct]
        self.is_blank = (
            self.codes < 0
            if all(self.texts)
            else ~np.array([*self.texts, ""], object).astype(bool)[self.codes]
        )

    def _number(self, place: int) -> float:
        cell = self.distinct[place]
        is_typed = isinstance(cell, int | float) and not isinstance(cell, bool)
        return float(cell) if is_typed else to_number(self.texts[place], self.decimal)

    @functools.cached_property
    def is_words(self) -> bool:
        """Whether under half of the first cells are numbers."""
        first = [code for code in self.codes[:300].tolist() if code >= 0 and not self._is_missing(code)]
        first = first or [code for code in range(len(self.texts)) if not self._is_missing(code)][:300]
        is_number = {code: not np.isnan(self._number(code)) for code in set(first)}
        return sum(is_number[code] for code in first) < 0.5 * len(first)

    def _is_missing(self, code: int) -> bool:
        return len(self.texts[code]) < 5 and self.texts[code].lower() in MISSING

    @functools.cached_property
    def numbers(self) -> Array:
        """NaN where a cell is missing, and infinite where it is not a number."""
        values = [np.nan if self._is_missing(code) else self._number(code) for code in range(len(self.texts))]
        is_bad = [np.isnan(value) and not self._is_missing(code) for code, value in enumerate(values)]
        return np.append(np.where(is_bad, np.inf, values), np.nan)[self.codes]

    def words(self, missing: frozenset[str] = MISSING_WORDS) -> Array:
        """None where a cell is missing."""
        texts: list[Any] = self.texts
        if not (missing.isdisjoint(texts) and "".join(texts).isascii()):
            texts = [None if text in missing else unicodedata.normalize("NFC", text) for text in texts]
        return np.array([*texts, None], object)[self.codes]

    @functools.cached_property
    def words_a_cell(self) -> float:
        return float(np.mean([len(self.texts[code].split()) for code in self.codes[self.codes >= 0][:200]]))


def _as_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


class Grid:
    """cells: a frame whose columns are numbered, and whose index `line_of` turns into line numbers."""

    def __init__(
        self,
        cells: pd.DataFrame,
        names: list[str] | None,
        decimal: str,
        notes: list[str],
        line_of: Callable[[int], int] = int,
        unit: str = "line",
    ) -> None:
        self.width, self.has_header = cells.shape[1], names is not None
        self.names = [unicodedata.normalize("NFC", name) for name in names or [""] * self.width]
        self.decimal, self.notes, self.line_of, self.unit = decimal, notes, line_of, unit
        self._set(cells)
        is_blank = np.zeros(cells.shape, bool, order="F")
        is_blank[:, self.floats] = np.isnan(self.values(self.floats))
        for place, column in self.written.items():
            is_blank[:, place] = column.is_blank
        #: The columns that have a name or a cell.
        self.filled = np.flatnonzero(~is_blank.all(axis=0) | np.array(self.names, bool)).tolist()
        is_kept = np.asarray(~is_blank.all(axis=1))
        for row in np.flatnonzero(is_kept)[::-1][:5] if len(self.filled) > 2 else ():
            if np.count_nonzero(~is_blank[row]) > 1 or not self._is_remark(
                row, int(np.argmin(is_blank[row]))
            ):
                break
            is_kept[row] = False
            self.notes.append(f"The remark on {self.at(row)} was skipped.")
        if len(self.written) == self.width and not any(str(x).strip("-=_ ") for x in cells.iloc[0].dropna()):
            is_kept[0] = False  # a rule under the header
        self.keep(is_kept)

    def _is_remark(self, row: int, place: int) -> bool:
        """Whether a last row's only cell is a sentence, such as a source, in a column of shorter ones."""
        words = len(str(self.cells[place].iloc[row]).split())
        return (
            place in self.written
            and words > 1
            and words > 1.5 * np.median([len(x.split()) for x in self.written[place].texts[:50]])
        )

    def _set(self, cells: pd.DataFrame) -> None:
        self.cells, self._kinds = cells, np.array([dtype.kind for dtype in cells.dtypes.tolist()])
        self.floats = np.flatnonzero(self._kinds == "f").tolist()
        others = np.flatnonzero(~np.isin(self._kinds, list("iuf"))).tolist()
        self.written = {place: Written(cells[place], self.decimal) for place in others}
        #: The columns of words.
        self.worded = [place for place, column in self.written.items() if column.is_words]

    def values(self, places: list[int], rows: slice = slice(None)) -> Array:
        """These columns as numbers: NaN for words and missing cells, and infinite for a stray word."""
        cells = self.cells.iloc[rows, places]
        if (self._kinds[places] == "i").all():
            return cells.to_numpy(np.int64)
        is_typed = np.array([place not in self.written for place in places])
        values = np.full(cells.shape, np.nan, order="F")
        values[:, is_typed] = cells.loc[:, is_typed].to_numpy(float)
        for column in np.flatnonzero(~is_typed):
            if not (written := self.written[places[column]]).is_words:
                values[:, column] = written.numbers[rows]
        return values

    def column(self, place: int) -> Array:
        return self.values([place])[:, 0]

    def __len__(self) -> int:
        return len(self.cells)

    def keep(self, rows: Array) -> None:
        if not rows.any():
            raise InputError("the file has no rows")
        if not rows.all():
            self._set(self.cells[rows])

    def called(self, place: int) -> str:
        return repr(self.names[place] or place)

    def at(self, row: int) -> str:
        return f"{self.unit} {self.line_of(int(self.cells.index[row]))}"

    def as_names(self, place: int) -> Array:
        """A column of ids or labels, as written; None or NaN where a cell is empty."""
        if place in self.written:
            return self.written[place].words(frozenset({""}))
        cells = self.cells[place].to_numpy()
        return cells.astype(np.int64) if cells.dtype.kind == "f" and (cells % 1 == 0).all() else cells

    def is_distinct(self, place: int) -> bool:
        if place in self.written:
            return len(self.written[place].texts) == len(self)
        return bool(self.cells[place].notna().all() and self.cells[place].is_unique)
