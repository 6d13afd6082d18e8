"""Rows with missing cells under a covariance matrix, for EM and blocked Gibbs.

With z = (1, x) and zeros in the missing cells, a component's log density is -z' Q z / 2. The missing
cells m are then normal with precision Q[m, m] and mean -inv(Q[m, m]) (Q z)[m]. Integrating them out,
taking their moments and drawing them all follow from that.
"""

import copy
from collections.abc import Iterator

import numpy as np

from bayesmix.families.design import Linear
from bayesmix.families.normal_wishart import inverse_root, triangle
from bayesmix.support.arrays import Array

_CELLS_AT_ONCE = 1 << 20


class Incomplete:
    """A `Design`. `width` is the number of columns, and of normal numbers that a row needs."""

    def __init__(self, linear: Linear, missing: Array) -> None:
        self.linear, self.shape, self.width = linear, linear.shape, missing.shape[1]
        counts = missing.sum(axis=1)
        groups = (np.flatnonzero(counts == count) for count in np.unique(counts[counts > 0]))
        #: Rows that miss equally many cells, and the places of those cells in z.
        self.groups = [(rows, 1 + np.nonzero(missing[rows])[1].reshape(len(rows), -1)) for rows in groups]

    def without_factors_from(self, first: int) -> Incomplete:
        blank = copy.copy(self)
        blank.linear = self.linear.without_factors_from(first)
        return blank

    def _conditionals(self, natural: Array | None, k: int) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Rows, their missing places, and for each component the whitened means and the whitening."""
        size = self.width + 1
        if natural is None:  # standard normal, to start from
            forms = np.broadcast_to(np.eye(size), (k, size, size))
        else:
            forms = -natural.T[:, triangle(size)[2]] * (1 + np.eye(size))
        for rows, places in self.groups:
            step = max(_CELLS_AT_ONCE // (k * size * places.shape[1]), 1)
            for start in range(0, len(rows), step):
                own, gone = rows[start : start + step], places[start : start + step]
                root = inverse_root(forms[:, gone[:, :, None], gone[:, None]])
                pulls = (self.linear.factors[own] @ forms)[:, np.arange(len(own))[:, None], gone]
                yield own, gone, -np.einsum("knij,knj->kni", root, pulls), root

    def log_likelihoods(self, natural: Array) -> Array:
        logs = self.linear.log_likelihoods(natural)
        for rows, _, white, root in self._conditionals(natural, natural.shape[1]):
            logs[rows] += ((white**2).sum(axis=-1) / 2 + np.log(root.diagonal(0, -2, -1)).sum(axis=-1)).T
        return logs

    def sums(self, shares: Array, natural: Array | None, noise: Array | None) -> Array:
        k, size = shares.shape[1], self.width + 1
        added, starts = np.zeros((k * size, size)), size * np.arange(k)[:, None, None]
        for rows, gone, white, root in self._conditionals(natural, k):
            white = white if noise is None else white + noise[rows, : gone.shape[1]]
            cells, weights = np.einsum("knij,kni->knj", root, white), shares[rows].T[..., None]
            among = cells[..., None] * cells[..., None, :] + (root.mT @ root if noise is None else 0.0)
            places = (starts + gone)[..., None] * size + gone[:, None]
            added += np.bincount(
                places.ravel(), (weights[..., None] * among / 2).ravel(), added.size
            ).reshape(-1, size)
            filled = np.zeros((k, len(rows), size))
            filled[:, np.arange(len(rows))[:, None], gone] = weights * cells
            added += (filled.mT @ self.linear.factors[rows]).reshape(-1, size)
        (first, second, _), halves = triangle(size), added.reshape(k, size, size)
        return self.linear.sums(shares) + (halves + halves.mT)[:, first, second].T

    def completed(self, natural: Array, shares: Array) -> Array:
        """The rows, with each missing cell at its conditional mean, averaged over the components."""
        points = self.linear.factors.copy()
        for rows, gone, white, root in self._conditionals(natural, shares.shape[1]):
            points[rows[:, None], gone] = np.einsum("nk,knij,kni->nj", shares[rows], root, white)
        return points[:, 1:]
