"""One chain's sweeps: the labels, jumps, the shared sites, and each cluster's parameters."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesmix.inference.general import shared
from bayesmix.inference.general.jumps import Jump
from bayesmix.inference.general.seating import Pool, seat
from bayesmix.inference.general.state import State
from bayesmix.model.general.target import Target, prior_precision
from bayesmix.priors.base import Prior
from bayesmix.support.arrays import Array
from bayesmix.support.curvature import MOST_DENSE, langevin

#: A scan costs about a twentieth of the rest of a sweep, and on few rows even less.
_SEATED_A_SWEEP, _LEAST_SCANS, _MOST_SCANS = 3200, 8, 24
_LANGEVIN_ACCEPTANCE, _LEAPFROG_ACCEPTANCE = 0.65, 0.8
_EAGER_SWEEPS = 100  # of warm-up, in which jumps are tried more often
_MANY_ROWS = 10_000  # from which spare components cost more than they give
_DRAW_COST = 300  # operations for each coordinate that is drawn from the prior


@dataclasses.dataclass
class Tuning:
    """What a chain learns in warm-up, and its place in its stock of draws from the prior."""

    sweeps: float = 0
    pool: float = 0
    stock_seed: float = 0
    stock_used: float = math.inf
    in_rows: float = 0.7  # the sizes of the shared sites' steps
    above_rows: float = 0.5
    joint: float = 0.5
    births: float = 0.0  # how many of a sweep's scans change K
    jumps: float = 0.1  # the share of jumps that are accepted
    sweep_work: float = 1.0  # without jumps
    fitted_work: float = 2e6
    twin_work: float = 3e5


class Sweeper:
    """sizes: of Langevin steps, by the number of bits in a cluster's size.

    information: the metric of each group of shared coordinates.
    """

    def __init__(
        self, target: Target, state: State, prior: Prior, features: Array, split_merge: bool, rng: Generator
    ) -> None:
        self.target, self.state, self.prior, self.rng = target, state, prior, rng
        self.features, self.split_merge, self.groups = (
            features,
            split_merge,
            target.densities.shared_groups,
        )
        self.tuning, self.sizes, self.information = Tuning(), np.full(33, 0.7), [np.zeros(0), np.zeros(0)]
        self.is_warm = False
        self._stock: Array | None = None
        self._pool: Any = None

    def sweep(self) -> float:
        """It returns the log density of the parameters and the rows, given the labels."""
        target, tuning, began = self.target, self.tuning, self.target.work
        self._size_pool()
        self._draw_labels() if self.state.is_labelled else self._seat()
        before = target.work
        if self.split_merge:
            self._jump()
        began += target.work - before
        self._move_shared()
        log_density = self._move_clusters()
        if not self.is_warm:
            tuning.sweep_work += self._memory * (target.work - began - tuning.sweep_work)
            tuning.sweeps += 1
        return log_density

    @property
    def _memory(self) -> float:
        """The weight of the latest sweep in what is learned."""
        return 1 / (1 + min(self.tuning.sweeps / 4, 50))

    def _adapted(self, size: Any, is_accepted: Any, wanted: float) -> Any:
        return np.minimum(np.maximum(size * np.exp(2 * self._memory * (is_accepted - wanted)), 1e-4), 100.0)

    def _size_pool(self) -> None:
        """A size that followed K would bias K, so after warm-up the pool only grows, when nearly full."""
        k, step = len(self.state.points), self.target.evaluator.points_at_once
        if self.state.is_labelled:
            self.tuning.pool = self.prior.most_clusters
        elif not self.is_warm or k + 2 > self.tuning.pool:
            spares = min(max(k, 8) if self.target.n < _MANY_ROWS else 3, self.prior.most_clusters - k + 2)
            self.tuning.pool = step * math.ceil((k + spares) / step)

    def _spares(self, count: int) -> Array:
        """Draws from the prior are made many at a time, unless the shared sites shape it."""
        target, tuning, common = self.target, self.tuning, self.state.points[0, self.target.d :]
        target.work += count * target.d * _DRAW_COST
        if target.densities.structure.in_priors:
            drawn = target.densities.from_prior(count, common, self.rng)
            if not self.is_warm:
                own = target.precision[: target.d]
                own *= (prior_precision(drawn[:, : target.d]) / own) ** self._memory
            return drawn[:count]
        if tuning.stock_used + count > target.densities.drawn_at_once:
            tuning.stock_seed, tuning.stock_used, self._stock = float(self.rng.integers(2**52)), 0, None
        if self._stock is None:
            stocker = np.random.default_rng(int(tuning.stock_seed))
            self._stock = target.densities.from_prior(count, np.zeros_like(common), stocker)
        tuning.stock_used += count
        spares = self._stock[int(tuning.stock_used) - count : int(tuning.stock_used)]
        spares[:, target.d :] = common
        return spares

    def _seat(self) -> None:
        state, target, count = self.state, self.target, int(self.tuning.pool)
        if state.values.keys() - {"alpha"}:
            state.prior = self.prior.given_sizes(np.bincount(state.labels), state.values, self.rng)
            self._pool = None
        if self._pool is None or len(self._pool.sums) != count:
            state.law = state.prior.law(target.n, count, state.values.get("alpha"))
            self._pool = Pool.of(target.n, count)
        points = np.concatenate([state.points, self._spares(count - len(state.points))])
        target.table(points, self._pool.table)
        scans = min(max(_SEATED_A_SWEEP // target.n, _LEAST_SCANS), _MOST_SCANS)
        k, changes = seat(self._pool, state.law, state.labels, target.power, scans, self.rng)
        target.work += scans * target.n * (10 + count / 2)
        state.points, state.slots = points[self._pool.places[:k]], np.zeros(k, int)
        if state.law and "alpha" in state.values:
            state.values["alpha"] = float(state.law.alpha[0])
        if not self.is_warm:
            self.tuning.births += self._memory * (changes - self.tuning.births)

    def _draw_labels(self) -> None:
        """Where the prior tells components apart, their weights are drawn, and then all labels at once."""
        state, k = self.state, int(self.tuning.pool)
        points = self._spares(k).copy()
        points[state.slots] = state.points
        sizes = np.bincount(state.slots[state.labels], minlength=k)
        log_weights, _ = state.prior.gibbs(sizes, np.arange(k), math.nan, self.rng)
        logs = self.target.power * self.target.table(points) + log_weights
        state.slots, state.labels = np.unique(
            (logs + self.rng.gumbel(size=logs.shape)).argmax(1), return_inverse=True
        )
        state.points = points[state.slots]

    def _jump(self) -> None:
        """Jumps get a share of the work, which is larger if they succeed and seating seldom changes K."""
        tuning, target = self.tuning, self.target
        allowed = tuning.sweep_work * min(0.1 + 20 * tuning.jumps, 0.7) / (1 + tuning.births**2)
        most, least = min(tuning.pool, self.prior.most_clusters), 0.0
        if not self.is_warm and tuning.sweeps < _EAGER_SWEEPS:
            least = max(min(target.n / _SEATED_A_SWEEP, 1.0), 1 / (1 + tuning.births**2))
        for is_twin, name in ((False, "fitted_work"), (True, "twin_work")):
            rate = max(min((1 + is_twin) * allowed / getattr(tuning, name), 6.0), least)
            for _ in range(int(rate + self.rng.random())):
                before = target.work
                is_accepted = Jump(target, self.state, self.features, most, is_twin, self.rng).attempt()
                if not self.is_warm and target.work > before:
                    tuning.jumps += self._memory / 2 * (is_accepted - tuning.jumps)
                    usual = getattr(tuning, name)
                    setattr(tuning, name, usual + self._memory * (target.work - before - usual))

    def _move_shared(self) -> None:
        tuning, target, state = self.tuning, self.target, self.state
        for at, (places, name) in enumerate(zip(self.groups, ("in_rows", "above_rows"), strict=True)):
            if not len(places):
                continue
            conditional, usual = shared.Conditional(target, state, places, at == 0), self.information[at]
            if not usual.size or not self.is_warm:
                found = conditional.information()
                self.information[at] = usual + self._memory * (found - usual) if usual.size else found
            is_accepted = conditional.leapfrog(self.information[at], getattr(tuning, name), self.rng)
            if not self.is_warm:
                setattr(tuning, name, self._adapted(getattr(tuning, name), is_accepted, _LEAPFROG_ACCEPTANCE))
        if len(places := self.groups[0]) and len(state.points) * target.d + len(places) <= MOST_DENSE:
            accepted = shared.move_jointly(target, state, places, tuning.joint, self.rng)
            if not self.is_warm:
                tuning.joint = self._adapted(tuning.joint, accepted, 0.5)

    def _learn_metric(self) -> None:
        """What a row usually adds to the precision: a geometric mean, as clusters differ in scale."""
        target, labels = self.target, self.state.labels
        members = sparse.csr_array((np.ones(target.n), (labels, np.arange(target.n))))
        sizes, slopes = np.bincount(labels), target.latest.rows[:, 1 : 1 + target.d]
        squares = (
            members @ np.where(np.abs(slopes) < 1e100, slopes, 0.0) ** 2 + target.precision[: target.d] / 100
        )
        usual = np.exp(sizes @ np.log(squares / sizes[:, None]) / target.n)
        if len(target.metric) > 1:
            usual = target.metric[1] * (usual / target.metric[1]) ** min(4 * self._memory, 1.0)
        target.metric = np.array([target.precision[: target.d], usual])

    def _move_clusters(self) -> float:
        target, state = self.target, self.state
        classes = np.frexp(np.bincount(state.labels))[1]

        def evaluate(points: Array) -> Any:
            return target.local(points, state.labels)

        local = evaluate(state.points)
        if not self.is_warm and self.tuning.sweeps % 4 == 0:
            self._learn_metric()
            local = evaluate(state.points)
        for _ in range(min(1 + target.d // 3, 8)):
            is_accepted = langevin(evaluate, state.points, local, self.sizes[classes], self.rng)
            if not self.is_warm:
                self.sizes[classes] = self._adapted(self.sizes[classes], is_accepted, _LANGEVIN_ACCEPTANCE)
        return float(local.values.sum() + target.latest.shared[0])
