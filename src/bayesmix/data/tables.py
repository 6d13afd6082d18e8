"""Delimited text, xlsx and JSON Lines, as a grid of cells whose index is the line number."""

import csv
import dataclasses
import io
import json
import re
import statistics
import zipfile
from typing import Any

import pandas as pd

from bayesmix.data import columns
from bayesmix.data.dataset import Dataset
from bayesmix.data.text import Tokeniser
from bayesmix.support.checks import InputError, fits_in_memory, one_of

_HEAD_LINES, _MOST_CELLS = 60, 200_000_000
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user said about a table."""

    roles: dict[str, Any]
    ignored: Any
    header: bool | None
    delimiter: str | None
    decimal: str | None
    transpose: bool | None

    @property
    def is_stated(self) -> bool:
        stated = (*self.roles.values(), self.header, self.delimiter, self.decimal, self.transpose or None)
        return any(each is not None for each in stated) or bool(self.ignored)

    def of_sheet(self) -> "Layout":
        return dataclasses.replace(self, delimiter=",")


def _head(text: str) -> list[str]:
    return [line for line in text[:20_000_000].split("\n", _HEAD_LINES)[:_HEAD_LINES] if line.strip()]


def _delimiter(lines: list[str], candidates: str) -> str | None:
    """The first candidate that most of the later lines hold outside quotes; earlier ones may be titles."""
    later = re.sub(r'(?m)(?:^|(?<=[\t;,|]))"[^"]*"', "", "\n".join(lines)).split("\n")
    later = later[len(later) // 2 :]
    return next((each for each in candidates if statistics.mean(each in line for line in later) > 0.5), None)


def looks_like_table(text: str) -> bool:
    """For a file whose suffix does not say.

    Numbers between spaces could be words' ids, so they are refused.
    """
    lines = _head(text)
    later = lines[len(lines) // 2 :]
    if (
        later
        and all(_NUMBER.fullmatch(word) for line in later for word in line.split(" ") if word)
        and " " in later[-1].strip()
    ):
        raise InputError(
            f"line {text[: text.index(later[0])].count(chr(10)) + 1} holds only numbers, "
            "which could be a table or "
            "documents; pass delimiter=' ' or format='lines'"
        )
    delimiter = _delimiter(lines, "\t;,|")
    cells = [line.split(delimiter or "\n") for line in later]
    if delimiter == "\t":
        return all(len(row) == len(cells[0]) and row[0].strip() for row in cells) or _is_numeric(cells)
    return _is_numeric(cells)


def _is_numeric(rows: list[list[str]]) -> bool:
    cells = [cell.strip(' "') for row in rows for cell in row[min(1, len(row) - 1) :] if cell.strip()]
    return bool(cells) and statistics.mean(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 0.5


def _quoting(text: str, delimiter: str) -> Any:
    """A quote that opens a cell and never closes it would swallow the lines after it."""
    if '"' not in text:
        return csv.QUOTE_MINIMAL
    inside, mark = r'[^"\t]' if delimiter == "\t" else '[^"]', re.escape(delimiter)
    for found in re.finditer(
        rf'(?m)"(?<![^\n{mark}]")(?:(?:{inside}++|"")*+"(?= *(?:{mark}|$))|(?P<open>))', text
    ):
        if found["open"] is not None and delimiter == "\t":
            return csv.QUOTE_NONE
        if found["open"] is not None:
            raise InputError(
                f"line {text.count(chr(10), 0, found.start()) + 1} has a quote that does not close its cell"
            )
    return csv.QUOTE_MINIMAL


def _leading_rows(text: str, dialect: dict[str, Any]) -> list[tuple[int, int, list[str]]]:
    """The first rows that are not empty: the line before each, its last line, and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader, rows, before = csv.reader(io.StringIO(text[:20_000_000]), **dialect), [], 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            rows.append((before, reader.line_num, cells))
        before = reader.line_num
        if len(rows) == _HEAD_LINES:
            break
    if not rows:
        raise InputError("the file has no rows")
    return rows


def _filled(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells) if cell) + 1


