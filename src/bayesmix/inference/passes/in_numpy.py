"""A pass on the CPU for an algebra that has its own `products` and `sums`, and so needs no features."""

from typing import Any

import numpy as np

from bayesmix.inference.passes.terms import Rule, Scores, Totals, share_out
from bayesmix.support.arrays import Array


class NumpyPart:
    def __init__(self, encoded: Array, algebra: Any) -> None:
        self.encoded, self.algebra, self.n = encoded, algebra, len(encoded)

    def visit(self, scores: Scores, rule: Rule, given: Array) -> Totals:
        logs = scores.power * self.algebra.products(self.encoded, scores.slopes) + scores.offsets
        shares, log_rows, labels = share_out(logs, rule, given)
        stats = scores.power * self.algebra.sums(self.encoded, shares)
        return Totals(stats, shares.sum(axis=0), float(log_rows.sum()), labels.astype(np.int32))
