import gc
import os
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, and BLAS reads this when it is loaded
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import jax
import matplotlib
import pytest
from exact import CRP_SOURCES, FIVE, quietly
from hypothesis import settings

import bayesmix as bm

matplotlib.use("agg")
jax.config.update("jax_disable_most_optimizations", True)  # the tests compile much and compute little
jax.config.update("jax_cpu_enable_async_dispatch", False)  # as bayesmix does, before a test can start JAX
gc.set_threshold(100_000)  # the compilers keep millions of objects, which each full collection visits
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _share_out_compiling(worker_id):
    """Two workers each compile half of the families, and read the other half from the cache."""
    halves = {
        "gw0": (bm.Multinomial(), bm.Binomial(9)),
        "gw1": (bm.Gaussian(), bm.OverdispersedMultinomial()),
    }
    for family in halves.get(worker_id, ()):
        quietly(bm.sample, bm.Mixture(family), FIVE, chains=1, warmup=0, draws=1).log_predictive(FIVE)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the public data sets are not at {folder}")
    return folder


@pytest.fixture(scope="session")
def documents():
    """100 documents from 3 sources over 3 words."""
    truth = bm.Mixture(bm.Multinomial(), bm.Finite(3, weights=[0.5, 0.3, 0.2]))
    data = truth.simulate(100, length=(5, 20), components=CRP_SOURCES, seed=1)
    return data.replace(columns=["a", "b", "c"], rows=[f"d{row}" for row in range(100)])


@pytest.fixture(scope="session")
def posterior(documents):
    return bm.sample(bm.Mixture(bm.Multinomial(1.0)), documents, seed=0)


@pytest.fixture(scope="session")
def corpus():
    """300 documents from 6 clusters over 1,200 words."""
    return bm.Mixture(bm.Multinomial(0.02), bm.Finite(6, 50.0)).simulate(300, 1200, (15, 30), seed=0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
