import gzip
import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import bayesmix as bm

COUNTS, SAMPLES, FEATURES = np.array([[3, 0, 1], [0, 0, 7]]), ["s1", "s2"], ["a", "b", "c"]


def assert_is_the_table(data):
    assert (data.dense().tolist(), list(data.rows), list(data.columns)) == (
        COUNTS.tolist(),
        SAMPLES,
        FEATURES,
    )


def write_rows(group):
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(sparse.csr_array(COUNTS), name)


@pytest.mark.parametrize("layout", ["sparse", "dense", "hdf5"])
def test_biom(layout, tmp_path):
    path = tmp_path / "table.biom"
    if layout == "hdf5":
        with h5py.File(path, "w") as file:
            file["sample/ids"], file["observation/ids"] = SAMPLES, FEATURES
            write_rows(file.create_group("sample/matrix"))
    else:
        cells = COUNTS.T.tolist() if layout == "dense" else [[0, 0, 3], [2, 0, 1], [2, 1, 7]]
        names = {"rows": [{"id": each} for each in FEATURES], "columns": [{"id": each} for each in SAMPLES]}
        path.write_text(json.dumps({"matrix_type": layout, "data": cells, **names}))
    assert_is_the_table(bm.read(path))
    assert_is_the_table(bm.read(path.rename(tmp_path / "table")))


def test_mothur(read):
    text = "label\tGroup\tnumOtus\ta\tb\tc\td\nunique\ts1\t4\t1\t2\t0\t1\n"
    text += "0.10\ts1\t3\t3\t0\t1\t\n0.10\ts2\t3\t0\t0\t7\t\n"
    with pytest.raises(bm.InputError, match=r"'unique', '0.10'.*cutoff="):
        read(text, "a.shared")
    assert_is_the_table(read(text, "a.tsv", cutoff=0.1))


def test_tenx(tmp_path):
    io.mmwrite(tmp_path / "run_matrix.mtx", sparse.coo_array(np.c_[COUNTS, [5, 5]].T))
    with pytest.raises(bm.InputError, match=r"barcodes\.tsv"):
        bm.read(tmp_path)
    types = ["Gene Expression"] * 3 + ["Antibody Capture"]
    features = "".join(f"E{name}\t{name}\t{kind}\n" for name, kind in zip("abcd", types, strict=True))
    (tmp_path / "run_features.tsv.gz").write_bytes(gzip.compress(features.encode()))
    (tmp_path / "run_barcodes.tsv").write_text("s1\ns2\n")
    with h5py.File(tmp_path / "run.h5", "w") as file:
        write_rows(group := file.create_group("matrix"))
        group["barcodes"], group["features/name"], group["features/feature_type"] = (
            SAMPLES,
            list("abcd"),
            types,
        )
    for name in ("", "run_matrix.mtx", "run.h5"):
        assert_is_the_table(bm.read(tmp_path / name))


def test_anndata(tmp_path):
    cells = pd.DataFrame({"kind": ["T", "B"]}, pd.Index(SAMPLES, dtype=object), dtype=object)
    genes = pd.DataFrame(index=pd.Index(FEATURES, dtype=object))
    table = anndata.AnnData(sparse.csr_matrix(COUNTS, dtype="f4"), cells, genes, layers={"twice": 2 * COUNTS})
    assert_is_the_table(bm.fit_em(bm.Mixture(bm.Multinomial(), bm.Finite(2)), table).data)
    table.write_h5ad(path := tmp_path / "cells.h5ad")
    assert_is_the_table(data := bm.read(path, label_column="kind"))
    assert (list(data.labels), bm.read(path, layer="twice").values.sum()) == (["T", "B"], 22)
    with pytest.raises(bm.InputError, match="'twice'"):
        bm.read(path, layer="raw")


def test_svmlight_says_or_is_asked_where_its_indices_begin(read, tmp_path):
    (words := tmp_path / "words").write_text("ant\nbee\ncow\ndoe\n")
    text, expected = "0 1:5\n1 2:2 3:7\n", [[0, 5, 0, 0], [0, 0, 2, 7]]
    with pytest.raises(bm.InputError, match="zero_based=True"):
        read(text, "a.svm", vocabulary=words)
    assert read(text, "a.svm", vocabulary=words, zero_based=True).dense().tolist() == expected
    assert (
        read("# Column indices are zero-based\n" + text, "a.svm", vocabulary=words).dense().tolist()
        == expected
    )
    assert read(text, "a.svm", vocabulary=words, zero_based=False).dense()[0, 0] == 5


def test_a_symmetric_array(tmp_path):
    io.mmwrite(tmp_path / "a.mtx", matrix := np.ones((30, 30), int))
    np.testing.assert_array_equal(bm.read(tmp_path / "a.mtx").values, matrix)


def test_public_files(shared):
    def sizes(name, **options):
        data = bm.read(shared / "formats" / name, **options)
        return *data.shape, data.values.sum()

    assert sizes("tenx") == (80, 240, 23_110)
    assert sizes("rich_sparse_otu_table.biom") == (6, 5, 27)
    assert sizes("banknote.txt")[:2] == (200, 6)
    assert bm.read(shared / "formats/esophagus.fn.shared.gz", cutoff="unique").lengths.tolist() == [
        203,
        255,
        219,
    ]
