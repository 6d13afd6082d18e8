"""Tables in the forms that people save, and random ones in every common dialect."""

import contextlib
import csv
import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bayesmix as bm
from bayesmix.data.text import Tokeniser

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.DataWarning")
#: Raise this to search for longer; the search is then no longer the same each time.
EXAMPLES = int(os.environ.get("BAYESMIX_EXAMPLES", 0))
search = settings(max_examples=EXAMPLES or 150, derandomize=not EXAMPLES)

RNG = np.random.default_rng(0)
POINTS = pd.DataFrame(RNG.normal(10, 3, (14, 2)).round(2), columns=["height", "girth"])
COUNTS = pd.DataFrame(RNG.poisson(7, (14, 3)), [f"p{row}" for row in range(14)], ["fir", "yew", "box"])
COUNTS.index.name = "plot"
CODES, GROUPS = 4000 + 3 * RNG.permutation(14), np.arange(14) % 2


def as_r_writes(frame, sep=" "):
    return frame.to_csv(sep=sep, quoting=csv.QUOTE_NONNUMERIC, index_label=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", as_r_writes(POINTS.rename(index=str))),
        ("r.tsv", as_r_writes(POINTS.rename(index=str), "\t")),
        ("printed.txt", POINTS.to_string()),
        ("printed.out", POINTS.to_string(index=False)),
        ("commas.txt", POINTS.to_csv(sep=" ", decimal=",", index=False)),
        ("records.json", POINTS.to_json(orient="records", indent=1)),
        ("records.txt", POINTS.to_json(orient="records")),
        ("columns.json", POINTS.to_json()),
        ("index.json", POINTS.to_json(orient="index")),
        ("split.json", POINTS.to_json(orient="split")),
        ("lists.json", json.dumps(POINTS.to_dict("list"))),
        ("rows.json", json.dumps([list(POINTS), *POINTS.to_numpy().tolist()])),
        ("wrapped.json", json.dumps({"count": 14, "results": POINTS.to_dict("records")})),
        ("lines.json", POINTS.assign(id=CODES).to_json(orient="records", lines=True)),
        ("two_ids.csv", POINTS.assign(patient_id=CODES).to_csv()),
        ("names_last.csv", POINTS.assign(town=list("abcdefghijklmn")).to_csv(index=False)),
        ("source.csv", POINTS.to_csv() + "Source: our survey,,\n"),
        ("comments.csv", "# made, by hand\n# in, May\n" + POINTS.to_csv(index=False)),
    ],
)
def test_measurements_are_read_as_measurements(read, name, content):
    data = read(content, name)
    np.testing.assert_array_equal(data.dense(), POINTS)
    assert list(data.columns) == list(POINTS)


@pytest.mark.parametrize("place", range(3))
def test_a_columns_role_does_not_depend_on_where_it_stands(read, place):
    def with_column(name, cells):
        frame = POINTS.copy()
        frame.insert(place, name, cells)
        return frame.to_csv(index=False)

    for name, cells in (("label", GROUPS), ("habitat", np.array(["wood", "open field"])[GROUPS])):
        data = read(with_column(name, cells))
        assert (list(data.columns), list(data.labels)) == (list(POINTS), list(cells))
    for name, cells in (("id", CODES), ("town", list("abcdefghijklmn")), ("n", range(1, 15))):
        data = read(with_column(name, cells))
        assert (list(data.columns), list(data.rows.astype(str))) == (list(POINTS), list(map(str, cells)))
    for name, cells, option in (("class", GROUPS, "label_column"), ("ticket", np.sort(CODES), "id_column")):
        with pytest.raises(bm.InputError, match=f"{name}.*{option}"):
            read(with_column(name, cells))


