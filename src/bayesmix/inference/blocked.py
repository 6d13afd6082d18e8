"""Blocked Gibbs: parameters given labels, then labels given parameters (Ishwaran & James 2001)."""

import math

import numpy as np

from bayesmix.inference.chains.chain import TRACED, Batch, Position
from bayesmix.inference.passes import Passes
from bayesmix.inference.shards import LocalRows
from bayesmix.model.encoded import Encoded
from bayesmix.model.mixture import Mixture
from bayesmix.priors.hyperprior import is_learned, quantile
from bayesmix.support.arrays import Array


class BlockedSampler:
    def __init__(self, model: Mixture, rows: LocalRows) -> None:
        assert model.prior.n_components is not None
        self.model, self.width, self.k = model, rows.pilot.width, model.prior.n_components
        self.passes = Passes(model.family_at(), rows, self.k)
        entries = rows.pilot.entries.size / len(rows.pilot)
        self.work = 2e5 + self.k * (40 * self.passes.algebra.n_features + len(rows) * (10 + entries / 4))

    def scatter(self, clusters: int, rng: np.random.Generator) -> Array:
        """Labels around random rows.

        Random labels would give every component the same parameters, and the more rows there are, the
        longer those take to part.
        """
        family, pilot = self.model.family_at(), self.passes.rows.pilot
        centres = family.check(pilot.take(rng.choice(len(pilot), clusters, replace=clusters > len(pilot))))
        parameters = Encoded(family, centres, self.passes.survey).fit(np.arange(clusters), self.k)
        log_weights = np.where(np.arange(self.k) < clusters, 0.0, -np.inf)
        scores = self.passes.scores(parameters, log_weights, family.likelihood_power)
        return self.passes.draw(scores, int(rng.integers(2**63))).labels

    def start(self, labels: Array, alpha: float, rng: np.random.Generator) -> Position:
        learned = self.model.family.hyperparameter()
        sampled = np.full((1, 1), quantile(learned) if is_learned(learned) else math.nan)
        return Position.of(labels, alpha, sampled, np.arange(self.k), rng)

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        family, prior, passes = self.model.family, self.model.prior, self.passes
        rng, power, algebra = position.generator(), family.likelihood_power, passes.algebra
        alpha, learned, order = position.alpha, position.sampled[0, 0], position.tuning.astype(np.int64)
        trace, partitions = np.zeros((len(kept), len(TRACED))), []
        totals = passes.of_labels(position.labels, power)
        for draw in range(-warmup, len(kept)):
            if is_learned(family.hyperparameter()):
                learned = family.draw_hyperparameter(totals.stats, self.width, learned, rng)
                algebra = self.model.family_at(learned).algebra(self.width, passes.survey)
            parameters = algebra.draw(totals.stats, power * totals.sizes, rng)
            log_weights, alpha = prior.gibbs(totals.sizes, order, alpha, rng)
            totals = passes.draw(passes.scores(parameters, log_weights, power), int(rng.integers(2**63)))
            if draw >= 0:
                sizes, is_held = totals.sizes, totals.sizes > 0
                evidence = algebra.log_evidence(totals.stats[:, is_held], power * sizes[is_held]).sum()
                lp = prior.log_partition(sizes, alpha) + evidence + power * passes.constant
                shares = sizes[is_held] / len(totals.labels)
                trace[draw] = len(shares), lp, -shares @ np.log(shares), alpha, learned
                partitions += [np.argsort(order)[totals.labels]] if kept[draw] else []  # in stick order
        reached = Position.of(totals.labels, alpha, np.full((1, 1), learned), order, rng)
        stored = np.array(partitions, np.int32).reshape(-1, len(totals.labels))
        return Batch(reached, trace, stored, self.work * (warmup + len(kept)))
