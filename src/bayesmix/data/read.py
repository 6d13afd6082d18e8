"""`read`: one entry for every file format."""

import dataclasses
import gzip
import os
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

from bayesmix.data import documents, matrices, tables
from bayesmix.data.dataset import Dataset
from bayesmix.data.text import Tokeniser
from bayesmix.support.checks import DataWarning, InputError, flag, one_of

MOST_BYTES = 4 * 2**30  # of text in one file, once unpacked

_SUFFIXES = {
    "table": (".csv", ".tsv", ".tab"),
    "xlsx": (".xlsx", ".xlsm"),
    "jsonl": (".jsonl", ".ndjson"),
    "mtx": (".mtx", ".mm"),
    "uci": (".uci",),
    "ldac": (".ldac", ".lda-c", ".blei"),
    "svmlight": (".svmlight", ".svm", ".libsvm"),
    "npz": (".npz",),
    "lines": (),
}
_PAIR = r"( +(qid|\d+):[-+\d.eE]+)"
_SIGNATURES = {
    "mtx": r"(?i)%%MatrixMarket",
    "uci": r"(\s*\d+ *\n){3}\s*\d+ \d+ [\d.]+ *(\n|$)",
    "jsonl": r'\s*\{\s*".*\}\s*(\n|$)',
    "svmlight": rf"(\s*(#.*|[-+\d.,]+{_PAIR}* *(#.*)?)\n){{0,20}}[-+\d.,]+{_PAIR}+ *(#|\n|$)",
}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    transpose: bool | None = None,
    id_column: str | int | bool | None = None,
    label_column: str | int | bool | None = None,
    text_column: str | int | None = None,
    trials_column: str | int | None = None,
    ignore_columns: Any = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    vocabulary: str | os.PathLike[str] | None = None,
    keep_blank_lines: bool = False,
    **tokeniser: Any,
) -> Dataset:
    """Read a file, gzipped or not, or a folder of text files. docs/files.md has each format.

    format: "lines", "table", "xlsx", "jsonl", "mtx", "uci", "ldac", "svmlight" or "npz". Unset, the
        suffix decides, or failing that the content.
    transpose: the samples are the file's columns.
    id_column, label_column, text_column, trials_column, ignore_columns: by name, or by position from
        0. `False` says that there is no such column.
    vocabulary: a file with one word a line, for the formats that number their words.
    tokeniser: `token_pattern`, `lowercase`, `stop_words`, `min_df`, `max_df` and `max_features`, as in
        scikit-learn's `CountVectorizer`.
    """
    path = Path(path).expanduser()
    if unknown := set(tokeniser) - {field.name for field in dataclasses.fields(Tokeniser)}:
        raise InputError(f"read has no such option: {min(unknown)!r}")
    for option, value in {
        "transpose": transpose,
        "header": header,
        "keep_blank_lines": keep_blank_lines,
    }.items():
        if value is not None:
            flag(option, value)
    words = Tokeniser(**tokeniser)
    roles = {"id": id_column, "label": label_column, "text": text_column, "trials": trials_column}
    layout = tables.Layout(roles, ignore_columns, header, delimiter, decimal, transpose)
    try:
        if path.is_dir():
            return _noted(documents.from_folder(path, words, lambda file: _text(_content(file), encoding)))
        name = Path(path.name.lower().removesuffix(".gz"))
        by_suffix = next((kind for kind, suffixes in _SUFFIXES.items() if name.suffix in suffixes), None)
        kind = by_suffix if format is None else one_of("format", format, _SUFFIXES)
        content = _content(path)
        text = (
            ""
            if kind == "npz"
            else tables.xlsx_as_csv(content, sheet)
            if kind == "xlsx"
            else _text(content, encoding)
        )
        if kind != "npz" and not text.strip():
            raise InputError("the file has no rows")
        kind = kind or ("table" if layout.is_stated else _kind_of(text))
        if kind in ("table", "xlsx"):
            return _noted(tables.from_text(text, layout.of_sheet() if kind == "xlsx" else layout, words))
        if kind == "jsonl":
            return _noted(tables.from_json_lines(text, layout, words))
        if kind == "lines":
            return _noted(documents.from_lines(text, words, keep_blank_lines))
        beside = Path(vocabulary) if vocabulary else matrices.vocabulary_beside(path)
        names = _text(_content(beside), encoding) if beside else None
        return _noted(matrices.from_file(kind, content if kind == "npz" else text, names, bool(transpose)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _content(path: Path) -> bytes:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            pieces, size = [], path.stat().st_size
            while size <= MOST_BYTES and (piece := file.read(1 << 24)):
                pieces.append(piece)
                size = max(size, file.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip file is damaged ({error})") from error
    if size > MOST_BYTES:
        raise InputError(
            f"the file is past the limit of {MOST_BYTES / 2**30:.0f} GiB; split it, and see bayesmix.shard"
        )
    return b"".join(pieces)


def _text(content: bytes, encoding: str) -> str:
    advice = "name the file's encoding, such as encoding='cp1252' or encoding='utf-16'"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {encoding.removesuffix('-sig')}; {advice}") from error
    except LookupError as error:
        raise InputError(str(error)) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"line {line} holds a NUL, so this is not {encoding.removesuffix('-sig')} text; {advice}"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")


def _kind_of(text: str) -> str:
    head = text[:200_000]
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head)), None)
    if kind == "svmlight":
        lines = [line for line in head.split("\n")[:-1][:50] if line.strip()]
        return "ldac" if all(line.split()[0] == str(line.count(":")) for line in lines) else kind
    return kind or ("table" if tables.looks_like_table(head) else "lines")


def _noted(data: Dataset) -> Dataset:
    for note in data.notes:
        if note.startswith("Check"):
            warnings.warn(note, DataWarning, stacklevel=3)
    return data
