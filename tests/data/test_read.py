import gzip
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

import bayesmix as bm

TABLE = "sample,höhe,b,label\n007,1.5,2,x\ns2,3,-4.25,y\ns3,5,6,x\n"
TEXTS = ["The café opens early today", "नमस्ते दुनिया, hello again world", 'She said "hello" to the world']


def contents(data):
    return (
        data.dense().tolist(),
        list(data.rows),
        list(data.columns),
        None if data.labels is None else list(data.labels),
    )


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TABLE, "data.csv"),
        (TABLE.replace(",", ";").replace(".", ","), "DATA.CSV"),
        (TABLE.replace(",", "\t"), "data.txt"),
        (TABLE.replace(",", " , "), "data.csv"),
        ("\ufeff" + TABLE.replace("\n", "\r\n"), "data.csv"),
        ("My study, 2026\n\n" + TABLE, "data.csv"),
        ("My study,,,\n,,,\n" + TABLE.replace("\n", "\n,,,\n\n"), "data.csv"),
        (TABLE.replace("\n", ",\n"), "data.csv"),
        (TABLE.replace("label", "LABEL").replace("sample", "Sample ID"), "data.csv"),
        (TABLE.removeprefix("sample,"), "data.csv"),
        (TABLE + "Total,9.5,3.75,-\n", "data.csv"),
        (unicodedata.normalize("NFD", TABLE), "data.csv"),
        (gzip.compress(TABLE.encode(), mtime=0), "data.csv.gz"),
    ],
)
def test_a_table_as_people_save_it(read, content, name):
    assert contents(read(content, name)) == (
        [[1.5, 2], [3, -4.25], [5, 6]],
        ["007", "s2", "s3"],
        ["höhe", "b"],
        ["x", "y", "x"],
    )


def test_xlsx_and_transposing(read, tmp_path):
    frame = pd.DataFrame([[1, 2, 0], [3, 4, 9]], ["a", "b"], ["s1", "s2", "s3"])
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        frame.to_excel(book, sheet_name="counts", startrow=2)
        frame.to_excel(book, sheet_name="copy")
    with pytest.raises(bm.InputError, match="sheet="):
        bm.read(tmp_path / "data.xlsx")
    expected = contents(bm.Dataset(frame.T))
    assert contents(bm.read(tmp_path / "data.xlsx", sheet="counts", transpose=True)) == expected
    assert contents(read(frame.to_csv(), transpose=True)) == expected


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.floats(-1e9, 1e9)),
    st.sampled_from([",.", "\t.", ";,"]),
)
def test_any_table_that_pandas_writes_reads_back(tmp_path_factory, values, marks):
    frame = pd.DataFrame(values).add_prefix("x").add_prefix("r", axis=0)
    path = tmp_path_factory.mktemp("table") / "data.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    np.testing.assert_allclose(bm.read(path).dense(), values, rtol=1e-14, atol=1e-300)


def test_text_in_every_container(read, tmp_path):
    clean = read("\n".join(TEXTS), "data.txt")
    assert {"café", "नमस्ते", "hello"} < set(clean.columns)
    frame = pd.DataFrame({"id": [11, 12, 13], "body": TEXTS, "label": ["x", "y", "x"]})
    for number, text in enumerate(TEXTS):
        (folder := tmp_path / "corpus" / f"{number}").mkdir(parents=True)
        (folder / "a.txt").write_text(text, "utf-8")
    others = [
        read(unicodedata.normalize("NFD", "\r\n\r\n".join(TEXTS).upper()), "data.txt"),
        read(frame.to_csv(index=False)),
        read("\n".join(map(json.dumps, frame.to_dict("records"))), "data.jsonl"),
        read("".join(f"x\t{text}\n" for text in TEXTS), "data.tsv"),
        bm.read(tmp_path / "corpus"),
    ]
    for other in others:
        assert (list(other.columns), other.dense().tolist()) == (list(clean.columns), clean.dense().tolist())
    assert [list(each.labels) for each in (others[1], others[2], others[4])] == [["x", "y", "x"]] * 2 + [
        ["0", "1", "2"]
    ]
    assert list(read("\n".join(TEXTS), "data.txt", stop_words="english", min_df=2).columns) == [
        "hello",
        "world",
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"lowercase": False, "min_df": 3}, {"stop_words": "english", "max_df": 0.2}, {"max_features": 9}],
)
def test_words_are_those_of_scikit_learn(read, options):
    rng, words = np.random.default_rng(0), ["The", "the", "of", "a", "x1,", "don't", *map(str, range(40, 80))]
    texts = [" ".join(rng.choice(words, rng.integers(1, 9))) for _ in range(40)]
    theirs = CountVectorizer(**options)
    counts, data = theirs.fit_transform(texts), read("\n".join(texts), "a.txt", format="lines", **options)
    assert (list(data.columns), data.dense().tolist()) == (
        list(theirs.get_feature_names_out()),
        counts.toarray().tolist(),
    )


def test_labelled_tokens_are_kept_as_they_are(read):
    data = read('7\ta "b c\n7\t\n\n9\tc++ a"\n', "data.tsv")
    assert (list(data.columns), list(data.lengths), list(data.labels)) == (
        ['"b', "a", 'a"', "c", "c++"],
        [3, 0, 2],
        ["7", "7", "9"],
    )


