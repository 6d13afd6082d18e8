"""Each move of the collapsed sampler, against exact answers."""

import exact
import numba
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.special import betaln, comb, logsumexp, softmax

import bayesmix as bm
from bayesmix.families import kernel, overdispersed
from bayesmix.families.multinomial.state import LISTS_FROM
from bayesmix.families.overdispersed.updates import draw_tables
from bayesmix.inference.collapsed import prediction, sweep
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.collapsed.seating import Seating
from bayesmix.inference.shards import LocalRows
from bayesmix.support.compiler.reference import by_reference

MOVES = {
    "scan": ((0, 0), True),
    "split-merge alone": ((3, 0), False),
    "groups": ((1, 6), False),
    "all": ((1, 1), True),
}


def sampler_of(model, data, shares, scan=True):
    return CollapsedSampler(model, LocalRows(bm.Dataset(data)), shares=shares, scan=scan)


def chain(model, data, shares, scan, draws):
    sampler, learned = sampler_of(model, data, shares, scan), dict.fromkeys(model.hyperpriors(), 1.0)
    start = sampler.start(np.zeros(len(data)), learned, np.random.default_rng(0))
    return sampler.advance(0, start, 100, np.ones(draws, bool))


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("is_learned", [False, True])
def test_moves_match_enumeration(moves, is_learned):
    alpha = dist.Gamma(2.0, 1.0) if is_learned else 1.0
    law = exact.averaged(exact.pitman_yor, stats.gamma(2)) if is_learned else exact.pitman_yor(1.0)
    batch = chain(
        bm.Mixture(bm.Multinomial(0.4), bm.DirichletProcess(alpha)), exact.AWKWARD, *MOVES[moves], 60_000
    )
    expected = exact.posterior(5, exact.multinomial(exact.AWKWARD, 0.4), law)
    exact.assert_frequencies(exact.partition_number(batch.partitions[None]), expected)


def test_splits_and_merges_of_hundreds_of_gaussian_rows_match_enumeration():
    """Large drafts are scored by stale factors. With two distinct rows, a partition is just two counts."""
    sizes, law = (120, 80), exact.finite(2, 1.0)

    def evidence(zeros, ones):
        n, total = zeros + ones, 2.1 * ones
        return -(np.log1p(n) + 2.1 * total - total**2 / (n + 1)) / 2

    logs = [
        np.log(comb(sizes[0], a) * comb(sizes[1], b) / 2)
        + law(np.array([each for each in (a + b, 200 - a - b) if each]))
        + evidence(a, b)
        + evidence(sizes[0] - a, sizes[1] - b)
        for a in range(sizes[0] + 1)
        for b in range(sizes[1] + 1)
    ]
    smaller = np.array([min(a + b, 200 - a - b) for a in range(sizes[0] + 1) for b in range(sizes[1] + 1)])
    edges = [1, 10, 40, 70]
    points = np.repeat([0, 2.1], sizes)
    model = bm.Mixture(bm.Gaussian(mean=0, mean_precision=1, sd=1), bm.Finite(2, 1.0)).resolve(points)
    batch = chain(model, points, (8, 0), False, 16_000)
    drawn = 200 - np.array([np.bincount(each).max() for each in batch.partitions])
    expected = np.bincount(np.digitize(smaller, edges), softmax(logs))
    assert expected.min() > 0.01
    exact.assert_frequencies(np.digitize(drawn, edges)[None], expected, 0.03)


def test_group_moves_alone_keep_the_posterior():
    """They cannot reach every partition, so chains start from exact draws."""
    rng = np.random.default_rng(0)
    expected = exact.posterior(5, exact.multinomial(exact.FIVE, 1.0), exact.pitman_yor(1.0))
    sampler = sampler_of(bm.Mixture(bm.Multinomial(1.0)), exact.FIVE, (0, 100), False)
    starts = rng.choice(len(expected), 4000, p=expected)
    positions = (
        sampler.start(exact.partitions(5)[start], {}, own)
        for start, own in zip(starts, rng.spawn(4000), strict=True)
    )
    ends = exact.partition_number(
        np.array([sampler.advance(0, each, 0, np.ones(1, bool)).partitions[0] for each in positions])
    )
    assert np.mean(ends != starts) > 0.2
    exact.assert_frequencies(ends[None], expected)


