"""Eight doubles at a time inside Numba kernels.

LLVM's own vectoriser gives up on loops as short as a handful of clusters and never vectorises
`exp` or `log`. These are plain LLVM vector types, so they compile for any processor. Lanes from
`load_singles` have single precision; they take arithmetic, sums and comparisons, but no `exp` or `log`.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_cast, models, overload, register_model

from bayesmix.support.arrays import Array

WIDTH = 8
#: Whether one register holds all eight. There are then 32 of them, and otherwise room for about 8 vectors.
HAS_WIDE_REGISTERS = "+avx512f" in codegen.get_host_cpu_features()
_SPARE_BYTES = 192
# For m within a factor of sqrt(2) of 1, log(m) = r * this series in r^2, where r = (m - 1) / (m + 1).
_ATANH_SERIES, _ROOT_HALF_BITS = [2 / (2 * order + 1) for order in range(10)], 0x3FE6A09E667F3BCD
_INT32 = ir.IntType(32)
_DOUBLES, _LONGS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    def __init__(self, name: str, number: Any, vector: Any) -> None:
        super().__init__(name)
        self.number, self.vector = number, vector

    def unify(self, context: Any, other: Any) -> Any:
        """A variable may start as a number and go on as lanes."""
        return self if isinstance(other, types.Float | types.Integer) else None


Lanes = _LanesType("Lanes", types.float64, _DOUBLES)
Singles = _LanesType("Singles", types.float32, ir.VectorType(ir.FloatType(), WIDTH))


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def padded(size: int) -> int:
    """The least multiple of WIDTH that is at least `size`."""
    return -(-size // WIDTH) * WIDTH


def unrolled(slots: int) -> tuple[int, ...]:
    """A tuple with one item for each group of lanes, or none if they are many.

    A kernel knows a tuple's length when it is compiled, so its short loops become straight code.
    """
    return (0,) * (slots // WIDTH if slots <= 16 * WIDTH else 0)


def _aligned(make: Callable[..., Array], shape: Any, dtype: Any) -> Array:
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = make(size + _SPARE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % 64)


def zeros(shape: Any, dtype: Any = float) -> Array:
    """An array on cache lines of its own.

    Lanes that straddle two lines are slow, and so are threads that write to one.
    """
    return _aligned(np.zeros, shape, dtype)


def full(shape: Any, value: Any, dtype: Any = float) -> Array:
    array = _aligned(np.empty, shape, dtype)
    array[...] = value
    return array


def empty(shape: Any, dtype: Any = float) -> Array:
    return _aligned(np.empty, shape, dtype)


def copy(array: Array, dtype: Any = float) -> Array:
    """A copy that starts on a cache line, with its last axis padded with zeros to whole lanes."""
    width = array.shape[-1]
    aligned = empty((*array.shape[:-1], padded(width)), dtype)
    aligned[..., :width], aligned[..., width:] = array, 0
    return aligned


def widened(table: Array) -> Array:
    """A table with whole lanes a row: the one made here that it was cut from, or else a copy."""
    shape, raw = (len(table), padded(table.shape[1])), table.base
    is_ours = isinstance(raw, np.ndarray) and (raw.dtype, raw.size) == (
        np.uint8,
        8 * math.prod(shape) + _SPARE_BYTES,
    )
    if is_ours and table.strides == (8 * shape[1], 8):
        return np.lib.stride_tricks.as_strided(table, shape)
    return copy(table)


def _constant(value: float, kind: Any = _DOUBLES) -> Any:
    return ir.Constant(kind, [value] * WIDTH)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, WIDTH), order))


@lower_cast(types.Float, _LanesType)
@lower_cast(types.Integer, _LanesType)
@lower_cast(types.Boolean, _LanesType)
def _copies(context: Any, builder: Any, kind: Any, precision: Any, value: Any) -> Any:
    number = context.cast(builder, value, kind, precision.number)
    first = builder.insert_element(_constant(0.0, precision.vector), number, _INT32(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, vectors)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose chain of dependent operations is shorter than Horner's."""
    terms = [_constant(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [_call(builder, "fmuladd", high, x, low) for low, high in pairs] + terms[len(terms) & ~1 :]
        x = builder.fmul(x, x)
    return terms[0]


def _lanewise(result: Any, emit: Callable[..., Any], arity: int) -> Any:
    """An intrinsic over lanes, in which a number stands for eight copies of itself."""

    def typed(*kinds: Any) -> Any:
        precision = Singles if Singles in kinds else Lanes

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = []
            for kind, value in zip(signature.args, values, strict=True):
                vectors.append(context.cast(builder, value, kind, precision))
            return emit(builder, *vectors)

        return {Lanes: precision, types.float64: precision.number}.get(result, result)(*kinds), generate

    if arity == 3:
        return intrinsic(lambda typing, a, b, c: typed(a, b, c))
    return intrinsic((lambda typing, a: typed(a)) if arity == 1 else lambda typing, a, b: typed(a, b))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for step in (4, 2, 1):
            x = combine(builder, x, _shuffle(builder, x, x, [lane ^ step for lane in range(WIDTH)]))
        return builder.extract_element(x, _INT32(0))

    return _lanewise(types.float64, emit, 1)


def _emit_exp(builder: Any, x: Any) -> Any:
    """exp(x) to 1e-14 for x up to 700; zero below -700."""
    shift = _constant(1.5 * 2.0**52)  # adding it rounds to an integer, left in the low bits
    rounded = _call(builder, "fmuladd", x, _constant(1 / math.log(2)), shift)
    rest = _call(builder, "fmuladd", builder.fsub(rounded, shift), _constant(-math.log(2)), x)
    series = _polynomial(builder, rest, [1 / math.factorial(order) for order in range(12)])
    exponent = builder.shl(builder.bitcast(rounded, _LONGS), _constant(52, _LONGS))
    value = builder.bitcast(builder.add(builder.bitcast(series, _LONGS), exponent), _DOUBLES)
    return builder.select(builder.fcmp_ordered(">", x, _constant(-700.0)), value, _constant(0.0))


def _emit_log(builder: Any, x: Any) -> Any:
    """log(x) to 1e-15 for positive normal x."""
    bits = builder.bitcast(x, _LONGS)
    biased = builder.lshr(
        builder.add(bits, _constant((1023 << 52) - _ROOT_HALF_BITS, _LONGS)), _constant(52, _LONGS)
    )
    exponent = builder.shl(builder.sub(biased, _constant(1023, _LONGS)), _constant(52, _LONGS))
    mantissa = builder.bitcast(builder.sub(bits, exponent), _DOUBLES)
    as_double = builder.bitcast(builder.or_(biased, _constant(1075 << 52, _LONGS)), _DOUBLES)
    power = builder.fsub(as_double, _constant(2.0**52 + 1023))
    ratio = builder.fdiv(builder.fsub(mantissa, _constant(1.0)), builder.fadd(mantissa, _constant(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), _ATANH_SERIES)
    return _call(builder, "fmuladd", power, _constant(math.log(2)), builder.fmul(ratio, series))


def _emit_running_sum(builder: Any, x: Any) -> Any:
    for step in (1, 2):  # within each half, where shuffles are cheap
        order = [lane - step if lane % 4 >= step else WIDTH for lane in range(WIDTH)]
        x = builder.fadd(x, _shuffle(builder, x, _constant(0.0, x.type), order))
    return builder.fadd(x, _shuffle(builder, x, _constant(0.0, x.type), [WIDTH] * 4 + [3] * 4))


def _emit_count_at_most(builder: Any, x: Any, limit: Any) -> Any:
    flags = builder.bitcast(builder.fcmp_ordered("<=", x, limit), ir.IntType(WIDTH))
    return builder.zext(builder.ctpop(flags), ir.IntType(64))


def _emit_above(builder: Any, x: Any, limit: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, limit), _constant(1.0), _constant(0.0))


def _lane_numbers(like: Any) -> Any:
    return ir.Constant(like.type, [float(lane) for lane in range(WIDTH)])


def _emit_without(builder: Any, x: Any, lane: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", _lane_numbers(x), lane), _constant(0.0, x.type), x)


def _indicator(comparison: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        holds = builder.fcmp_ordered(comparison, _lane_numbers(x), x)
        return builder.select(holds, _constant(1.0), _constant(0.0))

    return _lanewise(Lanes, emit, 1)


splat = _lanewise(Lanes, lambda builder, x: x, 1)
exp = _lanewise(Lanes, _emit_exp, 1)
log = _lanewise(Lanes, _emit_log, 1)
sqrt = _lanewise(Lanes, lambda builder, x: _call(builder, "sqrt", x), 1)
multiply_add = _lanewise(Lanes, lambda builder, *terms: _call(builder, "fmuladd", *terms), 3)  # a * b + c
maximum = _lanewise(Lanes, _larger, 2)
running_sum = _lanewise(Lanes, _emit_running_sum, 1)
unit = _indicator("==")  # one in the given lane, if there is such a lane; zero elsewhere
first = _indicator("<")  # one in that many lanes
without = _lanewise(Lanes, _emit_without, 2)  # with zero in the given lane, if there is such a lane
above = _lanewise(Lanes, _emit_above, 2)  # one where the first is above the second
count_at_most = _lanewise(types.int64, _emit_count_at_most, 2)
last = _lanewise(types.float64, lambda builder, x: builder.extract_element(x, _INT32(WIDTH - 1)), 1)
largest = _reduction(_larger)
total = _reduction(lambda builder, a, b: builder.fadd(a, b))


def _define(operators: tuple[Any, Any], instruction: str) -> None:
    apply = _lanewise(Lanes, lambda builder, a, b: getattr(builder, instruction)(a, b), 2)
    for each in operators:
        overload(each, jit_options={"forceinline": True, "_nrt": False})(
            lambda a, b: (lambda a, b: apply(a, b)) if Lanes in (a, b) or Singles in (a, b) else None
        )


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
overload(operator.neg, jit_options={"_nrt": False})(lambda a: (lambda a: 0.0 - a) if a == Lanes else None)


def _address(context: Any, builder: Any, signature: Any, values: Any, element: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), element.as_pointer())


def _loading(precision: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.args[0].dtype
        stored = ir.VectorType(context.get_data_type(dtype), WIDTH)
        vector = builder.load(_address(context, builder, signature, values, stored), align=4)
        return (builder.sitofp if isinstance(dtype, types.Integer) else builder.fpext)(
            vector, precision.vector
        )

    return intrinsic(lambda typing, array, offset: (precision(array, offset), generate))


# Eight numbers from a flat offset into a contiguous array.
load, load_singles = _loading(Lanes), _loading(Singles)


@intrinsic
def gather(typing: Any, array: Any, indices: Any, offset: Any) -> Any:
    """array[indices[offset : offset + 8]], from a contiguous array of doubles."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, places = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1))
        start, vector = context.cast(builder, values[2], offset, types.intp), _constant(0.0)
        for lane in range(WIDTH):
            place = builder.load(builder.gep(places.data, [builder.add(start, start.type(lane))]))
            vector = builder.insert_element(
                vector, builder.load(builder.gep(source.data, [place])), _INT32(lane)
            )
        return vector

    return (Lanes(array, indices, offset), generate) if array.dtype == types.float64 else None


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write eight numbers at a flat offset into a contiguous array of their precision."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, lanes.vector), align=4)

    return (types.void(array, offset, lanes), generate) if array.dtype == lanes.number else None


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a flat offset into a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, offset), generate
