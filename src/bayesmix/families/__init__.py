"""Component families. A conjugate one is a single file; see `conjugate.py` and docs/extending.md."""
