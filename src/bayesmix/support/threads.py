"""Sharing work among threads without changing its result."""

import concurrent.futures
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bayesmix.support.arrays import Array
from bayesmix.support.checks import whole

_LEAST_ENTRIES, _ENTRIES_A_COLUMN, _MOST_STRETCHES = 50_000, 16, 16


def thread_count(threads: int | None = None) -> int:
    if threads is not None:
        return whole("threads", threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> Iterator[Any]:
    """Like `map`. Work that has not begun is dropped if the caller stops, as on Ctrl-C."""
    if min(len(items), threads) < 2:
        yield from map(function, items)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def stretches(starts: Array, width: int) -> list[tuple[int, int]]:
    """Ranges of the rows that begin at `starts`, each with enough entries to outweigh its sums by column.

    They follow the data, not the threads, so that sums are always taken in one order.
    """
    entries = int(starts[-1])
    most = entries / max(_ENTRIES_A_COLUMN * width, _LEAST_ENTRIES)
    count = 1 << int(math.log2(min(max(most, 1), _MOST_STRETCHES)))
    cuts = np.searchsorted(starts, np.arange(1, count) * entries // count).tolist()
    return list(itertools.pairwise([0, *cuts, len(starts) - 1]))
