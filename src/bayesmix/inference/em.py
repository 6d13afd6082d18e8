"""The EM loop, for every family and prior."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family, floored_log
from bayesmix.inference import blocks
from bayesmix.inference.passes import Passes
from bayesmix.inference.shards import LocalRows
from bayesmix.model.encoded import Encoded
from bayesmix.model.mixture import Mixture
from bayesmix.support.arrays import Array, log_sum_rows

_STEPS_A_HEAT = 5


@dataclasses.dataclass(frozen=True)
class Estimate:
    weights: Array
    parameters: Any  # in the algebra's form, with K last and unpadded
    objective: tuple[float, ...] = ()  # at the start, then after each step
    converged: bool = False
    steps: tuple[tuple[Array, Any], ...] = ()  # (weights, parameters) alongside `objective`, if asked for

    @property
    def trace(self) -> Array:
        """The objective after each step, or at the start if none was taken."""
        return np.array(self.objective[1:] or self.objective)


@functools.partial(jax.jit, static_argnames="maximum_likelihood")
def _maximise(
    algebra: Any, totals: blocks.Totals, previous: Any, power: float, maximum_likelihood: bool
) -> Any:
    parameters = algebra.maximise(totals.stats, power * totals.sizes, previous, maximum_likelihood)
    if not maximum_likelihood:
        return parameters, algebra.log_prior(parameters)
    # Without a prior, nothing says where an empty component should go, so it stays.
    kept = jax.tree.map(lambda new, old: jnp.where(totals.sizes > 1e-200, new, old), parameters, previous)
    return kept, jnp.zeros(len(totals.sizes))


class EM:
    def __init__(self, model: Mixture, rows: LocalRows, maximum_likelihood: bool, hard: bool) -> None:
        assert model.prior.n_components is not None
        self.model, self.k, self.n = model, model.prior.n_components, len(rows)
        self.maximum_likelihood, self.rule = maximum_likelihood, "hard" if hard else "soft"
        self.passes = Passes(model.family, rows, self.k)
        self.algebra = model.family.algebra(rows.pilot.width, self.passes.survey)

    def iterate(self, start: Estimate, heat: float = 1.0) -> Iterator[tuple[Array, tuple[Any, Array], float]]:
        """Weights, padded parameters and the objective: at the start, then after each step."""
        prior, power, k = self.model.prior, self.model.family.likelihood_power / heat, self.k
        weights, parameters = start.weights, blocks.pad_components(start.parameters, k)
        log_priors = np.zeros(k) if self.maximum_likelihood else self.algebra.log_prior(parameters)
        with jax.enable_x64(True):
            algebra = jax.device_put(self.algebra)
        order = np.arange(k)  # of the sticks; components keep their own places until they are returned
        while True:
            totals, _ = self.passes.visit(
                algebra, parameters, blocks.pad_weights(_logs(weights)), power, self.rule
            )
            with jax.enable_x64(True):  # started now, so that it runs while the objective is looked at
                following = _maximise(algebra, totals, parameters, power, self.maximum_likelihood)
            objective = float(totals.log_likelihood) + power * self.passes.constant
            if not self.maximum_likelihood:
                objective += float(np.asarray(log_priors)[:k].sum()) + prior.log_prior(weights[order])
                objective += k * self.model.family.log_prior_constant()
            yield weights, (parameters, order), objective
            (parameters, log_priors), sizes = following, np.asarray(totals.sizes)[:k]
            if prior.is_ordered and not self.maximum_likelihood:
                order = max(
                    order, np.argsort(-sizes, kind="stable"), key=lambda each: self._value(sizes[each])
                )
            weights = np.empty(k)
            weights[order] = prior.mode(sizes[order], self.maximum_likelihood)

    def anneal(self, start: Estimate, heats: Iterable[float]) -> Estimate:
        """A few steps at each of falling temperatures, at which rows change sides more easily."""
        for heat in heats:
            weights, state, _ = next(itertools.islice(self.iterate(start, heat), _STEPS_A_HEAT, None))
            start = Estimate(*self._in_order(weights, *state))
        return start

    def _value(self, sizes: Array) -> float:
        """What the weights can add to the expected complete log posterior."""
        weights = self.model.prior.mode(sizes, False)
        return float(sizes @ np.log(weights)) + self.model.prior.log_prior(weights)

    def improve(self, start: Estimate, max_iter: int, tol: float, history: bool = False) -> Estimate:
        """Step until the objective gains less than `tol` a row, or has taken `max_iter` steps in all."""
        objective, steps = list(start.objective[:-1]), list(start.steps[:-1])
        for weights, state, value in self.iterate(start):
            objective.append(value)
            if history:
                steps.append(self._in_order(weights, *state))
            converged = len(objective) > 1 and abs(objective[-1] - objective[-2]) < tol * self.n
            if converged or len(objective) > max_iter:
                break
        return Estimate(*self._in_order(weights, *state), tuple(objective), converged, tuple(steps))

    def _in_order(self, weights: Array, parameters: Any, order: Array) -> tuple[Array, Any]:
        return weights[order], jax.tree.map(
            lambda each: np.take(np.asarray(each), order, axis=-1), parameters
        )

    def assess(self, estimate: Estimate) -> tuple[Array, Array, float, float]:
        """Labels, expected sizes, and the log-likelihood of the rows alone and with those labels."""
        rows, passes = self.passes.rows, self.passes
        shared = (self.model.family, passes.survey, estimate.parameters, _logs(estimate.weights))
        labels, sizes, alone, complete = zip(
            *rows.fetch(_assess, rows.pieces, rows.sizes, *shared), strict=True
        )
        joined = np.concatenate(labels)
        expected = np.bincount(joined, minlength=self.k) if self.rule == "hard" else np.sum(sizes, axis=0)
        return joined, expected, sum(alone) + passes.constant, sum(complete) + passes.constant


def _assess(
    piece: Dataset, _: Any, family: Family, survey: Array, parameters: Any, log_weights: Array
) -> Any:
    """In NumPy: it runs once, so compiling it would cost more than it saves."""
    labels, sizes, alone, complete = [], 0.0, 0.0, 0.0
    for chunk in Encoded(family, family.check(piece), survey).log_likelihoods(parameters, len(log_weights)):
        joint, tempered = chunk + log_weights, family.likelihood_power * chunk + log_weights
        labels.append(tempered.argmax(axis=1))
        log_rows = log_sum_rows(tempered)
        sizes += np.exp(tempered - log_rows[:, None]).sum(axis=0)
        alone += float((log_rows if family.likelihood_power == 1 else log_sum_rows(joint)).sum())
        complete += float(joint[np.arange(len(joint)), labels[-1]].sum())
    return np.concatenate(labels), sizes, alone, complete


def _logs(weights: Array) -> Array:
    return floored_log(weights, blocks.NO_WEIGHT)
