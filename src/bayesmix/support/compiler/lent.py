"""Lend a NumPy generator to a kernel.

Numba takes a reference to a generator that it is passed, and a kernel without reference counting
never gives it back. A lent one draws as the generator does, and nothing is kept.
"""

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


class Lent:
    _numba_type_ = _LentType()

    def __init__(self, rng: np.random.Generator) -> None:
        self.bit_generator = rng.bit_generator


_BITS = numba.typeof(np.random.PCG64(0))


@register_model(_LentType)
class _LentModel(models.StructModel):
    def __init__(self, manager: Any, kind: _LentType) -> None:
        super().__init__(manager, kind, [("bit_generator", _BITS)])


@unbox(_LentType)
def _unbox(kind: _LentType, lent: Any, c: Any) -> Any:
    bit_generator = c.pyapi.object_getattr_string(lent, "bit_generator")
    bits, native = c.unbox(_BITS, bit_generator), cgutils.create_struct_proxy(kind)(c.context, c.builder)
    c.pyapi.decref(bit_generator)
    native.bit_generator = bits.value
    return NativeValue(native._getvalue(), is_error=bits.is_error)
