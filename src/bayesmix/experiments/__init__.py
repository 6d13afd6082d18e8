"""Scripted experiments: comparisons, curves and studies."""
