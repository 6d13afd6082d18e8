"""Writing files whole or not at all."""

import contextlib
import functools
import hashlib
import os
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

from bayesmix.support.checks import WriteWarning


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it has been written."""
    target = Path(path).expanduser()
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists; choose another path, or pass overwrite=True")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {target.parent} does not exist")
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if not overwrite:
            target.touch(exist_ok=False)  # another process may have written it meanwhile
        temporary.replace(target)
    except OSError as error:
        raise OSError(
            error.errno, f"could not be written ({error.strerror or error})", str(target)
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def warning_if_unwritten(consequence: str) -> Iterator[None]:
    """For a file that work in progress can do without."""
    try:
        yield
    except OSError as error:
        cause = f"{error.filename} {error.strerror}" if error.filename else error
        warnings.warn(f"{cause}; {consequence}", WriteWarning, 3)


@functools.cache
def source_digest() -> str:
    """A hash of every source file of the package."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
