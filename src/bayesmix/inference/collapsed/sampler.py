"""The collapsed sampler as the driver sees it: slots that grow and shrink around the compiled sweep."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.families.kernel import states_in
from bayesmix.inference.chains.ballots import Ballots
from bayesmix.inference.chains.chain import Batch, Position
from bayesmix.inference.chains.disputes import MOST_ANCHORS
from bayesmix.inference.chains.library import Library
from bayesmix.inference.chains.warmup import Start
from bayesmix.inference.collapsed import jumps, mass, partition, region, sweep
from bayesmix.inference.collapsed.affinity import affinity
from bayesmix.inference.collapsed.prediction import CollapsedPredictor
from bayesmix.inference.collapsed.seating import Arrays, Seating
from bayesmix.inference.engine import most_starting_clusters
from bayesmix.inference.passes import Passes
from bayesmix.inference.prediction import Draw, Predictor
from bayesmix.inference.shards import LocalRows, Shards
from bayesmix.model.mixture import Mixture
from bayesmix.support.arrays import Array

#: Operations spent on split-merge and on group moves in a sweep, relative to its Gibbs scan.
SHARES, EXPLICIT_SHARES = (0.4, 1.2), (1.5, 0.0)
#: Past this many rows the moves' scattered reads miss the cache, so their shares shrink.
_CACHED_ROWS = 4000
#: From this many dense rows, a scan melts copies so slowly that splits and merges get as much as it does.
_ROWS_FOR_COPIES = 8000
_BLOCK_SHARE = 0.25  # likewise, for moves of the library's blocks
_SWEEPS_A_ROUND = 4
_STOPS = 8  # partitions that a short run keeps
#: Splits with explicit parameters cost as much as jumps do, and make way for them.
_EXPLICIT_SHARES_BESIDE_JUMPS = 0.25
_NO_MERGES = (0.0, 0.75)  # scales of the two kinds of move
#: Operations of a jump beside the kernel's: in all, for each row, and for each cluster open to a commuter.
_JUMP_WORK, _LISTING_WORK, _COMMUTING_WORK = 200, 50, 6
_OUTER_WORK = 1e6  # operations to update hyperparameters outside the compiled sweep
#: Explicit parameters fit a small cluster too well for its rows to leave, so chains start from few.
_MOST_EXPLICIT_CLUSTERS = 30


class CollapsedSampler:
    title, is_truncated, is_for_conjugates = "collapsed Gibbs", False, True

    def __init__(
        self, model: Mixture, rows: LocalRows, split_merge: bool = True, shares: Any = None, scan: bool = True
    ) -> None:
        family, n = model.family, len(rows)
        shares = shares or ((SHARES if family.is_conjugate else EXPLICIT_SHARES) if split_merge else (0, 0))
        self.model, self.rows, self.seating = model, rows, Seating(model, rows.data, n)
        kernel = self.seating.kernel
        self.alike = affinity(kernel.words if any(shares) else None, n)
        has_neighbours = len(self.alike.neighbours.items) > 0
        self.shares = np.array([shares[0], shares[1] * has_neighbours]) / math.sqrt(max(n / _CACHED_ROWS, 1))
        # Dense rows leave many labels in doubt. Jumps fail there, and chains differ by copies of a cluster.
        self.seldom_needs_jumps = family.is_conjugate and kernel.words is None
        if shares[0] and self.seldom_needs_jumps:
            self.shares[0] = max(self.shares[0], min(n / _ROWS_FOR_COPIES, 1))
        self.order = (np.arange(n) if kernel.order is None else kernel.order).astype(np.int32)[
            : n if scan else 0
        ]
        self.constant = family.power * float(family.log_base_measure(rows.data).sum())
        self.can_jump = any(shares)
        self.live: dict[int, tuple[Any, Arrays]] = {}

    @classmethod
    def refusal(cls, model: Mixture, rows: LocalRows) -> str | None:
        family, prior = model.family, model.prior
        if family.is_conjugate != cls.is_for_conjugates:
            is_or_not = "is conjugate" if family.is_conjugate else "is not conjugate"
            return f"{type(family).__name__} {is_or_not}, so it needs another sampler; use method='auto'"
        if isinstance(rows, Shards):
            return "this sampler needs all rows in one process; on shards use EM or blocked Gibbs"
        if not family.is_conjugate and prior.refusal("collapsed") and not prior.refusal("blocked"):
            return f"{type(family).__name__} can be sampled only under a symmetric prior on the weights"
        refusal = prior.refusal("collapsed") or family.refusal("collapsed", rows.pilot.width)
        if refusal is None:
            prior.check_for_rows(len(rows))
        return refusal

    @staticmethod
    def predictor(model: Mixture, data: Dataset, new: Dataset | None, draws: list[Draw]) -> Predictor:
        slots = max(int(each.labels.max()) for each in draws) + 2
        return CollapsedPredictor(
            model, data, new, draws, slots, functools.partial(restaurant_weights, model)
        )

    def scatter(self, dispersion: float, rng: np.random.Generator) -> Array:
        n, most = len(self.rows), math.inf if self.model.family.is_conjugate else _MOST_EXPLICIT_CLUSTERS
        crowded = min(most_starting_clusters(n), self.model.prior.most_clusters, most)
        return rng.integers(round(crowded**dispersion), size=n)

    def start(self, labels: Array, hyperparameters: dict[str, Any], rng: np.random.Generator) -> Position:
        labels = np.unique(labels, return_inverse=True)[1]
        return Position.of(labels, hyperparameters, [], self.shares * math.sqrt(len(labels)) / 4, rng)

    def labels_after(
        self,
        sweeps: int,
        labels: Array,
        rng: np.random.Generator,
        least_gain: float = -math.inf,
        values: dict[str, Any] | None = None,
    ) -> Array:
        """A short run for pilots and seeds, which ends early if a round gains under `least_gain` a row."""
        position = self.start(
            labels, values or self.model.prior.starting_values() | self.model.family.starting_values(), rng
        )
        chain, log_joint = id(rng), -math.inf  # seeds share a sampler among threads
        for _ in range(sweeps // _SWEEPS_A_ROUND):
            batch = self.advance(chain, position, _SWEEPS_A_ROUND - 1, np.zeros(1, bool))
            position, before, log_joint = batch.position, log_joint, batch.trace["lp"][0]
            if log_joint - before < least_gain * len(labels):
                break
        self.live.pop(chain, None)
        return position.labels

    def restart(self, position: Position, dispersion: float) -> Position:
        rng, values = position.generator(), self.model.family.starting_values()
        return self.start(self.scatter(dispersion, rng), position.hyperparameters | values, rng)

    def settled(self, position: Position, labels: Array, sweeps: int, rng: np.random.Generator) -> Batch:
        is_allowed = len(np.unique(labels)) <= self.model.prior.most_clusters
        return self._short_run(position, labels if is_allowed else position.labels, _NO_MERGES, sweeps, rng)

    def scout(self, position: Position, start: Start, sweeps: int, rng: np.random.Generator) -> Batch:
        """After cuts it makes no merges, so a worthless half melts away, and a good one finds its rows."""
        labels, most = np.unique(position.labels, return_inverse=True)[1], self.model.prior.most_clusters
        k, n = labels.max() + 1, len(labels)
        if start is Start.CUT:
            halves = (rng.permutation(k) < most - k)[labels] * rng.integers(2, size=n)
            return self.settled(position, 2 * labels + halves, sweeps, rng)
        if start is Start.MELTED:
            is_kept = (rng.permutation(k) < (k + 1) // 2)[labels]
            labels = np.where(is_kept, labels, rng.choice(labels[is_kept], n))
        else:
            labels = rng.integers(int(min(math.ceil(k * 2 ** rng.uniform(-1, 1)), most)), size=n)
        return self._short_run(position, labels, (1, 1), sweeps, rng)

    def _short_run(
        self, position: Position, labels: Array, scales: Any, sweeps: int, rng: np.random.Generator
    ) -> Batch:
        """With the position's hyperparameters, and its numbers of moves times `scales`."""
        start = self.start(labels, position.hyperparameters, rng)
        start = dataclasses.replace(start, tuning=position.tuning * scales)
        batch = self.advance(id(rng), start, 0, np.arange(sweeps)[::-1] % math.ceil(sweeps / _STOPS) == 0)
        self.live.pop(id(rng), None)
        return dataclasses.replace(
            batch, position=dataclasses.replace(batch.position, tuning=position.tuning)
        )

    def log_mass(self, position: Position) -> tuple[float, float]:
        labels, rng = position.labels, position.generator()
        capacity = self.seating.capacity_for(int(labels.max()) + 1)
        arrays = self.seating.seated(capacity, labels, position.hyperparameters, position.sampled, rng)
        return mass.log_mass(*arrays, np.argsort(labels, kind="stable").astype(np.int32), rng)

    def _scale_of_moves(self, library: Library | None) -> float:
        return 1.0 if library is None or self.model.family.is_conjugate else _EXPLICIT_SHARES_BESIDE_JUMPS

    def _blocks(self, library: Library | None) -> tuple[Array, Array, int]:
        """The last fields of a `Plan`. Only a kernel that makes group moves can score a block."""
        if library is None or not len(library.blocks) or not self.shares[1]:
            return np.zeros(0, np.int32), np.zeros((0, 2), int), 0
        return (
            library.block_rows,
            library.blocks,
            math.ceil(_BLOCK_SHARE * len(self.rows) / library.block_size),
        )

    def _gibbs_step(self, clusters: int) -> float:
        return self.seating.kernel.costs.place + self.seating.kernel.costs.score * (clusters + 8)

    def jump_cost(self, library: Library) -> float:
        kernel, clusters = self.seating.kernel, library.clusters
        if kernel.has_sampled:  # both sides are weighed each time, and no row commutes
            return _JUMP_WORK + kernel.costs.place * (3 * library.rows + library.seats)
        of_rows = kernel.costs.place * (2 * library.rows + library.seats) + _LISTING_WORK * library.rows
        commuting = self._gibbs_step(clusters) + _COMMUTING_WORK * clusters
        return _JUMP_WORK + of_rows + commuting * library.commuters

    def _bouts(self, library: Library) -> jumps.Bouts:
        scans = 1 + self._scale_of_moves(library) * self.shares.sum()
        sweep_work = len(self.rows) * self._gibbs_step(library.clusters) * scans
        return jumps.Bouts.of(library, sweep_work, self.jump_cost(library))

    def try_jumps(
        self, position: Position, labels: Array, library: Library, disputes: Array, rng: np.random.Generator
    ) -> Array:
        """If the slots run out, the remaining disputes are left untried."""
        capacity = self.seating.capacity_for(int(labels.max()) + 2 * MOST_ANCHORS)
        arrays = self.seating.seated(capacity, labels, position.hyperparameters, [], rng)
        ratios = np.full(len(disputes), np.nan)
        self._jump(arrays, library.ballots_for(disputes), len(disputes), ratios, rng)
        return ratios

    def advance(
        self,
        chain: int,
        position: Position,
        warmup: int,
        kept: Array,
        library: Library | None = None,
        done: int = 0,
    ) -> Batch:
        """Sweeps run in one compiled call, except where jumps or outer hyperparameters come between them."""
        outer, sweeps = self.seating.outer, warmup + len(kept)
        if library is None and not outer:
            return self._sweeps(chain, position, warmup, kept, None, None)
        bouts, batches = None if library is None else self._bouts(library), []
        due = range(-done % bouts.period, sweeps, bouts.period) if bouts else range(0)
        for start, end in itertools.pairwise(sorted({0, *(range(sweeps) if outer else due), sweeps})):
            if outer:
                self.live.pop(chain, None)
                position = self._with_outer_drawn(position)
            flags, bout = kept[max(start - warmup, 0) : max(end - warmup, 0)], bouts if start in due else None
            batches.append(self._sweeps(chain, position, end - start - len(flags), flags, library, bout))
            position = batches[-1].position
        trace = {name: np.concatenate([each.trace[name] for each in batches]) for name in batches[0].trace}
        work = sum(each.work + _OUTER_WORK * bool(outer) for each in batches)
        partitions = np.concatenate([each.partitions for each in batches])
        proposed, accepted = (sum(each.jumps[at] for each in batches) for at in range(2))
        return Batch(position, trace, partitions, work, jumps=(proposed, accepted))

    @functools.cached_property
    def _passes(self) -> Passes:
        return Passes(self.model.family.at(), self.rows, 1)

    def _with_outer_drawn(self, position: Position) -> Position:
        family, rng, values = self.model.family, position.generator(), dict(position.hyperparameters)
        sizes = np.bincount(position.labels)
        self.model.prior.given_sizes(sizes, values, rng)
        if own := {name: values[name] for name in family.hyperpriors() if name in self.seating.outer}:
            sums = self._passes.of_labels(position.labels, len(sizes)).sums
            values |= family.draw_hyperparameters(self._passes.survey, sums[:, sizes > 0], own, rng)
        return dataclasses.replace(position, hyperparameters=values, rng=dict(rng.bit_generator.state))

    def _sweeps(
        self,
        chain: int,
        position: Position,
        warmup: int,
        kept: Array,
        library: Library | None,
        bout: jumps.Bouts | None,
    ) -> Batch:
        """The draws do not depend on the capacity, so a batch that outgrows it is simply run again."""
        seating, values, costs = self.seating, dict(position.hyperparameters), self.seating.kernel.costs
        capacity, scale = seating.capacity_for(int(position.labels.max()) + 1), self._scale_of_moves(library)
        table = np.zeros(
            (len(kept), len(sweep.RECORDED) + sum(map(math.prod, seating.kernel.learns.values())))
        )
        partitions = np.zeros((np.count_nonzero(kept), len(position.labels)), np.int32)
        left_at, arrays = self.live.pop(chain, (None, None))
        if arrays is not None and (
            left_at != position.rng
            or not np.array_equal(arrays.seats.labels, position.labels)  # a restart may use no random numbers
            or len(arrays.seats.sizes) > 1.5 * capacity
        ):
            arrays = None
        while True:
            rng = position.generator()
            arrays = arrays or seating.seated(capacity, position.labels, values, position.sampled, rng)
            plan = sweep.Plan(
                self.order,
                scale * position.tuning,
                scale * self.shares,
                float(costs.score),
                float(costs.place),
                *self._blocks(library),
            )
            accepted = (
                self._jump(arrays, bout.library.ballots, bout.proposals, np.zeros(0), rng) if bout else 0
            )
            swept = (
                -1
                if accepted < 0
                else sweep.run(*arrays, self.alike, plan, warmup, table, kept, partitions, rng)
            )
            if swept >= 0:
                break
            capacity, arrays = (
                seating.capacity_for(3 * len(arrays.seats.sizes) // 2, len(arrays.seats.sizes)),
                None,
            )
        recorded = dict(zip(sweep.RECORDED, table.T, strict=False)) | seating.learned_in(
            table[:, len(sweep.RECORDED) :]
        )
        trace = {"n_clusters": recorded["n_clusters"].astype(int), "lp": recorded["lp"] + self.constant}
        trace |= {
            name: recorded.get(name, np.full(len(kept), values.get(name) if name in seating.outer else 0))
            for name in ("entropy", *values)
        }
        states, top = states_in(arrays.state), arrays.seats.tally[partition.TOP]
        values |= {
            name: x[()] for name, x in seating.learned_in(np.concatenate([x.learned for x in states])).items()
        }
        values |= {"alpha": arrays.law.alpha[0]} if "alpha" in values else {}
        sampled = [state.sampled[:top].copy() for state in states if state.sampled.size]
        reached = Position.of(arrays.seats.labels, values, sampled, plan.proposals / scale, rng)
        self.live[chain] = reached.rng, arrays
        if bout is None:
            return Batch(reached, trace, partitions, swept)
        return Batch(reached, trace, partitions, swept + bout.work, jumps=(bout.proposals, accepted))

    def _jump(
        self, arrays: Arrays, ballots: Ballots, proposals: int, ratios: Array, rng: np.random.Generator
    ) -> int:
        """Returns how many jumps were accepted, or -1 if the slots ran out."""
        room = region.allocate(len(self.rows), len(arrays.seats.sizes))
        is_collapsed = not self.seating.kernel.has_sampled
        return jumps.run(*arrays, ballots, room, proposals, is_collapsed, ratios, rng)


class AuxiliarySampler(CollapsedSampler):
    """The same moves, for a family whose kernel carries its clusters' parameters."""

    title, is_for_conjugates = "Neal's algorithm 8", False


def restaurant_weights(model: Mixture, draw: Draw, sizes: Array, is_new: bool) -> Array:
    """By the Chinese restaurant. The first empty slot stands for a new cluster, or a lone row's own does."""
    prior, held = model.prior.at(draw.hyperparameters), np.bincount(draw.labels, minlength=sizes.shape[1])
    clusters, cases = np.count_nonzero(sizes, axis=1), np.arange(len(sizes))
    factors = prior.log_partition_factors(
        len(draw.labels) + is_new, clusters.max() + 1, prior.hyperparameter()
    )
    weights = np.where(sizes > 0, sizes + prior.join_offset(), 0.0)
    spares = np.where((held == 1)[cases] & (not is_new), cases, np.argmin(held > 0))
    weights[cases, spares] = np.exp(factors[clusters] - factors[np.maximum(clusters - 1, 0)])
    return weights / weights.sum(axis=1, keepdims=True)