@pytest.mark.parametrize(
    "frame",
    [
        COUNTS.rename(index=lambda name: f"k__Plantae;g__{name}"),
        COUNTS.set_axis([2001, 2002, 2003], axis=1),
        COUNTS.set_axis([1990, 2005, 2011], axis=1).rename(index=lambda name: chr(97 + int(name[1:])) * 3),
        COUNTS.assign(All=COUNTS.sum(axis=1)).pipe(lambda t: pd.concat([t, t.sum().to_frame("All").T])),
        COUNTS.assign(Total=COUNTS.sum(axis=1)).iloc[:, [3, 0, 1, 2]],
    ],
)
@pytest.mark.parametrize("sep", ",\t")
def test_counts_keep_their_shape(read, frame, sep):
    np.testing.assert_array_equal(read(frame.rename_axis("plot").to_csv(sep=sep)).values, COUNTS)


def test_names_beside_numbers_without_a_header_are_labels(read):
    data = read(
        POINTS[["height"]]
        .assign(side=np.array(["east", "far west"])[GROUPS])
        .to_csv(header=False, index=False)
    )
    assert (data.shape, data.labels[1]) == ((14, 1), "far west")


def test_one_decimal_mark_holds_for_the_whole_table(read, tmp_path):
    assert read("a;b\n1,5;1.234\n2,25;12.000\n").dense().tolist() == [[1.5, 1234], [2.25, 12000]]
    late = read("a;b\n" + "3;4\n" * 90 + "1,5;1.234\n")
    assert late.dense()[-1].tolist() == [1.5, 1234]
    pd.DataFrame({"a": [1.234, "2,5", 3], "b": [1.234, 0.5, 7]}).to_excel(tmp_path / "a.xlsx", index=False)
    for decimal in (",", None):
        assert bm.read(tmp_path / "a.xlsx", decimal=decimal).dense().tolist() == [
            [1.234] * 2,
            [2.5, 0.5],
            [3, 7],
        ]


def test_categories_and_missing_cells(read):
    data = read("mood,kin,age\nNot too well,none,31\nQuite well,,NA\nNot too well,some,\nQuite well,some,?\n")
    assert data.levels == {0: ("Not too well", "Quite well"), 1: ("none", "some")}
    assert (data.n_missing, list(data.kinds)) == (4, ["categories", "categories", "whole numbers"])
    assert data.to_frame().kin.tolist() == ["none", np.nan, "some", "some"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", POINTS.set_axis([0, 1], axis=1).to_csv(index=False), "line 1.*header"),
        ("a.csv", (1000 * COUNTS + 1000).map("{:,}".format).to_csv(sep=";").replace(",", "."), "decimal"),
        ("a.csv", 'a,b,c\n"x\ny",1,2\nz,3,4\nw,5\n', "line 5 has 2 cells"),
        ("a.csv", 'id,b\n"x\ny",1\nz,3\nv,4\nw,five\n', "line 6, column 'b'"),
        ("a.csv", "a,b\nx,y\nx,z\na,b\nw,y\n", "line 4 repeats the header"),
        ("a.csv", "a;b,c\nx;y,z\nx;w,z\n", "two ways"),
        ("a.tsv", 'x\t"one two\ny\tthree four"\nx\tfive six\n', "quoted="),
        ("a.txt", "<html>\n<p>Some words here</p>\n</html>\n", "markup"),
        ("a.txt", "@relation trees\n@attribute height numeric\n@data\n1\n", "ARFF"),
        ("a.txt", ">one\nACGTACGTACGT\n>two\nACGGACGTACGT\n", "FASTA"),
        ("a.txt", "a=1 b=2\na=3 b=4 c=5\nb=1\n", "format='lines'"),
        ("a.txt", "1.5 2 3\n4 5.5\n6\n7 8 9 1\n", "format='lines'"),
        ("a.txt", "1 1:2\n1 3:1\n2 1:1 2:1\n", "format='svmlight'"),
        ("a.json", '[{"a": 1},\n{"a": }]', "line 2 is not JSON"),
        ("a.json", '{"a": {"b": [1]}, "c": 2}', "not a table"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n90000000 9 1\n1 1 1\n", "nearly all"),
        ("a.dat", b"PAR1\x00\x01", "Parquet"),
    ],
)
def test_what_is_not_plainly_one_thing_is_refused(read, name, content, cause):
    with pytest.raises(bm.InputError, match=cause):
        read(content, name)


