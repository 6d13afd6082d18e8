import gc
import os
import shutil
import subprocess
import sys
import time

import exact
import numba
import numpy as np
import pytest
from numba.core import event

import bayesmix as bm
from bayesmix.support import files
from bayesmix.support.compiler import cache
from bayesmix.support.compiler.jit import clock

SCRIPT = """
import numpy as np
from bayesmix.inference.partitions import distances
print(distances(np.array([[0, 1]]), np.array([0, 0]))[0])
"""


@pytest.mark.parametrize(("folder", "notices"), [("cache", [True, False]), ("file/cache", [True, True])])
def test_kernels_are_cached_where_that_is_possible_and_run_where_it_is_not(tmp_path, folder, notices):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / folder)}
    runs = [
        subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=environment)
        for _ in range(2)
    ]
    assert [run.stdout for run in runs] == ["1.0\n"] * 2
    assert ["compiling" in run.stderr for run in runs] == notices


def test_the_cache_is_named_after_every_source_file_and_numbas_version(tmp_path, monkeypatch):
    shutil.copytree(exact.ROOT / "src/bayesmix", copy := tmp_path / "bayesmix")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(files, "__file__", str(copy / "support/files.py"))
    monkeypatch.setattr(cache, "source_digest", files.source_digest.__wrapped__)
    names = [cache.directory.__wrapped__()]
    (copy / "inference/passes/terms.py").write_text("LEAST_SHARE = 1")
    names.append(cache.directory.__wrapped__())
    monkeypatch.setattr(numba, "__version__", "99")
    assert len({*names, cache.directory.__wrapped__()}) == 3


@pytest.mark.parametrize(
    "family", [bm.Multinomial(), bm.Binomial(3), bm.Gaussian(), bm.OverdispersedMultinomial()], ids=repr
)
def test_data_of_new_sizes_compiles_nothing(family):
    def fit(n, width, k):
        model = bm.Mixture(family, bm.Finite(k))
        data = model.simulate(n, width, seed=n)
        exact.quietly(bm.sample, model, data, chains=2, warmup=2, draws=8, seed=0).predict(data)
        bm.fit_em(model, data, restarts=1, max_iter=3, seed=0).predict(data)

    fit(40, 3, 2)
    fit(300, 2 if isinstance(family, bm.Gaussian) else 900, 3)
    with event.install_recorder("numba:compiler_lock") as recorder:  # held to load from the disk too
        for n, width, k in np.random.default_rng(0).integers([1, 1, 1], [200, 24, 12], (12, 3)).tolist():
            fit(n, width, k)
    assert not recorder.buffer


def test_the_clock_stands_still_while_compiling():
    lag = time.monotonic() - clock()
    with event.install_timer("numba:compile", (took := []).append):
        numba.njit(lambda x: x + 1)(1)
    assert time.monotonic() - clock() - lag > 0.9 * took[0]


def test_fits_leave_no_generators_behind():
    def alive_after_a_fit():
        exact.quietly(bm.sample, bm.Mixture(bm.Multinomial()), exact.FIVE, warmup=2, draws=5).log_predictive(
            exact.FIVE
        )
        gc.collect()
        return sum(type(each) is np.random.PCG64 for each in gc.get_objects())

    assert alive_after_a_fit() >= alive_after_a_fit()
