"""What the benchmarks share."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import bayesmix as bm

HERE = Path(__file__).parent
DATA = Path(os.environ.get("BAYESMIX_DATA", HERE.parents[1] / "shared" / "data"))
PEERS = os.environ.get("BAYESMIX_PEERS", HERE / ".peers/bin/python")


@functools.cache
def corpus(name):
    return bm.read(DATA / "text" / f"{name}.tsv")


def crp_demonstration():
    sources = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
    return bm.Mixture(bm.Multinomial(), bm.Finite(3, 10.0)).simulate(
        100, length=(5, 20), components=sources, seed=0
    )


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def best_of(times, function, *arguments, **options):
    return min(timed(function, *arguments, **options)[0] for _ in range(times))


def per_step(run, few, many):
    """Seconds a step of `run(steps)`, with its fixed costs taken out."""
    run(few)
    return (best_of(3, run, many) - best_of(3, run, few)) / (many - few)


def peer(job, matrix, *arguments):
    """Run a function of peers.py in the peers' own environment."""
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := Path(folder, "counts.npz"), sparse.csr_matrix(matrix), compressed=False)
        return json.loads(output([PEERS, HERE / "peers.py", job, path, *arguments]).splitlines()[-1])


def output(command, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-500:])
    return done.stdout


def fresh(code, **environment):
    """Seconds, peak megabytes and printed numbers of a new Python process."""
    start = f"import sys, warnings; sys.path.insert(0, {str(HERE)!r}); warnings.simplefilter('ignore')\n"
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    seconds, printed = timed(output, [sys.executable, "-c", start + code + peak], **environment)
    *numbers, kilobytes = map(float, printed.split())
    return seconds, kilobytes / 1000, numbers


def duration(seconds):
    unit, name = next(
        each for each in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= each[0] or each[0] < 1e-5
    )
    return f"{np.format_float_positional(seconds / unit, 3, fractional=False, trim='-')} {name}"


def against(job, ours, name, theirs, note=""):
    return job, duration(ours), f"{name} {duration(theirs)}", f"{theirs / ours:.1f}x", note
