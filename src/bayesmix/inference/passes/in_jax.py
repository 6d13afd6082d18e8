"""A pass as matrix products, on JAX's default device.

Rows are cut into blocks and padded to one of a few lengths, so that new data rarely compiles anew.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCSR
from scipy import sparse

from bayesmix.inference.passes.terms import Rule, Scores, Totals, share_out
from bayesmix.support.arrays import Array, pad

# Numbers in a block. On a CPU it should fit the cache; an accelerator wants much work at once.
CPU_CELLS, DEVICE_CELLS = 1 << 20, 1 << 26
_LEAST_DENSE = 0.2  # share of non-zeros from which a dense product is used


class _Block(NamedTuple):
    rows: Any
    transposed: Any  # of sparse rows, so that both products run along rows; None if dense
    is_real: Array


def has_accelerator() -> bool:
    return bool(jax.default_backend() != "cpu")


def _bucket(size: int, least: int) -> int:
    """Round a size up to one of eight steps a doubling."""
    step = max((1 << (size - 1).bit_length()) // 16, least)
    return max(-(-size // step), 1) * step


def _sparse_operand(matrix: Any) -> Any:
    """The one use of `jax.experimental.sparse`."""
    size = _bucket(matrix.nnz, 1 << 14)  # entries past the last row's end are ignored
    arrays = (pad(matrix.data, size), pad(matrix.indices.astype("i4"), size), matrix.indptr.astype("i4"))
    return BCSR(tuple(map(jnp.asarray, arrays)), shape=matrix.shape)


@functools.partial(jax.jit, static_argnames="rule", donate_argnames="sums")
def _visit(algebra: Any, block: _Block, scores: Scores, rule: Rule, given: Array, sums: Any) -> Any:
    """The sums so far with this block's added, and its labels."""
    features = algebra.features(block.rows)
    logs = scores.power * (features @ scores.slopes) + scores.offsets
    shares, log_rows, labels = share_out(logs, rule, given)
    shares *= block.is_real[:, None]
    stats = scores.power * ((features.T if block.transposed is None else block.transposed) @ shares)
    return jax.tree.map(jnp.add, sums, (stats, shares.sum(axis=0), log_rows @ block.is_real)), labels


class JaxPart:
    def __init__(self, encoded: Any, algebra: Any, k: int) -> None:
        self.encoded, self.algebra, self.k, self.n = encoded, algebra, k, encoded.shape[0]

    def __reduce__(self) -> Any:
        """Without the blocks: unpickled, JAX's arrays would drop to single precision."""
        return JaxPart, (self.encoded, self.algebra, self.k)

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        features, blocks = self.algebra.n_features, []
        is_sparse = sparse.issparse(self.encoded) and self.encoded.nnz < _LEAST_DENSE * self.n * features
        cells = DEVICE_CELLS if has_accelerator() else CPU_CELLS
        most = max(cells // (self.k if is_sparse else max(self.k, features)), 512)
        size = _bucket(-(-self.n // -(-self.n // most)), 512)
        for start in range(0, self.n, size):
            rows = self.encoded[start : start + size]
            is_real = jnp.asarray(pad(np.ones(rows.shape[0]), size))
            if is_sparse:
                rows.resize(size, features)
                blocks.append(_Block(_sparse_operand(rows), _sparse_operand(rows.T.tocsr()), is_real))
            else:
                rows = rows.toarray() if sparse.issparse(rows) else rows
                blocks.append(_Block(jnp.asarray(pad(rows, size)), None, is_real))
        return blocks

    def visit(self, scores: Scores, rule: Rule, given: Array) -> Totals:
        labels = []
        with jax.enable_x64(True):
            algebra, scores = jax.device_put((self.algebra, scores))
            sums = jax.device_put((np.zeros(scores.slopes.shape), np.zeros(self.k), np.zeros(())))
            for number, block in enumerate(self._blocks):
                size = len(block.is_real)
                own = None if given is None else pad(given[number * size :][:size], size)
                sums, assigned = _visit(algebra, block, scores, rule, own, sums)
                labels.append(assigned)
        stats, sizes, log_likelihood = map(np.asarray, sums)
        return Totals(stats, sizes, float(log_likelihood), np.concatenate(labels)[: self.n].astype(np.int32))
