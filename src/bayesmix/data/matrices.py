"""Sparse matrix formats: Matrix Market, UCI bag of words, LDA-C, svmlight and npz."""

import contextlib
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data import conversion
from bayesmix.data.dataset import Dataset
from bayesmix.data.text import Tokeniser
from bayesmix.support.checks import InputError, fits_in_memory

MOST_SIDE = 100_000_000  # rows or columns
_MOST_EMPTY_ROWS = 1_000_000
_PARSERS_RAISE = (
    *(ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, AttributeError),
    *(EOFError, OSError, zipfile.BadZipFile, zlib.error),
)


def vocabulary_beside(path: Path) -> Path | None:
    """corpus.mm.vocab, corpus.vocab, corpus.tokens, or vocab.corpus.txt for docword.corpus.txt."""
    name = path.name.removesuffix(".gz")
    names = (
        f"{name}.vocab",
        f"{Path(name).stem}.vocab",
        f"{Path(name).stem}.tokens",
        name.replace("docword", "vocab", 1),
    )
    candidates = (path.with_name(each + packed) for each in names if each != name for packed in ("", ".gz"))
    return next((each for each in candidates if each.is_file()), None)


@contextlib.contextmanager
def refusing_damage(kind: str) -> Iterator[None]:
    """Turn whatever a format's parser raises into one line."""
    try:
        yield
    except InputError:
        raise
    except _PARSERS_RAISE as error:
        raise InputError(f"this is not a valid {kind} file: {' '.join(str(error).split())[:200]}") from error


def from_file(
    kind: str, content: Any, vocabulary: str | None, transpose: bool, zero_based: bool | None
) -> Dataset:
    words = None if vocabulary is None else [line.strip() for line in vocabulary.strip().split("\n")]
    notes: list[str] = []
    with refusing_damage(kind):
        matrix, labels = _READERS[kind](content)
    if kind == "svmlight" and not _is_zero_based(matrix, content, words, zero_based, notes):
        matrix = matrix[:, 1:]
    matrix = matrix.T if transpose else matrix
    _check_size(*matrix.shape[:2])
    if sparse.issparse(matrix) and matrix.shape[0] > _MOST_EMPTY_ROWS + 20 * matrix.nnz:
        raise InputError(
            f"it claims {matrix.shape[0]:,} rows for {matrix.nnz:,} entries, so nearly all would be empty; "
            "correct the header"
        )
    if words is not None and matrix.ndim == 2:
        if len(words) > matrix.shape[1] and kind in ("ldac", "svmlight"):  # these state no width
            matrix.resize(matrix.shape[0], len(words))
        if len(words) == matrix.shape[1] + 1:  # as in the UCI's own KOS corpus
            notes.append(
                f"The vocabulary's last line, {words.pop()!r}, has no column in the matrix and was left out."
            )
        if len(words) != matrix.shape[1]:
            raise InputError(
                f"the vocabulary has {len(words):,} words, but the matrix has {matrix.shape[1]:,} columns"
            )
    tokeniser = Tokeniser() if words and kind in ("ldac", "uci") else None  # these formats hold text
    labels = None if transpose else labels
    return Dataset(matrix, None, words, labels, None, tokeniser, tuple(notes)).with_whole_numbers()


def _is_zero_based(matrix: Any, text: str, words: Any, stated: bool | None, notes: list[str]) -> bool:
    """An SVMlight file cannot show this, unless it uses feature 0 or the vocabulary's last word."""
    uses_zero = bool((matrix.indices == 0).any())
    if stated is None and (comment := re.search(r"(?m)^#.*indices are (zero|one)-based", text[:2000])):
        stated = comment[1] == "zero"
    if uses_zero and stated is False:
        raise InputError("it uses feature 0, so it cannot be one-based; pass zero_based=True")
    if uses_zero or stated is not None:
        return uses_zero or bool(stated)
    if words is None:
        notes.append("No row uses feature 0, so features were counted from 1; zero_based=True changes that.")
    elif matrix.shape[1] <= len(words):
        raise InputError(
            f"feature 1 could be {words[0]!r} or {words[min(1, len(words) - 1)]!r}, since the file does not "
            "say where its indices begin; pass zero_based=True or zero_based=False"
        )
    return False


def _check_size(rows: int, columns: int = 1, entries: int = 0, characters: int = 0) -> None:
    if max(rows, columns) > MOST_SIDE:
        raise InputError(
            f"it claims {rows:,} rows x {columns:,} columns, past the limit of {MOST_SIDE:,}; "
            "correct the header, or split the data"
        )
    if entries > characters // 2:
        raise InputError(
            f"its header claims {entries:,} entries, more than {characters:,} characters can hold; "
            "correct the header"
        )


def matrix_market(text: str) -> tuple[Any, None]:
    from scipy.io import mminfo, mmread

    content = text.encode()
    rows, columns, entries, layout, _, symmetry = mminfo(io.BytesIO(content))
    if layout == "array":  # a symmetric one holds a triangle
        entries = rows * columns if symmetry == "general" else rows * (rows - 1) // 2
    _check_size(rows, columns, entries, len(content))
    if not rows * columns or (symmetry != "general" and rows != columns):
        raise ValueError(f"a {symmetry} matrix cannot be {rows} x {columns}")
    content = content if content.endswith(b"\n") else content + b"\n"
    return mmread(io.BytesIO(content), spmatrix=False), None


def _uci(text: str) -> tuple[Any, None]:
    """Three numbers, then the entries of a Matrix Market file; so the lines keep their numbers."""
    *sizes, entries = text.split(None, 3)
    return matrix_market(f"%%MatrixMarket matrix coordinate real general\n%\n{' '.join(sizes)}\n{entries}")


def _lda_c(text: str) -> tuple[Any, None]:
    lengths, pairs = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if fields := line.replace(":", " ").split():
            if fields[0] != str(line.count(":")) or len(fields) != 1 + 2 * line.count(":"):
                raise InputError(
                    f"line {number} should be a number of words, then that many word:count pairs"
                )
            lengths.append(len(fields) // 2)
            pairs += fields[1:]
    words, counts = np.array(pairs[::2], np.int64), np.array(pairs[1::2], float)
    _check_size(len(lengths), int(words.max()) + 1)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return sparse.csr_array((counts, (rows, words)), (len(lengths), words.max() + 1)), None


def _svmlight(text: str) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    matrix, targets = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    labels = (
        targets.astype(np.int64) if np.abs(targets).max() < 2**53 and not np.any(targets % 1) else targets
    )
    return matrix, labels if len(set(targets)) > 1 else None


def _npz(content: bytes) -> tuple[Any, None]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                is_first = np.lib.format.read_magic(member) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = header(member)
            fits_in_memory(
                np.prod(shape, dtype=float) * dtype.itemsize, f"its array of shape {shape}", "split the data"
            )
    with np.load(io.BytesIO(content)) as arrays:
        if "format" in arrays:
            _check_size(*map(int, arrays["shape"]))
            return conversion.sound(sparse.load_npz(io.BytesIO(content))), None
        if len(arrays) != 1:
            raise InputError(f"it holds the arrays {', '.join(arrays)}; save one, or one SciPy sparse matrix")
        return np.atleast_1d(arrays[arrays.files[0]]), None


_READERS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "mtx": matrix_market,
    "uci": _uci,
    "ldac": _lda_c,
    "svmlight": _svmlight,
    "npz": _npz,
}
