"""What each column of a table is: ids, labels, documents or a feature. Where it stands has no say."""

import functools
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data import conversion
from bayesmix.data.dataset import Dataset, from_documents, listed
from bayesmix.data.grid import Grid
from bayesmix.data.numbers import is_number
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
_WORDS_TOO = {"name", "sample", "gene", "index", "genus", "taxa", "taxon"}  # they may be counted words
_LABEL_NAMES = {"label", "labels"}
_MAYBE_LABEL_NAMES = {"class", "group", "target", "category", "cluster", "species"}
_TEXT_NAMES = {"text", "body", "content", "document", "tweet", "review", "abstract", "message", "sentence"}
_LINEAGE_NAMES = {"consensuslineage", "taxonomy", "lineage"}
_TOTAL_NAMES = {"total", "totals", "sum", "grandtotal", "all"}
KNOWN_NAMES = _ID_NAMES | _LABEL_NAMES | {"text"}
_ROLE_WORDS = {"id": "ids", "label": "labels", "text": "documents", "trials": "trials"}
_MOST_LEVELS = 30  # of a column of phrases that is taken for categories and not for documents


@functools.lru_cache(maxsize=2**16)
def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


@functools.lru_cache(maxsize=2**16)
def _is_id_name(name: str) -> bool:
    return plain(name) in _ID_NAMES or re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", name) is not None


def suggests_names(names: list[str] | None, rows: list[list[str]]) -> list[int]:
    """The columns to keep as written, since 007 would lose its zeros as a number."""
    named = [place for place, name in enumerate(names or []) if not name or _is_id_name(name)]
    padded = {
        place for row in rows for place, cell in enumerate(row) if cell[:1] == "0" and cell[1:].isdecimal()
    }
    is_labelled_text = not names and len(rows[0]) == 2 and not is_number(rows[-1][-1])
    return [*named[:10], *padded, *[0] * is_labelled_text]


def place_of(option: str, column: Any, names: list[str] | None, width: int) -> int:
    if isinstance(column, int | np.integer) and -width <= column < width:
        return int(column) % width
    for same in (str, plain):
        if len(found := [place for place, name in enumerate(names or []) if same(name) == same(column)]) == 1:
            return found[0]
    known = f"the columns are {listed(names)}" if names else f"there are {width}, without names"
    raise InputError(f"{option}={column!r} is not one column; {known}")


def stated_places(roles: dict[str, Any], names: list[str] | None, width: int) -> dict[str, int]:
    stated = {role: column for role, column in roles.items() if column is not None and column is not False}
    return {role: place_of(f"{role}_column", column, names, width) for role, column in stated.items()}


