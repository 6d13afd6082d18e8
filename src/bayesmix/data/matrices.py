"""Sparse matrix formats: Matrix Market, UCI bag of words, LDA-C, svmlight and npz."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.support.checks import InputError, fits_in_memory

MOST_SIDE = 100_000_000  # rows or columns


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


def from_file(kind: str, content: Any, vocabulary: str | None, transpose: bool) -> Dataset:
    try:
        matrix, labels = _READERS[kind](content)
    except InputError:
        raise
    except (ValueError, OverflowError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"this is not a valid {kind} file: {' '.join(str(error).split())[:200]}") from error
    _check_size(*matrix.shape[:2])
    matrix, words, notes = matrix.T if transpose else matrix, None, []
    if vocabulary is not None:
        words = [line.strip() for line in vocabulary.strip().split("\n")]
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
    return Dataset(
        matrix, columns=words, labels=None if transpose else labels, notes=tuple(notes)
    ).with_whole_numbers()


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


def _matrix_market(text: str) -> tuple[Any, None]:
    from scipy.io import mminfo, mmread

    content = text.encode()
    rows, columns, entries, *_ = mminfo(io.BytesIO(content))
    _check_size(rows, columns, entries, len(content))
    return mmread(io.BytesIO(content), spmatrix=False), None


def _uci(text: str) -> tuple[Any, None]:
    """Three numbers, then the entries of a Matrix Market file; so the lines keep their numbers."""
    *sizes, entries = text.split(None, 3)
    return _matrix_market(f"%%MatrixMarket matrix coordinate real general\n%\n{' '.join(sizes)}\n{entries}")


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

    matrix, targets = load_svmlight_file(io.BytesIO(text.encode()))
    return matrix, None if len(set(targets)) == 1 else targets if np.any(targets % 1) else targets.astype(
        np.int64
    )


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
            matrix = sparse.load_npz(io.BytesIO(content))
            getattr(matrix, "check_format", tuple)()
            return matrix, None
        if len(arrays) != 1:
            raise InputError(f"it holds the arrays {', '.join(arrays)}; save one, or one SciPy sparse matrix")
        return np.atleast_1d(arrays[arrays.files[0]]), None


_READERS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "mtx": _matrix_market,
    "uci": _uci,
    "ldac": _lda_c,
    "svmlight": _svmlight,
    "npz": _npz,
}
