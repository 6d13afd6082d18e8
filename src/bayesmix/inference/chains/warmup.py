"""What the chains learn from each other in warm-up: a library of modes, and which of them is stranded.

Warm-up is cut into windows. Each chain keeps some partitions from a window, and at its end the chains
wait for each other, so the outcome does not depend on which of them ran first.
"""

import dataclasses
import enum
import math
from typing import Protocol

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.chain import Batch, Chain, Position
from bayesmix.inference.chains.library import TRIAL_ROUNDS, Library, Trial, partitions_wanted
from bayesmix.inference.partitions import distances
from bayesmix.support.arrays import Array
from bayesmix.support.threads import generators_from, map_threads

#: Of the warm-up. What is left lets the chains settle under the last library.
_WINDOW_ENDS = (0.22, 0.42, 0.65, 0.95)
_LEAST_SWEEPS, _FIRST_STOPS = 24, 10
_APART = 1.1  # times as far
_STRANDED_FACTOR, _CROWDED_FACTOR, _STRANDED_NATS = 1.25, 2.0, 100.0


class Start(enum.Enum):
    """How a scout's labels are made from a chain's."""

    AFRESH = enum.auto()  # random clusters, about as many
    CUT = enum.auto()  # each cluster in random halves
    MELTED = enum.auto()  # the rows of about half of the clusters are scattered among the others


class Jumping(Protocol):
    """A sampler that can use a library."""

    can_jump: bool
    seldom_needs_jumps: bool

    def advance(
        self, chain: int, position: Position, warmup: int, kept: Array, library: Library | None, done: int
    ) -> Batch:
        """As `Sampler.advance`, with jumps. `done` counts the chain's sweeps so far."""

    def log_mass(self, position: Position) -> tuple[float, float]:
        """The log joint of a position's partition, and an estimate of the entropy of its mode."""

    def restart(self, position: Position, dispersion: float) -> Position:
        """A new random start, in one cluster at a dispersion of 0 and in many at 1."""

    def settled(self, position: Position, labels: Array, sweeps: int, rng: Generator) -> Batch:
        """Sweeps without merges from other labels, or from its own if the prior allows fewer clusters."""

    def scout(self, position: Position, start: Start, sweeps: int, rng: Generator) -> Batch:
        """A short run from other labels than the position's."""

    def jump_cost(self, library: Library) -> float:
        """Operations in a proposal, on average."""

    def try_jumps(
        self, position: Position, labels: Array, library: Library, disputes: Array, rng: Generator
    ) -> Array:
        """The log acceptance ratio of a jump from these labels for each dispute; NaN if it does not apply."""


def windows(done: int, warmup: int, chains: int, n: int) -> list[list[int]]:
    """For each window, the sweeps after which every chain keeps its partition."""
    if warmup - done < _LEAST_SWEEPS or chains < 2:
        return []
    ends = [done + round(share * (warmup - done)) for share in (0, *_WINDOW_ENDS)]
    counts = [_FIRST_STOPS, *[partitions_wanted(chains, n)] * (len(ends) - 2)]
    return [
        sorted(set(np.linspace(end, start + max((end - start) // 4, 1), count).round().astype(int).tolist()))
        for start, end, count in zip(ends, ends[1:], counts, strict=False)
    ]


def are_apart(visited: Array) -> bool:
    """Whether late in a window some chain stayed clearly nearer to its start than another came."""
    chains, stops, n = visited.shape
    later = visited[:, stops // 2 :].reshape(-1, n)
    for own, first in enumerate(visited[:8, 0]):
        apart = distances(later, first).reshape(chains, -1)
        if apart.min(axis=1).max() > max(_APART * apart[own].max(), apart[own].mean() + 4 * apart[own].std()):
            return True
    return False


def trial(chains: list[Chain], visited: Array, sampler: Jumping, work: float) -> Trial:
    """Proposes jumps from partitions that the chains visited. All its rounds cost each chain `work`."""

    def run(library: Library, rng: Generator) -> list[tuple[Array, Array]]:
        tickets = library.lottery
        count = min(math.ceil(work / TRIAL_ROUNDS / sampler.jump_cost(library)), len(tickets))

        def from_chain(number: int) -> tuple[Array, Array]:
            own = rngs[number]
            drawn = (np.arange(count) + own.random()) * len(tickets) / count
            disputes, labels = (
                tickets[drawn.astype(int)],
                own.choice(visited[number, visited.shape[1] // 3 :]),
            )
            return disputes, sampler.try_jumps(chains[number].position, labels, library, disputes, own)

        rngs = generators_from(rng, len(chains))
        return list(map_threads(from_chain, range(len(chains))))

    return run


def with_stranded_restarted(chains: list[Chain], sampler: Jumping) -> list[Chain]:
    """Start a chain again from the other side if its K is far from the best chain's, and its mode far lower.

    It is not given the best chain's state, so it must still find that by itself. The entropy is rough,
    so a chain's excess of it counts twice, unless the chain has twice the clusters: copies of one cluster
    have a vast entropy, and on many rows they take thousands of sweeps to melt. No chain is restarted twice.
    """
    counts = [len(np.unique(chain.position.labels)) for chain in chains]
    if max(counts) < _STRANDED_FACTOR * min(counts):
        return chains
    heights, entropies = np.transpose([sampler.log_mass(chain.position) for chain in chains])
    best, renewed = np.argmax(heights + entropies), []
    for chain, k, height, entropy in zip(chains, counts, heights, entropies, strict=True):
        excess = entropy - entropies[best]
        doubt = max(excess, 0) * (k < _CROWDED_FACTOR * counts[best])
        is_lower = heights[best] - height - excess - doubt > _STRANDED_NATS
        is_far = max(k / counts[best], counts[best] / k) >= _STRANDED_FACTOR
        if is_lower and is_far and not chain.stranded_at:
            position = sampler.restart(chain.position, float(k < counts[best]))
            chain = dataclasses.replace(chain, position=position, stranded_at=k)
        renewed.append(chain)
    return renewed
