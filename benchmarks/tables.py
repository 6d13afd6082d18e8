"""Latent classes beside StepMix, and mixtures of regressions beside flexmix and mixtools."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import HERE, against, best_of, output, per_step, timed

import bayesmix as bm

ITEMS, LEVELS, CLASSES, MISSING = 24, 5, 7, 0.05
LATENT_CLASSES = bm.Mixture(bm.Categorical(), bm.Finite(CLASSES))


def _answers(rows):
    truth = bm.Mixture(bm.Categorical(2.0, levels=LEVELS), bm.Finite(CLASSES, 10.0))
    codes = truth.simulate(rows, ITEMS, seed=0).dense()
    return np.where(np.random.default_rng(1).random(codes.shape) < MISSING, np.nan, codes)


def _stepmix(answers, **options):
    try:
        from stepmix.stepmix import StepMix
    except ImportError as error:
        raise RuntimeError("it needs StepMix: pip install stepmix") from error
    quiet = {"verbose": 0, "progress_bar": 0}
    return StepMix(CLASSES, measurement="categorical_nan", random_state=0, **quiet, **options).fit(answers)


def _our_steps(model, data, start, steps):
    bm.fit_em(model, data, init=start, estimate="ml", max_iter=steps, tol=0, progress=False)


def latent_class_step(rows=40_000):
    answers, start = _answers(rows), np.random.default_rng(2).integers(CLASSES, size=rows)
    yield against(
        f"Latent class EM iteration, {rows:,} rows, {ITEMS} items of {LEVELS} levels, K = {CLASSES}",
        per_step(functools.partial(_our_steps, LATENT_CLASSES, answers, start), 2, 102),
        "StepMix",
        per_step(lambda steps: _stepmix(answers, max_iter=steps, abs_tol=0), 1, 6),
        f"{MISSING:.0%} of the cells are missing",
    )


def latent_class_fit(rows=4000, restarts=10):
    """Both stop at the same gain per row, which is bayesmix's default and looser than StepMix's."""
    answers, tol = _answers(rows), 1e-9
    options = {"restarts": restarts, "estimate": "ml", "tol": tol, "seed": 0, "progress": False}
    fit = functools.partial(bm.fit_em, LATENT_CLASSES, answers, **options)
    ours = fit().log_likelihood
    seconds, theirs = timed(_stepmix, answers, n_init=restarts, abs_tol=tol)
    yield against(
        f"Latent class fit, {rows:,} rows, K = {CLASSES}, {restarts} starts",
        best_of(3, fit),
        "StepMix",
        seconds,
        f"log-likelihood {ours:,.2f} against {rows * theirs.score(answers):,.2f}",
    )


def regression(rows=20_000, predictors=4, k=3):
    if shutil.which("Rscript") is None:
        raise RuntimeError("it needs Rscript on the PATH, with flexmix and mixtools")
    rng = np.random.default_rng(0)
    x, lines = rng.normal(size=(rows, predictors)), rng.normal(0, 0.5, (k, predictors + 1))
    own = lines[rng.integers(k, size=rows)]
    table = np.c_[x, own[:, 0] + (own[:, 1:] * x).sum(axis=1) + rng.normal(size=rows)]
    model, start = bm.Mixture(bm.Regression(predictors), bm.Finite(k)), rng.integers(k, size=rows)
    ours = per_step(functools.partial(_our_steps, model, table, start), 2, 202)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "table.csv"), np.c_[table, start + 1], delimiter=",")
        for package in ("flexmix", "mixtools"):
            theirs = float(output(["Rscript", HERE / "regression.R", path, package]).split()[-1])
            job = f"Regression EM iteration, {rows:,} rows, {predictors} predictors, K = {k}"
            yield against(job, ours, package, theirs)


HEADER = ("job", "bayesmix", "peer", "ratio", "note")
JOBS = (latent_class_step, latent_class_fit, regression)
