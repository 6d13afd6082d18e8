"""The pass over the rows that EM and blocked Gibbs share, in JAX.

Rows are cut into blocks and padded to one of a few shapes, so that new data rarely compiles anew.
A part is the blocks that live in one process; only sufficient statistics leave it.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCSR
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Family
from bayesmix.support.arrays import Array, bucket, pad
from bayesmix.support.checks import fits_in_memory

#: The log weight of a component that is only padding, or has no weight.
NO_WEIGHT = -1e300
# Numbers in a block: a dense one should fit the cache, and a sparse one outweigh the statistics it returns.
DENSE_CELLS, SPARSE_CELLS, DEVICE_CELLS = 1 << 20, 1 << 24, 1 << 26


class Block(NamedTuple):
    rows: Any
    transposed: Any  # of sparse rows, so that both products run along rows; None if dense
    is_real: Array


@dataclasses.dataclass(frozen=True)
class Part:
    blocks: list[Block]
    n: int
    constant: float  # the rows' constants, added up

    def __reduce__(self) -> Any:
        """Unpickled as they are, JAX's arrays would drop to single precision."""
        leaves, layout = jax.tree.flatten(self.blocks)
        return _unpickle_part, (layout, [np.asarray(leaf) for leaf in leaves], self.n, self.constant)


def _unpickle_part(layout: Any, leaves: list[Array], n: int, constant: float) -> Part:
    with jax.enable_x64(True):
        return Part(jax.tree.unflatten(layout, map(jnp.asarray, leaves)), n, constant)


class Totals(NamedTuple):
    stats: Array  # with the power applied
    sizes: Array
    log_likelihood: Array


def component_bucket(k: int) -> int:
    return 8 if k <= 8 else bucket(k, 4, 4) if k <= 64 or k > 256 else -(-k // 8) * 8


def pad_components(parameters: Any, k: int) -> Any:
    return jax.tree.map(lambda each: pad(each, component_bucket(k), -1, mode="edge"), parameters)


def pad_weights(log_weights: Array) -> Array:
    padded = np.full(component_bucket(len(log_weights)), NO_WEIGHT)
    padded[: len(log_weights)] = np.maximum(log_weights, NO_WEIGHT)
    return padded


def _sparse_operand(matrix: Any) -> Any:
    """The one use of `jax.experimental.sparse`, whose product is the fastest that JAX has on a CPU."""
    size = bucket(matrix.nnz, 1 << 14, 1 << 20)  # entries past the last row's end are ignored
    arrays = (
        pad(matrix.data, size),
        pad(matrix.indices.astype(np.int32), size),
        matrix.indptr.astype(np.int32),
    )
    return BCSR(tuple(map(jnp.asarray, arrays)), shape=matrix.shape)


def make_part(data: Dataset, family: Family, survey: Array, k: int) -> Part:
    encoded, n, slots = family.encode(data, survey), len(data), component_bucket(k)
    features = family.algebra(data.width, survey).n_features
    fits_in_memory(
        48.0 * features * slots, f"the parameters of {k:,} components", "use fewer components or features"
    )
    if sparse.issparse(encoded) and (features <= 32 or encoded.nnz > 0.2 * n * features):
        encoded = encoded.toarray()
    cells = (
        DEVICE_CELLS
        if jax.default_backend() != "cpu"
        else SPARSE_CELLS
        if sparse.issparse(encoded)
        else DENSE_CELLS
    )
    most = max(cells // (slots if sparse.issparse(encoded) else max(slots, features)), 512)
    size, blocks = bucket(-(-n // -(-n // most)), 512, 4096), []
    with jax.enable_x64(True):
        for start in range(0, n, size):
            rows = encoded[start : start + size]
            is_real = jnp.asarray(pad(np.ones(rows.shape[0]), size))
            if sparse.issparse(rows):
                rows.resize(size, features)
                blocks.append(Block(_sparse_operand(rows), _sparse_operand(rows.T.tocsr()), is_real))
            else:
                blocks.append(Block(jnp.asarray(pad(rows, size)), None, is_real))
    return Part(blocks, n, float(family.row_constants(data).sum()))


@functools.partial(jax.jit, static_argnames="rule")
def _visit(
    algebra: Any, block: Block, parameters: Any, log_weights: Array, power: float, given: Array, rule: str
) -> tuple[Totals, Array]:
    """Share a block's rows among the components, and add up their statistics.

    rule: "soft" responsibilities; the "hard" best, the lowest index winning a tie; a "draw", for
    which `given` is the key; or the "given" labels.
    """
    features = algebra.features(block.rows)
    slopes, offsets = algebra.coefficients(parameters)
    scores = power * (features @ slopes + offsets) + log_weights
    log_rows = scores.max(axis=1)
    mass = jnp.exp(scores - log_rows[:, None])
    if rule == "soft":
        total, labels = mass.sum(axis=1), None
        shares = mass * (power * block.is_real / total)[:, None]
        log_rows = log_rows + jnp.log(total)
    else:
        if rule == "draw":
            cumulative = jnp.cumsum(mass, axis=1)
            uniform = jax.random.uniform(jax.random.wrap_key_data(given, impl="threefry2x32"), (len(mass), 1))
            labels = jnp.argmax((cumulative >= uniform * cumulative[:, -1:]) & (mass > 0), axis=1)
        else:
            labels = given if rule == "given" else scores.argmax(axis=1)
        shares = jax.nn.one_hot(labels, len(log_weights), dtype=float) * (power * block.is_real[:, None])
    sizes = shares.sum(axis=0) / power
    stats = (features.T if block.transposed is None else block.transposed) @ shares
    return Totals(stats, sizes if rule == "soft" else jnp.rint(sizes), log_rows @ block.is_real), labels


@functools.partial(jax.jit, donate_argnums=0)
def _add(first: Totals, second: Totals) -> Totals:
    return jax.tree.map(jnp.add, first, second)


def visit(
    part: Part, given: Any, algebra: Any, parameters: Any, log_weights: Array, power: float, rule: str
) -> tuple[Totals, Array]:
    """One pass over a part. `given` is its labels for the rule "given", and a seed for "draw"."""
    totals, labels, start = None, [], 0
    with jax.enable_x64(True):
        for number, block in enumerate(part.blocks):
            size, own = len(block.is_real), None
            if rule == "given":
                own = pad(given[start : start + size], size)
            elif rule == "draw":
                own = np.array([given & 0xFFFFFFFF, ((given >> 32) + number) & 0xFFFFFFFF], np.uint32)
            more, assigned = _visit(algebra, block, parameters, log_weights, power, own, rule)
            totals, start = more if totals is None else _add(totals, more), start + size
            labels.append(assigned)
    assert totals is not None
    return totals, None if rule == "soft" else np.concatenate(labels)[: part.n].astype(np.int32)
