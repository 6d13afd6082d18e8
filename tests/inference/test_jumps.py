"""Jumps between modes against enumeration, and what warm-up does with its library."""

import dataclasses

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import bayesmix as bm
from bayesmix.inference.chains import run, scouts, verdict, warmup
from bayesmix.inference.chains.ballots import Memberships
from bayesmix.inference.chains.blocks import blocks_in
from bayesmix.inference.chains.chain import Chain
from bayesmix.inference.chains.disputes import MOST_ANCHORS, Disputes
from bayesmix.inference.chains.library import library_of
from bayesmix.inference.chains.lottery import Lottery
from bayesmix.inference.chains.modes import Modes
from bayesmix.inference.collapsed import jumps, region, sweep
from bayesmix.inference.collapsed.sampler import CollapsedSampler
from bayesmix.inference.collapsed.seating import Seating
from bayesmix.inference.shards import LocalRows

WORDS = np.vstack([exact.AWKWARD, [0, 1, 2, 1]])
POINTS = np.array([[0.0, 0.3], [0.4, 0.1], [2.0, 1.5], [2.3, 2.4], [1.0, -1.0], [1.1, 0.9]])
BURSTS = np.array([[12, 1], [9, 2], [0, 0], [1, 8], [2, 2], [4, 7]])
SCALE = [[1.0, 0.3], [0.3, 0.8]]
FAMILIES = {
    "multinomial": (bm.Multinomial(0.5), WORDS, exact.multinomial(WORDS, 0.5)),
    "vector": (bm.Multinomial([0.3, 1, 0.3, 2], 0.6), WORDS, exact.multinomial(WORDS, [0.3, 1, 0.3, 2], 0.6)),
    "gaussian": (
        bm.Gaussian("full", 1, 0.3, 3, SCALE),
        POINTS,
        exact.gaussian(POINTS, "full", 1, 0.3, 3, SCALE),
    ),
    "overdispersed": (bm.OverdispersedMultinomial(1.0, 0.5), BURSTS, exact.overdispersed(BURSTS, 1.0, 0.5)),
}
PRIORS = {
    "finite": (bm.Finite(3, 0.7), exact.finite(3, 0.7)),
    "dp": (bm.DirichletProcess(1.5), exact.pitman_yor(1.5)),
    "py": (bm.PitmanYor(0.8, 0.3), exact.pitman_yor(0.8, 0.3)),
    "mfm": (
        bm.MixtureOfFinite(dist.Poisson(2.0), 0.7),
        exact.mixture_of_finite(stats.poisson.pmf(range(30), 2), 0.7),
    ),
}


@pytest.mark.parametrize(
    ("family", "prior"),
    [*(("multinomial", x) for x in PRIORS), ("vector", "py"), ("gaussian", "mfm"), ("overdispersed", "dp")],
)
def test_jumps_alone_match_enumeration(family, prior):
    """The library is of arbitrary partitions, since any library must do."""
    (family, data, evidence), (prior, law), rng = FAMILIES[family], PRIORS[prior], np.random.default_rng(0)
    model = bm.Mixture(family, prior).resolve(data)
    seating = Seating(model, model.rows_of(data), 6)
    seated, room = seating.seated(32, np.zeros(6, int), {}, [], rng), region.allocate(6, 32)
    ballots, drawn = library_of(rng.integers(4, size=(4, 20, 6)), None, rng).ballots, []
    proposals, is_collapsed = 25 if family.is_conjugate else 60, not seating.kernel.has_sampled
    for _ in range(8000):
        assert jumps.run(*seated, ballots, room, proposals, is_collapsed, np.zeros(0), rng) >= 0
        drawn.append(seated.seats.labels.copy())
    expected, every = exact.posterior(6, evidence, law), exact.partitions(6)
    exact.assert_frequencies(exact.partition_number(np.array([drawn])), expected, 0.02)
    counts = np.array([[len(set(labels)) for labels in drawn]])
    exact.assert_mean(counts, expected @ (every.max(axis=1) + 1))


