"""Extensions of Numba: a disk cache, dispatch on state tuples, and arithmetic on eight numbers at once."""

import numba

from bayesmix.support.checks import InputError

if numba.config.DISABLE_JIT:
    raise InputError("bayesmix's samplers run only compiled, and NUMBA_DISABLE_JIT is set; unset it")
