"""Rows as EM and blocked Gibbs see them: sufficient statistics, in which the log-likelihood is linear."""

import dataclasses
import functools
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from bayesmix.support.arrays import Array

_FEW_PRODUCTS = 50_000  # times components, below which a loop over the components costs more than it saves
_CELLS_AT_ONCE = 1 << 20


class Design(Protocol):
    """`natural` holds the natural parameters, statistics x components."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows x statistics."""

    def log_likelihoods(self, natural: Array) -> Array:
        """Rows x components, less the log base measure."""

    def sums(self, shares: Array, natural: Array | None, noise: Array | None) -> Array:
        """Statistics x components, with each row weighed by its shares (rows x components).

        Statistics that involve missing cells take their expectation under `natural`. Given `noise`,
        which holds standard normal numbers for the rows, the cells are drawn instead.
        """


@dataclasses.dataclass(frozen=True)
class Linear:
    """Statistics that are written out, and others that are products of two factors and never stored."""

    explicit: Any  # a CSR array of rows x statistics, which the products add to
    factors: Array  # rows x factors
    pairs: Array  # 3 x products: the two factors of each, and its place among the statistics

    @classmethod
    def of(cls, statistics: Any) -> Linear:
        matrix = sparse.csr_array(statistics, dtype=float)
        return cls(matrix, np.zeros((matrix.shape[0], 0)), np.zeros((3, 0), np.int64))

    @classmethod
    def of_products(cls, factors: Array, first: Any, second: Any, spare: int = 0) -> Linear:
        """`spare` further statistics are zero in every row."""
        pairs = np.array([first, second, range(len(first))], np.int64)
        return cls(sparse.csr_array((len(factors), len(first) + spare)), np.ascontiguousarray(factors), pairs)

    @classmethod
    def side_by_side(cls, parts: list[Linear]) -> Linear:
        sizes = np.array([[part.factors.shape[1]] * 2 + [part.shape[1]] for part in parts])
        pairs = [
            part.pairs + start[:, None] for part, start in zip(parts, sizes.cumsum(0) - sizes, strict=True)
        ]
        explicit = sparse.hstack([part.explicit for part in parts], "csr")
        return cls(explicit, np.hstack([part.factors for part in parts]), np.hstack(pairs))

    @property
    def shape(self) -> tuple[int, int]:
        return self.explicit.shape

    @property
    def n_products(self) -> int:
        return self.pairs.shape[1]

    @property
    def n_entries(self) -> int:
        return int(self.explicit.nnz + self.shape[0] * self.n_products)

    @property
    def is_quadratic(self) -> bool:
        """Whether most pairs of factors occur, so that matrix products are the cheaper way."""
        return self.n_products > 2 * self.factors.shape[1]

    def without_factors_from(self, first: int) -> Linear:
        """A copy in which the later factors are zero."""
        return dataclasses.replace(self, factors=self.factors * (np.arange(self.factors.shape[1]) < first))

    @functools.cached_property
    def _by_statistic(self) -> Any:
        """A view, which takes longer to make than a small product does."""
        return self.explicit.T

    def _products(self) -> Array:
        return self.factors[:, self.pairs[0]] * self.factors[:, self.pairs[1]]

    def matrix(self) -> Any:
        """All statistics written out, as a CSR array."""
        n, count = self.shape[0], self.n_products
        entries = (self._products().ravel(), np.tile(self.pairs[2], n), count * np.arange(n + 1))
        return self.explicit + sparse.csr_array(entries, self.shape) if count else self.explicit

    def log_likelihoods(self, natural: Array) -> Array:
        (first, second, places), (n, d), k = self.pairs, self.factors.shape, natural.shape[1]
        logs = self.explicit @ np.ascontiguousarray(natural)
        if not self.is_quadratic:
            return logs + self._products() @ natural[places] if self.n_products else logs
        forms, step = np.zeros((d, k, d)), max(_CELLS_AT_ONCE // (k * d), 256)
        forms[first, :, second] = natural[places]
        for start in range(0, n, step):
            rows = self.factors[start : start + step]
            halves = (rows @ forms.reshape(d, -1)).reshape(-1, k, d)
            logs[start : start + step] += np.einsum("nkd,nd->nk", halves, rows)
        return logs

    def sums(self, shares: Array, natural: Array | None = None, noise: Array | None = None) -> Array:
        (first, second, places), sums = self.pairs, self._by_statistic @ shares
        if not self.is_quadratic or shares.size * self.n_products < _FEW_PRODUCTS:
            sums[places] += self._products().T @ shares
            return sums
        for component, own in enumerate(shares.T):
            members = np.flatnonzero(own)  # among many columns, few rows have a share in two components
            rows = self.factors[members] * np.sqrt(own[members])[:, None]
            sums[places, component] += (rows.T @ rows)[first, second]
        return sums


@dataclasses.dataclass(frozen=True)
class Joined:
    """Designs of the same rows, of which some are not linear."""

    parts: list[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    def _cut(self, natural: Array) -> list[Array]:
        return np.split(natural, np.cumsum([part.shape[1] for part in self.parts])[:-1])

    def log_likelihoods(self, natural: Array) -> Array:
        return np.sum(
            [x.log_likelihoods(own) for x, own in zip(self.parts, self._cut(natural), strict=True)], 0
        )

    def sums(self, shares: Array, natural: Array | None, noise: Array | None) -> Array:
        naturals: list[Any] = [None] * len(self.parts) if natural is None else self._cut(natural)
        ends, sums = np.cumsum([noise_width(part) for part in self.parts]), []
        for part, own, end in zip(self.parts, naturals, ends, strict=True):
            sums.append(
                part.sums(shares, own, None if noise is None else noise[:, end - noise_width(part) : end])
            )
        return np.vstack(sums)


@dataclasses.dataclass(frozen=True)
class Added:
    """A design that is not linear, plus linear terms in the same statistics."""

    design: Any
    extra: Linear

    @property
    def shape(self) -> tuple[int, int]:
        return self.extra.shape

    @property
    def width(self) -> int:
        return noise_width(self.design)

    def log_likelihoods(self, natural: Array) -> Array:
        return self.design.log_likelihoods(natural) + self.extra.log_likelihoods(natural)

    def sums(self, shares: Array, natural: Array | None, noise: Array | None) -> Array:
        return self.design.sums(shares, natural, noise) + self.extra.sums(shares)


def noise_width(design: Any) -> int:
    """How many normal numbers a row needs to draw its missing cells."""
    return sum(map(noise_width, design.parts)) if isinstance(design, Joined) else getattr(design, "width", 0)
