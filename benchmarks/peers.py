"""The peers' side of each job, run in their own environment. Prints JSON."""

import json
import sys
import time

import numpy as np
from scipy import sparse


def tweetopic(counts, k):
    from tweetopic import DMM

    DMM(2, n_iterations=1).fit(counts[:50])  # compiles
    began = time.perf_counter()
    DMM(k, n_iterations=20, alpha=0.1, beta=0.1).fit(counts)
    return time.perf_counter() - began


def enstop(counts, k, threads):
    import numba
    from enstop.plsa import log_likelihood, plsa_fit

    numba.set_num_threads(threads)
    counts, weights = counts.astype(np.float32), np.ones(counts.shape[0], np.float32)

    def run(steps):
        began = time.perf_counter()
        fit = plsa_fit(counts, k, weights, n_iter=steps, n_iter_per_test=1000, tolerance=0, random_state=0)
        return time.perf_counter() - began, fit

    run(1)
    few, (many, (mixes, words)), entries = run(2)[0], run(30), counts.tocoo()
    return (many - few) / 28, float(
        log_likelihood(entries.row, entries.col, entries.data, words, mixes, weights)
    )


def tomotopy(counts, k):
    from tomotopy import LDAModel

    model = LDAModel(k=k, alpha=0.1, eta=0.01, seed=0)
    model.optim_interval = 0
    for row in counts:
        if row.nnz:
            model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    model.train(0, workers=1)
    began = time.perf_counter()
    model.train(100, workers=1)
    return (time.perf_counter() - began) / 100, model.ll_per_word


if __name__ == "__main__":
    job, path, *numbers = sys.argv[1:]
    print(json.dumps(globals()[job](sparse.load_npz(path), *map(int, numbers))))