@pytest.mark.parametrize(
    "lines",
    [
        ["Well, it rained", "Then, the sun came out", "Still, nobody left"],
        ["[Applause] thank you all", "we begin in 2019", '"Quoted" words, and "more'],
        ["\tIndented first line", "\tand a second one"],
        ["w1 w22 w3", "w4 w1 w1", "w9 w22 w7"],
        ["see http://example.org/a?b=1 for the rest", "@someone said so #today"],
    ],
)
def test_prose_is_still_prose(read, lines):
    data = read("\n".join(lines), "a.txt")
    assert (len(data), list(data.columns)) == (len(lines), list(Tokeniser().count(lines)[1]))


def test_a_header_that_names_a_text_column_makes_prose_a_table(read):
    data = read("text,id\n" + "".join(f"the soil was wet in the end,s{row}\n" for row in range(7)), "a.txt")
    assert (list(data.rows), data.width) == ([f"s{row}" for row in range(7)], 6)


WORDS = ["soil", "rain", "Wind", "crop", "yield", "née", "2020"]
MARKS = [" ", " ", ", ", ",", "; ", ";", "\n", "\n\n", "\t", "|", ' "', '" ', "'", "\\ "]
prose = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(MARKS)), min_size=4, max_size=9).map(
    lambda pairs: "".join(f"{word}{mark}" for word, mark in pairs) + " in the end"
)
CELLS = {
    "count": st.integers(0, 3000),
    "small": st.integers(0, 3),
    "measure": st.floats(-1e6, 1e6).map(lambda x: round(x, 4)),
    "rounded": st.integers(1, 99_999).map(lambda x: x / 1000),
    "gaps": st.one_of(st.floats(0, 50).map(lambda x: round(x, 1)), st.just(np.nan)),
}


@st.composite
def tables(draw):
    n = draw(st.integers(3, 14))

    def column(cells):
        return draw(st.lists(cells, min_size=n, max_size=n))

    if draw(st.booleans()):
        columns = {"text": column(prose)}
    else:
        kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
        names = ["x", "net weight", "a, b", "c;d"]
        columns = {
            name: column(CELLS[kind]) for name, kind in zip(draw(st.permutations(names)), kinds, strict=False)
        }
    if draw(st.booleans()):
        form = draw(st.sampled_from(["s{}", "10{}", "00{}", "a;b;{}", "Doe, J {}"]))
        columns["id"] = [form.format(each) for each in draw(st.permutations(range(n)))]
    if draw(st.booleans()):
        columns["label"] = column(st.sampled_from(draw(st.sampled_from([[0, 1, 2], ["a", "b c", "d,e"]]))))
    frame = pd.DataFrame({name: columns[name] for name in draw(st.permutations(list(columns)))})
    return frame[frame.notna().any(axis=1)]


