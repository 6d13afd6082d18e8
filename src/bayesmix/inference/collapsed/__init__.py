"""The collapsed sampler, in Numba."""
