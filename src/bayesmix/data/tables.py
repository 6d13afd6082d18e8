"""Delimited text and spreadsheets, as a grid of cells whose index is the line number."""

import dataclasses
import io
import re
import warnings
import zipfile
from typing import Any

import pandas as pd

from bayesmix.data import dialects, headers, numbers
from bayesmix.data.dialects import NO_DELIMITER, SPACES, Dialect, Row
from bayesmix.data.grid import Grid
from bayesmix.data.roles import stated_places, suggests_names
from bayesmix.support.checks import InputError, fits_in_memory

_MOST_CELLS = 200_000_000
_HUGE_EXPONENTS = [re.compile(letter + rb"[-+]?\d{9}") for letter in (b"e", b"E")]


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user said about a table."""

    roles: dict[str, Any]
    ignored: Any
    header: bool | None
    delimiter: str | None
    decimal: str | None
    quoted: bool | None
    transpose: bool | None

    @property
    def is_stated(self) -> bool:
        stated = (self.header, self.delimiter, self.decimal, self.quoted, self.transpose or None)
        return any(each is not None for each in (*self.roles.values(), *stated)) or bool(self.ignored)


def find_dialect(text: str, layout: Layout) -> tuple[Dialect, list[Row]] | None:
    """The dialect under which the rows agree in width, with the first rows; None if there is none."""
    if layout.delimiter is not None:
        dialect = dialects.with_quoting(text, layout.delimiter, layout.quoted)
        return dialect, dialects.head_of(text, dialect)
    found = dialects.candidates(text, "\t;| " if layout.decimal == "," else "\t;,| ", layout.quoted)
    if len(found) > 1:
        marks = " or ".join(f"delimiter={dialect.delimiter!r}" for dialect, _ in found)
        raise InputError(f"line {found[0][1][-1].end} can be cut into cells in two ways; pass {marks}")
    return found[0] if found else None


def from_text(text: str, layout: Layout, found: tuple[Dialect, list[Row]] | None) -> Grid:
    dialect, head = found or _one_column(text, layout)
    titles, names = _titles_and_names(head, layout, dialect.delimiter)
    first, body = head[titles], head[titles + (names is not None) :]
    width = dialects.width_of(body) if names is None else len(names)
    if names is not None and len(names) < (usual := dialects.width_of(body)):
        lacks_corner = usual == width + 1 and (
            dialect.delimiter == SPACES or any(any(row.cells[width:]) for row in body)
        )
        if lacks_corner and dialect.delimiter == "," and all(x.isdecimal() for x in body[-1].cells[-2:]):
            _refuse_if_decimal_commas(body, layout, width)
        if lacks_corner:
            names = ["", *names]  # R and pandas leave out the name of the row names
        elif not any(cell for row in body for cell in row.cells[width:]):
            names += [""] * (usual - width)
        width = len(names)
    _check_widths(body, width, may_be_short=True)
    skipped, read = body[0].start, _reader(text, dialect, body[0].start, width)
    as_text = {
        *stated_places(layout.roles, names, width).values(),
        *suggests_names(names, [row.cells for row in body]),
    }
    decimal = layout.decimal or numbers.decimal_mark(
        ((row.end, row.cells) for row in body), dialect.delimiter
    )
    cells = read(as_text, decimal or ".")

    def every_row() -> Any:
        return (row for row in dialects.rows_of(text, dialect) if row.start >= skipped)

    if decimal is None and _shows_a_mark(cells):  # below the first rows, which showed none
        decimal = numbers.decimal_mark(((row.end, row.cells) for row in every_row()), dialect.delimiter)
        cells = read(as_text, decimal) if decimal == "," else cells
    if width > 1:
        is_short = cells[width - 1].isna() & cells.iloc[:, :3].notna().any(axis=1)
        if is_short.any():  # pandas fills a short row in silence
            _check_widths(every_row(), width, may_be_short=width == 2 and dialect.delimiter == "\t")
    notes = [f"Title lines were skipped: {titles}."] if titles else []
    return Grid(cells, names, decimal or ".", notes, lambda index: _line_of(text, dialect, first, index))


def _one_column(text: str, layout: Layout) -> tuple[Dialect, list[Row]]:
    """No delimiter fits, so the table has one column, or else rows that differ in width."""
    for delimiter in "\t;|" if layout.decimal == "," else "\t;,|":
        head = dialects.head_of(text, Dialect(delimiter))
        if len(head) > 1 and sum(len(row.cells) > 1 for row in head) > 0.5 * len(head):
            dialect = dialects.with_quoting(text, delimiter, layout.quoted)
            return dialect, dialects.head_of(text, dialect)
    dialect = dialects.with_quoting(text, NO_DELIMITER, layout.quoted)
    return dialect, dialects.head_of(text, dialect)


def _titles_and_names(head: list[Row], layout: Layout, delimiter: str) -> tuple[int, list[str] | None]:
    if not head:
        raise InputError("the file has no rows")
    titles = headers.count_titles(head)
    if (
        titles == 1
        and (len(head[0].cells), len(head[1].cells)) == (1, 2)
        and headers.are_row_names(head[1:], delimiter == SPACES)
    ):
        titles = 0  # R and pandas print one column so
    is_named = any(isinstance(each, str) for each in layout.roles.values())
    has_header = layout.header
    if has_header is None:
        has_header = is_named or headers.has_header(head[titles:], delimiter == "\t")
    if has_header and titles + 1 == len(head):
        raise InputError("the file has no rows below its header")
    if titles and not has_header and delimiter == "," and not head[titles - 1].cells[0].startswith("#"):
        _refuse_if_decimal_commas(head[titles:], layout, len(head[titles - 1].cells))
    return titles, list(head[titles].cells) if has_header else None


def _refuse_if_decimal_commas(body: list[Row], layout: Layout, names: int) -> None:
    """Each name above two whole numbers suggests that the commas are decimal marks."""
    is_guessed = layout.delimiter is None and layout.header is None and layout.decimal is None
    cells = [cell.lstrip("-") for row in body for cell in row.cells]
    if is_guessed and len(body[0].cells) == 2 * names and all(map(str.isdecimal, cells)):
        raise InputError(
            f"line {body[0].end} could hold whole numbers, or numbers with a decimal comma; "
            "pass decimal=',' or delimiter=','"
        )


def _check_widths(rows: Any, width: int, may_be_short: bool) -> None:
    for row in rows:
        if any(row.cells[width:]) or (len(row.cells) < width and not may_be_short):
            raise InputError(
                f"line {row.end} has {len(row.cells):,} cells, but the table has {width:,} columns; "
                "correct the line, or pass delimiter="
            )


def _reader(text: str, dialect: Dialect, skipped: int, width: int) -> Any:
    """A function that parses the rows below the first `skipped` lines."""
    rest = text.split("\n", skipped)[skipped]
    fits_in_memory(
        24.0 * width * rest.count("\n"), "this table", "use a sparse format, such as Matrix Market"
    )
    content = rest.encode(errors="replace")
    options = dialect._asdict() | ({"delimiter": r"\s+"} if dialect.is_aligned else {})
    # Hexadecimal ids can look like such exponents, on which pandas' quick parser crashes.
    if any(pattern.search(content) for pattern in _HUGE_EXPONENTS):
        options["float_precision"] = "round_trip"

    def read(as_text: set[int], decimal: str) -> pd.DataFrame:
        try:
            cells = _read_csv(
                io.BytesIO(content),
                header=None,
                names=range(width),
                index_col=False,
                on_bad_lines="error",
                dtype=dict.fromkeys(as_text, object) or None,
                keep_default_na=False,
                na_values=["", "NA"],
                skip_blank_lines=False,
                low_memory=False,
                decimal=decimal,
                **options,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            _check_widths(
                (row for row in dialects.rows_of(text, dialect) if row.start >= skipped), width, True
            )
            raise InputError(f"{str(error).split('C error: ')[-1].strip()}; pass delimiter=") from error
        cells.index += skipped + 1
        return cells

    return read


def _shows_a_mark(cells: pd.DataFrame) -> bool:
    """Whether a column that began with whole numbers has other cells further down."""
    for place, dtype in enumerate(cells.dtypes.tolist()):
        if dtype.kind == "f" and (cells[place] % 1 > 0).any():
            return True
        is_mixed = dtype.kind not in "iufb" and str(cells[place].iloc[0]).isdecimal()
        if is_mixed and any("," in str(cell) or "." in str(cell) for cell in cells[place].dropna().unique()):
            return True
    return False


def _line_of(text: str, dialect: Dialect, first: Row, index: int) -> int:
    """The line of the grid's row `index`, which is further down if a cell above it spans lines."""
    for row in dialects.rows_of(text, dialect):
        if row.start >= index:
            break
        if row.start > first.start and row.start + 1 < index:
            index += row.end - row.start - 1
    return index


