"""Numba decorators: entry points, internal functions, and dispatch on the type of a state tuple."""

import functools
import gc
import inspect
import logging
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import overload, register_jitable

from bayesmix.support.compiler import cache
from bayesmix.support.compiler.lent import Lent
from bayesmix.support.compiler.linking import ForLinking, ForRunning, WithPlainLoops

# Kernels work in arrays that Python allocated, so Numba's reference counting is switched off:
# it would cost an atomic operation for every array of a state tuple on every call.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": ForLinking}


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


def also_in_python(function: Callable[..., Any]) -> Any:
    """A function that is compiled for compiled callers, and runs as it is for the others."""
    return register_jitable(**_INTERNAL)(function)


def inlined(function: Callable[..., Any]) -> Any:
    return _internal(function, forceinline=True)


def entry_point(function: Callable[..., Any], pipeline: type = ForRunning) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the result on disk where that is possible."""
    dispatcher = numba.njit(**_OPTIONS, pipeline_class=pipeline)(function)
    dispatcher._cache = cache.KernelCache(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return dispatcher(*[Lent(x) if isinstance(x, np.random.Generator) else x for x in arguments])

    return call


#: For a sampler, whose loops are short or use `lanes`. Unrolled or vectorised, they compile and run slower.
large_entry_point = functools.partial(entry_point, pipeline=WithPlainLoops)


def operation(default: Callable[..., Any], *, inline: bool = True, is_required: bool = False) -> Any:
    """Like `functools.singledispatch` on a NamedTuple, resolved when the caller is compiled.

    Called from plain Python, it runs the default.
    """
    implementations: dict[type, Callable[..., Any]] = {}

    def stub(state: Any, *arguments: Any) -> Any:
        return default(state, *arguments)

    def choose(state: Any, *arguments: Any) -> Callable[..., Any]:
        if is_required and state.instance_class not in implementations:
            raise TypeError(f"{state.instance_class.__name__} must register the operation {default.__name__}")
        return implementations.get(state.instance_class, default)

    def register(state_type: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        return lambda function: implementations.setdefault(state_type, function)

    stub.__name__, stub.__doc__ = default.__name__, default.__doc__
    overload(stub, jit_options={**_INTERNAL, "forceinline": inline}, strict=False)(choose)
    vars(stub).update(register=register, implementations=implementations)
    return stub


def needing(needed: Any) -> Callable[[Callable[..., float]], Any]:
    """Like `compiled`, for a function that gives 0, and is not compiled, if its state lacks an operation."""

    def nothing(state: Any, *arguments: Any) -> float:
        return 0.0

    def decorate(function: Callable[..., float]) -> Any:
        @overload(function, jit_options=_INTERNAL, strict=False)
        def choose(state: Any, *arguments: Any) -> Callable[..., float]:
            return function if state.instance_class in needed.implementations else nothing

        return function

    return decorate


#: An operation that is large or rarely called: one copy of it keeps compiling short.
large_operation = functools.partial(operation, inline=False)
#: A large operation that has no default.
required_operation = functools.partial(operation, inline=False, is_required=True)


class _WhileCompiling(event.Listener):
    """Says once that kernels are compiling. Pauses the garbage collector, which would take a fifth of it."""

    has_said, outermost = False, None

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if not dispatcher.py_func.__module__.startswith("bayesmix."):
            return
        if not self.has_said:
            self.has_said = True
            kept = "once for this installation" if cache.directory() else "set NUMBA_CACHE_DIR to keep them"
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
