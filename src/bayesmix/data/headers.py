"""Where a table begins, and whether its first row holds names."""

import re
import statistics
from typing import Any

import numpy as np

from bayesmix.data.dialects import Row, width_of
from bayesmix.data.numbers import MISSING, is_number, to_number
from bayesmix.data.roles import KNOWN_NAMES, plain
from bayesmix.support.checks import InputError


def count_titles(head: list[Row]) -> int:
    """How many leading rows are comments or titles. A spreadsheet pads those with empty cells."""
    rows = [row.cells for row in head]
    width = max(_filled(row) for row in rows[len(rows) // 2 :] if len(row) <= width_of(head))
    for place, row in enumerate(rows[:-1]):
        below = rows[place + 1]
        if width == 1:  # in one column of numbers, the last line before them is the header
            is_title = _is_value(rows[-1][0]) and not any(map(_is_value, (row[0], below[0])))
            is_title = is_title or any(plain(later[0]) == "text" for later in rows[place + 1 : 4])
        elif row[0].startswith("#"):
            is_title = _filled(row) < width or below[0].startswith("#") or _names_numbers(rows[place + 1 :])
        elif is_number(next(filter(None, row))) or any(
            row[0] == later[0] != "" for later in rows[place + 1 :]
        ):
            is_title = False
        else:
            is_short = _filled(row) < max(width - 1, 2) or (
                len(row) < width and _names_numbers(rows[place + 1 :])
            )
            is_title = is_short and not (len(row) >= width and _is_data(row, below, rows[place + 2 :]))
        if not is_title:
            return place
    return len(rows) - 1


def are_row_names(body: list[Row], may_be_words: bool) -> bool:
    firsts = [row.cells[0] for row in body]
    is_numbered = firsts in ([str(start + row) for row in range(len(body))] for start in (0, 1))
    return is_numbered or (
        may_be_words and len(set(firsts)) == len(firsts) and not any("." in x for x in firsts)
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in MISSING


def _filled(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells) if cell) + 1


def _is_data(row: list[str], below: list[str], rest: list[list[str]]) -> bool:
    """Whether a row whose last cells are empty is data all the same."""
    return any(map(is_number, row)) and not _names_numbers([below, *rest])


def _columns(body: list[list[str]], width: int) -> list[list[str]]:
    return [
        [row[place] for row in body if place < len(row) and row[place].lower() not in MISSING]
        for place in range(width)
    ]


def _holds_numbers(cells: list[str]) -> bool:
    return bool(cells) and statistics.fmean(map(is_number, cells[:8])) > 0.6


def _names_numbers(rows: list[list[str]]) -> bool:
    """Whether the first row has a word above a column of numbers."""
    pairs = zip(rows[0], _columns(rows[1:9], min(len(rows[0]), 500)), strict=False)
    return any(not _is_value(cell) and _holds_numbers(below) for cell, below in pairs)


def has_header(head: list[Row], is_tabbed: bool) -> bool:
    first, body = head[0].cells[:500], [row.cells for row in head[1:]]
    if not body:
        return not any(map(is_number, first)) and not is_tabbed
    others = [row for row in body if row != head[0].cells]  # a header may be repeated, but seldom
    columns = _columns(others if len(others) >= 0.75 * len(body) else body, len(first))
    pairs = list(zip(first, columns, strict=True))
    is_known = any(plain(cell) in KNOWN_NAMES for cell in first) and first[0] not in columns[0]
    if is_known or all(len(row) == len(head[0].cells) + 1 for row in body) or _names_numbers([first, *body]):
        return True
    is_index = columns[0][:2] in (["0", "1"], ["1", "2"]) or not _holds_numbers(columns[0])
    if not first[0] and is_index and len(set(columns[0])) == len(body):
        return True  # an empty corner above row names
    if numbers := [(cell, below) for cell, below in pairs if is_number(cell) and _holds_numbers(below)]:
        words = [(cell, below) for cell, below in pairs if not _is_value(cell) and below]
        return _are_numbers_names(numbers, words, head[0].end, first in [row[:500] for row in body])
    if any(cell in below for cell, below in pairs) or not any(first):
        return False
    prose = [cell for cell, below in pairs if below and statistics.fmean(len(x.split()) for x in below) >= 3]
    has_levels = all(len(set(below)) <= len(below) / 2 for below in columns)
    return has_levels or (not (is_tabbed and len(first) == 2) and all(len(x.split()) <= 2 for x in prose))


def _are_numbers_names(numbers: list[Any], words: list[Any], line: int, is_repeated: bool) -> bool:
    """Whether a first row of numbers above numbers is a header, as years or pandas' 0, 1, 2 are."""
    if is_repeated or any(cell in below for cell, below in words):
        return False
    first = np.array([_either_way(cell) for cell, _ in numbers])
    columns = [np.array([_either_way(cell) for cell in below if is_number(cell)]) for _, below in numbers]
    steps, is_whole = np.diff(first), all(cell.isdecimal() for cell, _ in numbers)
    is_apart = min(map(len, columns)) >= 3 and (
        all(abs(x - np.median(below)) > 2 * np.ptp(below) for x, below in zip(first, columns, strict=True))
        or (is_whole and all(np.mean(below % 1 != 0) > 0.8 for below in columns))
    )
    is_even = is_whole and len(steps) > 0 and steps[0] != 0 and not np.ptp(steps)
    is_years = is_whole and len(set(first)) == len(first) > 1 and first.min() > 1800 and first.max() < 2200
    has_corner = any(
        len(below) > 2 and _shape(cell) not in map(_shape, below)
        for cell, below in words
        if len(set(map(_shape, below))) == 1
    )
    if (is_years and is_apart) or (has_corner and len(first) > 1 and (is_apart or is_even)):
        return True
    counts_columns = first.tolist() == list(range(len(first))) and is_whole and (len(first) > 1 or is_apart)
    is_ordered = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
    if (
        counts_columns
        or (is_even and len(first) > 3)
        or (is_apart and (is_ordered or has_corner or len(first) > 2))
    ):
        raise InputError(f"line {line} could be column names or data; pass header=True or header=False")
    return False


def _either_way(cell: str) -> float:
    return float(np.nan_to_num(to_number(cell, "."), nan=to_number(cell, ",")))


def _shape(cell: str) -> bool:
    """Row names such as s1, s2 have a digit, and the name above them has none."""
    return re.search(r"\d", cell) is not None
