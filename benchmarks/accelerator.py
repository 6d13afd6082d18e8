"""The engines that use JAX, on a GPU and on the CPU of the same machine."""

import numpy as np
from common import duration, fresh, per_step

import bayesmix as bm


def sweep_of_a_program(n):
    import programs

    model = bm.from_numpyro(programs.MODEL, y := programs.three_groups(n))
    post = bm.sample(model, y, chains=1, warmup=110, draws=2, seed=0, threads=1)
    return per_step(post.extend, 5, 45)


def iteration_of_em(family, n, width, k):
    model = bm.Mixture(family, bm.Finite(k, 5.0))
    data, start = model.simulate(n, width, seed=0), np.arange(n) % k
    return per_step(lambda steps: bm.fit_em(model, data, init=start, max_iter=steps, tol=0), 2, 8)


TIMED = {
    "a sweep of a Student-t program, 1,000 rows": "sweep_of_a_program(1000)",
    "the same on 100,000 rows": "sweep_of_a_program(100_000)",
    "a Gaussian EM iteration, 1,000,000 x 20, K = 50": "iteration_of_em(bm.Gaussian(), 10**6, 20, 50)",
    "a Bernoulli EM iteration, 200,000 x 200, K = 50": "iteration_of_em(bm.Binomial(1), 200_000, 200, 50)",
}


def gpu():
    import jax

    if jax.default_backend() == "cpu":
        raise RuntimeError("JAX has no GPU")
    for title, call in TIMED.items():
        code = f"from accelerator import *; print({call})"
        on_gpu, on_cpu = (
            fresh(code, JAX_PLATFORMS=platforms, XLA_PYTHON_CLIENT_PREALLOCATE="false")[2][0]
            for platforms in ("", "cpu")
        )
        yield title, duration(on_gpu), duration(on_cpu), f"{on_cpu / on_gpu:.1f}x"


HEADER = ("job", "with the GPU", "without it", "times as fast")
JOBS = (gpu,)