@pytest.mark.parametrize("apart", [[0, 1, 1, 2, 3], [0, 1, 0, 1, 2], [0, 1, 2, 3, 4]])
def test_one_jump_with_commuters_flows_alike_in_both_directions(apart):
    """Among many disputes, errors in detailed balance can cancel. Here rows 0 and 1 are the only anchors."""
    words, rng = WORDS[1:], np.random.default_rng(0)
    model = bm.Mixture(bm.Multinomial(0.5), bm.DirichletProcess(1.5)).resolve(words)
    seated = Seating(model, model.rows_of(words), 5).seated(32, np.zeros(5, int), {}, [], rng)
    library = dataclasses.replace(
        library_of(rng.integers(2, size=(2, 4, 5)), None, rng),
        partitions=np.array([[0] * 5, apart], np.uint16),
        voters=np.array([[[0], [1]]], np.int16),
        starts=np.array([0, 2]),
        anchors=np.array([0, 1]),
        lottery=np.zeros(1, np.int32),
    )
    room, drawn = region.allocate(5, 32), []
    for _ in range(30_000):
        jumps.run(*seated, library.ballots, room, 15, True, np.zeros(0), rng)
        drawn.append(seated.seats.labels.copy())
    numbers = exact.partition_number(np.array([drawn]))
    expected = exact.posterior(5, exact.multinomial(words, 0.5), exact.pitman_yor(1.5))
    expected = expected * np.isin(np.arange(len(expected)), numbers)
    assert np.count_nonzero(expected) > 10
    exact.assert_frequencies(numbers, expected / expected.sum())


@given(arrays(np.int64, (2, 4, 12), elements=st.integers(0, 20)))
def test_a_dispute_has_distinct_anchors_that_its_two_partitions_group_differently(visited):
    library = library_of(visited, None, np.random.default_rng(0))
    if library is None:
        together = visited[..., None] == visited[..., None, :]
        assert (together == together[0, 0]).all() or together.sum(axis=-1).max() > 1
        return
    for dispute in np.unique(library.lottery)[:20]:
        anchors = library.anchors[library.starts[dispute] : library.starts[dispute + 1]]
        one, other = library.partitions[library.voters[dispute, :, 0]][:, anchors]
        assert 2 <= len(set(anchors)) == len(anchors) <= MOST_ANCHORS
        assert ((one[:, None] == one) != (other[:, None] == other)).any()


def crossed():
    """Four groups of copies that pair off in two ways, with a deep valley between."""
    first, second = np.kron([[1, 0], [1, 0], [0, 1], [0, 1]], [3, 3]), np.kron([[1, 0], [0, 1]] * 2, [3, 3])
    return np.repeat(np.hstack([first, second]), 12, axis=0)


PAIRED = bm.Mixture(bm.Multinomial(0.5), bm.Finite(2, 1.0))
WAYS = [np.repeat(way, 12) for way in ([0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1])]


@pytest.fixture
def frequent_jumps(monkeypatch):
    monkeypatch.setattr(jumps, "_WORK_BETWEEN_BOUTS", 1e5)


def test_jumps_weigh_two_modes_that_no_other_move_joins(frequent_jumps):
    """The two modes are mirror images, so each has half of the mass, though three chains start in one."""
    post = bm.sample(PAIRED, crossed(), init=WAYS, warmup=100, draws=2000, seed=0)
    is_first_way = post.partitions[..., 0] == post.partitions[..., 12]
    assert post.converged
    exact.assert_frequencies(is_first_way.astype(int), np.full(2, 0.5), 0.03)
    assert post.disputed_clusters().empty
    assert post.run.most_ess == verdict.ESS_OF_A_SEARCH
    without = exact.quietly(bm.sample, PAIRED, crossed(), init=WAYS, warmup=0, draws=1000, seed=0)
    assert not without.converged


def paired_sampler():
    return CollapsedSampler(PAIRED, LocalRows(PAIRED.rows_of(crossed())))


def test_a_trial_gives_the_log_ratio_of_two_modes_and_nan_where_a_dispute_does_not_apply():
    rng, sampler = np.random.default_rng(0), paired_sampler()
    library = library_of(np.repeat(np.array(WAYS)[:, None], 4, axis=1), None, rng)
    position, disputes = sampler.start(WAYS[0], {}, rng), library.lottery[::1000]
    np.testing.assert_allclose(sampler.try_jumps(position, WAYS[0], library, disputes, rng), 0, atol=0.01)
    assert np.isnan(sampler.try_jumps(position, 0 * WAYS[0], library, disputes, rng)).all()


def lottery_of(change, is_known=True, prospects=0):
    ones, sums = np.ones(len(change)), np.zeros((3, len(change)))
    return Lottery(
        ones,
        ones,
        ones,
        ones,
        np.array(change),
        is_known * ones,
        prospects * ones > 0,
        prospects * ones,
        *sums,
    )


def test_trials_move_proposals_to_the_disputes_that_work_and_from_easy_changes_to_hard_ones():
    lottery = lottery_of([0, 0, 1, 1])
    lottery.add_trials(np.tile(np.arange(4), 40), np.tile([0, -30, -12, -30], 40))
    factors = lottery.promise()
    assert factors[2] > 100 * factors[3]
    easy, hard = np.bincount(lottery.change, factors)
    assert easy < 0.2
    assert hard == pytest.approx(2, rel=0.05)


