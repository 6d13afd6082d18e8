"""Blocked Gibbs: parameters given labels, then labels given parameters (Ishwaran & James 2001)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesmix.inference import blocks
from bayesmix.inference.chain import TRACED, Batch, Position
from bayesmix.inference.passes import Passes
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.priors.hyperprior import is_learned, quantile
from bayesmix.support.arrays import Array


class JaxRandom:
    """`support.arrays.Random`, inside a jitted function."""

    def __init__(self, key: Array) -> None:
        self.key = key

    def _split(self) -> Array:
        self.key, key = jax.random.split(self.key)
        return key

    def normal(self, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(self._split(), shape)

    def log_gamma(self, shape: Array) -> Array:
        """Marsaglia & Tsang's method on whole arrays; JAX's own runs a loop for each element.

        The first attempt covers everything. Later ones cover only a gathered eighth, since fewer
        than one in twenty is rejected.
        """
        flat, boost = shape.ravel(), -jax.random.exponential(self._split(), shape.shape) / shape

        def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key, logs = carry
            key, own = jax.random.split(key)
            (places,) = jnp.nonzero(jnp.isnan(logs), size=len(flat) // 8 + 64, fill_value=len(flat))
            return key, logs.at[places].set(_attempt(own, flat.at[places].get(mode="clip")), mode="drop")

        start = (self._split(), _attempt(self._split(), flat))
        _, logs = jax.lax.while_loop(lambda carry: (jnp.isnan(carry[1]) & (flat > 0)).any(), retry, start)
        return logs.reshape(shape.shape) + boost


def _attempt(key: Array, shape: Array) -> Array:
    """The log of a Gamma(shape + 1) draw, or NaN where the attempt is rejected."""
    first, second = jax.random.split(key)
    d, x = shape + 2 / 3, jax.random.normal(first, shape.shape)
    root = 1 + x / jnp.sqrt(9 * d)
    log_v = 3 * jnp.log(root)
    is_accepted = -jax.random.exponential(second, shape.shape) < x * x / 2 + d * (1 - root**3 + log_v)
    return jnp.where(is_accepted, jnp.log(d) + log_v, jnp.nan)


@jax.jit
def _draw(algebra: Any, totals: blocks.Totals, power: float, key: Array) -> Any:
    random = JaxRandom(jax.random.wrap_key_data(key, impl="threefry2x32"))
    return algebra.draw(totals.stats, power * totals.sizes, random)


@jax.jit
def _log_evidence(algebra: Any, totals: blocks.Totals, power: float) -> Array:
    return jnp.sum(algebra.log_evidence(totals.stats, power * totals.sizes), where=totals.sizes > 0)


class BlockedSampler:
    def __init__(self, model: Mixture, rows: LocalRows) -> None:
        assert model.prior.n_components is not None
        self.model, self.rows, self.k = model, rows, model.prior.n_components
        self.passes = Passes(model.family_at(), rows, self.k)
        features = self._algebra(None).n_features
        entries = rows.pilot.entries.size / len(rows.pilot)
        self.work = 2e5 + self.k * (40 * features + len(rows) * (10 + entries / 4))

    def _algebra(self, concentration: float | None) -> Any:
        return self.model.family_at(concentration).algebra(self.rows.pilot.width, self.passes.survey)

    def start(self, labels: Array, alpha: float, rng: np.random.Generator) -> Position:
        learned = self.model.family.hyperparameter()
        sampled = np.full((1, 1), quantile(learned) if is_learned(learned) else math.nan)
        return Position(
            labels.astype(np.int32), alpha, sampled, np.arange(self.k), dict(rng.bit_generator.state)
        )

    def advance(self, chain: int, position: Position, warmup: int, kept: Array) -> Batch:
        family = self.model.family
        prior = self.model.prior
        k = self.k
        power = self.model.family.likelihood_power
        rng = position.generator()
        labels = position.labels
        alpha = position.alpha
        learned = position.sampled[0, 0]
        order = position.tuning.astype(np.int64)
        trace = np.zeros((len(kept), len(TRACED)))
        partitions = []
        algebra, slots = self._algebra(learned), blocks.component_bucket(k)
        blank = algebra.maximise(np.zeros((algebra.n_features, slots)), np.zeros(slots), None, False)
        totals, _ = self.passes.visit(
            algebra, blank, np.zeros(slots), power, "given", self.rows.split(labels)
        )
        with jax.enable_x64(True):
            for draw in range(-warmup, len(kept)):
                if is_learned(family.hyperparameter()):
                    learned = family.draw_hyperparameter(
                        np.asarray(totals.stats), self.rows.pilot.width, learned, rng
                    )
                    algebra = self._algebra(learned)
                parameters = _draw(algebra, totals, power, rng.integers(2**32, size=2, dtype=np.uint32))
                log_weights, alpha = prior.gibbs(np.asarray(totals.sizes)[:k], order, alpha, rng)
                seeds = rng.integers(2**63, size=len(self.rows.sizes)).tolist()
                totals, labels = self.passes.visit(
                    algebra, parameters, blocks.pad_weights(log_weights), power, "draw", seeds
                )
                if draw >= 0:
                    evidence = _log_evidence(algebra, totals, power)
                    sizes = np.asarray(totals.sizes)[:k]
                    shares = sizes[sizes > 0] / len(labels)
                    lp = prior.log_partition(sizes, alpha) + float(evidence) + power * self.passes.constant
                    trace[draw] = len(shares), lp, -shares @ np.log(shares), alpha, learned
                    partitions += [np.argsort(order)[labels]] if kept[draw] else []  # in stick order
        reached = Position(labels, alpha, np.full((1, 1), learned), order, dict(rng.bit_generator.state))
        stored = np.array(partitions, np.int32).reshape(-1, len(labels))
        return Batch(reached, trace, stored, self.work * (warmup + len(kept)))
