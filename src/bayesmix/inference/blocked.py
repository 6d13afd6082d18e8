"""Blocked Gibbs: parameters given labels, then labels given parameters (Ishwaran & James 2001)."""

import functools
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.inference.chains.chain import Batch, Position
from bayesmix.inference.collapsed.prediction import CollapsedPredictor
from bayesmix.inference.engine import most_starting_clusters
from bayesmix.inference.passes import Passes
from bayesmix.inference.prediction import Draw, PlugInPredictor, Predictor
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.support.arrays import Array

#: A component that is drawn from a wide prior seldom finds rows, so a chain that starts short stays short.
_LEAST_STARTING_CLUSTERS = 4


class BlockedSampler:
    title, is_truncated = "blocked Gibbs", True

    def __init__(self, model: Mixture, rows: LocalRows, split_merge: bool = False) -> None:
        assert model.prior.n_components is not None
        self.model, self.k = model, model.prior.n_components
        self.passes = Passes(model.family.at(), rows, self.k)
        entries = rows.pilot.entries.size / len(rows.pilot)
        self.work = 2e5 + self.k * (40 * self.passes.formulas.n_statistics + len(rows) * (10 + entries / 4))

    @staticmethod
    def refusal(model: Mixture, rows: LocalRows) -> str | None:
        if not model.family.is_conjugate:
            return f"{model.family} is not conjugate, so it needs method='auto'"
        return model.prior.refusal("blocked") or model.family.refusal("blocked", rows.pilot.width)

    @staticmethod
    def predictor(model: Mixture, data: Dataset, new: Dataset | None, draws: list[Draw]) -> Predictor:
        """With the parameters integrated out, where the family allows that."""
        kind = PlugInPredictor if model.family.refusal("collapsed", data.width) else CollapsedPredictor
        return kind(
            model, data, new, draws, model.prior.n_components or 0, functools.partial(mean_weights, model)
        )

    def scatter(self, dispersion: float, rng: np.random.Generator) -> Array:
        """Labels around random rows.

        Random labels would give every component the same parameters, and the more rows there are, the
        longer those take to part.
        """
        passes, pilot = self.passes, self.passes.rows.pilot
        most = min(most_starting_clusters(len(passes.rows)), self.k)
        clusters = max(round(most**dispersion), min(most, _LEAST_STARTING_CLUSTERS))
        centres = LocalRows(pilot.take(rng.choice(len(pilot), clusters, replace=clusters > len(pilot))))
        parameters = Passes(passes.family, centres, self.k, passes.survey).fit(np.arange(clusters), self.k)
        log_weights = np.where(np.arange(self.k) < clusters, 0.0, -np.inf)
        return passes.draw(passes.formulas.natural_parameters(parameters)[0], log_weights, _seed(rng)).labels

    def start(self, labels: Array, hyperparameters: dict[str, Any], rng: np.random.Generator) -> Position:
        return Position.of(labels, hyperparameters, [], np.arange(self.k), rng)

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        family, passes, formulas = self.model.family, self.passes, self.passes.formulas
        rng, order, values = (
            position.generator(),
            position.tuning.astype(np.int64),
            dict(position.hyperparameters),
        )
        totals, records, partitions = passes.of_labels(position.labels, self.k), [], []
        sums = position.sampled[0] if position.sampled else totals.sums
        learned = family.hyperpriors()
        for draw in range(-warmup, len(kept)):
            if own := {name: values[name] for name in learned}:
                values |= family.draw_hyperparameters(passes.survey, sums[:, totals.sizes > 0], own, rng)
                formulas = family.at(values).formulas(passes.survey)
            natural, _ = formulas.natural_parameters(formulas.draw(sums, rng))
            prior, log_weights = self._draw_weights(totals.sizes, order, values, rng)
            totals = passes.draw(natural, log_weights, _seed(rng))
            sums = totals.sums
            if draw >= 0:
                sizes, is_held = totals.sizes, totals.sizes > 0
                lp = prior.log_partition(sizes, values.get("alpha")) + formulas.log_evidence(sums[:, is_held])
                lp, shares = lp + family.power * passes.log_base_measure, sizes[is_held] / len(totals.labels)
                records.append(
                    {"n_clusters": len(shares), "lp": lp, "entropy": -shares @ np.log(shares), **values}
                )
                partitions += [order.argsort().take(totals.labels)] if kept[draw] else []  # in stick order
        # Where missing cells were drawn, the labels alone do not give the statistics.
        reached = Position.of(totals.labels, values, [sums.copy()] * passes.survey.has_missing, order, rng)
        trace = {name: np.array([each[name] for each in records]) for name in (records or [{}])[0]}
        stored = np.array(partitions, np.int32).reshape(-1, len(totals.labels))
        return Batch(reached, trace, stored, self.work * (warmup + len(kept)))

    def _draw_weights(
        self, sizes: Array, order: Array, values: dict[str, Any], rng: np.random.Generator
    ) -> Any:
        """The prior at its new hyperparameters, which go into `values`, and the log weights."""
        prior = self.model.prior.given_sizes(sizes, values, rng)
        log_weights, alpha = prior.gibbs(sizes, order, values.get("alpha", prior.hyperparameter()), rng)
        values |= {"alpha": alpha} if "alpha" in values else {}
        return prior, log_weights


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def mean_weights(model: Mixture, draw: Draw, sizes: Array, is_new: bool) -> Array:
    """A mode in log-ratio coordinates is the posterior mean."""
    prior = model.prior.at(draw.hyperparameters)
    return np.array([prior.mode(each, False) for each in sizes])
