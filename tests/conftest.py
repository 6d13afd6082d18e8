import os
from pathlib import Path

import matplotlib
import pytest
from exact import CRP_SOURCES
from hypothesis import settings

import bayesmix as bm

matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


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
