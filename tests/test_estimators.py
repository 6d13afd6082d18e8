import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesmix.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)


@pytest.mark.parametrize(
    "estimator",
    [bm.BayesianMixture(chains=2, warmup=20, draws=10), bm.EMMixture(restarts=1), bm.PLSA(2, restarts=1)],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    outcomes = check_estimator(estimator, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in outcomes if each["status"] == "failed"} == {}
    assert len(outcomes) > 30


@pytest.mark.parametrize(
    ("estimator", "name", "values"),
    [
        (bm.EMMixture(restarts=1, random_state=0), "n_components", [1, 6]),
        (bm.PLSA(random_state=0), "n_components", [1, 6]),
        (
            bm.BayesianMixture(chains=2, warmup=20, draws=20, random_state=0),
            "prior",
            [bm.Finite(1), bm.DirichletProcess()],
        ),
    ],
)
def test_grid_search_after_a_vectoriser(corpus, estimator, name, values):
    texts = [
        " ".join(f"w{word}" for word in np.repeat(np.arange(1200), row)) for row in corpus.counts.toarray()
    ]
    key = f"{type(estimator).__name__.lower()}__{name}"
    search = GridSearchCV(make_pipeline(CountVectorizer(), estimator), {key: values}, cv=KFold(2)).fit(texts)
    assert search.best_params_[key] == values[1]


def test_parameters_of_the_family_and_prior_can_be_set():
    estimator = bm.BayesianMixture(bm.Multinomial()).set_params(prior__alpha=2, family__concentration=0.3)
    assert (estimator.family, estimator.prior) == (bm.Multinomial(0.3), bm.DirichletProcess(2))
    assert clone(estimator).get_params()["prior__alpha"] == 2
    with pytest.raises(ValueError, match="no parameter 'beta'"):
        estimator.set_params(prior__beta=1)
