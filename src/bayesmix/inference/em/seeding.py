"""Starting partitions for EM."""

import enum
import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.partitions import largest_first
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.support.arrays import Array

_LLOYD_STEPS, _SEED_SWEEPS = 10, 20
_LEAST_GAIN = 0.005  # in the log joint, for each row


class Seed(enum.Enum):
    SETTLED = enum.auto()  # k-means
    ROUGH = enum.auto()  # the nearest of some random rows
    #: Random labels. The components then part along whatever the likelihood itself finds, such as
    #: lines that cross, which no distance between rows tells apart.
    SHUFFLED = enum.auto()


class Seeder:
    """Greedy k-means++ and a few of Lloyd's steps; for words, collapsed sweeps after that.

    With many words, a row's own counts hold it in its component, and EM stops where it starts.
    Collapsed sweeps leave the row out of its component, so they are not trapped that way.
    """

    def __init__(self, model: Mixture, data: Dataset) -> None:
        assert model.prior.n_components is not None
        self.k, seeding = model.prior.n_components, model.family.seeding(data)
        self.points, self.annealing_temperatures, self.sampler = (
            seeding.points,
            seeding.annealing_temperatures,
            None,
        )
        if sparse.issparse(self.points) and self.points.nnz > 0.1 * math.prod(self.points.shape):
            self.points = self.points.toarray()
        self.norms = (self.points * self.points).sum(axis=1)
        if seeding.needs_sweeps and self.k > 1:
            prior = Finite(self.k, 1.0 if model.prior.is_ordered else len(data) / self.k)
            self.sampler = CollapsedSampler(Mixture(model.family, prior), LocalRows(data))

    def labels(self, rng: Generator, kind: Seed = Seed.SETTLED) -> Array:
        if self.sampler is not None:
            labels = self.sampler.labels_after(_SEED_SWEEPS, self._k_means(rng), rng, _LEAST_GAIN)
        elif kind is Seed.SETTLED or self.k > len(self.norms):
            labels = self._k_means(rng)
        elif kind is Seed.SHUFFLED:
            labels = rng.permutation(len(self.norms)) % self.k
        else:
            distances = self._distances(self.points[rng.choice(len(self.norms), self.k, replace=False)])
            labels = (distances + 1e-9 * rng.random(distances.shape)).argmin(axis=1)
        return largest_first(labels)

    def _distances(self, centres: Any) -> Array:
        centres = centres.toarray() if sparse.issparse(centres) else centres
        return np.maximum(self.norms[:, None] - 2 * (self.points @ centres.T) + (centres**2).sum(axis=1), 0)

    def _k_means(self, rng: Generator) -> Array:
        n = len(self.norms)
        nearest = self._distances(self.points[[rng.integers(n)]])[:, 0]
        labels = np.zeros(n, np.int64)
        for label in range(1, self.k):
            if nearest.sum() <= 1e-12 * self.norms.sum():
                break  # fewer distinct rows than components
            candidates = rng.choice(n, 2 + int(math.log(self.k)), p=nearest / nearest.sum())
            distances = np.minimum(self._distances(self.points[candidates]), nearest[:, None])
            best = distances[:, distances.sum(axis=0).argmin()]
            labels[best < nearest], nearest = label, best
        for _ in range(_LLOYD_STEPS if self.sampler is None else 0):
            _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
            centres = sparse.csr_array((1 / sizes[labels], (labels, np.arange(n)))) @ self.points
            previous, labels = labels, self._distances(centres).argmin(axis=1)
            if (labels == previous).all():
                break
        return labels
