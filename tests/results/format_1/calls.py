"""The calls behind `runs.tar.xz`, on made-up rows. Run under release 0.2.0, this file writes that archive.

Each sampler's file is the checkpoint of a call that was interrupted. Beside each file is what the
release said of it.
"""

import contextlib
import functools
import json
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

import bayesmix as bm

COUNTS = np.array([[9, 1, 0], [7, 2, 1], [8, 0, 1], [6, 1, 0], [0, 1, 8], [1, 0, 6], [1, 2, 9]])
POINTS = np.array([[0, 3], [4, 1], [2, -2], [-1, 2], [50, 43], [53, 46], [48, 41]]) / 10 + [100, 0]
WIDE = sparse.csr_array(np.kron(COUNTS, np.eye(1, 400, 7, int)))  # 3 of its 1,200 words are in use
FAMILIES = {
    "multinomial": (bm.Multinomial(), COUNTS),
    "tempered": (bm.Multinomial([0.3, 1.0, 0.5], 0.8), COUNTS),
    "learned": (bm.Multinomial(dist.Gamma(2.0, 2.0)), COUNTS),
    "wide": (bm.Multinomial(0.002), WIDE),
    "wide_learned": (bm.Multinomial(dist.Gamma(2.0, 900.0)), WIDE),
    "binomial": (bm.Binomial(a=0.7, b=1.5), bm.Dataset(COUNTS, trials=COUNTS.sum(axis=1))),
    "full": (bm.Gaussian(), np.c_[POINTS, np.full(7, 0.1)]),
    "diag": (bm.Gaussian("diag"), POINTS),
    "spherical": (bm.Gaussian("spherical"), POINTS),
    "known": (bm.Gaussian(sd=0.4), POINTS[:, 0]),
    "overdispersed": (bm.OverdispersedMultinomial(1.0, 0.3), COUNTS),
    "wide_overdispersed": (bm.OverdispersedMultinomial(0.1, 5.0), WIDE),
}
ALPHA = dist.Gamma(2.0, 2.0)
PRIORS = [
    bm.DirichletProcess(ALPHA, 4),
    bm.Finite(3, 0.7),
    bm.PitmanYor(ALPHA, 0.2, 4),
    bm.DirichletProcess(),
    bm.Finite(2, weights=[0.6, 0.4]),
]
LENGTHS = {"chains": 2, "warmup": 20, "draws": 60, "seed": 0}

SAMPLERS, FITS = {}, {"plsa": functools.partial(bm.fit_plsa, COUNTS, 2, restarts=2, seed=0)}
for number, (name, (family, rows)) in enumerate(FAMILIES.items()):
    priors = {"auto": [*PRIORS[:4], bm.MixtureOfFinite(dist.Poisson(2.0))][number % 5]}
    priors |= {"blocked": PRIORS[(number + 3) % 5]} if family.is_conjugate else {}
    for method, prior in priors.items():
        SAMPLERS[f"{name}-{method}"] = functools.partial(
            bm.sample, bm.Mixture(family, prior), rows, method=method, **LENGTHS
        )
    for estimate in ("map", "ml"):
        FITS[f"{name}-{estimate}"] = functools.partial(
            bm.fit_em,
            bm.Mixture(family, bm.Finite(2)),
            rows,
            init=[0, 0, 0, 0, 1, 1, 1],
            estimate=estimate,
            max_iter=8,
            history=True,
            seed=0,
        )
SAMPLERS["lda"] = functools.partial(bm.sample_lda, COUNTS, 2, **LENGTHS)
TEXTS = ["The cat purrs", "a cat and a dog", "the dog barks", "Stocks rise", "stocks and bonds fall"]
TABLE = pd.DataFrame(POINTS, list("abcdefg"), ["x", "y"])
SAMPLERS["table"] = functools.partial(bm.sample, bm.Mixture(bm.Gaussian()), TABLE, **LENGTHS)


def _from_a_file(name, content, family, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(content)
        return bm.sample(bm.Mixture(family), bm.read(path), **LENGTHS | options)


def _with_priors_from_a_sample(**options):
    """As for more than 50,000 rows."""
    module = "bayesmix.model.mixture" if bm.__version__ == "0.2.0" else "bayesmix.data.pilot"
    with mock.patch(f"{module}.PILOT_ROWS", 5):
        return bm.sample(bm.Mixture(bm.Gaussian("diag")), POINTS, **LENGTHS | options)


SAMPLERS["text"] = functools.partial(_from_a_file, "a.txt", "\n".join(TEXTS), bm.Multinomial())
SAMPLERS["csv"] = functools.partial(_from_a_file, "a.csv", TABLE.to_csv(index_label="id"), bm.Gaussian())
SAMPLERS["many_rows"] = _with_priors_from_a_sample
#: These were interrupted before their first draw.
IN_WARMUP = {f"{name}-warmup": SAMPLERS[name] for name in ("learned-auto", "learned-blocked", "lda")}


def answers(result):
    """What a result says without drawing anything anew."""
    said = {"labels": result.labels, "weights": result.weights}
    if hasattr(result, "draws"):
        said |= result.draws | {"diagnostics": result.diagnostics.to_numpy(float)}
    if not hasattr(result, "model"):
        return said | {"topic_words": result.topic_words}
    components = result.components
    said |= components if isinstance(components, dict) else {"components": components}
    if not hasattr(result, "draws"):
        criteria = [result.log_likelihood, result.aic, result.bic, result.icl, result.objective[-1]]
        said |= {"criteria": criteria, "first_step": result.history[0].responsibilities}
        if result.estimate == "map" and not result.model.family.is_conjugate:
            said["laplace"] = result.laplace
    if result.model.family.is_conjugate or not hasattr(result, "draws"):
        said["log_predictive"] = result.log_predictive(result.data)
        said["chances"] = result.predict_proba(result.data)
    return said


def means_and_errors(draws):
    """Of each trace, by batch means."""
    batches = {name: each.reshape(40, -1).mean(axis=1) for name, each in draws.items()}
    return {name: [each.mean(), each.std(ddof=1) / np.sqrt(40)] for name, each in batches.items()}


def _interrupt(call, path, sweeps):
    from bayesmix.inference.chains import chain, driver

    extended = chain.Chain.extended

    def interrupted(self, *arguments):
        if self.sweeps >= sweeps:
            raise KeyboardInterrupt
        return extended(self, *arguments)

    with (
        mock.patch.object(driver, "_BATCH_WORK", 1),
        mock.patch.object(chain.Chain, "extended", interrupted),
        contextlib.suppress(KeyboardInterrupt),
    ):
        call(checkpoint=path, threads=1)


def _write(archive, folder):
    for name, call in (SAMPLERS | IN_WARMUP | FITS).items():
        path, record = Path(folder, f"{name}.nc"), {}
        if name in FITS:
            call().save(path)
        else:
            _interrupt(call, path, 10 if name in IN_WARMUP else 60)
        if name not in IN_WARMUP:
            record["answers"] = answers(bm.load(path))
        if name not in FITS:
            record["long_run"] = means_and_errors(call(draws=4000).draws)
        path.with_suffix(".json").write_text(json.dumps(record, default=lambda each: each.tolist()))
    for path in sorted(Path(folder).iterdir()):
        archive.add(path, path.name)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    target = Path(__file__).with_name("runs.tar.xz")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:xz") as archive:
        _write(archive, folder)
