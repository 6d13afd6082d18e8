"""A delimited file's dialect, found by parsing its first rows under each candidate."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from bayesmix.data.numbers import is_number
from bayesmix.support.checks import InputError

SPACES, NO_DELIMITER = " ", "\x1f"
_HEAD_ROWS, _HEAD_CELLS = 60, 20_000


class Dialect(NamedTuple):
    delimiter: str
    quoting: Any = csv.QUOTE_MINIMAL
    escapechar: str | None = None
    skipinitialspace: bool = True  # false where two spaces enclose an empty cell

    @property
    def is_aligned(self) -> bool:
        """Whether any number of spaces stands between two cells."""
        return self.delimiter == SPACES and self.skipinitialspace


class Row(NamedTuple):
    start: int  # the number of lines above it
    end: int  # its last line
    cells: list[str]


def rows_of(text: str, dialect: Dialect) -> Iterator[Row]:
    """The rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines: Any = (line[0] for line in re.finditer(".*\n?", text)) if len(text) > 1e5 else io.StringIO(text)
    reader, start = csv.reader(lines, **dialect._asdict()), 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            is_padded = dialect.is_aligned and not cells[-1]
            yield Row(start, reader.line_num, cells[:-1] if is_padded else cells)
        start = reader.line_num


def head_of(text: str, dialect: Dialect) -> list[Row]:
    rows = rows_of(text, dialect)
    head = list(itertools.islice(rows, 12))
    wanted = min(_HEAD_ROWS, _HEAD_CELLS // len(head[-1].cells)) if head else 0
    return head + list(itertools.islice(rows, max(wanted - 12, 0)))


def width_of(head: list[Row]) -> int:
    """The commonest width among the later rows. The earlier ones may be titles."""
    return statistics.mode(len(row.cells) for row in head[len(head) // 2 :])


def _agreeing_rows(head: list[Row]) -> int:
    """Lines in rows of the table's width, or none if they are not most of it."""
    if not head or (width := width_of(head)) < 2:
        return 0
    agreeing = [row for row in head if len(row.cells) == width]
    above = head[: head.index(agreeing[0])]
    if len(agreeing) < 0.8 * (len(head) - len(above)) or (above and len(agreeing) == 1 and len(head) > 2):
        return 0
    lacks_corner = bool(above) and len(above[-1].cells) == width - 1 > 1  # as R writes row names
    return _HEAD_ROWS + 1 - len(above) + lacks_corner - (len(head) - len(above) - len(agreeing))


def _share_of_numbers(head: list[Row]) -> float:
    return statistics.fmean(is_number(cell) for row in head[-5:] for cell in row.cells[:200])


def _is_spaced_table(text: str, head: list[Row]) -> bool:
    """Lines of equally many words are a table only with numbers, or with quotes around phrases."""
    later = [row.cells for row in head[len(head) // 2 :]]
    cells = [cell for row in later for cell in row[:200] if cell]
    if any(is_number(cell.rstrip(",;|")) and cell[-1] in ",;|" for cell in cells) or {*",;|"} & {*cells}:
        return False  # the spaces only follow another delimiter
    is_numbers = [[is_number(x) or x in ("NA", "") for x in column] for column in zip(*later, strict=False)]
    is_named = (
        any(map(is_number, cells))
        and any(map(all, is_numbers))
        and not any(map(is_number, head[0].cells))
        and len(head) > 3
    )
    is_quoted = any(len(cell.split()) > 1 and f'"{cell[:3]}' in text[:100_000] for cell in cells) or re.match(
        r'\s*"\w[^"]*" "', text
    )
    return statistics.fmean(map(statistics.fmean, is_numbers)) >= 0.5 or is_named or bool(is_quoted)


def candidates(text: str, delimiters: str, quoted: bool | None) -> list[tuple[Dialect, list[Row]]]:
    """The dialects under which the most rows agree in width, each with its first rows."""
    scored = []
    for delimiter in (each for each in delimiters if text.find(each, 0, 20_000_000) >= 0):
        try:
            dialect, fault = with_quoting(text, delimiter, quoted), None
        except InputError as error:
            dialect, fault = Dialect(delimiter, csv.QUOTE_NONE), error
        for each in (dialect, dialect._replace(skipinitialspace=False))[: 1 + (delimiter == SPACES)]:
            agreeing = _agreeing_rows(head := head_of(text, each))
            if agreeing and (delimiter != SPACES or (not fault and _is_spaced_table(text, head))):
                # A tab is seldom inside a cell, and between other candidates the numbers decide.
                preferences = (
                    delimiter == "\t",
                    _share_of_numbers(head),
                    delimiter != SPACES,
                    each.is_aligned,
                )
                scored.append(((fault is None, agreeing, *preferences), each, head, fault))
    best = [each for each in scored if each[0] == max(each[0] for each in scored)]
    if best and best[0][3]:
        raise best[0][3]
    return [(dialect, head) for _, dialect, head, _ in best]


def with_quoting(text: str, delimiter: str, quoted: bool | None) -> Dialect:
    """The way of quoting under which every quote that opens a cell also closes it."""
    literal = Dialect(delimiter, csv.QUOTE_NONE)
    if quoted is False:
        return literal
    if '"' not in text:
        return Dialect(delimiter)
    unclosed = _unclosed_quote(text, delimiter, r'[^"]++|""')
    if unclosed is not None and '\\"' in text and _unclosed_quote(text, delimiter, r'[^"\\]++|\\.') is None:
        return Dialect(delimiter, escapechar="\\")  # as R's write.table has it
    if delimiter == "\t" and quoted is None:  # many programs write tabs without ever quoting
        lines = [line for line in text.split("\n") if line.strip()]
        is_even = len({line.count("\t") for line in lines[len(lines) // 10 :]}) == 1
        if unclosed is not None and is_even:
            return literal
        if unclosed is None and is_even and sum(1 for _ in rows_of(text, Dialect("\t"))) < len(lines):
            spanning = (row for row in rows_of(text, Dialect("\t")) if row.end > row.start + 1)
            if row := next(spanning, None):
                raise InputError(
                    f"the quote on line {row.start + 1} could be text, or open a cell that ends on line "
                    f"{row.end}; pass quoted=False or quoted=True"
                )
    if unclosed is not None:
        raise InputError(
            f"line {text.count(chr(10), 0, unclosed) + 1} has a quote that does not close its cell; "
            "correct it, or pass quoted=False"
        )
    return Dialect(delimiter)


def _unclosed_quote(text: str, delimiter: str, inside: str) -> int | None:
    """Where the first such quote is. Parsers would let it swallow the lines after it."""
    mark = re.escape(delimiter)
    opening = rf'"(?:(?<![^\n{mark}]")|(?<=[\n{mark}] "))'
    cells = re.finditer(rf'(?ms){opening}(?:(?:{inside})*+"(?= *(?:{mark}|$))|(?P<open>))', text)
    return next((found.start() for found in cells if found["open"] is not None), None)
