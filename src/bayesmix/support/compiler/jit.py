"""Numba decorators: a disk cache that cannot go stale, and dispatch on the type of a state tuple."""

import functools
import gc
import hashlib
import inspect
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import event
from numba.extending import overload

from bayesmix.support.lent import Lent

# Kernels work in arrays that Python allocated, so Numba's reference counting is switched off:
# it would cost an atomic operation for every array of a state tuple on every call.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True}


def _internal(function: Callable[..., Any], **options: Any) -> Any:
    """Arguments annotated `int` are widened to one type, or each width and literal would compile a copy."""
    dispatcher = numba.njit(**_INTERNAL, **options)(function)
    is_int = [each.annotation is int for each in inspect.signature(function).parameters.values()]
    template_for = dispatcher.get_call_template

    def widened(arguments: Any, keywords: Any) -> Any:
        kinds = (
            numba.int64 if wide else numba.types.unliteral(kind)
            for kind, wide in zip(arguments, is_int, strict=True)
        )
        return template_for(tuple(kinds), keywords)

    dispatcher.get_call_template = widened
    return dispatcher


def compiled(function: Callable[..., Any]) -> Any:
    """A function that only other compiled code calls."""
    return _internal(function)


def inlined(function: Callable[..., Any]) -> Any:
    return _internal(function, forceinline=True)


@functools.cache
def _cache_directory() -> str | None:
    """Name the cache after all kernel sources: Numba itself watches only the calling file."""
    sources = {path: path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))}
    kernels = (
        text for path, text in sources.items() if path.parent.name == "support" or b"support.jit" in text
    )
    digest = hashlib.sha256(b"".join(kernels))
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("bayesmix")
    directory = Path(root, f"kernels-{digest.hexdigest()[:16]}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return None
    return str(directory)


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the result on disk where that is possible."""
    directory, users_directory = _cache_directory(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = directory or users_directory
    try:
        cached = numba.njit(**_OPTIONS, cache=directory is not None)(function)
    finally:
        numba.config.CACHE_DIR = users_directory
    uncached = numba.njit(**_OPTIONS)(function)

    @functools.wraps(function)
    def call(state: Any, *arguments: Any) -> Any:
        # A user's own family is outside the digest above, so its code must not be cached.
        is_users = isinstance(state, tuple) and not type(state).__module__.startswith("bayesmix.")
        lent = (Lent(each) if isinstance(each, np.random.Generator) else each for each in arguments)
        return (uncached if is_users else cached)(state, *lent)

    return call


def operation(default: Callable[..., Any], *, inline: bool = True) -> Any:
    """Like `functools.singledispatch` on a NamedTuple, resolved when the caller is compiled."""
    implementations: dict[type, Callable[..., Any]] = {}

    def stub(state: Any, *arguments: Any) -> Any:
        raise TypeError(f"{default.__name__} can be called from compiled code only")

    def choose(state: Any, *arguments: Any) -> Callable[..., Any]:
        return implementations.get(state.instance_class, default)

    def register(state_type: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        return lambda function: implementations.setdefault(state_type, function)

    stub.__name__, stub.__doc__ = default.__name__, default.__doc__
    overload(stub, jit_options={**_INTERNAL, "forceinline": inline}, strict=False)(choose)
    stub.register = register  # type: ignore[attr-defined]
    return stub


#: An operation that is large or rarely called: one copy of it keeps compiling short.
large_operation = functools.partial(operation, inline=False)


class _WhileCompiling(event.Listener):
    """Says once that kernels are compiling. Pauses the garbage collector, which would take a fifth of it."""

    has_said, outermost = False, None

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if not dispatcher.py_func.__module__.startswith("bayesmix."):
            return
        if not self.has_said:
            self.has_said = True
            kept = "once for this installation" if _cache_directory() else "set NUMBA_CACHE_DIR to keep them"
            logging.getLogger("bayesmix").warning("bayesmix: compiling kernels (%s)...", kept)
        if gc.isenabled():
            gc.disable()
            self.outermost = dispatcher

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self.outermost:
            self.outermost = None
            gc.enable()


_WAITING = event.TimingListener()
event.register("numba:compile", _WhileCompiling())
event.register("numba:compiler_lock", _WAITING)


def clock() -> float:
    """Seconds, less those spent compiling or loading kernels, which would count against the first fit."""
    return time.monotonic() - (_WAITING.duration if _WAITING.done else 0.0)