@pytest.mark.parametrize("first", ["", "name"])
def test_an_empty_or_one_word_first_document_is_no_title_or_header(read, first):
    assert len(read(f"sport\t{first}\nart\tnew play opens\nsport\tcup final won\n", "data.tsv")) == 3


def test_sparse_formats_agree(read, tmp_path):
    expected = [[2, 0, 1], [0, 0, 0], [0, 3, 0]]
    files = {
        "a.mtx": "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 2.0\n1 3 1\n3 2 3\n",
        "docword.a.txt": "3\n3\n3\n1 1 2\n1 3 1\n3 2 3\n",
        "a.ldac": "2 2:1 0:2\n0\n1 1:3\n",
        "a.dat": "2 2:1 0:2\n0\n1 1:3\n",
        "a.svm": "1 1:2 3:1\n0\n1 2:3\n",
    }
    (tmp_path / "words").write_text("x\ny\nz\n")
    for name, content in files.items():
        assert contents(read(content, name, vocabulary=tmp_path / "words"))[::2] == (
            expected,
            ["x", "y", "z"],
        ), name
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(expected))
    np.savez(tmp_path / "b.npz", expected)
    assert contents(bm.read(tmp_path / "a.npz"))[0] == contents(bm.read(tmp_path / "b.npz"))[0] == expected


@pytest.mark.parametrize(
    ("content", "name", "cause", "remedy"),
    [
        ("n,a\n1,0\n2,5\n3,1\n4,2\n", "a.csv", "line 2.*id_column", {"id_column": "n"}),
        ("a,b,class\n1,0,1\n7,5,0\n", "a.csv", "label_column", {"label_column": False}),
        ("a,b\n1,2\n\n3,x\n4,5\n", "a.csv", "line 4, column 'b'", {"ignore_columns": ["b"]}),
        ("a\tb\n1,234\t2\n", "a.tsv", "line 2.*decimal", {"decimal": ","}),
        ("a;b\n3;1.234\n1;2\n", "a.csv", "decimal", {"decimal": ","}),
        ("speed\n9,17\n9,35\n", "a.csv", "decimal comma", {"decimal": ","}),
        ("0,1,2,3\n5,0,0,1\n", "a.csv", "line 1.*header", {"header": True}),
        ("1 2 3\n4 5 6\n", "a.txt", "format='lines'", {"delimiter": " "}),
        (
            "x,a,b\none two three four five,1,2\nsix more words are here now,3,4\n",
            "a.csv",
            "text_column",
            {"text_column": "x"},
        ),
        ("ok\ncafé au lait\n".encode("cp1252"), "a.txt", "line 2.*encoding", {"encoding": "cp1252"}),
        ("a,b\n1,2\n".encode("utf-16"), "a.csv", "encoding", {"encoding": "utf-16"}),
        ('a,b\n1,2\n"3,4\n5,6\n', "a.csv", "line 3.*quote", None),
        ("a,b\n" + "1,2\n" * 80 + "1,2,3\n", "a.csv", "line 82", None),
        ("a,a\n1,2\n", "a.csv", "repeated", None),
        ("a,b\n", "a.csv", "no rows", None),
        ("\n", "a.txt", "no rows", None),
        ("3 0:1 1:1\n", "a.ldac", "line 1", None),
        ("2\n2\n3\n1 1 1\n", "a.uci", "not a valid uci", None),
        ("99999999999\n5\n1\n1 1 1\n", "a.uci", "99,999,999,999 rows", None),
        (
            "%%MatrixMarket matrix coordinate real general\n9 9 9999999999\n1 1 1\n",
            "a.mtx",
            "9,999,999,999 entries",
            None,
        ),
        (gzip.compress(b"some words", mtime=0)[:-6], "a.txt.gz", "damaged", None),
        ("not a workbook", "a.xlsx", "workbook", None),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, content, name, cause, remedy):
    with pytest.raises(bm.InputError, match=rf"\A.*{cause}.*\Z"):
        read(content, name)
    assert remedy is None or len(read(content, name, **remedy)) > 0


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("text/Tweet.tsv", (2472, 5098), 21_148),
        ("text/GoogleNews_T.tsv", (11_109, 8110), 69_229),
        ("text/GoogleNews_TS.tsv", (11_109, 19_671), 315_801),
        ("text/SearchSnippets.tsv", (12_295, 4720), 177_338),
        ("text/BBC.tsv", (2225, 2949), 267_259),
        ("text/20NG.tsv", (18_846, 28_328), 2_503_613),
        ("formats/docword.kos.txt", (3430, 6906), 467_714),
        ("formats/reuters.ldac", (395, 4258), 84_010),
        *[(f"formats/testcorpus.{suffix}", (9, 12), 29) for suffix in ("mm", "svmlight", "uci", "blei")],
        ("formats/GP_otu_table_rand_short.txt", (28, 500), None),
        ("microbiome/Twins.csv", (278, 130), None),
        ("microbiome/TwinStudy.t", (278, 1), None),
        ("microbiome/Twins_ref_fit.csv", (7, 5), None),
        ("microbiome/Twins_ref_k4_resp.csv", (278, 4), None),
        ("continuous/galaxy.csv", (82, 1), None),
        ("continuous/faithful.csv", (272, 2), None),
    ],
)
def test_public_files(shared, name, shape, total):
    data = bm.read(shared / name, transpose=name.endswith("Twins.csv") or None)
    assert data.shape == shape
    assert total in (None, data.values.sum())
