"""A posterior's stored draws, put to work: aligned clusters, predictive densities, parameters."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.dataset import Dataset, stack
from bayesmix.inference.collapsed import sweep
from bayesmix.inference.collapsed.sampler import Seating
from bayesmix.model.encoded import Encoded
from bayesmix.model.mixture import Mixture
from bayesmix.priors.hyperprior import is_learned
from bayesmix.support.arrays import Array, log_sum_rows

_CELLS_AT_ONCE = 1_000_000


class Draw(NamedTuple):
    labels: Array
    alpha: float
    concentration: float


def matching(labels: Array, summary: Array) -> Array:
    """For each cluster of a draw, the cluster of the summary partition that it overlaps most."""
    k = int(summary.max()) + 1
    overlaps = np.bincount(labels.astype(np.int64) * k + summary, minlength=(int(labels.max()) + 1) * k)
    return overlaps.reshape(-1, k).argmax(axis=1)


class Predictor:
    """Scores rows given one draw after another: new rows, or each fitted row given all the others."""

    def __init__(
        self, model: Mixture, data: Dataset, new: Dataset | None, is_blocked: bool, draws: list[Draw]
    ):
        self.model, self.n, self.is_blocked = model, len(data), is_blocked
        self.rows = range(self.n) if new is None else range(self.n, self.n + len(new))
        self.seating = Seating(model, data if new is None else stack([data, new]), self.n)
        self.slots = (
            model.prior.n_components or 0 if is_blocked else max(int(each.labels.max()) for each in draws) + 2
        )
        self.arrays = self.seating.allocate(
            self.seating.capacity_for(self.slots + 1, self.slots + 1), draws[0].alpha
        )
        self.rng = np.random.default_rng(0)

    def _load(self, draw: Draw) -> None:
        learned = [[draw.concentration]] if is_learned(self.model.family.hyperparameter()) else [[]]
        self.seating.load(self.arrays, draw.labels, np.array(learned), self.rng)

    def _log_weights(self, sizes: Array, alpha: float, spare: int) -> Array:
        """The prior chance of each slot for one more row, where `spare` stands for a new cluster."""
        prior = self.model.prior
        if self.is_blocked:  # a mode in log-ratio coordinates is the posterior mean
            return np.log((prior.replace(alpha=alpha) if prior.is_ordered else prior).mode(sizes, False))
        clusters = int(np.count_nonzero(sizes))
        weights = np.where(sizes > 0, sizes + prior.join_offset(), 0.0)
        factors = prior.log_partition_factors(int(sizes.sum()) + 1, clusters + 1, alpha)
        weights[spare] = np.exp(factors[-1] - factors[-2]) if clusters else 1.0
        with np.errstate(divide="ignore"):
            return np.log(weights / weights.sum())

    def joint(self, draw: Draw, normalised: bool) -> Iterator[tuple[slice, Array]]:
        """Chunks of rows x slots: log p(row, it joins the slot), less the rows' constants."""
        self._load(draw)
        sizes = np.bincount(draw.labels, minlength=self.slots)
        spare, is_new = int(np.argmin(sizes > 0)), self.rows.start > 0
        if is_new:
            log_weights = self._log_weights(sizes, draw.alpha, spare)
        else:
            log_weights = np.zeros((self.slots, self.slots))
            for own in np.flatnonzero(sizes).tolist():
                others = sizes - (np.arange(self.slots) == own)
                log_weights[own] = self._log_weights(others, draw.alpha, spare if others[own] else own)
        step = max(_CELLS_AT_ONCE // self.slots, 1)
        for start in range(0, len(self.rows), step):
            chunk = slice(start, start + step)
            out = np.empty((len(self.rows[chunk]), self.slots))
            sweep.score_rows(*self.arrays[:2], self.rows[start], normalised, out, self.rng)
            yield chunk, out + (log_weights if is_new else log_weights[draw.labels[chunk]])

    def log_densities(self, draw: Draw) -> Array:
        return np.concatenate([log_sum_rows(joint) for _, joint in self.joint(draw, True)])


class ComponentDraws:
    """Draws of the components' parameters given labels, as users see them."""

    def __init__(self, model: Mixture, data: Dataset, rng: np.random.Generator) -> None:
        self.model, self.data, self.rng = model, data, rng

    @functools.cached_property
    def _encoded(self) -> Encoded:
        return Encoded(self.model.family_at(), self.data)

    @functools.cached_property
    def _seating(self) -> Seating:
        return Seating(self.model, self.data, len(self.data))

    def given(self, draw: Draw, k: int) -> Any:
        family, width = self.model.family_at(draw.concentration), self.data.width
        if family.is_conjugate:
            self._encoded.algebra = family.algebra(width, None)
            return family.components(self._encoded.draw(draw.labels, k, self.rng), width)
        arrays = self._seating.allocate(self._seating.capacity_for(k, k), draw.alpha)
        self._seating.load(arrays, draw.labels, np.zeros((0, 0)), self.rng)
        return arrays[0].sampled[:k]
