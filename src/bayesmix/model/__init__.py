"""Mixtures: declaring one, reading one from NumPyro, choosing one for the data."""
