"""The multinomial's whole-array formulas. Parameters are log word probabilities, words x K."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesmix.support.arrays import Array, log_gamma_draws
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gammas
from bayesmix.support.compiler.jit import entry_point
from bayesmix.support.compiler.lanes import WIDTH


class WordAlgebra(NamedTuple):
    concentration: Array

    @property
    def n_features(self) -> int:
        return len(self.concentration)

    def features(self, encoded: Array) -> Array:
        return encoded

    def coefficients(self, parameters: Array) -> tuple[Array, Array]:
        return parameters, 0.0

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Array:
        pseudo_counts = np.full(len(stats), 1e-300) if maximum_likelihood else self.concentration
        counts = lanes.widened(stats)
        logs, totals = lanes.empty(counts.shape), _weighed(np.ones(len(counts)), counts) + pseudo_counts.sum()
        _log_shares(counts, pseudo_counts, np.log(totals), logs)
        return logs[:, : len(sizes)]

    def log_prior(self, parameters: Array) -> Array:
        terms = _weighed(self.concentration, lanes.widened(parameters))[: parameters.shape[1]]
        return terms - _log_beta(self.concentration)

    def draw(self, stats: Array, sizes: Array, rng: np.random.Generator) -> Array:
        logs = log_gamma_draws(stats + self.concentration[:, None], rng)
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(np.maximum(logs, -700.0)).sum(axis=0))

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        return _log_beta(stats + self.concentration[:, None]) - _log_beta(self.concentration)


def _log_beta(concentration: Array) -> Array:
    return log_gammas(concentration).sum(axis=0) - special.gammaln(concentration.sum(axis=0))


def _weighed(weights: Array, table: Array) -> Array:
    """weights @ table. BLAS would start threads of its own, and spin on the cores of other starts."""
    sums = lanes.zeros(table.shape[1])
    _add_rows(table, weights, sums)
    return sums


@entry_point
def _add_rows(table: Array, weights: Array, sums: Array) -> None:
    for word, weight in enumerate(weights):
        for low in range(0, len(sums), WIDTH):
            lanes.store(sums, low, lanes.load(sums, low) + weight * lanes.load(table, word * len(sums) + low))


@entry_point
def _log_shares(counts: Array, pseudo_counts: Array, log_totals: Array, out: Array) -> None:
    for word, pseudo_count in enumerate(pseudo_counts):
        for low in range(0, len(log_totals), WIDTH):
            at = word * len(log_totals) + low
            lanes.store(
                out, at, lanes.log(lanes.load(counts, at) + pseudo_count) - lanes.load(log_totals, low)
            )
