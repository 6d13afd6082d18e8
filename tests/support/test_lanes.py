import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bayesmix.support.compiler import lanes


@numba.njit
def apply_all(x, out):
    values = lanes.load(x, 0)
    lanes.store(out, 0, lanes.exp(0.0 - values))
    lanes.store(out, 8, lanes.log(values))
    lanes.store(out, 16, lanes.running_sum(values))
    return lanes.total(values), lanes.largest(values), lanes.count_at_most(values, 1.0)


@given(arrays(float, 8, elements=st.floats(1e-300, 800), fill=st.nothing()))
def test_lanes_agree_with_numpy(x):
    out = np.zeros((3, 8))
    np.testing.assert_allclose(apply_all(x, out), (x.sum(), x.max(), np.sum(x <= 1)), rtol=1e-15)
    np.testing.assert_allclose(out, [np.exp(-x), np.log(x), np.cumsum(x)], rtol=1e-13, atol=1e-300)
