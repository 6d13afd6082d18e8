"""The EM loop, for every family and prior."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bayesmix.inference.passes import Passes
from bayesmix.inference.passes.terms import NO_WEIGHT, Rule, Totals
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.support.arrays import Array, floored_log, map_arrays

_STEPS_A_HEAT = 5


@dataclasses.dataclass(frozen=True)
class Estimate:
    weights: Array
    parameters: Any  # in the algebra's form, with K last
    objective: tuple[float, ...] = ()  # at the start, then after each step
    converged: bool = False
    steps: tuple[tuple[Array, Any], ...] = ()  # (weights, parameters) alongside `objective`, if asked for

    @property
    def trace(self) -> Array:
        """The objective after each step, or at the start if none was taken."""
        return np.array(self.objective[1:] or self.objective)


def in_order(weights: Array, parameters: Any, order: Array) -> tuple[Array, Any]:
    if (order[1:] > order[:-1]).all():
        return weights, parameters
    return weights[order], map_arrays(lambda each: np.take(each, order, axis=-1), parameters)


class EM:
    def __init__(self, model: Mixture, rows: LocalRows, maximum_likelihood: bool, hard: bool) -> None:
        assert model.prior.n_components is not None
        self.model, self.k, self.n = model, model.prior.n_components, len(rows)
        self.maximum_likelihood, self.hard = maximum_likelihood, hard
        self.soft = Rule.WHOLLY_SOFT if maximum_likelihood else Rule.SOFT
        self.passes = Passes(model.family, rows, self.k)

    def _share(self, weights: Array, parameters: Any, power: float, rule: Rule) -> Totals:
        return self.passes.share(self.passes.scores(parameters, floored_log(weights, NO_WEIGHT), power), rule)

    def _maximise(self, totals: Totals, previous: Any, power: float) -> Any:
        sizes, is_ml = totals.sizes, self.maximum_likelihood
        parameters = self.passes.algebra.maximise(totals.stats, power * sizes, previous, is_ml)
        if is_ml and sizes.min() <= 1e-200:  # without a prior, nothing says where an empty component goes
            return map_arrays(lambda new, old: np.where(sizes > 1e-200, new, old), parameters, previous)
        return parameters

    def iterate(self, start: Estimate, heat: float = 1.0) -> Iterator[tuple[tuple[Array, Any, Array], float]]:
        """The arguments of `in_order`, and the objective: at the start, then after each step."""
        family, prior, k = self.model.family, self.model.prior, self.k
        weights, parameters, power = start.weights, start.parameters, family.likelihood_power / heat
        order = np.arange(k)  # of the sticks; components keep their own places until they are returned
        while True:
            totals = self._share(weights, parameters, power, Rule.HARD if self.hard else self.soft)
            objective = totals.log_likelihood + power * self.passes.constant
            if not self.maximum_likelihood:
                objective += float(self.passes.algebra.log_prior(parameters).sum())
                objective += k * family.log_prior_constant() + prior.log_prior(weights[order])
            yield (weights, parameters, order), objective
            parameters, sizes = self._maximise(totals, parameters, power), totals.sizes
            del totals  # so that the next pass can have its memory
            if prior.is_ordered and not self.maximum_likelihood:
                by_size = np.argsort(-sizes, kind="stable")
                order = max(order, by_size, key=lambda each: self._value(sizes[each]))
            weights = np.empty(k)
            weights[order] = prior.mode(sizes[order], self.maximum_likelihood)

    def anneal(self, start: Estimate, heats: Iterable[float]) -> Estimate:
        """A few steps at each of falling temperatures, at which rows change sides more easily."""
        for heat in heats:
            state, _ = next(itertools.islice(self.iterate(start, heat), _STEPS_A_HEAT, None))
            start = Estimate(*in_order(*state))
        return start

    def _value(self, sizes: Array) -> float:
        """What the weights can add to the expected complete log posterior."""
        weights = self.model.prior.mode(sizes, False)
        return float(sizes @ np.log(weights)) + self.model.prior.log_prior(weights)

    def improve(self, start: Estimate, max_iter: int, tol: float, history: bool = False) -> Estimate:
        """Step until the objective gains less than `tol` a row, or has taken `max_iter` steps in all."""
        objective, steps = list(start.objective[:-1]), list(start.steps[:-1])
        for state, value in self.iterate(start):
            objective.append(value)
            if history:
                steps.append(in_order(*state))
            converged = len(objective) > 1 and abs(objective[-1] - objective[-2]) < tol * self.n
            if converged or len(objective) > max_iter:
                break
        return Estimate(*in_order(*state), tuple(objective), converged, tuple(steps))

    def assess(self, estimate: Estimate) -> tuple[Array, Array, float, float]:
        """Labels, expected sizes, and the log-likelihood of the rows alone and with those labels.

        The labels and sizes are under the family's power; the likelihoods are without it.
        """
        share = functools.partial(self._share, estimate.weights, estimate.parameters)
        power, constant = self.model.family.likelihood_power, self.passes.constant
        hard, soft = share(power, Rule.HARD), share(power, self.soft)
        alone = (soft if power == 1 else share(1.0, self.soft)).log_likelihood
        of_weights = float(hard.sizes @ floored_log(estimate.weights, 0.0))
        complete = (hard.log_likelihood - of_weights) / power + of_weights
        return hard.labels, (hard if self.hard else soft).sizes, alone + constant, complete + constant