@pytest.mark.parametrize("moves", ["scan", "split-merge alone"])
def test_explicit_parameters_match_quadrature(moves):
    counts = np.array([[40, 0], [9, 2], [0, 0], [0, 14], [2, 2]])
    batch = chain(bm.Mixture(bm.OverdispersedMultinomial(1.0, 0.5)), counts, *MOVES[moves], 40_000)
    expected = exact.posterior(5, exact.overdispersed(counts, 1.0, 0.5), exact.pitman_yor(1.0))
    exact.assert_frequencies(exact.partition_number(batch.partitions[None]), expected)


@pytest.mark.parametrize("power", [1.0, 2.0])
def test_fitted_offers_alone_match_quadrature(power, monkeypatch):
    monkeypatch.setattr(overdispersed.clusters, "_FITTED_SCORES", 1e9)
    counts = np.array([[40, 0], [9, 2], [0, 0], [0, 14], [2, 2]])
    model = bm.Mixture(bm.OverdispersedMultinomial(1.0, 0.5, power=power))
    batch = chain(model, counts, *MOVES["scan"], 20_000)
    expected = exact.posterior(5, exact.overdispersed(counts, 1.0, 0.5, power), exact.pitman_yor(1.0))
    exact.assert_frequencies(exact.partition_number(batch.partitions[None]), expected)


def test_a_long_row_leaves_a_cluster_of_its_own_and_an_outlier_opens_one():
    rng, alphas = np.random.default_rng(0), np.r_[np.full(60, 0.5), np.full(60, 1e-3)]
    counts = rng.multinomial(2000, rng.dirichlet(alphas, 60))
    counts[-1] = counts[-1, ::-1]
    sampler = sampler_of(bm.Mixture(bm.OverdispersedMultinomial()), counts, (0, 0))
    labels = sampler.advance(0, sampler.start(np.arange(60) == 0, {}, rng), 500, np.ones(1, bool)).partitions
    assert (labels[0] != labels[0, 0]).nonzero()[0].tolist() == [59]


def test_long_rows_that_skip_some_offers_keep_the_posterior():
    """Rows of many words are seldom offered a new cluster. Here importance sampling gives the evidence."""
    counts = np.array(
        [[1, 1, 1, 1, 1, 1, 2], [2, 1, 1, 1, 1, 0, 1], [0, 0, 0, 0, 0, 5, 1], [1, 3, 1, 1, 1, 1, 1]]
    )
    alphas = np.random.default_rng(0).gamma(1.0, 1.0, (400_000, 7))
    each = np.array([stats.dirichlet_multinomial.logpmf(row, alphas, row.sum()) for row in counts])
    expected = exact.posterior(
        4, lambda rows: logsumexp(each[rows].sum(0), b=1 / 400_000), exact.pitman_yor(1.0)
    )
    batch = chain(bm.Mixture(bm.OverdispersedMultinomial(1.0, 1.0)), counts, *MOVES["scan"], 60_000)
    exact.assert_frequencies(exact.partition_number(batch.partitions[None]), expected)


@numba.njit
def many_table_counts(alpha, counts, times, rng):
    return np.array([draw_tables(alpha, counts, times, rng) for _ in range(40_000)])


@pytest.mark.parametrize(
    ("alpha", "counts", "times"),
    [(1e-300, [9], [2]), (0.2, [400], [1]), (3.0, [2, 13, 200], [1, 1, 1]), (1.7, [1, 3, 30], [5, 150, 20])],
)
def test_table_counts_follow_the_chinese_restaurant(alpha, counts, times):
    expected = np.ones(1)
    for seated in np.concatenate([np.arange(customers) for customers in np.repeat(counts, times)]):
        expected = np.convolve(expected, [seated / (alpha + seated), alpha / (alpha + seated)])
    drawn = many_table_counts(alpha, np.array(counts, float), np.array(times, "f4"), np.random.default_rng(0))
    exact.assert_frequencies(drawn[None], expected)
    exact.assert_mean(drawn[None] + 1e-9 * np.cos(np.arange(40_000)), expected @ np.arange(len(expected)))


