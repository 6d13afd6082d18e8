"""EM's starts: every one is run until it slows, and only the best to the end."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bayesmix.inference import engines
from bayesmix.inference.em.loop import EM, Estimate, in_order
from bayesmix.inference.em.seeding import Seeder
from bayesmix.inference.shards import LocalRows
from bayesmix.model.encoded import Encoded
from bayesmix.model.mixture import Mixture
from bayesmix.support import checks
from bayesmix.support.arrays import LOG_TINY, Array
from bayesmix.support.progress import Report
from bayesmix.support.threads import map_threads

_MOST_THREADS = 4  # each holds a start's parameters


@dataclasses.dataclass(eq=False)
class Restarts:
    model: Mixture
    rows: LocalRows
    maximum_likelihood: bool
    hard: bool
    max_iter: int
    tol: float
    history: bool

    @functools.cached_property
    def em(self) -> EM:
        return EM(self.model, self.rows, self.maximum_likelihood, self.hard)

    @functools.cached_property
    def _pilot(self) -> Encoded:
        return Encoded(self.model.family, self.model.family.check(self.rows.pilot), self.em.passes.survey)

    @functools.cached_property
    def _seeder(self) -> Seeder:
        return Seeder(self.model, self._pilot.data)

    def from_seed(self, rng: np.random.Generator) -> Estimate:
        """Seeds are smoothed by the prior even for maximum likelihood, which could never leave a zero."""
        labels, k = self._seeder.labels(rng), self.em.k
        sizes = np.bincount(labels, minlength=k).astype(float)
        weights = self.model.prior.mode(sizes * len(self.rows) / len(labels) + 1e-3, self.maximum_likelihood)
        start = Estimate(weights, self._pilot.fit(labels, k, steps=4))
        start = self.em.anneal(start, self.model.family.seeding_heats)
        # Among many rows, a start that is behind creeps on for long, and modes differ by far more.
        looseness = float(np.clip(5 * len(self.rows), 1e4, 1e5))
        return self.em.improve(start, self.max_iter, looseness * self.tol, self.history)

    def from_seeds(self, rngs: list[np.random.Generator]) -> Iterator[Estimate]:
        self._seeder  # noqa: B018  (made once, with `em`, before the threads ask for it)
        return map_threads(self.from_seed, rngs, _MOST_THREADS)

    def from_given(self, init: Any, weights: Any) -> Estimate:
        k, n, prior = self.em.k, len(self.rows), self.model.prior
        is_labels = not isinstance(init, dict) and np.shape(init) == (n,)
        if is_labels and not (n == k and np.asarray(init).dtype.kind == "f" and self.rows.pilot.width == 1):
            labels = engines.within(engines.checked_labels(init, n), k)
            data = self.model.family.check(self.rows.data)
            encoded = Encoded(self.model.family, data, self.em.passes.survey)
            parameters = encoded.fit(labels[self.rows.positions], k, self.maximum_likelihood)
            start = prior.mode(np.bincount(labels, minlength=k).astype(float), self.maximum_likelihood)
        else:
            parameters = self.model.family.parameters(init, k, self.rows.pilot.width, LOG_TINY)
            start = prior.mode(np.ones(k), True)
        if weights is not None:
            start = checks.positive("init_weights", weights, 1)
            if np.shape(start) != (k,) or not np.isclose(start.sum(), 1) or not prior.free_weights:
                raise checks.InputError(
                    f"init_weights must be {k} numbers that add up to 1, for weights that are not fixed"
                )
        return self.em.improve(Estimate(start, parameters), self.max_iter, self.tol, self.history)

    def finish_best(
        self, outcomes: Iterable[Estimate], report: Report, count: int, is_seeded: bool
    ) -> tuple[Estimate, list[Array]]:
        """The best outcome, run to the end, and every start's trace."""
        best, place = None, 0
        traces: list[Array] = []
        report(0, count)
        for outcome in outcomes:
            if best is None or outcome.objective[-1] > best.objective[-1]:
                best, place = outcome, len(traces)
            traces.append(outcome.trace)
            report(len(traces), count)
        assert best is not None
        if is_seeded:
            best = self.em.improve(best, self.max_iter, self.tol, self.history)
            traces[place] = best.trace
            if getattr(self.model.prior, "is_symmetric", False) and not self.history:
                weights, parameters = in_order(
                    best.weights, best.parameters, np.argsort(-best.weights, kind="stable")
                )
                best = dataclasses.replace(best, weights=weights, parameters=parameters)
        return best, traces
