"""Bayesian clustering: collapsed Gibbs, blocked Gibbs and MAP-EM for NumPyro mixtures, read in ArviZ."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, which keeps `import bayesmix` instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
