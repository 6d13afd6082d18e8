import os
import subprocess
import sys

import pytest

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
