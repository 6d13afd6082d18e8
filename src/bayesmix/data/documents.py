"""Raw text: a file of lines, or a folder of files."""

from collections.abc import Callable
from pathlib import Path

from bayesmix.data.dataset import Dataset, from_documents
from bayesmix.data.text import Tokeniser
from bayesmix.support.checks import InputError


def from_lines(text: str, tokeniser: Tokeniser, keep_blank_lines: bool) -> Dataset:
    lines = text.removesuffix("\n").split("\n")
    kept = [place for place, line in enumerate(lines) if keep_blank_lines or line.strip()]
    if len(kept) == len(lines):
        return from_documents(lines, tokeniser, [])
    note = (
        f"Blank lines were skipped: {len(lines) - len(kept):,}. Rows are named by their line, counted from 0."
    )
    return from_documents([lines[place] for place in kept], tokeniser, [note], kept)


def from_folder(folder: Path, tokeniser: Tokeniser, read_document: Callable[[Path], str]) -> Dataset:
    """One document a file. If all are in subfolders, the subfolder is the label."""
    found = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    if not visible:
        raise InputError("the folder has no files")
    texts = []
    for path in visible:
        try:
            texts.append(read_document(folder / path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    labels = [path.parts[0] for path in visible] if all(len(path.parts) > 1 for path in visible) else None
    notes = (
        [f"Hidden files were skipped: {len(found) - len(visible):,}."] if len(visible) < len(found) else []
    )
    return from_documents(texts, tokeniser, notes, [path.as_posix() for path in visible], labels)
