"""Data in memory: what a fit takes, what it keeps, and how new rows are matched to it."""

import exact
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm

WORDS, POINTS = bm.Mixture(bm.Multinomial(), bm.Finite(2)), bm.Mixture(bm.Gaussian(), bm.Finite(2))
SHORT = {"chains": 2, "warmup": 10, "draws": 10, "seed": 0}
FITS = {
    "sample": lambda data: exact.quietly(bm.sample, WORDS, data, **SHORT),
    "em": lambda data: bm.fit_em(POINTS, data, seed=0),
    "plsa": lambda data: bm.fit_plsa(data, 2, seed=0),
    "lda": lambda data: exact.quietly(bm.sample_lda, data, 2, **SHORT),
}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame, bm.Dataset])
@pytest.mark.parametrize("fit", FITS)
def test_a_result_owns_its_data(fit, form):
    data = form(exact.FIVE.copy())
    result, untouched = FITS[fit](data), FITS[fit](exact.FIVE)
    if form is pd.DataFrame:
        data.iloc[:] = 1
    else:
        (data.data if form is sparse.csr_array else getattr(data, "values", data))[...] = 1
    np.testing.assert_array_equal(result.data.dense(), exact.FIVE)
    np.testing.assert_array_equal(result.predict_proba(exact.FIVE), untouched.predict_proba(exact.FIVE))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("indices", [[1, 2], [0, -1], [0, 10**9]])
def test_indices_past_the_shape_are_refused(kind, indices):
    matrix = kind(([1, 1], indices, [0, 1, 2]), (2, 2))
    for fit in (FITS["sample"], bm.EMMixture().fit):
        with pytest.raises(bm.InputError, match="indices count from 0"):
            fit(matrix)


def test_row_order_changes_no_default_and_one_row_keeps_a_column():
    rng, groups = np.random.default_rng(0), np.arange(100_000) % 2
    points = np.c_[rng.normal(size=100_000), groups * rng.normal(9, 1, 100_000), np.arange(100_000) == 777]
    families = [bm.default_model(each).family for each in (points[:, :2], rng.permutation(points[:, :2]))]
    np.testing.assert_allclose(families[0].mean, families[1].mean, rtol=1e-10)
    fit = bm.fit_em(POINTS, points[:, :2], restarts=2, seed=0)
    assert adjusted_rand_score(groups, fit.labels) > 0.99
    assert POINTS.resolve(points).family.unit[2] > 0


def test_a_column_that_is_constant_but_for_rounding_is_constant():
    points = np.random.default_rng(0).normal(size=(40, 2))
    rounded = (0.1 + points[:, 0]) - points[:, 0]
    assert 0 < np.ptp(rounded) < 1e-15
    assert bm.fit_em(POINTS, np.c_[points, rounded], seed=0).objective[-1] == pytest.approx(
        bm.fit_em(POINTS, points, seed=0).objective[-1]
    )


@pytest.mark.parametrize("fit", ["sample", "plsa"])
def test_only_text_has_an_open_vocabulary(fit):
    table = pd.DataFrame(exact.FIVE, columns=["oak", "elm", "ash"])
    with pytest.raises(bm.InputError, match="lacks 2 of the fit's features: 'elm', 'ash'"):
        FITS[fit](table).predict(table[["oak"]])
    assert len(FITS[fit](["oak elm", "ash ash oak"]).predict(table[["oak"]])) == 5


@pytest.mark.parametrize("names", [[0, 1, 2], [2, 0, 1], [10, 30, 20], ["a", "b", "c"]])
def test_columns_are_matched_by_name_whatever_their_type(names):
    frame = pd.DataFrame(exact.FIVE, columns=names)
    for fit in (FITS["em"](frame), bm.EMMixture(2, bm.Multinomial(), random_state=0).fit(frame)):
        expected = fit.predict_proba(exact.FIVE)
        for order in ([1, 0, 2], [1, 2, 0]):
            np.testing.assert_array_equal(fit.predict_proba(frame.iloc[:, order]), expected)
    assert list(fit.result_.data.columns) == names


def test_a_fit_takes_strings_and_lists_of_tokens():
    texts = ["cat dog dog", "bank loan", "dog cat"]
    for documents in (texts, pd.Series(texts), [text.split() for text in texts]):
        fit = bm.fit_em(WORDS, documents, seed=0)
        assert fit.data.to_frame().sum().to_dict() == {"bank": 1, "cat": 2, "dog": 3, "loan": 1}
        assert fit.predict([["loan"]]) == fit.predict(["loan"]) == fit.labels[1]
