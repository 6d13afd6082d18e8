"""Sharing work among threads without changing its result."""

import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import threadpoolctl

from bayesmix.support.arrays import Array
from bayesmix.support.checks import whole
from bayesmix.support.machine import cores

_LEAST_ENTRIES, _ENTRIES_A_COLUMN, _MOST_STRETCHES = 50_000, 16, 16
_MOST_THREADS = 4096


_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def thread_count() -> int:
    """How many threads the caller may keep busy."""
    return _limit.get() or cores()


@contextlib.contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """Bound all threads started within, those of BLAS included."""
    token = _limit.set(_limit.get() if threads is None else whole("threads", threads, most=_MOST_THREADS))
    try:
        with blas_limited_to(thread_count()):
            yield
    finally:
        _limit.reset(token)


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def blas_limited_to(threads: int) -> Any:
    is_above = any(library.num_threads > threads for library in _blas().lib_controllers)
    return _blas().limit(limits=threads) if is_above else contextlib.nullcontext()


@contextlib.contextmanager
def thread_pool(tasks: int) -> Iterator[concurrent.futures.ThreadPoolExecutor]:
    """Threads for tasks that run side by side, each with its share of the caller's limit.

    Work that has not begun is dropped if the caller stops, as on Ctrl-C.
    """
    workers = max(min(thread_count(), tasks), 1)
    share = thread_count() // workers
    pool = concurrent.futures.ThreadPoolExecutor(workers, initializer=_limit.set, initargs=(share,))
    try:
        with blas_limited_to(share):
            yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_threads(
    function: Callable[[Any], Any], items: Sequence[Any], most: float = math.inf
) -> Iterator[Any]:
    """Like `map`, on up to `most` threads."""
    if min(len(items), most) < 2 or thread_count() < 2:
        yield from map(function, items)
        return
    with thread_pool(int(min(len(items), most))) as pool:
        yield from pool.map(function, items)


def generators_from(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """One for each task. `Generator.spawn` ignores the state, which is all that a saved chain keeps."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]


def stretches(starts: Array, width: int) -> list[tuple[int, int]]:
    """Ranges of the rows that begin at `starts`, each with enough entries to outweigh its sums by column.

    They follow the data, not the threads, so that sums are always taken in one order.
    """
    entries = int(starts[-1])
    most = entries / max(_ENTRIES_A_COLUMN * width, _LEAST_ENTRIES)
    count = 1 << int(math.log2(min(max(most, 1), _MOST_STRETCHES)))
    cuts = np.searchsorted(starts, np.arange(1, count) * entries // count).tolist()
    return list(itertools.pairwise([0, *cuts, len(starts) - 1]))
