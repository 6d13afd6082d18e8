"""A pass as matrix products, on an accelerator.

Rows are cut into blocks and padded to one of a few lengths, so that new data rarely compiles anew.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCSR

from bayesmix.families.design import Linear
from bayesmix.inference.passes.terms import Rule, Scores, Totals, share_out
from bayesmix.support.arrays import Array, pad

# Numbers in a block. On a CPU it should fit the cache; an accelerator wants much work at once.
CPU_CELLS, DEVICE_CELLS = 1 << 20, 1 << 26
_LEAST_DENSE = 0.2  # share of non-zeros from which a dense product is used


class _Block(NamedTuple):
    explicit: Any
    factors: Array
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
def _visit(pairs: Array, block: _Block, scores: Scores, rule: Rule, given: Array, sums: Any) -> Any:
    """The sums so far with this block's added, and its labels."""
    products = block.factors[:, pairs[0]] * block.factors[:, pairs[1]]
    logs = products @ scores.natural[pairs[2]] + (
        0.0 if block.explicit is None else block.explicit @ scores.natural
    )
    shares, log_rows, labels = share_out(scores.power * logs + scores.log_weights, rule, given)
    shares *= block.is_real[:, None]
    added = jnp.zeros_like(sums[0]).at[pairs[2]].set(products.T @ shares)
    if block.explicit is not None:
        added += (block.explicit.T if block.transposed is None else block.transposed) @ shares
    return jax.tree.map(
        jnp.add, sums, (scores.power * added, shares.sum(axis=0), log_rows @ block.is_real)
    ), labels


class JaxPart:
    def __init__(self, design: Linear, k: int) -> None:
        self.design, self.k, self.n = design, k, design.shape[0]

    def __reduce__(self) -> Any:
        """Without the blocks: unpickled, JAX's arrays would drop to single precision."""
        return JaxPart, (self.design, self.k)

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        explicit, width, blocks = self.design.explicit, self.design.shape[1], []
        is_sparse = explicit.nnz < _LEAST_DENSE * self.n * width
        cells = DEVICE_CELLS if has_accelerator() else CPU_CELLS
        most = max(cells // max(self.k, self.design.n_products if is_sparse else width), 512)
        size = _bucket(-(-self.n // -(-self.n // most)), 512)
        for start in range(0, self.n, size):
            rows, factors = explicit[start : start + size], self.design.factors[start : start + size]
            rows.resize(size, width)
            operands = (
                [_sparse_operand(x) if explicit.nnz else None for x in (rows, rows.T.tocsr())]
                if is_sparse
                else [jnp.asarray(rows.toarray()), None]
            )
            padded = [jnp.asarray(pad(each, size)) for each in (factors, np.ones(len(factors)))]
            blocks.append(_Block(operands[0], padded[0], operands[1], padded[1]))
        return blocks

    def visit(self, scores: Scores, rule: Rule, given: Array) -> Totals:
        labels, shape = [], (self.design.shape[1], len(scores.log_weights))
        scores = scores._replace(natural=np.zeros(shape)) if scores.natural is None else scores
        with jax.enable_x64(True):
            pairs, scores = jax.device_put((self.design.pairs, scores))
            sums = jax.device_put((np.zeros(shape), np.zeros(shape[1]), np.zeros(())))
            for number, block in enumerate(self._blocks):
                size = len(block.is_real)
                own = None if given is None else pad(given[number * size :][:size], size)
                sums, assigned = _visit(pairs, block, scores, rule, own, sums)
                labels.append(assigned)
        totals, sizes, log_likelihood = map(np.asarray, sums)
        return Totals(totals, sizes, float(log_likelihood), np.concatenate(labels)[: self.n].astype(np.int32))