def by_csv(frame, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(
        [list(frame), *frame.astype(object).where(frame.notna(), "").to_numpy()]
    )
    return out.getvalue()


WRITERS = [
    *[lambda t, s=sep: ("a.csv", t.to_csv(sep=s, index=False)) for sep in ",;\t|"],
    *[lambda t, s=sep: ("a.txt", t.to_csv(sep=s, index=False)) for sep in ",;\t "],
    lambda t: ("a.csv", t.to_csv()),
    lambda t: ("a.csv", t.to_csv(sep=";", decimal=",", index=False)),
    lambda t: ("a.tsv", t.to_csv(sep="\t", decimal=",", index=False)),
    lambda t: ("a.csv", "A title\n\n" + t.to_csv(index=False)),
    lambda t: ("a.txt", as_r_writes(t.rename(index=str))),
    *[lambda t, d=dialect: ("a.csv", by_csv(t, dialect=d)) for dialect in ("excel", "excel-tab", "unix")],
    lambda t: ("a.csv", by_csv(t, quoting=csv.QUOTE_NONNUMERIC, doublequote=False, escapechar="\\")),
    lambda t: ("a.json", t.to_json(orient="records")),
    lambda t: ("a.jsonl", t.to_json(orient="records", lines=True)),
]


@search
@given(tables().filter(len), st.sampled_from(WRITERS))
def test_a_random_table_reads_back_equal_or_is_refused(read, frame, write):
    name, content = write(frame)
    try:
        data = read(content, name)
    except bm.InputError as error:
        assert "pass " in str(error)
        return
    if "text" in frame:
        counts, words = Tokeniser().count(frame.text.tolist())
        assert (list(data.columns), data.dense().tolist()) == (list(words), counts.toarray().tolist())
    else:
        features = frame.drop(columns=["id", "label", *data.roles], errors="ignore")
        assert list(data.columns) == list(features)
        np.testing.assert_allclose(data.dense(), features, rtol=1e-14)
        for name in {*data.roles} & {*frame} - {"id", "label"}:
            assert (frame[name].diff()[1:] == 1).all()  # it numbers the rows
    assert "id" not in frame or list(data.rows.astype(str)) == list(frame.id)
    assert "label" not in frame or list(map(str, data.labels)) == list(map(str, frame.label))


def test_few_random_tables_are_refused(read):
    refused = []

    @search
    @given(tables().filter(len), st.sampled_from(WRITERS))
    def count(frame, write):
        refused.append(True)
        with contextlib.suppress(bm.InputError):
            read(*write(frame)[::-1])
            refused[-1] = False

    count()
    assert np.mean(refused) < 0.1


SAMPLES = {
    "a.csv": 'id,x,note,label\na,1.5,"p, q",u\nb,2,r,v\nc,,r,u\nTotal,3.5,,\n',
    "a.txt": '"x" "y"\n"1" 1.5 2\n"2" 3 4\n"3" NA 5\n',
    "a.tsv": "u\tone two three\nv\tfour five\n",
    "a.json": '[{"x": 1, "t": ["a", "b"]}, {"x": 2.5, "t": null}]',
    "b.json": '{"columns": ["x", "y"], "index": [5, 6], "data": [[1, 2], [3, 4]]}',
    "a.jsonl": '{"x": 1}\n{"x": 2, "id": "b"}\n',
    "a.mtx": "%%MatrixMarket matrix coordinate integer general\n2 3 2\n1 1 2\n2 3 1\n",
    "b.mtx": "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n",
    "a.uci": "2\n3\n2\n1 1 2\n2 3 1\n",
    "a.ldac": "2 0:1 3:2\n1 1:4\n",
    "a.svm": "1 1:2 3:1\n0 2:3\n",
    "a.shared": "label\tGroup\tnumOtus\tA\tB\n0.03\ts\t2\t1\t0\n0.03\tt\t2\t4\t5\n",
    "a.biom": '{"matrix_type": "sparse", "rows": [{"id": "a"}], "columns": [{"id": "s"}], '
    '"data": [[0, 0, 3]]}',
}
PIECES = [
    *'\n\t ,;|"\\:-.0[]{}#e',
    "",
    "\n\n",
    "NA",
    "99999999999",
    "1e999",
    "é",
    "null",
    "id",
    "label",
    "text",
]
edits = st.lists(
    st.tuples(st.integers(0, 120), st.integers(0, 9), st.sampled_from(PIECES)), min_size=1, max_size=5
)


@search
@given(st.sampled_from(list(SAMPLES)), edits, st.booleans())
@example("a.csv", [(19, 0, "e99999999999")], False)
@example("a.uci", [(5, 4, "\n")], False)
def test_a_damaged_file_is_read_or_refused_in_one_line(read, name, edits, has_suffix):
    content = SAMPLES[name]
    for at, length, piece in edits:
        at %= len(content) + 1
        content = content[:at] + piece + content[at + length :]
    try:
        assert len(read(content, name if has_suffix else "a.dat")) > 0
    except bm.InputError as error:
        assert "\n" not in str(error)