def test_explicit_parameters_pass_a_joint_distribution_test():
    """Geweke's test: redrawing the data between sweeps must leave the prior in place."""
    family = bm.OverdispersedMultinomial(2.0, 1.5)
    rng = np.random.default_rng(0)
    lengths = np.array([3, 12, 1, 5])
    model, labels, alphas, seen = bm.Mixture(family), np.zeros(4, int), np.ones((1, 3)), []
    position = None
    for _ in range(2400):
        counts = np.array(
            [
                rng.multinomial(length, rng.dirichlet(alphas[k]))
                for length, k in zip(lengths, labels, strict=True)
            ]
        )
        sampler = sampler_of(model, counts, (8, 0))
        position = position or sampler.start(labels, {}, rng.spawn(1)[0])
        position = sampler.advance(0, position, 0, np.zeros(2, bool)).position
        labels, (alphas,) = position.labels, position.sampled
        seen.append((len(set(labels)), alphas[labels[1], 0], np.log(alphas[labels[0]].sum())))
    for draws, expected in zip(
        np.transpose(seen), (25 / 12, 2 / 1.5, stats.loggamma.mean(6) - np.log(1.5)), strict=True
    ):
        exact.assert_mean(draws[None], expected)


@pytest.mark.parametrize("method", ["collapsed", "blocked"])
def test_learned_concentration_matches_enumeration(method):
    values = stats.gamma(2, scale=0.5).ppf((np.arange(200) + 0.5) / 200)
    joints = np.array(
        [exact.log_joints(5, exact.multinomial(exact.AWKWARD, each), exact.finite(3, 1.0)) for each in values]
    )
    model = bm.Mixture(bm.Multinomial(dist.Gamma(2.0, 2.0)), bm.Finite(3))
    post = bm.sample(
        model, exact.AWKWARD, method=method, chains=2, draws=1500 if method == "blocked" else 20_000, seed=0
    )
    exact.assert_frequencies(
        exact.partition_number(post.partitions), softmax(logsumexp(joints, axis=0)), 0.02
    )
    exact.assert_mean(post.draws["concentration"], softmax(logsumexp(joints, axis=1)) @ values)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (dist.Exponential(2.0), stats.expon(scale=0.5)),
        (dist.LogNormal(0.3, 0.6), stats.lognorm(0.6, scale=np.exp(0.3))),
        (dist.InverseGamma(4.0, 2.0), stats.invgamma(4, scale=2)),
        (dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
        (dist.HalfCauchy(0.5), stats.halfcauchy(scale=0.5)),
        (dist.Uniform(0.5, 3.0), stats.uniform(0.5, 2.5)),
    ],
)
def test_alpha_follows_its_prior_when_rows_are_empty(prior, reference):
    post = bm.sample(
        bm.Mixture(bm.Multinomial(), bm.DirichletProcess(prior)), np.zeros((4, 2)), draws=5000, seed=0
    )
    exact.assert_frequencies((5 * reference.cdf(post.draws["alpha"])).astype(int), np.full(5, 0.2))


def test_simulation_based_calibration():
    model = bm.Mixture(bm.Multinomial(0.5), bm.DirichletProcess(dist.Gamma(2.0, 1.0)))
    rng = np.random.default_rng(0)
    ranks = []
    for seed in range(300):
        alpha = rng.gamma(2.0)
        data = model.replace(prior=bm.DirichletProcess(alpha)).simulate(25, 6, (2, 10), seed=seed)
        draws = exact.quietly(bm.sample, model, data, chains=1, warmup=50, draws=190, seed=seed).draws
        truths = {"n_clusters": len(set(data.labels)), "alpha": alpha}
        thinned = [(draws[name][0, 9::10], truth) for name, truth in truths.items()]
        ranks.append(
            [np.sum(each < truth) + rng.integers(np.sum(each == truth) + 1) for each, truth in thinned]
        )
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 2, minlength=10)).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (bm.DirichletProcess(1.0), [0.26269, 0.44052, 0.23974, 0.05293, 0.00412]),
        (bm.Finite(2, 1.0), [0.38045, 0.61955]),
    ],
)
def test_five_documents(prior, expected):
    post = bm.sample(bm.Mixture(bm.Multinomial(1.0), prior), exact.FIVE, draws=20_000, seed=0)
    exact.assert_frequencies(post.draws["n_clusters"] - 1, np.array(expected))
    assert (abs(post.cluster_count() - expected) < 5 * post.cluster_count_error()).all()


