"""Lend a NumPy generator to a kernel.

Numba takes a reference to a generator that it is passed, and a kernel without reference counting
never gives it back. A lent one draws as the generator does, and nothing is kept.
"""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox


class _LentType(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        super().__init__("lent")
        self.name = "LentGenerator"


_FUNCTIONS = ("next_uint64", "next_uint32", "next_double")


@functools.cache
def _functions_of(kind: type[np.random.BitGenerator]) -> list[int | None]:
    """Numba would look up their addresses on every call, which takes longer than a small kernel does."""
    return [ctypes.cast(getattr(kind().ctypes, name), ctypes.c_void_p).value for name in _FUNCTIONS]


class Lent:
    _numba_type_ = _LentType()

    def __init__(self, rng: np.random.Generator) -> None:
        bits = rng.bit_generator
        self.addresses = (bits.ctypes.state_address, *_functions_of(type(bits)))


_BITS = numba.typeof(np.random.PCG64(0))


@register_model(_LentType)
class _LentModel(models.StructModel):
    def __init__(self, manager: Any, kind: _LentType) -> None:
        super().__init__(manager, kind, [("bit_generator", _BITS)])


@unbox(_LentType)
def _unbox(kind: _LentType, lent: Any, c: Any) -> Any:
    given = c.pyapi.object_getattr_string(lent, "addresses")
    addresses = c.unbox(types.UniTuple(types.uintp, 1 + len(_FUNCTIONS)), given)
    c.pyapi.decref(given)
    bits, native = (cgutils.create_struct_proxy(each)(c.context, c.builder) for each in (_BITS, kind))
    for place, field in enumerate(("state", *(f"fnptr_{name}" for name in _FUNCTIONS))):
        setattr(bits, field, c.builder.extract_value(addresses.value, place))
    native.bit_generator = bits._getvalue()
    return NativeValue(native._getvalue(), is_error=addresses.is_error)
