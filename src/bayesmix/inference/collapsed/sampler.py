"""The collapsed sampler as the driver sees it: slots that grow and shrink around the compiled sweep."""

import math
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.inference.chains.chain import TRACED, Batch, Position
from bayesmix.inference.collapsed import partition, sweep
from bayesmix.inference.collapsed.affinity import affinity
from bayesmix.model.mixture import Mixture
from bayesmix.priors.hyperprior import quantile
from bayesmix.support.arrays import Array
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.compiler.lanes import WIDTH

#: Operations spent on split-merge and on group moves in a sweep, relative to its Gibbs scan.
SHARES, EXPLICIT_SHARES = (0.4, 1.2), (1.5, 0.0)
#: Past this many rows the moves' scattered reads miss the cache, so their shares shrink.
_CACHED_ROWS = 4000
_SWEEPS_A_ROUND = 4


class Seating:
    """A model's statistics for some partition of the first n rows of the data."""

    def __init__(self, model: Mixture, data: Dataset, n: int) -> None:
        self.model, self.n = model, n
        self.make_state = model.family.kernel_factory(data)
        self.bytes_a_slot = model.family.costs(data)[2]

    def capacity_for(self, top: int, least: int = 0) -> int:
        """An odd number of cache lines a row of slots, since even strides collide in the cache."""
        wanted = max(min(top + top // 4 + WIDTH, self.model.prior.most_clusters, self.n), least) + 1 + WIDTH
        return 16 * (math.ceil(wanted / 16) | 1) if wanted > 32 else 32

    def allocate(self, capacity: int, alpha: float) -> tuple[Any, partition.Partition, Any]:
        remedy = "use fewer features, or a prior that makes fewer clusters"
        fits_in_memory(capacity * self.bytes_a_slot, f"the statistics of {capacity:,} clusters", remedy)
        law = self.model.prior.law(self.n, capacity, alpha)
        return self.make_state(capacity), partition.allocate(self.n, capacity), law

    def load(self, arrays: Any, labels: Array, sampled: Array, rng: np.random.Generator) -> None:
        """Seat the rows. Explicit parameters that are not given are drawn given the labels."""
        state, seats, _ = arrays
        seats.labels[:] = labels
        if sampled.size:
            state.sampled[: len(sampled)] = sampled
        sweep.load(*arrays)
        if not sampled.size and not self.model.family.is_conjugate:
            sweep.settle(state, seats, np.argsort(labels, kind="stable").astype(np.int32), rng)


class CollapsedSampler:
    def __init__(
        self, model: Mixture, data: Dataset, shares: tuple[float, float] | None = None, scan: bool = True
    ):
        family, n = model.family, len(data)
        shares = shares or (SHARES if family.is_conjugate else EXPLICIT_SHARES)
        self.seating = Seating(model, data, n)
        self.alike = affinity(family.words(data) if any(shares) else None, n)
        has_neighbours = len(self.alike.neighbours.items) > 0
        self.shares = np.array([shares[0], shares[1] * has_neighbours]) / math.sqrt(max(n / _CACHED_ROWS, 1))
        self.order = family.scan_order(data).astype(np.int32)[: n if scan else 0]
        self.costs = tuple(map(float, family.costs(data)[:2]))
        self.constant = family.likelihood_power * float(family.row_constants(data).sum())
        self.live: dict[int, Any] = {}

    def start(self, labels: Array, alpha: float, rng: np.random.Generator) -> Position:
        labels = np.unique(labels, return_inverse=True)[1]
        proposals = self.shares * math.sqrt(len(labels)) / 4
        return Position.of(labels, alpha, np.zeros((0, 0)), proposals, rng)

    def labels_after(
        self, sweeps: int, labels: Array, rng: np.random.Generator, least_gain: float = -math.inf
    ) -> Array:
        """A short run for pilots and seeds, which ends early if a round gains under `least_gain` a row."""
        position = self.start(labels, quantile(self.seating.model.prior.hyperparameter()), rng)
        chain, log_joint = id(rng), -math.inf  # seeds share a sampler among threads
        for _ in range(sweeps // _SWEEPS_A_ROUND):
            batch = self.advance(chain, position, _SWEEPS_A_ROUND - 1, np.zeros(1, bool))
            position, before, log_joint = batch.position, log_joint, batch.trace[0, TRACED.index("lp")]
            if log_joint - before < least_gain * len(labels):
                break
        del self.live[chain]
        return position.labels

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        """The draws do not depend on the capacity, so a batch that outgrows it is simply run again."""
        capacity = self.seating.capacity_for(int(position.labels.max()) + 1)
        trace = np.zeros((len(kept), len(TRACED)))
        partitions = np.zeros((np.count_nonzero(kept), len(position.labels)), np.int32)
        left_at, arrays = self.live.pop(chain, (None, None))
        if left_at != position.rng or len(arrays[1].sizes) > 1.5 * capacity:
            arrays = None
        while True:
            rng = position.generator()
            if arrays is None:
                arrays = self.seating.allocate(capacity, position.alpha)
                self.seating.load(arrays, position.labels, position.sampled, rng)
            state, seats, law = arrays
            plan = sweep.Plan(self.order, position.tuning.copy(), self.shares, *self.costs)
            work = sweep.run(*arrays, self.alike, plan, warmup, trace, kept, partitions, rng)
            if work >= 0:
                break
            capacity = self.seating.capacity_for(3 * len(seats.sizes) // 2, len(seats.sizes))
            arrays = state = None
        trace[:, TRACED.index("lp")] += self.constant
        sampled = state.sampled[: seats.tally[partition.TOP]].copy()
        reached = Position.of(seats.labels, law.alpha[0], sampled, plan.proposals, rng)
        self.live[chain] = reached.rng, arrays
        return Batch(reached, trace, partitions, work)
