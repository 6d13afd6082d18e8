"""Component families, one folder each."""
