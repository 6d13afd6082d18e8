"""The pass over all rows that EM and blocked Gibbs share.

A part is the rows of one process or device. Scores go to it, and only totals come back.
"""

from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family
from bayesmix.inference.passes.in_numba import NumbaPart
from bayesmix.inference.passes.in_numpy import NumpyPart
from bayesmix.inference.passes.terms import NO_WEIGHT, Rule, Scores, Totals
from bayesmix.inference.shards import LocalRows
from bayesmix.support.arrays import Array
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.compiler import lanes

#: Multiplications in a pass from which an accelerator is looked for, which takes importing JAX.
ACCELERATED_FROM = 3e8
#: Dense features past this many are not held, but made by JAX a block at a time.
MOST_FEATURES_HELD = 2.5e7


class Passes:
    def __init__(self, family: Family, rows: LocalRows, k: int) -> None:
        self.rows, self.survey, self.k = rows, rows.survey(family), k
        self.algebra = family.algebra(rows.pilot.width, self.survey)
        size = 48.0 * self.algebra.n_features * lanes.padded(k)
        fits_in_memory(size, f"the parameters of {k:,} components", "use fewer components or features")
        self.parts = rows.keep(_make_part, rows.pieces, family, self.survey, k)
        self.constant = sum(rows.fetch(_constant, rows.pieces, rows.sizes, family))

    def scores(self, parameters: Any, log_weights: Array, power: float) -> Scores:
        slopes, offsets = self.algebra.coefficients(parameters)
        return Scores(slopes, power * offsets + np.maximum(log_weights, NO_WEIGHT), power)

    def share(self, scores: Scores, rule: Rule) -> Totals:
        return self._visit(scores, rule, [None] * len(self.parts))

    def draw(self, scores: Scores, seed: int) -> Totals:
        """Each part takes its own stretch of one random stream, so the cuts between them do not matter."""
        starts = np.cumsum([0, *self.rows.sizes[:-1]]).tolist()
        return self._visit(scores, Rule.DRAW, [(seed, start) for start in starts])

    def of_labels(self, labels: Array, power: float) -> Totals:
        blank = Scores(np.zeros((self.algebra.n_features, self.k)), np.zeros(self.k), power)
        return self._visit(blank, Rule.GIVEN, np.split(labels, np.cumsum(self.rows.sizes)[:-1]))

    def _visit(self, scores: Scores, rule: Rule, each: list[Any]) -> Totals:
        results = self.rows.fetch(_visit_part, self.parts, each, scores, rule)
        if len(results) == 1:
            return results[0]
        stats, sizes, log_likelihoods, labels = zip(*results, strict=True)
        return Totals(sum(stats), sum(sizes), sum(log_likelihoods), np.concatenate(labels))


def _make_part(piece: Dataset, family: Family, survey: Array, k: int) -> Any:
    encoded, algebra = family.encode(family.check(piece), survey), family.algebra(piece.width, survey)
    is_sparse = sparse.issparse(encoded)
    entries = encoded.nnz if is_sparse else len(piece) * algebra.n_features
    has_products = hasattr(algebra, "products")
    is_too_large = not (is_sparse or has_products) and entries > MOST_FEATURES_HELD
    if is_too_large or entries * k >= ACCELERATED_FROM:
        from bayesmix.inference.passes import in_jax

        if is_too_large or in_jax.has_accelerator():
            return in_jax.JaxPart(encoded, algebra, k)
    return NumpyPart(encoded, algebra) if has_products else NumbaPart(algebra.features(encoded))


def _constant(piece: Dataset, _: Any, family: Family) -> float:
    return float(family.row_constants(family.check(piece)).sum())


def _visit_part(part: Any, given: Any, scores: Scores, rule: Rule) -> Totals:
    if rule == Rule.DRAW:
        seed, start = given
        given = np.random.Generator(np.random.PCG64(seed).advance(start)).random(part.n)
    return part.visit(scores, rule, given)
