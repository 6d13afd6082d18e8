"""The Dirichlet prior, as the multinomial and the categorical share it. Parameters are log probabilities."""

from typing import Any

import numpy as np

from bayesmix.families.conjugate import Conjugate, log, log_gamma
from bayesmix.support.arrays import LOG_TINY, Array, log_gamma_draws


class Dirichlet(Conjugate, abstract=True):
    """A block's places are its outcomes, and the statistics count them."""

    @staticmethod
    def log_normaliser(posterior: Any) -> Any:
        logs = total = 0.0
        for outcome in range(len(posterior)):
            logs, total = logs + log_gamma(posterior[outcome]), total + posterior[outcome]
        return logs - log_gamma(total)

    def natural_parameters(self, parameters: Array) -> Array:
        return parameters

    def mode(self, posterior: Array) -> Array:
        return log(posterior / posterior.sum(axis=0))

    def draw(self, posterior: Array, rng: np.random.Generator) -> Array:
        logs = log_gamma_draws(np.maximum(posterior, 1e-300), rng)
        logs -= logs.max(axis=0)
        return np.maximum(logs - np.log(np.exp(np.maximum(logs, -700.0)).sum(axis=0)), 1e3 * LOG_TINY)


def probabilities(logs: Array) -> Array:
    """Zero where only the trace of a prior keeps the logarithm finite."""
    return np.where(logs > -500, np.exp(np.maximum(logs, -500)), 0.0)
