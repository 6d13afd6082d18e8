"""Every family and engine, reader, summary and plot, on a small and a large simulated input."""

import functools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import duration, output, timed
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

import bayesmix as bm
from bayesmix.plots.report import as_png

SIZES, K, SWEEPS = (300, 20_000), 6, {"chains": 2, "warmup": 25, "draws": 25, "seed": 0}
FAMILIES = {
    "multinomial": (bm.Multinomial(0.05), 3000, (10, 40)),
    "overdispersed": (bm.OverdispersedMultinomial(), 60, (100, 2000)),
    "binomial": (bm.Binomial(1), 25, None),
    "gaussian": (bm.Gaussian(), 6, None),
}


@functools.cache
def _data(family, n):
    return bm.Mixture(FAMILIES[family][0], bm.Finite(K, 5.0)).simulate(n, *FAMILIES[family][1:], seed=1)


def _row(job, run):
    """The small input is run twice, to show the first call apart."""
    return job, *(duration(timed(run, n)[0]) for n in (SIZES[0], *SIZES))


def engines():
    for name, (family, _, _) in FAMILIES.items():
        fit = {
            "CRP, 2 x 50 sweeps": functools.partial(bm.sample, bm.Mixture(family), **SWEEPS),
            "blocked, 2 x 50 sweeps": functools.partial(
                bm.sample, bm.Mixture(family, bm.Finite(K)), method="blocked", **SWEEPS
            ),
            "EM, 10 starts": functools.partial(bm.fit_em, bm.Mixture(family, bm.Finite(K)), seed=0),
        }
        data = {n: _data(name, n) for n in SIZES}
        for engine, call in fit.items():
            if family.is_conjugate or "blocked" not in engine:
                yield _row(f"{name}, {engine}", lambda n, call=call, data=data: call(data[n]))
    words = functools.partial(_data, "multinomial")
    yield _row("pLSA, 3 starts", lambda n: bm.fit_plsa(words(n), K, seed=0))
    yield _row("LDA, 2 x 50 sweeps", lambda n: bm.sample_lda(words(n), K, **SWEEPS).topic_words)
    yield _row("`default_model`", lambda n: bm.default_model(words(n)))
    yield _row("`compare`, 2 x 50 sweeps", lambda n: bm.compare(words(n), **SWEEPS))
    yield _row(
        "`BayesianMixture`, 2 x 50 sweeps",
        lambda n: bm.BayesianMixture(chains=2, warmup=25, draws=25).fit(words(n).values),
    )
    yield _row("`EMMixture`", lambda n: bm.EMMixture(K).fit(words(n).values))
    yield _row("`PLSA`, fit and transform", lambda n: bm.PLSA(K).fit_transform(words(n).values))


def results():
    posts = {
        n: bm.sample(bm.Mixture(bm.Multinomial()), _data("multinomial", n), warmup=50, draws=200, seed=0)
        for n in SIZES
    }
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "summary partition": lambda post: post.partition(),
            "`summary`": lambda post: post.summary(),
            "`membership`": lambda post: post.membership(),
            "`credible_ball`": lambda post: post.credible_ball(),
            "`parameters`": lambda post: post.parameters(),
            "`predict_proba`, as many rows": lambda post: post.predict_proba(post.data),
            "`log_predictive`, as many rows": lambda post: post.log_predictive(post.data),
            "`to_arviz`": lambda post: post.to_arviz(),
            "`to_arviz(log_likelihood=True)`": lambda post: post.to_arviz(True),
            "`check_dispersion`": lambda post: post.check_dispersion(),
            "`save` and `load`": lambda post: (
                post.save(Path(folder, "run.nc"), True),
                bm.load(Path(folder, "run.nc")),
            ),
            "`report`": lambda post: bm.report(post, Path(folder, "report.html"), True),
            "`plots.diagnostics`": lambda post: [as_png(each) for each in bm.plots.diagnostics(post)],
        }
        for name in ("cluster_count", "trace", "co_clustering", "top_features"):
            calls[f"`plots.{name}`"] = lambda post, name=name: as_png(getattr(bm.plots, name)(post).figure)
        for job, call in calls.items():
            yield _row(job, lambda n, call=call: call(posts[n]))


def _write_files(folder, n):
    counts = _data("multinomial", n).counts
    table = pd.DataFrame(_data("overdispersed", n).counts.toarray()).add_prefix("t")
    rows = list(
        zip(*(np.split(each, counts.indptr[1:-1]) for each in (counts.indices, counts.data)), strict=True)
    )
    texts = [" ".join(f"w{word}" for word in np.repeat(*row)) for row in rows]
    lines = {
        "txt": texts,
        "tsv": [f"x\t{text}" for text in texts],
        "jsonl": [json.dumps({"text": text}) for text in texts],
        "ldac": [" ".join([str(len(row[0])), *map("{}:{}".format, *row)]) for row in rows],
    }
    for suffix, content in lines.items():
        (folder / f"{n}.{suffix}").write_text("\n".join(content))
    table.to_csv(folder / f"{n}.csv", index=False)
    table.to_excel(folder / f"{n}.xlsx", index=False)
    io.mmwrite(folder / f"{n}.mtx", counts)
    sparse.save_npz(folder / f"{n}.npz", counts)
    dump_svmlight_file(counts, np.zeros(n), str(folder / f"{n}.svm"))


def files():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n in SIZES:
            _write_files(folder, n)
        for suffix in ("txt", "tsv", "jsonl", "csv", "xlsx", "mtx", "ldac", "svm", "npz"):
            yield _row(f"`read`, .{suffix}", lambda n, suffix=suffix: bm.read(folder / f"{n}.{suffix}"))
        for job, line in {
            "`bayesmix fit`, 2 x 50 sweeps": "fit {0}.txt --chains 2 --warmup 25 --draws 25",
            "`bayesmix fit --method em --out`": "fit {0}.txt --method em -k 6 --force --out {0}",
            "`bayesmix predict`": "predict {0}/run.nc {0}.txt",
            "`bayesmix report`": "report {0}/run.nc --force --out {0}.html",
        }.items():
            yield _row(
                job,
                lambda n, line=line: output(
                    [sys.executable, "-m", "bayesmix", *line.format(folder / str(n)).split()]
                ),
            )


HEADER = ("job", "300 rows, first call", "300 rows", "20,000 rows")
JOBS = (engines, results, files)