def test_neals_nine_points():
    points = [-1.48, -1.40, -1.16, -1.08, -1.02, 0.14, 0.51, 0.53, 0.78]
    post = bm.sample(
        bm.Mixture(bm.Gaussian(mean=0, mean_precision=0.01, sd=0.1)), points, draws=20_000, seed=0
    )
    expected = np.array([0, 0.00044, 0.06392, 0.49231, 0.35821, 0.07762, 0.00719, 0.00030, 0])
    exact.assert_frequencies(post.draws["n_clusters"] - 1, expected)
    exact.assert_mean(post.draws["n_clusters"], 4.47145)


def test_galaxy(shared):
    model = bm.Mixture(bm.Gaussian(mean=20, mean_precision=0.01, dof=4, scale=2))
    post = bm.sample(model, bm.read(shared / "continuous/galaxy.csv"), draws=10_000, seed=0)
    expected = np.array([0.002, 0.013, 0.073, 0.195, 0.271, 0.231, 0.132, 0.057, 0.019, 0.006])
    errors = np.sqrt(expected / 6500 + post.cluster_count_error().reindex(range(3, 13), fill_value=0) ** 2)
    assert (
        abs(post.cluster_count().reindex(range(3, 13), fill_value=0) - expected) < 4 * errors + 0.0005
    ).all()


@given(
    arrays(np.int64, (5, 3), elements=st.sampled_from([0, 0, 1, 2, 7, 100_000])),
    st.floats(0.001, 5),
    st.floats(0.1, 5),
)
def test_lp_is_the_log_joint_of_any_counts(counts, concentration, alpha):
    model = bm.Mixture(bm.Multinomial(concentration), bm.DirichletProcess(alpha))
    post = exact.quietly(bm.sample, model, counts, chains=1, warmup=0, draws=20, seed=0)
    joints = exact.log_joints(5, exact.multinomial(counts, concentration), exact.pitman_yor(alpha))
    np.testing.assert_allclose(post.draws["lp"], joints[exact.partition_number(post.partitions)], atol=1e-6)


@numba.njit
def score_each(state, labels, out):
    for row in range(len(out)):
        kernel.score(by_reference(state), row, np.int64(labels[row]), 0, out.shape[1], out[row])


