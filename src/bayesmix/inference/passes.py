"""A pass over all rows, wherever they are."""

import functools
from typing import Any

import jax
import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family
from bayesmix.inference import blocks
from bayesmix.inference.shards import LocalRows
from bayesmix.support.arrays import Array


class Passes:
    def __init__(self, family: Family, rows: LocalRows, k: int) -> None:
        self.rows, self.survey = rows, rows.survey(family)
        self.parts = rows.keep(_make_part, rows.pieces, family, self.survey, k)
        self.constant = sum(rows.fetch(_constant, self.parts, rows.sizes))

    def visit(
        self, algebra: Any, parameters: Any, log_weights: Array, power: float, rule: str, each: Any = None
    ) -> tuple[blocks.Totals, Array]:
        """See `blocks.visit`; `each` has its `given` for each part."""
        each = [None] * len(self.parts) if each is None else each
        results = self.rows.fetch(
            blocks.visit, self.parts, each, algebra, parameters, log_weights, power, rule
        )
        totals = functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), (totals for totals, _ in results))
        return totals, None if rule == "soft" else np.concatenate([labels for _, labels in results])


def _make_part(piece: Dataset, family: Family, survey: Array, k: int) -> blocks.Part:
    return blocks.make_part(family.check(piece), family, survey, k)


def _constant(part: blocks.Part, _: Any) -> float:
    return part.constant