def from_xlsx(content: bytes, sheet: str | None, layout: Layout) -> Grid:
    rows = _sheet_rows(content, sheet)
    written = [
        Row(line - 1, line, ["" if cell is None else str(cell).strip() for cell in row])
        for line, row in list(rows.items())[:60]
    ]
    titles, names = _titles_and_names(written, layout, "")
    body = dict(list(rows.items())[titles + (names is not None) :])
    # The sheet says which cells are numbers, so only those typed as text have a decimal mark.
    texts = ((line, [cell.strip() for cell in row if isinstance(cell, str)]) for line, row in body.items())
    decimal = layout.decimal or numbers.decimal_mark(texts, "") or "."
    notes = [f"Title lines were skipped: {titles}."] if titles else []
    return Grid(pd.DataFrame(list(body.values()), list(body)), names, decimal, notes)


def _sheet_rows(content: bytes, sheet: str | None) -> dict[int, list[Any]]:
    """The rows that are not empty, by their number, all of one width."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for each in book.worksheets:
            each.reset_dimensions()  # the size that a sheet claims is often wrong
        filled = [
            each.title for each in book.worksheets if any(any(map(_is_filled, row)) for row in each.values)
        ]
        if (sheet is None and len(filled) > 1) or (sheet is not None and sheet not in filled):
            raise InputError(
                f"the workbook has the sheets {', '.join(map(repr, filled))}; choose one with sheet="
            )
        rows, width = {}, 0
        for line, row in enumerate(book[sheet or filled[0]].values if filled else (), 1):
            if any(map(_is_filled, row)):
                rows[line], width = row, max(width, len(row))
            if len(rows) * width > _MOST_CELLS:
                raise InputError(f"the sheet is past the limit of {_MOST_CELLS:,} cells; use a sparse format")
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"this is not an xlsx workbook ({error})") from error
    return {line: [*row, *[None] * (width - len(row))] for line, row in rows.items()}


def _is_filled(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, str) and not cell.strip())


def _read_csv(*arguments: Any, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():  # older versions of pandas need the argument that newer ones deprecate
        warnings.filterwarnings("ignore", "The 'float_precision' argument")
        return pd.read_csv(*arguments, **options)
