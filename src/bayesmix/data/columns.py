"""What each column of a table is: ids, labels, text or numbers."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.dataset import Dataset
from bayesmix.data.documents import from_documents
from bayesmix.data.text import BETWEEN_SPACES, Tokeniser
from bayesmix.support.checks import InputError

_TAXON_NAMES = {"otuid", "otu", "asv", "taxa", "taxon", "featureid", "genus", "gene"}
_ID_NAMES = {
    "id",
    "index",
    "unnamed0",
    "sample",
    "sampleid",
    "docid",
    "documentid",
    "rowid",
    "name",
    *_TAXON_NAMES,
}
_WORDS_TOO = {"name", "sample", "gene", "index"}  # above numbers, these may be counted words
_LABEL_NAMES = {"label", "labels"}
_MAYBE_LABEL_NAMES = {"class", "group", "target", "category", "cluster", "species"}
_TEXT_NAMES = {"text", "body", "content", "document", "tweet", "review", "abstract", "message", "sentence"}
_LINEAGE_NAMES = {"consensuslineage", "taxonomy", "lineage"}
_TOTAL_NAMES = {"total", "totals", "sum", "grandtotal"}
KNOWN_NAMES = _ID_NAMES | _LABEL_NAMES | {"text"}
MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "?", ".", "#n/a"}


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def place_of(option: str, column: Any, names: list[str] | None, width: int) -> int:
    if isinstance(column, int | np.integer) and -width <= column < width:
        return int(column) % width
    for same in (str, plain):
        if len(found := [place for place, name in enumerate(names or []) if same(name) == same(column)]) == 1:
            return found[0]
    known = (
        f"the columns are {', '.join(map(repr, names[:12]))}"
        if names
        else f"there are {width}, without names"
    )
    raise InputError(f"{option}={column!r} is not one column; {known}")


def stated_places(roles: dict[str, Any], names: list[str] | None, width: int) -> dict[str, int]:
    stated = {role: column for role, column in roles.items() if column is not None and column is not False}
    return {role: place_of(f"{role}_column", column, names, width) for role, column in stated.items()}


class Table:
    """A grid whose columns are numbered, and whose index is the line number."""

    def __init__(
        self, grid: pd.DataFrame, names: list[str] | None, decimal: str | None, commas_are_decimal: bool
    ):
        self.width, self.has_header = grid.shape[1], names is not None
        self.names = [unicodedata.normalize("NFC", name) for name in names or [""] * self.width]
        self.decimal, self.commas_are_decimal = decimal, commas_are_decimal
        self.written = [place for place, dtype in enumerate(grid.dtypes) if dtype.kind not in "if"]
        for place in self.written:
            grid[place] = grid[place].astype("str").str.strip().replace("", None)
        is_filled = grid.notna().to_numpy()
        self.grid = grid if is_filled.any(axis=1).all() else grid[is_filled.any(axis=1)]
        self.free = [
            place for place, filled in enumerate(is_filled.any(axis=0)) if filled or self.names[place]
        ]
        self.roles: dict[str, int] = {}
        self.notes: list[str] = []

    def called(self, place: int) -> str:
        return repr(self.names[place] or place)

    def numbers(self, place: int) -> pd.Series:
        """A column as numbers, with NaN for what is not one."""
        cells = self.grid[place]
        if cells.dtype.kind in "if":
            return cells
        if cells.head(200).dropna().str.contains(r"[^\W\deE]").mean() > 0.9:
            return pd.Series(np.nan, cells.index)
        cells = cells.str.replace("\u2212", "-").str.replace(
            r"(?<=\d)[ '\u00a0\u202f](?=\d{3}\b)", "", regex=True
        )
        point, grouping = (",", ".") if self._decimal_of(cells, place) == "," else (".", ",")
        is_grouped = cells.str.fullmatch(
            rf"[-+]?[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+(?:[{point}]\d+)?", na=False
        )
        cells = cells.where(~is_grouped, cells.str.replace(grouping, ""))
        return pd.to_numeric(
            cells.str.replace(point, ".").where(~cells.str.contains(grouping, regex=False)), errors="coerce"
        )

    def _decimal_of(self, cells: pd.Series, place: int) -> str:
        with_commas = cells[cells.str.fullmatch(r"[-+]?[\d.]*,[\d.,eE+-]+", na=False)]
        if self.decimal or with_commas.empty:
            return self.decimal or "."
        if with_commas.str.contains(r",.*[.,]").any():
            return "."
        if self.commas_are_decimal or not with_commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            return ","
        raise InputError(
            f"line {with_commas.index[0]}, column {self.called(place)}: "
            f"the comma of {with_commas.iloc[0]} could be "
            "a decimal point or a thousands separator; pass decimal=',' or decimal='.'"
        )

    def _assign(self, role: str, place: int) -> None:
        self.roles[role] = place
        self.free = [each for each in self.free if each != place]

    def _named(self, names: set[str], among: list[int]) -> list[int]:
        return [place for place in among if plain(self.names[place]) in names]

    def _words_a_cell(self, place: int) -> float:
        return float(self.grid[place].dropna().head(200).str.count(r"\s+").mean()) + 1

    def dataset(
        self,
        roles: dict[str, Any],
        ignored: Any,
        transpose: bool | None,
        tokeniser: Tokeniser,
        notes: list[str],
    ) -> Dataset:
        self.notes, names = notes, self.names if self.has_header else None
        for role, place in stated_places(roles, names, self.width).items():
            self._assign(role, place)
        for column in [ignored] if isinstance(ignored, str | int) else ignored:
            self._assign("ignored", place_of("ignore_columns", column, names, self.width))
        unset = {role for role, column in roles.items() if column is None}
        is_qiime = (
            bool(self.free)
            and self.names[self.free[0]].startswith("#")
            and plain(self.names[self.free[0]]) in _TAXON_NAMES
        )
        parsed = {place: self.numbers(place) for place in self.written if place in self.free}
        textual = [place for place, numbers in parsed.items() if self._is_text(place, numbers)]
        for place in self._named(_LINEAGE_NAMES, [each for each in textual if each != self.free[0]]):
            self.notes.append(f"The lineage column {self.called(place)} was left out.")
            self._assign("ignored", place)
        textual = [place for place in textual if place in self.free]
        if "text" in unset:
            self._find_text(textual)
        if "id" in unset and len(self.free) > ("text" not in self.roles):
            self._find_id(textual, parsed, "label" in unset)
        if "label" in unset:
            self._find_label(textual)
        if "text" in self.roles:
            return self._documents(tokeniser)
        if transpose is None and not is_qiime and plain(self.names[self.roles.get("id", 0)]) in _TAXON_NAMES:
            self.notes.append(
                "Check the orientation: the rows look like features. If samples are columns, "
                "pass transpose=True."
            )
        return self._numeric(parsed, is_qiime if transpose is None else transpose)

    def _is_text(self, place: int, numbers: pd.Series) -> bool:
        cells = self.grid[place].head(1000).dropna()
        return bool(numbers.head(1000).notna().sum() < 0.5 * (~cells.str.lower().isin(MISSING)).sum())

    def _find_text(self, textual: list[int]) -> None:
        prose = [place for place in textual if self._words_a_cell(place) >= 3]
        others = [
            place
            for place in self.free
            if place not in textual and plain(self.names[place]) not in KNOWN_NAMES | _MAYBE_LABEL_NAMES
        ]
        if len(named := self._named({"text"}, textual) or self._named(_TEXT_NAMES, prose)) == 1:
            self._assign("text", named[0])
        elif (
            textual
            and self.free[-1] == textual[-1]
            and len(self.free) <= 2
            and (not self.has_header or not others)
            and prose != self.free
        ):
            self._assign("text", textual[-1] if not prose else prose[0])
        elif len(prose) == 1 and not others:
            self._assign("text", prose[0])
        elif prose and not (
            prose == self.free[:1] and (self._words_a_cell(prose[0]) < 5 or self._named(_ID_NAMES, prose))
        ):
            place = self.called(prose[-1])
            raise InputError(
                f"column {place} (line {self.grid.index[0]}) could be the documents; "
                f"pass text_column={place}, or else id_column= or ignore_columns= for it"
            )

    def _find_id(self, textual: list[int], parsed: dict[int, pd.Series], may_be_label: bool) -> None:
        is_corpus = "text" in self.roles
        candidates = self.free if is_corpus else [self.free[0], *textual]
        named = self._named(_ID_NAMES, candidates)
        place = named[0] if named else self.free[0]
        cells, name = self.grid[place], plain(self.names[place])
        is_label_of_text = is_corpus and may_be_label and not self.has_header and len(self.free) == 1
        if is_label_of_text or name in _LABEL_NAMES | _MAYBE_LABEL_NAMES:
            return
        if self.has_header and not name:
            self._assign("id", place)
        elif place in textual or is_corpus:
            if named or cells.is_unique:
                self._assign("id", place)
        elif named and name not in _WORDS_TOO and cells.is_unique:
            self._assign("id", place)
        else:
            self._weigh_numbers_as_id(place, parsed, bool(named))

    def _weigh_numbers_as_id(self, place: int, parsed: dict[int, pd.Series], is_named: bool) -> None:
        values = parsed.get(place, self.grid[place])
        if not (values.is_unique and (values % 1 == 0).all()):
            return
        is_rising, is_long = values.is_monotonic_increasing, len(values) > 3
        is_numbering = is_rising and is_long and values.iloc[-1] - values.iloc[0] == len(values) - 1
        rest = np.nan_to_num(self._values(parsed, [each for each in self.free if each != place]))
        is_far_larger = is_long and values.min() > 1000 + 10 * rest.max()
        if is_numbering and values.iloc[0] <= 1 and self.has_header and np.any(rest % 1):
            self.notes.append(f"Column {self.called(place)} numbers the rows, so it was read as their ids.")
            self._assign("id", place)
        elif is_named or is_numbering or is_far_larger or (is_rising and len(values) > 7):
            raise InputError(
                f"column {self.called(place)} (line {values.index[0]} on) could be ids or data; "
                f"pass id_column={self.called(place)} or id_column=False"
            )

    def _values(self, parsed: dict[int, pd.Series], places: list[int]) -> Any:
        grid = self.grid[places]
        for place in set(places) & set(parsed):
            grid[place] = parsed[place]
        return grid.to_numpy(float)

    def _find_label(self, textual: list[int]) -> None:
        textual = [place for place in textual if place in self.free]
        is_corpus = "text" in self.roles
        ends = self.free if is_corpus or len(self.free) < 2 else [self.free[0], *self.free[-1:], *textual]
        maybe = self._named(_MAYBE_LABEL_NAMES, ends)
        found = self._named(_LABEL_NAMES, ends) or [place for place in maybe if place in textual or is_corpus]
        if not found and len(lone := self.free if is_corpus and not self.has_header else textual) == 1:
            found = lone if not self.has_header or not self.grid[lone[0]].is_unique else []
        if found:
            self._assign("label", found[0])
            if self.has_header and plain(self.names[found[0]]) not in _LABEL_NAMES:
                self.notes.append(f"Column {self.called(found[0])} was read as the labels.")
        elif maybe:
            place = self.called(maybe[0])
            raise InputError(
                f"column {place} could be labels or data; pass label_column={place} or label_column=False"
            )

    def _complete(self, role: str) -> Any:
        """A role's column, which must have no empty cell."""
        if role not in self.roles:
            return None
        cells = self.grid[self.roles[role]]
        if cells.isna().any():
            raise InputError(
                f"line {cells.index[cells.isna()][0]} has no {role} in column "
                f"{self.called(self.roles[role])}; fill it in, or pass {role}_column="
            )
        return (
            cells.str.normalize("NFC").to_numpy(object) if cells.dtype.kind not in "if" else cells.to_numpy()
        )

    def _documents(self, tokeniser: Tokeniser) -> Dataset:
        texts = self.grid[self.roles["text"]].astype("str").fillna("").tolist()
        if self.free:
            self.notes.append(f"Columns that were not used: {', '.join(map(self.called, self.free[:12]))}.")
        if tokeniser.token_pattern is None and not self.has_header and "label" in self.roles:
            sample = " ".join(texts[:500])[:200_000]
            if len(re.findall(r"[,.!?;:](?: |$)", sample)) < 0.01 * len(
                sample.split()
            ):  # already cut into tokens
                tokeniser = tokeniser.replace(token_pattern=BETWEEN_SPACES)
        return from_documents(texts, tokeniser, self.notes, self._complete("id"), self._complete("label"))

    def _numeric(self, parsed: dict[int, pd.Series], transpose: bool) -> Dataset:
        if not self.free:
            raise InputError("the table has no column of numbers")
        values = self._values(parsed, self.free)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            cell, place = self.grid[self.free[column]].iloc[row], self.called(self.free[column])
            cause = (
                "the cell is missing; fill it in"
                if pd.isna(cell)
                else f"{str(cell)!r} is not a finite number; correct it"
            )
            raise InputError(
                f"line {self.grid.index[row]}, column {place}: {cause}, or pass ignore_columns=[{place}]"
            )
        last_id = self.grid[self.roles["id"]].iloc[-1] if "id" in self.roles else ""
        if plain(last_id) in _TOTAL_NAMES and np.allclose(values[:-1].sum(0), values[-1]):
            values, self.grid = values[:-1], self.grid[:-1]
            self.notes.append("The last row holds totals, and was left out.")
        rows, labels = self._complete("id"), self._complete("label")
        names = [self.names[place] for place in self.free] if self.has_header else None
        trials = self.numbers(self.roles["trials"]).to_numpy() if "trials" in self.roles else None
        if (
            names
            and len(names) > 2
            and plain(names[-1]) in _TOTAL_NAMES
            and np.allclose(values[:, :-1].sum(1), values[:, -1])
        ):
            values, names = values[:, :-1], names[:-1]
            self.notes.append("The last column holds totals, and was left out.")
        if transpose and (labels is not None or trials is not None):
            raise InputError(
                "with transpose=True a column cannot describe the samples; pass ignore_columns= for it"
            )
        data = Dataset(values.T, names, rows) if transpose else Dataset(values, rows, names, labels, trials)
        if not data.columns.is_unique:
            raise InputError(
                f"the feature name {data.columns[data.columns.duplicated()][0]!r} is repeated; rename one"
            )
        return data.replace(notes=tuple(self.notes)).with_whole_numbers()
