import itertools

import exact
import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.topics import plsa


@pytest.mark.parametrize("k", [2, 9])
def test_lda_matches_enumeration(k):
    counts, rows, words = np.array([[2, 0, 1], [0, 0, 0], [0, 0, 1]]), [0, 0, 0, 2], [0, 0, 2, 2]
    states = np.array(list(itertools.product(range(k), repeat=4)))
    members = np.eye(k)[states]
    by_row, by_word = (np.einsum("stk,tj->sjk", members, np.eye(3)[of]) for of in (rows, words))
    joints = (exact.log_beta(by_row + 0.4) - exact.log_beta(np.full(k, 0.4))).sum(1)
    joints += (exact.log_beta(by_word.mT + 0.3) - exact.log_beta(np.full(3, 0.3))).sum(1)
    post = bm.sample_lda(counts, k, alpha=0.4, concentration=0.3, chains=2, draws=8000, seed=0)
    np.testing.assert_allclose(post.draws["lp"], joints[post.assignments @ k ** np.arange(3, -1, -1)])
    exact.assert_frequencies(
        exact.partition_number(post.assignments),
        np.bincount(exact.partition_number(states), special.softmax(joints)),
    )
    exact.assert_frequencies(post.assignments[..., 0], np.full(k, 1 / k))


@pytest.mark.parametrize(
    ("k", "alpha", "beta"), [(37, 0.02, 0.3), (131, 0.02, 0.3), (9, 0.1, 1e-12), (9, 1e12, 1e12)]
)
def test_lda_is_exact_among_many_topics_and_under_extreme_priors(k, alpha, beta):
    """Two tokens of one word in one document: the same topic has these odds against any given other."""
    post = exact.quietly(
        bm.sample_lda, [[2, 0]], k, alpha=alpha, concentration=beta, chains=1, draws=30_000, seed=0
    )
    odds, (first, second) = (1 + 1 / alpha) * 2 * (1 + beta) / (1 + 2 * beta), post.assignments.T.astype(int)
    exact.assert_frequencies((second - first).T % k, np.append(odds, np.ones(k - 1)) / (odds + k - 1))


@pytest.mark.parametrize("priors", [(0.0, 0.0), (0.3, 0.2)])
def test_a_plsa_step_is_the_textbooks(priors):
    rng = np.random.default_rng(0)
    weights = rng.poisson(1, (6, 25)) * 0.7
    mixes = rng.dirichlet(np.ones(11), 6)
    words = rng.dirichlet(np.ones(25), 11)
    shares = mixes[:, :, None] * words * (weights / (mixes @ words))[:, None]
    step = plsa.run(sparse.csr_array(weights), mixes, words, priors, 1, 0.0, 1)
    for found, sums in ((step.mixes, shares.sum(2) + priors[0]), (step.words, shares.sum(0) + priors[1])):
        np.testing.assert_allclose(found, sums / sums.sum(1, keepdims=True), atol=1e-14)
    assert step.log_likelihood == pytest.approx(special.xlogy(weights, step.mixes @ step.words).sum())


@pytest.mark.parametrize("estimate", ["map", "ml"])
def test_plsa_climbs_and_takes_weights(corpus, estimate):
    weights = TfidfTransformer().fit_transform(corpus.values)
    fit = bm.fit_plsa(weights, 6, estimate=estimate, restarts=6, seed=0)
    assert all(np.diff(trace).min() > -1e-8 for trace in fit.restart_objectives)
    assert adjusted_rand_score(corpus.labels, fit.labels) > 0.9
    np.testing.assert_allclose(fit.fold_in(weights), fit.document_topics, atol=0.03)
    assert (fit.word_labels[fit.topic_words.argmax(axis=1)] == np.arange(6)).all()


def test_plsa_does_not_depend_on_threads():
    counts = sparse.random_array((3000, 200), density=0.2, rng=0)
    first, second = (
        bm.fit_plsa(counts, 3, restarts=1, max_iter=3, seed=0, threads=threads) for threads in (1, 3)
    )
    np.testing.assert_array_equal(first.topic_words, second.topic_words)


def test_plsa_objective_is_the_programs_density_in_log_ratios():
    def gap(steps):
        fit = bm.fit_plsa(exact.FIVE, 2, max_iter=steps, seed=0)
        values = {"topic_words": fit.topic_words, "document_topics": fit.document_topics}
        with jax.enable_x64(True):
            density = float(log_density(exact.program("lda"), (exact.FIVE, 2), {}, values)[0])
        return density + sum(np.log(each).sum() for each in values.values()) - fit.objective[-1]

    assert gap(1) == pytest.approx(gap(9))


def test_lda_finds_topics_and_reaches_arviz(corpus):
    post = exact.quietly(bm.sample_lda, corpus, 6, warmup=150, draws=20, seed=0)
    assert adjusted_rand_score(corpus.labels, post.labels) > 0.9
    drawn = post.to_arviz(topics=True).posterior["document_topics"]
    assert drawn.shape == (4, 20, 300, 6)
    assert np.abs(drawn.values[post._best_chain].mean(0) - post.document_topics).mean() < 0.01


def test_completion_is_a_probability_for_every_kind_of_fit():
    model = bm.Mixture(bm.Multinomial(), bm.Finite(2))
    fits = [bm.fit_plsa(exact.FIVE, 2), bm.fit_em(model, exact.FIVE), bm.sample(model, exact.FIVE, seed=0)]
    pairs = np.array([np.bincount(pair, minlength=3) for pair in itertools.product(range(3), repeat=2)])
    for fit in fits:
        assert np.exp(fit.log_completion(np.tile([2, 0, 1], (9, 1)), pairs)).sum() == pytest.approx(1)


def test_lda_resumes_from_its_checkpoint(tmp_path):
    options = {"warmup": 5, "draws": 9, "checkpoint": tmp_path / "run.nc"}
    first, again = (exact.quietly(bm.sample_lda, exact.FIVE, 2, **options) for _ in range(2))
    assert again.seed == first.seed
    longer = exact.quietly(bm.sample_lda, exact.FIVE, 2, warmup=5, draws=20, seed=first.seed)
    np.testing.assert_array_equal(exact.quietly(again.extend, 11).assignments, longer.assignments)
