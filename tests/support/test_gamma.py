import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from bayesmix.support.compiler import gamma


@given(arrays(float, (3, 5), elements=st.floats(-300, 40) | st.floats(-2, 2), fill=st.nothing()))
def test_agrees_with_scipy(exponents):
    x = 10**exponents
    np.testing.assert_allclose(gamma.log_gammas(x), special.gammaln(x), rtol=1e-14, atol=1e-11)
    x = np.maximum(x, 1e-150)
    expected = special.digamma(x), special.polygamma(1, x)
    np.testing.assert_allclose(gamma.di_and_trigammas(x), expected, rtol=1e-14, atol=1e-9)
