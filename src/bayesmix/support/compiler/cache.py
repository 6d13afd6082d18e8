"""Compiled kernels on disk, in a way that cannot go stale or be left half written.

Numba's own cache watches only the calling file, writes its index before its data, and lets a failed
write raise.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize

from bayesmix.support.files import replacing, source_digest


@functools.cache
def directory() -> Path | None:
    """A folder named after all source files and the compiler's versions; None if it cannot be written."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr((source_digest(), versions)).encode()).hexdigest()
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("bayesmix")
    folder = Path(root, f"kernels-{digest[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def _classes_in(kind: Any) -> list[type]:
    """The NamedTuple classes within a Numba type, however deep."""
    own = [kind.instance_class] if isinstance(kind, numba.types.BaseNamedTuple) else []
    inner = kind if isinstance(kind, tuple | numba.types.BaseTuple) else ()
    return own + [found for each in inner for found in _classes_in(each)]


class KernelCache(caching.NullCache):
    """One file for each signature of a function, written whole or not at all."""

    def __init__(self, function: Any) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        classes, folder = _classes_in(tuple(signature)), directory()
        modules = (self.name, *(each.__module__ for each in classes))
        if folder is None or not all(each.startswith("bayesmix.") for each in modules):
            return None  # a user's own family is outside the digest of the sources
        key = repr((tuple(map(str, signature)), classes, codegen.magic_tuple()))
        return folder / f"{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if path := self._path(signature, context.codegen()):
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                return compiler.CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if (path := self._path(signature, result.codegen)) and not result.library.has_dynamic_globals:
            with contextlib.suppress(OSError), replacing(path, overwrite=True) as temporary:
                temporary.write_bytes(serialize.dumps(result._reduce()))