def scores_of(arrays, rows, slots):
    out = np.zeros((rows, -(-slots // 8) * 8))
    score_each(arrays[0], arrays[1].labels, out)
    return out[:, :slots]


@pytest.mark.parametrize(("n", "words"), [(60, 30), (330, 200)])
def test_scores_are_right_among_many_clusters(n, words):
    """Tiny data reaches neither the wide loops nor the lists; this checks them after some sweeps."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.where(np.arange(words) < 3, 0.8, 0.03), (n, words))
    sampler = sampler_of(bm.Mixture(bm.Multinomial(20.0), bm.DirichletProcess(4.0 * n)), counts, (0, 0))
    labels = sampler.advance(0, sampler.start(np.arange(n), {}, rng), 10, np.zeros(0, bool)).position.labels
    assert 0.65 * n < len(set(labels)) < n
    scores = scores_of(sampler.live[0][1], 20, labels.max() + 1)
    members = labels == np.arange(labels.max() + 1)[:, None]
    alphas = 20 + members @ counts - members.T[:20, :, None] * counts[:20, None]
    np.testing.assert_allclose(
        scores, exact.log_beta(alphas + counts[:20, None]) - exact.log_beta(alphas), atol=1e-5
    )


@given(
    st.sampled_from([1e-30, 1e-17, 0.05, 1e4]),
    st.booleans(),
    st.sampled_from([1.0, 0.6]),
    st.integers(0, 1000),
)
def test_scores_are_right_for_long_rows_with_repeated_words(concentration, is_vector, power, seed):
    rng, labels = np.random.default_rng(seed), np.arange(30) % 11
    counts = rng.poisson(rng.choice([0.1, 2, 9, 4000], 60, p=[0.3, 0.5, 0.15, 0.05]), (30, 60))
    prior = concentration * rng.uniform(0.5, 2, 60) if is_vector else concentration
    seating = sampler_of(bm.Mixture(bm.Multinomial(prior, power)), counts, (0, 0)).seating
    scores, members = (
        scores_of(seating.seated(32, labels, {}, [], rng), 30, 12),
        labels == np.arange(12)[:, None],
    )
    alphas = prior + power * (members @ counts - members.T[..., None] * counts[:, None])
    expected = exact.log_beta(alphas + power * counts[:, None]) - exact.log_beta(alphas)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@given(st.sampled_from([1, 2, 9, 10**6]), st.sampled_from([1e-80, 0.3, 40.0]), st.integers(0, 1000))
def test_binomial_scores_are_right_among_many_clusters_and_columns(most_trials, a, seed):
    rng = np.random.default_rng(seed)
    trials, labels = rng.integers(most_trials + 1, size=30), rng.permutation(30) % 11
    heads = rng.binomial(trials[:, None], rng.beta(0.3, 0.3, (30, 43)))
    model = bm.Mixture(bm.Binomial(a=a, b=0.6))
    seating = Seating(model, model.family.check(bm.Dataset(heads, trials=trials)), 30)
    scores = scores_of(seating.seated(32, labels, {}, [], rng), 30, 12)
    others = (labels == np.arange(12)[:, None]) & ~np.eye(30, dtype=bool)[:, None]
    before, own = (
        np.stack([a + others @ heads, 0.6 + others @ (tails := trials[:, None] - heads)]),
        np.stack([heads, tails]),
    )
    expected = (betaln(*(before + own[:, :, None])) - betaln(*before)).sum(axis=2)
    np.testing.assert_allclose(scores, expected, atol=1e-8 + 1e-11 * most_trials)


def test_there_is_no_cap_on_clusters():
    model = bm.Mixture(bm.Multinomial(0.01), bm.DirichletProcess(5.0))
    post = exact.quietly(
        bm.sample, model, 200 * np.eye(700), chains=1, init=np.zeros(700), warmup=3, draws=2, seed=0
    )
    assert post.cluster_count().index.tolist() == [700]


def test_scores_stay_right_as_the_clusters_pass_the_number_from_which_words_are_listed():
    """The lists of the clusters that hold a word are dropped below that number, and filled again above it."""
    rng, slots = np.random.default_rng(0), LISTS_FROM + 32
    counts = np.array([rng.multinomial(6, np.full(400, 1 / 400)) for _ in range(300)])
    model = bm.Mixture(bm.Multinomial(0.1))
    sampler = CollapsedSampler(model, LocalRows(model.rows_of(counts)), split_merge=False, scan=False)
    seated = sampler.seating.seated(slots + 16, np.zeros(300, int), {}, [], rng)
    plan = sweep.Plan(sampler.order, np.zeros(2), np.zeros(2), 1.0, 1.0, *sampler._blocks(None))
    for clusters in (slots, slots - 1, 50, slots):
        labels, found = (rng.permutation(300) % clusters).astype(np.int32), np.zeros((300, slots))
        prediction.reseat(*seated, labels)
        sweep.run(*seated, sampler.alike, plan, 1, np.zeros((0, 4)), np.zeros(0, bool), labels[None], rng)
        if clusters > LISTS_FROM:
            each_alike, rows = np.zeros((slots, slots)), np.arange(3)
            prediction.weigh(seated.state, seated.seats, rows, each_alike, np.arange(slots), found, rng)
            for row in rows:
                held = 0.1 + np.eye(slots)[labels].T @ (counts * (np.arange(300) != row)[:, None])
                expected = softmax(exact.log_beta(held + counts[row]) - exact.log_beta(held))
                np.testing.assert_allclose(found[row], expected, rtol=1e-4)
