"""A posterior's stored draws, put to work: aligned clusters, predictive densities, parameters."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.dataset import Dataset, stack
from bayesmix.inference.collapsed import prediction
from bayesmix.inference.collapsed.sampler import Seating
from bayesmix.model.encoded import Encoded
from bayesmix.model.mixture import Mixture
from bayesmix.priors.hyperprior import is_learned
from bayesmix.support.arrays import Array, floored_log
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.compiler import lanes
from bayesmix.support.threads import map_threads, thread_count

_STRETCHES = 4  # of draws, whatever the number of threads, so that sums are taken in one order


class Draw(NamedTuple):
    labels: Array
    alpha: float
    concentration: float


def matching(labels: Array, summary: Array) -> Array:
    """For each cluster of a draw, the cluster of the summary partition that it overlaps most."""
    k = int(summary.max()) + 1
    overlaps = np.bincount(labels.astype(np.int64) * k + summary, minlength=(int(labels.max()) + 1) * k)
    return overlaps.reshape(-1, k).argmax(axis=1)


def over_stretches(
    work: Callable[[list[Draw], np.random.Generator], Any], draws: list[Draw]
) -> Iterator[Any]:
    """`work` for a few stretches of the draws, on threads, each with random numbers of its own."""
    step = -(-len(draws) // _STRETCHES)
    starts = range(0, len(draws), step)
    return map_threads(lambda start: work(draws[start : start + step], np.random.default_rng(start)), starts)


def for_each(function: Callable[[Draw, np.random.Generator], Any], draws: list[Draw]) -> list[Any]:
    stretches = over_stretches(lambda some, rng: [function(draw, rng) for draw in some], draws)
    return [each for stretch in stretches for each in stretch]


class Predictor:
    """Scores rows given some draws: new rows, or each fitted row given all the others."""

    def __init__(
        self, model: Mixture, data: Dataset, new: Dataset | None, is_blocked: bool, draws: list[Draw]
    ):
        self.model, self.draws, self.is_blocked, self.is_new = model, draws, is_blocked, new is not None
        scored = data if new is None else new
        self.rows = model.family.scan_order(scored).astype(np.int64) + len(data) * self.is_new
        self.constants = model.family.row_constants(scored)
        self.seating = Seating(model, data if new is None else stack([data, new]), len(data))
        top = max(int(each.labels.max()) for each in draws) + 1
        self.slots = model.prior.n_components or 0 if is_blocked else top + 1

    def _seated(self, draws: list[Draw], rng: np.random.Generator) -> Iterator[tuple[Draw, Any]]:
        family, room = self.model.family, self.slots + 1
        arrays = self.seating.allocate(self.seating.capacity_for(room, room), draws[0].alpha)
        learns = is_learned(family.hyperparameter())
        for place, draw in enumerate(draws):
            if (
                place
                and family.is_conjugate
                and not learns
                and np.mean(draw.labels != arrays[1].labels) < 0.3
            ):
                prediction.reseat(*arrays, draw.labels.astype(np.int32))
            else:
                self.seating.load(arrays, draw.labels, np.array([[draw.concentration] * learns]), rng)
            yield draw, arrays[:2]

    def _log_weights(self, draw: Draw, may_be_new: bool) -> Array:
        """Each slot's prior chance for one more row: one vector, or one for the rows of each slot."""
        prior, sizes = self.model.prior, np.bincount(draw.labels, minlength=self.slots)
        others = sizes[None] if self.is_new else np.maximum(sizes - np.eye(self.slots, dtype=int), 0)
        if self.is_blocked:  # a mode in log-ratio coordinates is the posterior mean
            prior = prior.replace(alpha=draw.alpha) if prior.is_ordered else prior
            weights = np.array([prior.mode(each, False) for each in others])
        else:
            clusters, rows = np.count_nonzero(others, axis=1), np.arange(len(others))
            factors = prior.log_partition_factors(
                len(draw.labels) + self.is_new, clusters.max() + 1, draw.alpha
            )
            weights = np.where(others > 0, others + prior.join_offset(), 0.0)
            is_alone = (sizes == 1)[rows] & (not self.is_new)
            spares = np.where(is_alone, rows, np.argmin(sizes > 0))  # the slots that stand for a new cluster
            weights[rows, spares] = np.exp(factors[clusters] - factors[np.maximum(clusters - 1, 0)])
            weights /= weights.sum(axis=1, keepdims=True)
        return floored_log(lanes.copy(weights if may_be_new else weights * (sizes > 0)), -np.inf)

    def _log_densities(self, draws: list[Draw], rng: np.random.Generator) -> Iterator[Array]:
        for draw, seated in self._seated(draws, rng):
            out, no_owners = np.empty((len(self.rows), 1)), np.zeros(0, np.int64)
            prediction.weigh(*seated, self.rows, self._log_weights(draw, True), no_owners, out, rng)
            yield out[:, 0] + self.constants

    def log_densities(self) -> Array:
        """Draws x rows."""
        stretches = over_stretches(lambda *each: list(self._log_densities(*each)), self.draws)
        return np.array([row for stretch in stretches for row in stretch])

    def log_mean_densities(self) -> Array:
        sums = over_stretches(
            lambda *each: functools.reduce(np.logaddexp, self._log_densities(*each)), self.draws
        )
        return functools.reduce(np.logaddexp, sums) - np.log(len(self.draws))

    def chances(self, summary: Array) -> Array:
        """Rows x clusters of a summary partition, given that the row joins a cluster that exists."""
        shape = (len(self.rows), int(summary.max()) + 1)
        size = 8.0 * (2 + min(thread_count(), _STRETCHES)) * shape[0] * shape[1]
        fits_in_memory(size, "the table of rows x clusters", "predict fewer rows at a time")

        def add_up(draws: list[Draw], rng: np.random.Generator) -> Array:
            total = np.zeros(shape)
            for draw, seated in self._seated(draws, rng):
                owners = matching(draw.labels, summary)
                prediction.weigh(*seated, self.rows, self._log_weights(draw, False), owners, total, rng)
            return total

        return sum(over_stretches(add_up, self.draws)) / len(self.draws)


class ComponentDraws:
    """Draws of the components' parameters given labels, as users see them."""

    def __init__(self, model: Mixture, data: Dataset) -> None:
        self.model, self.data = model, data
        is_conjugate = model.family.is_conjugate
        self.source: Any = (
            Encoded(model.family_at(), data) if is_conjugate else Seating(model, data, len(data))
        )

    def given(self, draw: Draw, k: int, rng: np.random.Generator) -> Any:
        family, width = self.model.family_at(draw.concentration), self.data.width
        if family.is_conjugate:
            stats, sizes = self.source.statistics(draw.labels, k)
            return family.components(family.algebra(width, None).draw(stats, sizes, rng), width)
        arrays = self.source.allocate(self.source.capacity_for(k, k), draw.alpha)
        self.source.load(arrays, draw.labels, np.zeros((0, 0)), rng)
        return arrays[0].sampled[:k]
