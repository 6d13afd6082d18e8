"""Scoring rows against one stored partition after another, with the parameters integrated out."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.data.dataset import stack
from bayesmix.families import kernel
from bayesmix.inference.choice import peak_of
from bayesmix.inference.collapsed.partition import SPARE, Partition, reassign
from bayesmix.inference.collapsed.seating import Arrays, Seating
from bayesmix.inference.partitions import matching
from bayesmix.inference.prediction import Draw, Predictor
from bayesmix.priors.base import Law
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import large_entry_point
from bayesmix.support.compiler.lanes import WIDTH
from bayesmix.support.compiler.reference import by_reference


@large_entry_point
def reseat(state: Any, p: Partition, law: Law, labels: Array) -> None:
    """Move the rows whose label differs, which in neighbouring draws are few."""
    state, p, law = by_reference(state), by_reference(p), by_reference(law)
    for row, label in enumerate(labels):
        if label != p.labels[row]:
            reassign(state, p, law, row, np.int64(label))


@large_entry_point
def weigh(
    state: Any, p: Partition, rows: Array, log_weights: Array, owners: Array, out: Array, rng: Generator
) -> None:
    """Score each of `rows` given all other labelled rows. Those past the labelled ones are new.

    log_weights: of the slots; one row of them, or one for the labelled rows of each slot.
    owners: the column of `out` to which each slot's chance is added. If there are none, the one
        column of `out` gets the row's log density.
    """
    state, high, n = by_reference(state), log_weights.shape[1], len(p.labels)
    for row in rows:
        own = np.int64(p.labels[row]) if row < n else np.int64(kernel.NOWHERE)
        weights, result = log_weights[max(own, 0)], out[row if row < n else row - n]
        if len(owners):
            kernel.call_score(state, row, own, np.int64(0), high, p.scores)
        else:
            kernel.offer(state, row, p.tally[SPARE], rng)
            kernel.density(state, row, own, high, p.scores)
        peak, sums = peak_of(p.scores, weights, high), lanes.splat(0.0)
        for low in range(0, high, WIDTH):
            masses = lanes.exp(lanes.load(p.scores, low) + lanes.load(weights, low) - peak)
            lanes.store(p.scores, low, masses)
            sums += masses
        if len(owners) == 0:
            result[0] = peak + math.log(lanes.total(sums))
        scale = 1 / lanes.total(sums)
        for slot in range(np.uint64(len(owners))):
            result[np.uint64(owners[slot])] += scale * p.scores[slot]


class CollapsedPredictor(Predictor):
    @functools.cached_property
    def _seating(self) -> Seating:
        return Seating(
            self.model, stack([self.data, self.scored]) if self.is_new else self.data, len(self.data)
        )

    @functools.cached_property
    def _rows(self) -> Array:
        """Those to score, in the kernel's order."""
        order, first = self._seating.kernel.order, len(self.data) * self.is_new
        return (
            np.arange(first, first + len(self.scored))
            if order is None
            else order[order >= first].astype(np.int64)
        )

    def _seated(self, draws: list[Draw], rng: Generator) -> Iterator[tuple[Draw, Arrays]]:
        seating, family, arrays = self._seating, self.model.family, None
        capacity = seating.capacity_for(self.slots + 1)
        is_fixed = family.is_conjugate and not family.hyperpriors() and not self.data.n_missing
        for draw in draws:
            if arrays is None or seating.outer:
                arrays = seating.seated(capacity, draw.labels, draw.hyperparameters, [], rng)
            elif is_fixed and np.mean(draw.labels != arrays.seats.labels) < 0.3:
                reseat(*arrays, draw.labels.astype(np.int32))
            else:
                seating.load(arrays, draw.labels, draw.hyperparameters, [], rng)
            yield draw, arrays

    def _weigh(self, arrays: Arrays, log_weights: Array, owners: Array, out: Array, rng: Generator) -> None:
        padded = lanes.full((len(log_weights), lanes.padded(self.slots)), -np.inf)
        padded[:, : self.slots] = log_weights
        weigh(arrays.state, arrays.seats, self._rows, padded, owners, out, rng)

    def _log_densities(self, draws: list[Draw], rng: Generator) -> Iterator[Array]:
        for draw, arrays in self._seated(draws, rng):
            out = np.empty((len(self._rows), 1))
            self._weigh(arrays, self._log_weights(draw, True), np.zeros(0, np.int64), out, rng)
            yield out[:, 0]

    def _add_chances(self, draws: list[Draw], summary: Array, total: Array, rng: Generator) -> None:
        for draw, arrays in self._seated(draws, rng):
            self._weigh(arrays, self._log_weights(draw, False), matching(draw.labels, summary), total, rng)
