"""Small sets of rows that change cluster together, such as copies of one headline.

A scan cannot move them, since each row holds on to the others. They would otherwise stay in one place for
hundreds of sweeps, and a jump that expects them elsewhere would fail for as long.
"""

import numpy as np
from numpy.random import Generator

from bayesmix.support.arrays import Array, tickets_for

_MOST_ROWS = 64
_SAMPLES, _PARTITIONS_A_SAMPLE = 32, 10
_TICKETS = 4096


def blocks_in(partitions: Array, rng: Generator) -> tuple[Array, Array]:
    """The rows of all blocks, and tickets x (start, end) in those, with more tickets for a surer block.

    A block is a set of rows that a sample of partitions never parts. It may be the core of a small cluster,
    which can then merge with another and leave it again. Rows that only chanced to stay together do not
    recur as the same set in other samples.
    """
    marks = rng.integers(2**63, size=partitions.shape[1], dtype=np.uint64)
    size = min(_PARTITIONS_A_SAMPLE, len(partitions))
    samples = [_never_parted(rng.choice(partitions, size, replace=False), rng) for _ in range(_SAMPLES)]
    rows, sizes = map(np.concatenate, zip(*samples, strict=True))
    starts = np.cumsum(sizes) - sizes
    _, first, times = np.unique(np.add.reduceat(marks[rows], starts), return_index=True, return_counts=True)
    weights = (times - 1) ** 1.5 / sizes[first]
    drawn = first[tickets_for(weights, _TICKETS * weights.any())]
    return rows, np.stack([starts[drawn], starts[drawn] + sizes[drawn]], axis=1)


def _never_parted(sample: Array, rng: Generator) -> tuple[Array, Array]:
    """The rows of each block in turn, and the blocks' sizes."""
    histories = rng.integers(2**63, size=len(sample), dtype=np.uint64) @ sample
    order = np.argsort(histories).astype(np.int32)
    sizes = np.unique(histories, return_counts=True)[1]
    is_block = (sizes > 1) & (sizes <= _MOST_ROWS)
    return order[np.repeat(is_block, sizes)], sizes[is_block]
