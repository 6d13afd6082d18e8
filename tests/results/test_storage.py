import json

import exact
import h5py
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.results.arviz_adapter import import_arviz

SHORT = {"chains": 2, "warmup": 5, "draws": 20, "seed": 0}
FITS = {
    "mfm": lambda data: bm.sample(
        bm.Mixture(bm.OverdispersedMultinomial(), bm.MixtureOfFinite(dist.Poisson(2.0))), data, **SHORT
    ),
    "em": lambda data: bm.fit_em(bm.Mixture(bm.Gaussian(), bm.Finite(2)), data, restarts=2, history=True),
    "plsa": lambda data: bm.fit_plsa(data, 2),
    "lda": lambda data: bm.sample_lda(data, 2, **SHORT),
}


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_result_is_the_original(kind, documents, tmp_path):
    data = documents.replace(
        rows=pd.date_range("2020", periods=100), columns=["é", "漢字", "<b>"], labels=list("xy") * 50
    )
    result = exact.quietly(FITS[kind], data)
    result.save(tmp_path / "run.nc")
    loaded = bm.load(tmp_path / "run.nc")
    assert (loaded.summary(), loaded.seed, loaded.versions) == (
        result.summary(),
        result.seed,
        result.versions,
    )
    np.testing.assert_array_equal(loaded.predict_proba(exact.FIVE), result.predict_proba(exact.FIVE))
    assert loaded.data.rows.equals(data.rows)
    assert [each.name for each in tmp_path.iterdir()] == ["run.nc"]


def test_arviz_opens_the_file(posterior, tmp_path):
    posterior.save(tmp_path / "run.nc")
    opened = import_arviz().from_netcdf(tmp_path / "run.nc")
    np.testing.assert_array_equal(opened.posterior["n_clusters"], posterior.draws["n_clusters"])


@pytest.mark.parametrize("name", ["posterior", "em", "plsa", "lda"])
def test_files_of_format_1_still_open(name):
    """Saved under one ArviZ line and read under both; never write them again."""
    folder = exact.ROOT / "tests/results/format_1"
    with pytest.warns(bm.DataWarning):
        chances = bm.load(folder / f"{name}.nc").predict_proba(["The CAT purrs", "stocks rise"])
    np.testing.assert_allclose(chances, json.loads((folder / "expected.json").read_text())[name], atol=1e-6)


@pytest.mark.parametrize("name", ["overdispersed", "blocked", "binomial"])
def test_chains_of_format_1_go_on(name):
    post = bm.load(exact.ROOT / f"tests/results/format_1/{name}.nc")
    before = post.draws["lp"]
    after = exact.quietly(post.extend, 300).draws["lp"]
    np.testing.assert_array_equal(after[:, :300], before)
    if post.model.family.is_conjugate:  # a partition's log joint is what it was
        numbers = exact.partition_number(post.partitions)
        assert set(numbers[:, :300].flat) & set(numbers[:, 300:].flat)
        assert pd.Series(after.ravel()).groupby(numbers.ravel()).agg(np.ptp).max() < 1e-9
    else:
        exact.assert_mean(after[:, 300:] - before, 0.0)


def test_nothing_is_overwritten_unasked_or_by_a_failed_save(posterior, tmp_path, monkeypatch):
    (path := tmp_path / "run.nc").write_text("mine")
    with pytest.raises(FileExistsError):
        posterior.save(path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("os.fsync", lambda descriptor: 1 / 0)
        posterior.save(path, overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [("cut", "damaged"), ("changed", "checksum"), ("newer", "upgrade"), ("foreign", "not saved by")],
)
def test_a_damaged_or_newer_file_is_refused(harm, cause, posterior, tmp_path):
    posterior.save(path := tmp_path / "run.nc")
    with h5py.File(path, "r+") as file:
        if harm == "changed":
            file["bayesmix/array0"][0] += 1
        elif harm == "newer":
            file.attrs["bayesmix_format"] = 3
        elif harm == "foreign":
            del file.attrs["bayesmix_format"]
    if harm == "cut":
        path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(bm.InputError, match=cause):
        bm.load(path)