def test_a_dispute_that_seldom_applies_does_not_win_by_its_few_trials():
    lottery = lottery_of([0, 0])
    lottery.add_trials(np.repeat([0, 1], 40), np.r_[np.full(40, -9.0), -6.0, np.full(39, np.nan)])
    assert np.mean(lottery.tickets() == 0) > 0.95


def test_a_dispute_is_not_credited_with_the_luck_of_the_partition_that_it_was_tried_from():
    """The first is worse than the second from any partition, but was mostly tried from an easy one."""
    lottery = lottery_of([0, 0])
    for _ in range(5):
        lottery.add_trials(np.repeat([0, 1], [18, 2]), np.repeat([-12.0, -9.0], [18, 2]))
        lottery.add_trials(np.repeat([0, 1], [2, 18]), np.repeat([-21.0, -18.0], [2, 18]))
    assert np.mean(lottery.tickets() == 1) > 0.4  # by their plain means it would be 0.1


def test_a_deserted_mode_is_proposed_only_if_its_trials_promise_some_mass():
    lottery = lottery_of([0, 1, 2], prospects=np.array([0, 100, 100]))
    lottery.add_trials(np.tile(np.arange(3), 20), np.tile([-9, -9, -np.inf], 20))
    held, promising, hopeless = np.bincount(lottery.tickets(), minlength=3)
    assert held > promising > 100 * hopeless


