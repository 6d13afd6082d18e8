"""Full disks, absurd requests, and the share of the machine that a process may use."""

import os
import subprocess
import sys
import threading

import exact
import numpy as np
import pytest
import threadpoolctl

import bayesmix as bm
from bayesmix.support import machine
from bayesmix.support.threads import limited_to, map_threads, thread_count

FULL_DISK = """
import resource, signal, warnings
import bayesmix as bm
from bayesmix.cli import main

model = bm.Mixture(bm.Multinomial(0.5))
data = model.simulate(60, 5, seed=0)
data.to_frame().to_csv("counts.csv", index=False, header=list("abcde"))
bm.sample(model, data, seed=0).summary()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
with warnings.catch_warnings(record=True) as caught:
    post = bm.sample(model, data, seed=0, checkpoint="checkpoint.nc")
print(caught[0].category.__name__, caught[0].message)
try:
    post.save("run.nc")
except OSError as error:
    print(error)
print("status", main("fit counts.csv --family multinomial --out out --quiet".split()))
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
post.save("elsewhere.nc")
"""


def python(script, folder=None, **environment):
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def test_a_full_disk_costs_no_fit(tmp_path):
    run = python(FULL_DISK, tmp_path)
    assert run.returncode == 0, run.stderr
    for expected in (
        "WriteWarning checkpoint.nc could not",
        "too large): 'run.nc'",
        "Posterior of K",
        "status 2",
    ):
        assert expected in run.stdout
    assert bm.load(tmp_path / "elsewhere.nc").converged
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["counts.csv", "elsewhere.nc", "out"]


def test_a_full_kernel_cache_costs_no_fit(tmp_path):
    script = "import bayesmix as bm; print(bm.DirichletProcess().cluster_count(2)[1].round(9))"
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    for before in (full, "", ""):
        assert python(before + script, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "0.5\n"


def test_without_numbas_compiler_the_message_is_clear():
    run = python("import bayesmix as bm; bm.read; bm.sample", NUMBA_DISABLE_JIT="1")
    assert run.stderr.splitlines()[-1].endswith("NUMBA_DISABLE_JIT is set; unset it")


ROWS = np.tile(exact.FIVE, (300, 1))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bm.fit_em(bm.Mixture(bm.Multinomial()), ROWS, restarts=10**9), "restarts"),
        (lambda: bm.fit_plsa(ROWS, restarts=10**9), "restarts"),
        (lambda: bm.fit_plsa(ROWS, 100_000), "more than 1,500 rows can fill"),
        (lambda: bm.fit_em(bm.Mixture(bm.Gaussian(), bm.Finite(100_000)), ROWS), "rows can fill"),
        (lambda: bm.fit_em(bm.Mixture(bm.Multinomial(), bm.DirichletProcess(1e6)), ROWS), "smaller alpha"),
        (lambda: bm.sample(bm.Mixture(bm.Multinomial(), bm.DirichletProcess(1e6)), ROWS), "lower alpha"),
        (lambda: bm.sample(bm.Mixture(bm.Multinomial(), bm.Finite(100_000)), ROWS), "lower alpha or k"),
        (lambda: bm.Mixture(bm.Multinomial()).simulate(10**12, 3), "GB"),
        (lambda: bm.Study({"a": ROWS}, seeds=10**9), "seeds"),
    ],
)
def test_an_absurd_request_is_refused(call, cause):
    with pytest.raises(bm.InputError, match=cause):
        call()


def test_a_refused_extension_leaves_the_run_as_it_was(posterior):
    before = posterior.summary()
    for options in ({"draws": 10**12}, {"threads": 0}):
        with pytest.raises(bm.InputError):
            posterior.extend(**options)
    assert (posterior.interrupted, posterior.summary()) == (False, before)


@pytest.mark.parametrize("is_stated", [True, False])
def test_one_thread_means_one_thread(is_stated, monkeypatch):
    model = bm.Mixture(bm.Multinomial(0.1), bm.Finite(40))
    data, most, start = model.simulate(8000, 300, 60, seed=0), [], threading.Thread.start
    options = {"threads": 1} if is_stated else {}
    if not is_stated:
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(threading.Thread, "start", lambda self: (most.append(self), start(self)))
    bm.fit_em(model, data, restarts=2, max_iter=2, **options).predict(data)
    assert not most
    for method in ("blocked", "collapsed"):
        post = exact.quietly(bm.sample, model, data, method=method, chains=2, warmup=1, draws=2, **options)
        post.predict(data.take([0])), post.parameters(), post.replicate(4)
    assert len(most) == 2  # one for the chains of each run, while the caller waits


def test_threads_share_the_limit_with_their_own_threads_and_with_blas():
    with limited_to(4):
        assert list(map_threads(lambda _: thread_count(), range(2))) == [2, 2]
    with limited_to(1):
        assert 1 in [
            each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"
        ]


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "100000 100000", "job/memory.max": "5000000", "job/step/memory.max": "max"},
        ),
        (
            "2:cpu,cpuacct:/job\n1:memory:/gone",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "5000000",
            },
        ),
    ],
)
def test_a_containers_limits_are_the_machine(own, files, tmp_path, monkeypatch):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine._quota_of_cores.__wrapped__(), machine.memory.__wrapped__()) == (1, 5e6)
