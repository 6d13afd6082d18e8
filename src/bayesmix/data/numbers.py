"""Numbers as people write them, with either decimal mark and perhaps with thousands set apart."""

import functools
import math
import re
from collections.abc import Iterable

from bayesmix.support.checks import InputError

#: What stands for a missing cell among numbers. Among words, "none" and "-" may be answers.
MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?", ".", "#n/a", "<na>"})
MISSING_WORDS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "?", "."})
_NUMBER = re.compile(r"[-+\u2212]?(\d([\d.,]|[ '\u00a0\u202f](?=\d{3}\b))*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_SPACING = str.maketrans({"\u2212": "-", " ": "", "'": "", "\u00a0": "", "\u202f": ""})
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@functools.cache
def _grouped(decimal: str) -> re.Pattern[str]:
    return re.compile(rf"[-+]?[1-9]\d{{0,2}}([{_OTHER[decimal]}]\d{{3}})+([{decimal}]\d+)?")


def to_number(cell: str, decimal: str) -> float:
    """NaN for what is not a number under this decimal mark."""
    if not is_number(cell):
        return math.nan
    cell = cell.translate(_SPACING)
    if _OTHER[decimal] in cell and not _grouped(decimal).fullmatch(cell):
        return math.nan
    try:
        return float(cell.replace(_OTHER[decimal], "").replace(",", "."))
    except ValueError:
        return math.nan


def decimal_mark(rows: Iterable[tuple[int, list[str]]], delimiter: str) -> str | None:
    """The one mark under which the table's numbers can be read, or None if they show no mark.

    rows: each row's line, and its cells.
    """
    votes, has_plain = {".": 0, ",": 0}, False
    either: dict[str, tuple[int, str]] = {}
    for line, cells in rows:
        for place, cell in enumerate(cells):
            if "." not in cell and "," not in cell:
                has_plain = has_plain or (place > 0 and cell.isdecimal() and len(cell) < 4)
                continue
            readings = [mark for mark in ".," if not math.isnan(to_number(cell, mark))]
            if len(readings) == 1:
                votes[readings[0]] += 1
            elif readings:
                either.setdefault("." if "." in cell else ",", (line, cell))
        if votes["."] > 200 or votes[","] > 200:
            break
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    # Semicolons go with decimal commas, so there 1.234 is in doubt; elsewhere 1,234 is.
    if delimiter == ";" and "." not in either:
        return "," if either else None
    if "," not in either and not (either and (delimiter == ";" or (has_plain and delimiter != ","))):
        return "." if either else None
    line, cell = min(either.values())
    raise InputError(
        f"line {line}: the mark in {cell} could be a decimal point or a thousands separator; "
        "pass decimal=',' or decimal='.'"
    )
