"""A pass on the CPU by the design's own matrix products, for wide or incomplete Gaussian rows."""

import numpy as np

from bayesmix.families.design import Design
from bayesmix.inference.passes.terms import Rule, Scores, Totals, share_out
from bayesmix.support.arrays import Array


class NumpyPart:
    def __init__(self, design: Design) -> None:
        self.design, self.n = design, design.shape[0]

    def visit(self, scores: Scores, rule: Rule, given: Array, noise: Array | None = None) -> Totals:
        logs = np.zeros((self.n, 1)) if rule == Rule.GIVEN else self.design.log_likelihoods(scores.natural)
        shares, log_rows, labels = share_out(scores.power * logs + scores.log_weights, rule, given)
        sums = scores.power * self.design.sums(shares, scores.natural, noise)
        return Totals(sums, shares.sum(axis=0), float(log_rows.sum()), labels.astype(np.int32))