class Roles:
    """Gives each column of a grid its role: those stated, then those named, then by what they hold."""

    def __init__(self, grid: Grid, stated: dict[str, Any], ignored: Any) -> None:
        self.grid, self.notes, self.free = grid, grid.notes, list(grid.filled)
        self.places: dict[str, int] = {}
        self.taken: dict[str, str] = {}
        self.keys = [plain(name) for name in grid.names]
        names = grid.names if grid.has_header else None
        for role, place in stated_places(stated, names, grid.width).items():
            self._assign(role, place)
        for column in [ignored] if isinstance(ignored, str | int) else ignored:
            self._assign("left out", place_of("ignore_columns", column, names, grid.width))
        self._drop_totals()
        self._check_no_second_header()
        if len(self._worded()) > 1 or "id" in self.places or self._named(_ID_NAMES | {""}, self.free):
            for place in self._named(_LINEAGE_NAMES, self._worded()):
                self._assign("left out", place, "The lineage column {} was left out.")
        if stated["text"] is None:
            self._find_documents()
        if stated["id"] is None:
            self._find_ids(may_be_label=stated["label"] is None)
        if stated["label"] is None:
            self._find_labels()

    def _assign(self, role: str, place: int, note: str = "") -> None:
        self.places[role] = place
        self.taken[self.grid.names[place] or str(place)] = _ROLE_WORDS.get(role, role)
        self.free = [each for each in self.free if each != place]
        self.notes += [note.format(self.grid.called(place))] if note else []

    def _named(self, names: set[str], among: list[int]) -> list[int]:
        return [place for place in among if self.keys[place] in names]

    def _worded(self) -> list[int]:
        return [place for place in self.grid.worded if place in self.free]

    def _numeric(self) -> list[int]:
        worded = set(self.grid.worded)
        return [place for place in self.free if place not in worded]

    def _drop_totals(self) -> None:
        """A row or column with a name such as Total is left out if it adds up the others."""
        grid = self.grid
        corner = self._named({"all"}, self._numeric())  # pandas' margins may be means, and have both
        for row in (-1, -1, 0) if len(grid) > 3 else (-1,) * (len(grid) > 2):
            names = {plain(grid.cells[place].iloc[row]) for place in grid.written} & _TOTAL_NAMES
            values = np.nan_to_num(grid.values(self._numeric()) if names else [[0.0]], posinf=0.0)
            is_sum = np.isclose(values.sum(axis=0), 2 * values[row], 2e-3)[values[row] != 0]
            if names and ((is_sum.size and is_sum.mean() >= 0.5) or (corner and "all" in names)):
                grid.keep(np.arange(len(grid)) != row % len(grid))
                self.notes.append(f"The {'last' if row else 'first'} row holds totals, and was left out.")
                for place in corner:
                    self._assign("left out", place, "Column {} holds totals, and was left out.")
                corner = []
        roles = KNOWN_NAMES | _MAYBE_LABEL_NAMES | {""}
        for place in self._named(_TOTAL_NAMES, self._numeric()):
            others = [each for each in self._numeric() if each != place]
            for terms in (others, [each for each in others if self.keys[each] not in roles]):
                sums = np.nansum(grid.values(terms), axis=1)
                if len(terms) > 1 and np.allclose(sums, grid.column(place), 2e-3):
                    self._assign("left out", place, "Column {} holds totals, and was left out.")
                    break

    def _check_no_second_header(self) -> None:
        grid = self.grid
        if (
            grid.has_header
            and len(grid.written) == grid.width > 1
            and grid.names[-1] in grid.written[grid.width - 1].texts
        ):
            repeats = np.flatnonzero(
                (grid.cells.to_numpy(object) == np.array(grid.names, object)).all(axis=1)
            )
            if len(repeats):
                raise InputError(f"{grid.at(repeats[0])} repeats the header; remove it")

    def _find_documents(self) -> None:
        grid, worded = self.grid, self._worded()
        if not worded:
            return
        phrases = [place for place in worded if grid.written[place].words_a_cell >= 3]
        prose = [place for place in phrases if self._varies_like_prose(place)]
        role_names = KNOWN_NAMES | _MAYBE_LABEL_NAMES | {""}
        features = [
            place
            for place in self._numeric()
            if grid.has_header and self.keys[place] not in role_names and not _is_id_name(grid.names[place])
        ]
        if not grid.has_header:  # one column of whole numbers may be the labels, and another the ids
            features = self._numeric() if len(self._numeric()) > 2 else []
            features = features or [x for x in self._numeric() if (grid.column(x) % 1 > 0).any()]
        unnamed = [place for place in worded if self.keys[place] not in role_names - {"", "text"}]
        if len(named := self._named({"text"}, worded) or self._named(_TEXT_NAMES, phrases)) == 1:
            self._assign("text", named[0])
        elif not features and len(prose) == 1:
            self._assign("text", prose[0])
        elif not features and not prose and len(self.free) <= 2 and unnamed:
            longest = max(unnamed, key=lambda place: (grid.written[place].words_a_cell, place))
            if self._is_short_text(longest):
                self._assign("text", longest)
        elif prose := [x for x in prose if not (features and self._could_be_row_names(x))]:
            place = grid.called(max(prose, key=lambda each: grid.written[each].words_a_cell))
            raise InputError(
                f"column {place} ({grid.at(0)}) could be the documents; "
                f"pass text_column={place}, or else id_column= or ignore_columns= for it"
            )

    def _varies_like_prose(self, place: int) -> bool:
        """Answers such as "Not too well" are phrases too, but few and repeated."""
        column = self.grid.written[place]
        is_varied = len(column.texts) > min(_MOST_LEVELS, len(self.grid) / 2)
        return is_varied or column.words_a_cell >= 10

    def _is_short_text(self, place: int) -> bool:
        """In a table of one or two columns: whether these are documents, and not a category."""
        column, others = self.grid.written[place], [each for each in self.free if each != place]
        if column.words_a_cell >= 3 and not (
            self.grid.has_header
            and set(others)
            & set(self._worded()) - set(self._named(_LABEL_NAMES | _MAYBE_LABEL_NAMES, others))
        ):
            return True
        most_elsewhere = max((self.grid.cells[each].nunique() for each in others), default=0)
        is_varied = len(column.texts) > min(_MOST_LEVELS, len(self.grid) / 2)
        return is_varied and (len(column.texts) > most_elsewhere or column.words_a_cell > 1)

    def _could_be_row_names(self, place: int) -> bool:
        is_short = self.grid.written[place].words_a_cell < 5
        return self.grid.is_distinct(place) and (is_short or _is_id_name(self.grid.names[place]))

    def _find_ids(self, may_be_label: bool) -> None:
        grid, is_corpus = self.grid, "text" in self.places
        if len(self.free) <= (not is_corpus or (may_be_label and not grid.has_header)):
            return
        among = sorted({*self.free} - {*self._named(_LABEL_NAMES | _MAYBE_LABEL_NAMES, self.free)})
        worded = set(self._worded())
        named = [place for place in among if _is_id_name(grid.names[place])]
        sure = [
            place
            for place in named
            if place in worded
            or is_corpus
            or (self.keys[place] not in _WORDS_TOO and grid.is_distinct(place))
        ]
        sure += [place for place in among if grid.has_header and not grid.names[place]]
        if len(grid) > 1 or not grid.has_header:
            sure += [x for x in among if (x in worded or is_corpus) and x not in sure and grid.is_distinct(x)]
        for place in sure:
            if "id" not in self.places:
                self._assign("id", place)
            elif not is_corpus:
                self._assign("left out", place, "Column {} also names the rows, and was left out.")
        if not is_corpus:
            self._weigh_numbers_as_ids(sorted({*among} - {*sure} - worded), named)

    def _weigh_numbers_as_ids(self, places: list[int], named: list[int]) -> None:
        grid, n = self.grid, len(self.grid)
        first = np.sort(grid.values(places, slice(30)), axis=0)
        is_possible = (first[1:] > first[:-1]).all(axis=0) & np.isfinite(first).all(axis=0)
        is_possible &= (np.nan_to_num(first, posinf=0, neginf=0) % 1 == 0).all(axis=0)
        suspects = {*np.array(places, int)[is_possible].tolist(), *(set(named) & set(places))}
        for place in sorted(suspects) if len(self.free) > 1 else ():
            values = grid.column(place)
            is_named = place in named
            if not (grid.is_distinct(place) and np.isfinite(values).all() and (values % 1 == 0).all()):
                if is_named and self.keys[place] not in _WORDS_TOO and np.isfinite(values).all():
                    self._ask_if_ids(place)
                continue
            steps = np.diff(values)
            # Among few rows and many columns, some column rises by chance.
            is_rising = (steps > 0).all() and math.lgamma(n + 1) > math.log(5000 * len(places))
            is_numbering = (steps == 1).all() and (is_rising or (n > 3 and len(places) < 50))
            is_code = (
                n > 3 and values.min() > 1000 and len(str(int(values.min()))) == len(str(int(values.max())))
            )
            if not (is_named or is_numbering or is_rising or is_code):
                continue
            rest = np.nan_to_num(grid.values([each for each in places if each != place]), posinf=0.0)
            if is_numbering and values[0] <= 1 and grid.has_header and np.any(rest % 1):
                role = "left out" if "id" in self.places else "id"
                self._assign(role, place, "Column {} numbers the rows, so it is not a feature.")
            elif (
                is_named or is_numbering or is_rising or values.min() > 1000 * (1 + rest.max(initial=0) / 10)
            ):
                self._ask_if_ids(place)

    def _ask_if_ids(self, place: int) -> None:
        called = self.grid.called(place)
        raise InputError(
            f"column {called} ({self.grid.at(0)} on) could be ids or data; "
            f"pass id_column={called}, ignore_columns=[{called}] or id_column=False"
        )

    def _find_labels(self) -> None:
        grid, worded, is_corpus = self.grid, self._worded(), "text" in self.places
        if not is_corpus and len(self.free) < 2:
            return
        maybe = self._named(_MAYBE_LABEL_NAMES, self.free)
        found = self._named(_LABEL_NAMES, self.free) or [x for x in maybe if x in worded or is_corpus]
        if not found and len(lone := self.free if is_corpus and not grid.has_header else worded) == 1:
            is_complete = not pd.isna(grid.written[lone[0]].words()).any() if lone == worded else True
            found = lone if not grid.has_header or (is_complete and not grid.is_distinct(lone[0])) else []
        if found:
            is_plain = not grid.has_header or self.keys[found[0]] in _LABEL_NAMES
            self._assign("label", found[0], "" if is_plain else "Column {} was read as the labels.")
        elif maybe:
            place = grid.called(maybe[0])
            raise InputError(
                f"column {place} could be labels or data; pass label_column={place} or label_column=False"
            )

    def _complete(self, role: str) -> Any:
        """A role's column, which must have no empty cell."""
        if role not in self.places:
            return None
        cells = self.grid.as_names(self.places[role])
        if pd.isna(cells).any():
            raise InputError(
                f"{self.grid.at(int(np.argmax(pd.isna(cells))))} has no {role} in column "
                f"{self.grid.called(self.places[role])}; fill it in, or pass {role}_column="
            )
        return cells

    def dataset(self, transpose: bool | None, tokeniser: Tokeniser) -> Dataset:
        if "text" in self.places:
            return self._documents(tokeniser).replace(roles=self.taken)
        corner = self.grid.names[self.places["id"]] if "id" in self.places else ""
        is_qiime = corner.startswith("#") and plain(corner) in _TAXON_NAMES
        if transpose is None and not is_qiime and plain(corner) in _TAXON_NAMES:
            self.notes.append(
                "Check the orientation: the rows look like features. If samples are columns, "
                "pass transpose=True."
            )
        data = self._features(is_qiime if transpose is None else transpose)
        return data.replace(values=data.weights).with_whole_numbers() if is_qiime else data

    def _documents(self, tokeniser: Tokeniser) -> Dataset:
        texts = ["" if pd.isna(cell) else str(cell) for cell in self.grid.cells[self.places["text"]].tolist()]
        if self.free:
            unused = ", ".join(map(self.grid.called, self.free[:12]))
            self.notes.append(f"Columns that were not used: {unused}.")
        if tokeniser.token_pattern is None and not self.grid.has_header and "label" in self.places:
            sample = " ".join(texts[:500])[:200_000]
            is_cut = len(re.findall(r"[,.!?;:](?: |$)", sample)) < 0.01 * len(sample.split())
            tokeniser = tokeniser.replace(token_pattern=BETWEEN_SPACES) if is_cut else tokeniser
        return from_documents(texts, tokeniser, self.notes, self._complete("id"), self._complete("label"))

    def _features(self, transpose: bool) -> Dataset:
        grid = self.grid
        if not self.free:
            raise InputError("the table has no column of features")
        values, levels = grid.values(self.free), {}
        if values.dtype.kind == "f" and np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            cell, name = str(grid.cells[self.free[column]].iloc[row]), grid.called(self.free[column])
            raise InputError(
                f"{grid.at(row)}, column {name}: {cell[:60]!r} is not a finite number; "
                f"correct it, or pass ignore_columns=[{name}]"
            )
        for place in self._worded():
            column = self.free.index(place)
            values[:, column], levels[column] = conversion.factorise(grid.written[place].words())
        rows, labels = self._complete("id"), self._complete("label")
        names = [grid.names[place] for place in self.free] if grid.has_header else None
        trials = grid.column(self.places["trials"]) if "trials" in self.places else None
        if transpose and (labels is not None or trials is not None or levels):
            raise InputError(
                "with transpose=True a column cannot describe the samples; pass ignore_columns= for it"
            )
        if transpose:
            values, rows, names = values.T, names, rows
        data = Dataset(values, rows, names, labels, trials, None, tuple(self.notes), levels, self.taken)
        if not data.columns.is_unique:
            raise InputError(
                f"the feature name {data.columns[data.columns.duplicated()][0]!r} is repeated; rename one"
            )
        return data.with_whole_numbers()