@given(arrays(float, (3, 6), elements=st.floats(-40, 5) | st.just(np.nan)), arrays(bool, 6))
def test_no_change_gains_proposals_by_its_trials(log_ratios, is_known):
    lottery = lottery_of(np.arange(6) // 3, is_known)
    lottery.add_trials(np.tile(np.arange(6), 3), log_ratios.ravel())
    totals = np.bincount(lottery.change, lottery.promise())
    assert ((totals > 0) & (totals < 3.001)).all()


def test_leads_are_the_deserted_modes_that_trials_did_not_rule_out():
    lottery = lottery_of([0, 0, 1, 2, 3], prospects=np.array([150, 150, 300, 20, 0]))
    lottery.add_trials(np.arange(5), np.array([-25, -18, -np.inf, -18, -1]))
    assert lottery.leads().tolist() == [1, 3]


def test_partitions_that_part_the_same_anchors_in_another_way_neither_vote_nor_count_as_one_change():
    rows = np.arange(200)
    partitions = np.repeat([0 * rows, rows >= 100, rows >= 185, rows >= 100], 10, axis=0).astype(np.uint16)
    pairs, anchors = np.array([[0, 10], [0, 20], [1, 33]]), np.array([0, 199, 0, 199, 5, 150])
    disputes = Disputes(None, np.full(3, 2), anchors, None, None, None, np.arange(0, 8, 2))
    modes = Modes.of(Memberships.of(partitions), pairs, disputes, 40)
    voters = modes.voters(np.random.default_rng(0))[:, 1]
    assert [set(each[each >= 0] // 10) for each in voters] == [{1, 3}, {2}, {1, 3}]
    first, second, third = modes.changes(np.zeros(3, int), np.zeros(3, bool))
    assert first == third != second


def test_a_mode_with_one_more_small_cluster_does_not_vote_for_the_mode_without_it():
    rows = np.arange(400)
    partitions = np.repeat([rows >= 200, 0 * rows, 2 * (rows % 12 == 5)], 5, axis=0).astype(np.uint16)
    disputes = Disputes(None, np.array([2]), np.array([0, 399]), None, None, None, np.array([0, 2]))
    holds = Modes.of(Memberships.of(partitions), np.array([[0, 5]]), disputes, 15).holds
    assert np.flatnonzero(holds[1, 0]).tolist() == [5, 6, 7, 8, 9]


def test_settlers_report_voters_for_a_mode_that_one_scout_found():
    rng, sampler, visited = np.random.default_rng(0), paired_sampler(), np.tile(WAYS[0], (4, 8, 1))
    chains = [Chain.at(sampler.start(WAYS[0], {}, rng)) for _ in range(4)]
    library = library_of(visited, None, rng, [WAYS[3]], warmup.trial(chains, visited, sampler, 1e6))
    reports, _ = scouts.settled(chains, library, sampler, 100)
    assert len(reports) >= 3
    assert all(np.array_equal(x != x[0], WAYS[3]) for x in reports)


def test_a_melting_scout_merges_a_split_that_is_not_worth_it():
    model, rng = bm.Mixture(bm.Multinomial(0.5)), np.random.default_rng(0)
    sampler = CollapsedSampler(model, LocalRows(model.rows_of(crossed()[:12])), split_merge=False)
    position = sampler.start(np.arange(12) // 6, {"alpha": 1e-9}, rng)
    assert len(set(sampler.scout(position, warmup.Start.MELTED, 1, rng).position.labels)) == 1


def test_blocks_are_the_rows_that_change_cluster_together():
    rng = np.random.default_rng(0)
    partitions = np.tile(np.arange(120) // 40, (60, 1)).astype(np.uint16)
    partitions[:, [3, 50, 51]] = rng.integers(3, size=(60, 1))
    partitions[:, 100:] = rng.integers(3, size=(60, 20))
    rows, tickets = blocks_in(partitions, rng)
    blocks = [set(rows[start:end]) for start, end in tickets]
    cores = [set(range(40)) - {3}, set(range(40, 80)) - {50, 51}, set(range(80, 100))]
    assert all(core in blocks for core in cores)
    assert np.mean([block == {3, 50, 51} for block in blocks if block not in cores]) > 0.95


@pytest.mark.parametrize("prior", PRIORS)
def test_block_moves_match_enumeration(prior):
    """With a block of one row for each row, they reach every partition."""
    (family, data, evidence), (prior, law) = FAMILIES["multinomial"], PRIORS[prior]
    model, rng = bm.Mixture(family, prior).resolve(data), np.random.default_rng(0)
    sampler = CollapsedSampler(model, LocalRows(model.rows_of(data)), shares=(0, 1), scan=False)
    spans = [(start, start + size) for size in (1, 2, 3) for start in range(7 - size)]
    blocks = np.arange(6, dtype=np.int32), np.array(spans), 30
    plan = sweep.Plan(sampler.order, np.zeros(2), np.zeros(2), 1.0, 1.0, *blocks)
    seated, drawn = sampler.seating.seated(32, np.zeros(6, int), {}, [], rng), np.zeros((30_000, 6), np.int32)
    sweep.run(*seated, sampler.alike, plan, 0, np.zeros((30_000, 4)), np.ones(30_000, bool), drawn, rng)
    exact.assert_frequencies(exact.partition_number(drawn[None]), exact.posterior(6, evidence, law), 0.02)


def test_a_chain_is_put_in_a_large_mode_that_only_scouts_found():
    rng, sampler, visited = np.random.default_rng(0), paired_sampler(), np.tile(WAYS[0], (4, 8, 1))
    chains = [Chain.at(sampler.start(WAYS[0], {}, rng)) for _ in range(4)]
    library = library_of(visited, None, rng, [WAYS[3]] * 2, warmup.trial(chains, visited, sampler, 1e6))
    moved = [chain.position.labels for chain in scouts.following_leads(chains, library, sampler, 100)]
    np.testing.assert_equal(moved[0], WAYS[0])
    assert sum(np.array_equal(x != x[0], WAYS[3]) for x in moved) == 1


def test_a_graft_leaves_no_stub_of_the_cluster_that_it_splits():
    labels, guide = np.repeat([0, 1], 10), np.repeat([0, 1, 2], [4, 4, 12])
    grafted = scouts._with_graft(labels, guide, np.array([0, 4]))
    assert np.array_equal(grafted[:, None] == grafted, guide[:, None] == guide)


def test_a_warm_up_too_short_to_repay_a_library_builds_none():
    assert exact.quietly(bm.sample, PAIRED, crossed(), init=WAYS, warmup=59, draws=4).run.library is None


def test_a_library_remembers_a_mode_that_every_chain_has_left():
    rng = np.random.default_rng(0)
    library = library_of(np.repeat(np.array(WAYS)[:, None], 8, axis=1), None, rng)
    for _ in range(3):
        library = library_of(np.tile(WAYS[0], (4, 8, 1)), library, rng)
        assert (library.partitions == WAYS[3]).all(axis=1).any()


def test_draws_with_jumps_depend_on_the_seed_alone(frequent_jumps, tmp_path, monkeypatch):
    options = {"init": WAYS, "warmup": 60, "seed": 1}
    whole = exact.quietly(bm.sample, PAIRED, crossed(), draws=90, threads=1, **options)
    assert whole.run.library is not None
    monkeypatch.setattr(run, "_BATCH_WORK", 1)
    exact.quietly(bm.sample, PAIRED, crossed(), draws=37, threads=3, **options).save(tmp_path / "run.nc")
    np.testing.assert_equal(
        exact.quietly(bm.load(tmp_path / "run.nc").extend, 53).partitions, whole.partitions
    )


@pytest.mark.parametrize("sweeps", [11, 30, 45])
def test_a_checkpoint_from_inside_warm_up_resumes_to_the_same_draws(
    sweeps, frequent_jumps, tmp_path, monkeypatch
):
    options, record = {"init": WAYS, "warmup": 60, "draws": 40, "seed": 1}, run.Run.record
    whole = exact.quietly(bm.sample, PAIRED, crossed(), **options)

    def interrupt(self, number, *arguments):
        if self.chains[number].sweeps >= sweeps:
            raise KeyboardInterrupt
        record(self, number, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run.Run, "record", interrupt)
        bm.sample(PAIRED, crossed(), checkpoint=tmp_path / "run.nc", **options)
    resumed = exact.quietly(bm.sample, PAIRED, crossed(), checkpoint=tmp_path / "run.nc", **options)
    np.testing.assert_equal(resumed.partitions, whole.partitions)


def test_a_restart_in_one_cluster_is_not_mistaken_for_the_chain_that_it_replaces():
    sampler, rng, once = paired_sampler(), np.random.default_rng(0), np.ones(1, bool)
    reached = sampler.advance(0, sampler.start(WAYS[3], {}, rng), 0, once).position
    restarted = sampler.restart(reached, 0.0)
    expected = paired_sampler().advance(0, restarted, 0, once).partitions
    np.testing.assert_equal(sampler.advance(0, restarted, 0, once).partitions, expected)


def test_a_cluster_past_a_finite_priors_last_slot_is_not_seated_among_the_drafts():
    model = bm.Mixture(bm.Multinomial(0.5), bm.Finite(23))
    assert Seating(model, model.rows_of(crossed()), 48).capacity_for(25) - 8 > 25


def test_a_rise_of_the_log_joint_shows_even_against_two_draws_a_chain():
    lp, counts = np.random.default_rng(0).normal(size=(2, 4, 200))
    traces = {"lp": lp, "n_clusters": counts.round()}
    assert verdict.judge(traces, before=lp[:, :2] - 50).is_still_climbing
    assert not verdict.judge(traces, before=lp[:, :2]).is_still_climbing


def test_a_stranded_chain_reaches_the_others_before_draws_are_kept():
    noise = np.random.default_rng(0).random((1000, 20))
    post = bm.sample(bm.default_model(noise), noise, seed=0)
    assert post.converged
    assert post.cluster_count()[1] > 0.99
    assert "chain 0 was stranded" in post.summary()


def test_a_chain_that_holds_many_copies_of_each_cluster_is_stranded():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6000, 2)) + 8 * rng.integers(2, size=(6000, 1))
    starts = [rng.integers(100, size=6000), np.zeros(6000, int)]
    model = bm.default_model(points)
    post = exact.quietly(bm.sample, model, points, chains=2, init=starts, warmup=40, draws=20, seed=0)
    assert post.run.chains[0].stranded_at > 20
    assert post.draws["n_clusters"].max() <= 4


def test_copies_melt_within_a_hundred_sweeps_of_many_rows_that_overlap():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8000, 2)) + 3 * rng.integers(2, size=(8000, 1))
    options = {"chains": 1, "init": rng.integers(300, size=8000), "warmup": 100, "draws": 1, "seed": 0}
    post = exact.quietly(bm.sample, bm.default_model(points), points, **options)
    assert post.draws["n_clusters"].max() <= 8


def test_the_overdispersed_sampler_splits_and_merges_its_way_to_four_clusters_of_twins(shared):
    data = bm.read(shared / "microbiome/Twins.csv", transpose=True)
    starts = [np.random.default_rng(0).integers(k, size=len(data)) for k in (1, 12, 2, 8)]
    post = exact.quietly(bm.sample, bm.default_model(data), data, init=starts, draws=50, seed=0)
    assert post.cluster_count().to_dict() == {4: 1.0}


@pytest.mark.parametrize(("prior", "expected"), [(bm.DirichletProcess(), 4), (bm.Finite(3), 3)])
def test_a_scout_keeps_the_splits_that_are_worth_it_and_that_the_prior_allows(prior, expected):
    model, rng = bm.Mixture(bm.Multinomial(0.5), prior), np.random.default_rng(0)
    sampler = CollapsedSampler(model, LocalRows(model.rows_of(crossed())))
    scouted = sampler.scout(sampler.start(WAYS[0], {}, rng), warmup.Start.CUT, 30, rng).position.labels
    assert len(set(scouted)) == expected
    assert all(len(set(group)) == 1 for group in scouted.reshape(4, 12))