def _count_titles(rows: list[list[str]]) -> int:
    """Leading rows that are comments, or much shorter than the table and not numbers."""
    width = statistics.mode(_filled(row) for row in rows[len(rows) // 2 :])
    for place, row in enumerate(rows[:-1]):
        if width > 1:
            is_label = any(later[0] == row[0] and _filled(later) == width for later in rows[place + 1 :])
            is_short = _filled(row) < max(width - 1, 2) and not (row[0] and is_label)
        else:  # in one column of numbers, the last line before them is the header
            is_short = bool(_NUMBER.fullmatch(rows[-1][0])) and not _NUMBER.fullmatch(rows[place + 1][0])
        is_comment = row[0].startswith("#") and _filled(row) < width
        if not is_comment and (not is_short or _NUMBER.fullmatch(next(filter(None, row)))):
            return place
    return len(rows) - 1


def _has_header(first: list[str], body: list[list[str]], line: int, layout: Layout, is_tabbed: bool) -> bool:
    is_named = any(isinstance(each, str) for each in layout.roles.values())
    ids = [row[0] for row in body]
    is_known = any(columns.plain(cell) in columns.KNOWN_NAMES for cell in first)
    if is_named or (is_known and first[0] not in ids):
        return True
    if not first[0] and (ids[:2] in (["0", "1"], ["1", "2"]) or not _is_numeric([[each] for each in ids])):
        return True  # an empty corner above row names
    below = [[row[place] for row in body if place < len(row) and row[place]] for place in range(len(first))]
    is_numbers = [bool(cells) and all(_NUMBER.fullmatch(cell) for cell in cells[:3]) for cells in below]
    pairs = list(zip(first, is_numbers, below, strict=True))
    if any(
        numbers and cell.lower() not in columns.MISSING and not _NUMBER.fullmatch(cell)
        for cell, numbers, _ in pairs
    ):
        return True
    if len(first) > 3 and first == [str(place) for place in range(len(first))]:
        raise InputError(f"line {line} could be column numbers or data; pass header=True or header=False")
    if any(is_numbers) or not body:
        return not body and not _is_numeric([first]) and not is_tabbed
    return not (is_tabbed and len(first) == 2) and all(
        len(cell.split()) <= 2 and cell not in cells for cell, _, cells in pairs
    )


def from_text(text: str, layout: Layout, tokeniser: Tokeniser) -> Dataset:
    decimal = layout.decimal and one_of("decimal", layout.decimal, (".", ","))
    delimiter = layout.delimiter or _delimiter(_head(text), "\t;|" if decimal == "," else "\t;,|") or "\x1f"
    if len(delimiter) != 1:
        raise InputError(f"delimiter must be one character, not {delimiter!r}")
    dialect = {"delimiter": delimiter, "quoting": _quoting(text, delimiter), "skipinitialspace": True}
    leading = _leading_rows(text, dialect)
    titles = _count_titles([cells for _, _, cells in leading])
    start, end, first = leading[titles]
    body = [cells for _, _, cells in leading[titles + 1 :]]
    has_header = (
        _has_header(first, body, end, layout, delimiter == "\t") if layout.header is None else layout.header
    )
    width = max(len(row) for row in [first, *body])
    is_guessed = layout.delimiter is None and layout.header is None and decimal is None
    if is_guessed and titles and not has_header and (width, delimiter) == (2, ",") and _is_numeric(body):
        raise InputError(
            f"line {end} could be two numbers or one with a decimal comma; pass decimal=',' or header=False"
        )
    if has_header and body and all(len(row) == len(first) + 1 and row[-1] for row in body):
        first = ["", *first]  # R leaves out the name of the row names
    skipped = end if has_header else start
    rest = text.split("\n", skipped)[skipped:]
    if not (rest and rest[0].strip()):
        raise InputError("the file has no rows below its header")
    fits_in_memory(
        24.0 * width * rest[0].count("\n"), "this table", "use a sparse format, such as Matrix Market"
    )
    names = [*first, *[""] * (width - len(first))] if has_header else None
    as_text = {0, *columns.stated_places(layout.roles, names, width).values()}
    content = ("\n" * skipped + rest[0]).encode()  # blank lines keep the parser's line numbers true
    try:
        grid = pd.read_csv(
            io.BytesIO(content),
            names=range(width),
            index_col=False,
            skiprows=skipped,
            dtype=dict.fromkeys(as_text, str),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            low_memory=False,
            decimal=decimal or ".",
            **dialect,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{str(error).split('C error: ')[-1].strip()}; check the line, or pass delimiter="
        ) from error
    grid.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(grid))
    if decimal is None and delimiter in ";\t\x1f" and _could_be_thousands(body):
        raise InputError(
            f"numbers such as those from line {skipped + 1} on could have decimal points or thousands "
            "separators; pass decimal='.' or decimal=','"
        )
    notes = [f"Title lines were skipped: {titles}."] if titles else []
    table = columns.Table(grid, names, decimal, commas_are_decimal=delimiter == ";")
    return table.dataset(layout.roles, layout.ignored, layout.transpose, tokeniser, notes)


def _could_be_thousands(rows: list[list[str]]) -> bool:
    """Whole numbers below 1000 beside numbers such as 1.234, and nothing else."""
    cells = [cell for row in rows for cell in row[1:] if _NUMBER.fullmatch(cell)]
    grouped = [cell for cell in cells if not re.fullmatch(r"\d{1,3}", cell)]
    return 0 < len(grouped) < len(cells) and all(
        re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) for cell in grouped
    )


def xlsx_as_csv(content: bytes, sheet: str | None) -> str:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise InputError(f"this is not an xlsx workbook ({error})") from error
    for each in book.worksheets:
        each.reset_dimensions()  # the size that a sheet claims is often wrong
    filled = [
        each.title for each in book.worksheets if any(cell is not None for row in each.values for cell in row)
    ]
    if (sheet is None and len(filled) > 1) or (sheet is not None and sheet not in filled):
        raise InputError(
            f"the workbook has the sheets {', '.join(map(repr, filled))}; choose one with sheet="
        )
    out, cells = io.StringIO(), 0
    writer = csv.writer(out, lineterminator="\n")
    for row in book[sheet or filled[0]].values if filled else ():
        writer.writerow(row)
        if (cells := cells + len(row)) > _MOST_CELLS:
            raise InputError(f"the sheet is past the limit of {_MOST_CELLS:,} cells; use a sparse format")
    return out.getvalue()


def from_json_lines(text: str, layout: Layout, tokeniser: Tokeniser) -> Dataset:
    records: dict[int, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records |= {number: json.loads(line)} if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} is not JSON; each line must hold one object") from error
        if not isinstance(records.get(number, {}), dict):
            raise InputError(f"line {number} is not a JSON object")
    grid = pd.DataFrame(list(records.values()), list(records))
    names = [str(name) for name in grid.columns]
    grid = pd.DataFrame(
        {
            place: cells if cells.dtype.kind in "if" else cells.astype("str")
            for place, (_, cells) in enumerate(grid.items())
        }
    )
    table = columns.Table(grid, names, ".", commas_are_decimal=False)
    return table.dataset(layout.roles, layout.ignored, layout.transpose, tokeniser, [])
