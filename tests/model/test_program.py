"""NumPyro programs in, and out; and each engine tied to their log-density."""

import functools
import gc
import itertools

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import sparse, special, stats

import bayesmix as bm
from bayesmix.inference.passes import Passes
from bayesmix.inference.shards import LocalRows
from bayesmix.model import conjugacy

POINTS = np.random.default_rng(0).normal(size=(7, 2))
COUNTS = bm.Multinomial(0.1)


@pytest.mark.parametrize(
    ("name", "edits", "data", "family", "prior"),
    [
        ("finite_mixture", {"k": 3, "weight_concentration": 0.5}, exact.FIVE, COUNTS, bm.Finite(3, 0.5)),
        ("stick_breaking", {"truncation": 3, "alpha": 2.0}, exact.FIVE, COUNTS, bm.DirichletProcess(2.0, 3)),
        (
            "stick_breaking",
            {"truncation": 3, "alpha": dist.Gamma(2.0, 4.0)},
            exact.FIVE,
            COUNTS,
            bm.DirichletProcess(dist.Gamma(2.0, 4.0), 3),
        ),
        ("pitman_yor", {"truncation": 3}, exact.FIVE, COUNTS, bm.PitmanYor(1.0, 0.25, 3)),
        (
            "mixture_of_finite",
            {"most": 2},
            exact.FIVE,
            COUNTS,
            bm.MixtureOfFinite(dist.Categorical(np.full(2, 0.5))),
        ),
        ("coins", {"k": 3, "a": 2.0}, exact.FIVE, bm.Binomial(10, 2.0), bm.Finite(3, 1.0)),
        (
            "gaussian_mixture",
            {},
            POINTS,
            bm.Gaussian("full", np.zeros(2), 0.01, 4.0, np.eye(2)),
            bm.Finite(3, 1.0),
        ),
        ("overdispersed_mixture", {"k": 3}, exact.FIVE, bm.OverdispersedMultinomial(), bm.Finite(3, 1.0)),
    ],
)
def test_shipped_programs_are_recognised(name, edits, data, family, prior):
    assert bm.from_numpyro(functools.partial(exact.program(name), **edits), data) == bm.Mixture(family, prior)


@pytest.mark.parametrize(
    ("family", "prior", "data"),
    [
        (bm.Multinomial(dist.Gamma(1.0, 2.0)), bm.DirichletProcess(dist.LogNormal(0.0, 1.0), 3), exact.FIVE),
        (bm.Multinomial([0.1, 0.2, 0.3], 0.5), bm.Finite(3, weights=[0.2, 0.3, 0.5]), exact.FIVE),
        (bm.Binomial(), bm.Finite(3, [1, 2, 3]), bm.Dataset(exact.FIVE, trials=[5, 6, 7, 8, 9])),
        (bm.Gaussian("diag", [1, 2], 0.5, 3, [1, 2]), bm.Finite(3, 1.0), POINTS),
        (bm.Gaussian("spherical", [1, 2], 0.5, 3, 2.0), bm.Finite(3, 1.0), POINTS),
        (bm.Gaussian(mean=[1, 2], mean_precision=0.5, sd=[1, 2]), bm.Finite(3, 1.0), POINTS),
    ],
)
def test_a_mixtures_own_program_reads_back(family, prior, data):
    model = bm.Mixture(family, prior)
    function = (
        (lambda values: model.to_numpyro()(data.replace(values=values)))
        if isinstance(data, bm.Dataset)
        else model.to_numpyro()
    )
    assert bm.from_numpyro(function, data) == model


def edited(x, change=None):
    theta = numpyro.sample("theta", dist.Dirichlet(jnp.ones(3)).expand([3]).to_event(1))
    pi = numpyro.sample("pi", dist.Dirichlet(2 * theta[0] if change == "linked" else 2 * jnp.ones(3)))
    if change == "extra":
        numpyro.sample("noise", dist.Normal())
    if change == "factor":
        numpyro.factor("penalty", -theta[0, 0])
    theta = {"smoothed": 0.99 * theta + 0.01 / 3, "transposed": theta.T / theta.sum(0)[:, None]}.get(
        change, theta
    )
    with numpyro.plate("n", len(x)):
        if change == "summed out":
            parts = [dist.Multinomial(x.sum(-1), each) for each in theta]
            return numpyro.sample("w", dist.MixtureGeneral(dist.Categorical(pi), parts), obs=x)
        z = numpyro.sample("z", dist.Categorical(logits=(2 if change == "sharpened" else 1) * jnp.log(pi)))
        rows = (
            dist.Poisson(theta[z]).to_event(1)
            if change == "poisson"
            else dist.Multinomial(x.sum(-1), theta[z])
        )
        with numpyro.handlers.mask(mask=np.arange(len(x)) > 0 if change == "masked" else True):
            return numpyro.sample("w", rows, obs=x[::-1] if change == "reordered" else x)


@pytest.mark.parametrize("change", [None, "summed out"])
def test_other_ways_of_writing_the_model_are_followed(change):
    options = {"warmup": 10, "draws": 20, "seed": 0}
    model = bm.Mixture(bm.Multinomial(1.0), bm.Finite(3, 2.0))
    post = exact.quietly(bm.sample, functools.partial(edited, change=change), exact.FIVE, **options)
    np.testing.assert_equal(post.draws, exact.quietly(bm.sample, model, exact.FIVE, **options).draws)


@pytest.mark.parametrize(
    ("change", "site"),
    [
        ("linked", "theta"),
        ("factor", "penalty"),
        ("transposed", "theta"),
        ("sharpened", "pi"),
        ("reordered", "w"),
    ],
)
def test_what_is_not_an_exchangeable_mixture_is_refused_by_site(change, site):
    with pytest.raises(bm.InputError, match=f"site '{site}'.*NUTS"):
        bm.fit_em(functools.partial(edited, change=change), exact.FIVE)


def assert_not_conjugate(program, data, site):
    with pytest.raises(bm.InputError, match=f"site '{site}'"):
        conjugacy.from_sample(program, bm.Dataset(data), len(data), data.ndim == 1)


@pytest.mark.parametrize(
    ("change", "site"), [("extra", "noise"), ("smoothed", "w"), ("poisson", "theta"), ("masked", "w")]
)
def test_a_different_mixture_is_not_taken_for_a_conjugate_one(change, site):
    assert_not_conjugate(functools.partial(edited, change=change), exact.FIVE, site)


def gaussian_program(x, floor=0.0, shift=0.0, centre=0.0, rate=1e-4):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
    with numpyro.plate("component", 2):
        variance = numpyro.sample("variance", dist.InverseGamma(np.float32(2.0), rate))
        mean = numpyro.sample("mean", dist.Normal(centre, jnp.sqrt(variance / np.float32(0.01))))
    with numpyro.plate("row", len(x)):
        z = numpyro.sample("z", dist.Categorical(weights))
        sd = jnp.maximum(jnp.sqrt(variance), floor)
        numpyro.sample("x", dist.Normal(mean[z] + shift * (np.arange(len(x)) % 2), sd[z]), obs=x)


@pytest.mark.parametrize(
    ("edits", "change"),
    [
        ({}, {"floor": 0.05}),
        ({"rate": 1.0}, {"floor": 0.3}),
        ({"rate": 1.0, "centre": 1e4}, {"shift": 4.0}),
        ({"rate": 1.0, "centre": 1e9}, {"shift": 0.01}),
    ],
)
def test_a_change_in_the_priors_tail_or_beside_large_numbers_is_seen(edits, change):
    x = POINTS[:, 0] + edits.get("centre", 0.0)
    assert isinstance(bm.from_numpyro(functools.partial(gaussian_program, **edits), x).family, bm.Gaussian)
    assert_not_conjugate(functools.partial(gaussian_program, **edits, **change), x, "x")


@pytest.mark.parametrize("changed", [0, 7, 19])
def test_every_value_of_a_discrete_site_is_tried(changed):
    def rewritten(counts):
        def change(site):
            if site["name"] == "last" and site["type"] == "sample":
                site["value"] = jnp.where(site["value"] == changed, 5, site["value"])

        class Change(numpyro.primitives.Messenger):
            postprocess_message = staticmethod(change)

        with Change():
            exact.program("mixture_of_finite")(counts)

    assert_not_conjugate(rewritten, exact.FIVE, "l.*")


def tempered_by_size(counts):
    theta = numpyro.sample("theta", dist.Dirichlet(jnp.ones((2, counts.shape[1]))).to_event(1))
    with numpyro.plate("row", len(counts)):
        z = numpyro.sample("z", dist.Categorical(jnp.full(2, 0.5)))
        with numpyro.handlers.scale(scale=min(1, 300 / len(counts))):
            numpyro.sample("w", dist.Multinomial(counts.sum(-1), theta[z]), obs=counts)


def test_a_program_is_read_at_the_datas_real_size():
    assert bm.from_numpyro(tempered_by_size, sparse.eye_array(600, 2000, dtype=int)).family.power == 0.5
    with pytest.raises(bm.InputError, match="depend on the data"):
        bm.from_numpyro(tempered_by_size, sparse.eye_array(7000, 7001, dtype=int))


def test_a_program_may_compute_with_numpy():
    def program(x):
        gaussian_program(x, centre=float(jnp.mean(x)), rate=1.0)

    assert bm.from_numpyro(program, POINTS[:, 0]).family.mean == pytest.approx(POINTS[:, 0].mean())


def test_recognition_keeps_no_compiled_code():
    def alive_after(rows):
        bm.from_numpyro(exact.program("finite_mixture"), np.tile(exact.FIVE, (rows, 1)))
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    assert alive_after(2) >= max(alive_after(3), alive_after(4))


def test_large_sparse_data_is_not_made_dense_and_size_still_counts():
    data, finite = sparse.eye_array(60_000, 60_000, dtype=int), exact.program("finite_mixture")
    assert bm.from_numpyro(functools.partial(finite, k=2), data) == bm.Mixture(COUNTS, bm.Finite(2, 1.0))
    with pytest.raises(bm.InputError, match="depend on the data"):
        bm.from_numpyro(lambda counts: finite(counts, k=2 + (len(counts) > 1000)), data)


@pytest.mark.parametrize(
    ("family", "prior", "data"),
    [
        (bm.Multinomial(1.0), bm.DirichletProcess(dist.Gamma(1.0, 1.0)), exact.FIVE),
        (bm.Gaussian(), bm.MixtureOfFinite(dist.DiscreteUniform(1, 3)), POINTS),
    ],
)
def test_programs_run_under_numpyro(family, prior, data):
    program = bm.Mixture(family, prior).to_numpyro()
    mcmc = MCMC(NUTS(program, max_tree_depth=4), num_warmup=20, num_samples=10, progress_bar=False)

    @jax.jit  # or else each operation is compiled by itself
    def run(key):
        mcmc.run(key, data)
        return Predictive(program, num_samples=3)(key, data, observed=False)["rows"], mcmc.get_samples()

    rows, samples = run(jax.random.key(0))
    assert rows.shape == (3, *data.shape)
    assert not np.allclose(rows[0], data)
    assert all(np.isfinite(draws).all() and np.ptp(draws, axis=0).any() for draws in samples.values())


def density(name, values):
    with jax.enable_x64(True):
        values = {site: jnp.asarray(value) for site, value in values.items()}
        return float(log_density(exact.program(name), (exact.FIVE, 3), {"concentration": 0.7}, values)[0])


def weight_sites(name, weights):
    return (
        {"weights": weights}
        if name == "finite_mixture"
        else {"sticks": (weights / np.cumsum(weights[::-1])[::-1])[:-1]}
    )


@pytest.mark.parametrize("name", ["finite_mixture", "stick_breaking"])
def test_em_objective_is_the_unconstrained_density_with_labels_summed_out(name):
    em = bm.fit_em(
        lambda counts: exact.program(name)(counts, 3, concentration=0.7), exact.FIVE, seed=0, max_iter=5
    )
    values = weight_sites(name, em.weights) | {"components": em.components}
    with jax.enable_x64(True):
        values = {site: jnp.asarray(value) for site, value in values.items()}
        joint = jax.vmap(
            lambda labels: log_density(
                exact.program(name), (exact.FIVE, 3), {"concentration": 0.7}, values | {"labels": labels}
            )[0]
        )
        total = special.logsumexp(joint(np.array(list(itertools.product(range(3), repeat=5)))))
        for site, value in values.items():
            transform = dist.biject_to(
                dist.constraints.unit_interval if site == "sticks" else dist.constraints.simplex
            )
            total += transform.log_abs_det_jacobian(transform.inv(value), value).sum()
        assert em.objective[-1] == pytest.approx(float(total), abs=1e-8)


def test_collapsed_joint_follows_from_bayes_identity():
    post = exact.quietly(
        bm.sample, bm.Mixture(bm.Multinomial(0.7), bm.Finite(3)), exact.FIVE, chains=1, draws=8, seed=0
    )
    weights, components = np.array([0.2, 0.3, 0.5]), np.random.default_rng(0).dirichlet(np.ones(3), 3)
    for labels, lp in zip(post.partitions[0], post.draws["lp"][0], strict=True):
        labels = np.unique(labels, return_inverse=True)[1]
        given = stats.dirichlet.logpdf(weights, 1 + np.bincount(labels, minlength=3))
        given += sum(
            stats.dirichlet.logpdf(components[k], 0.7 + exact.FIVE[labels == k].sum(0)) for k in range(3)
        )
        joint = density("finite_mixture", {"weights": weights, "components": components, "labels": labels})
        assert lp == pytest.approx(joint - given + np.log(special.perm(3, labels.max() + 1)))


@pytest.mark.parametrize("name", ["finite_mixture", "stick_breaking"])
def test_blocked_gibbs_works_with_the_programs_density(name):
    model = bm.from_numpyro(lambda counts: exact.program(name)(counts, 3, concentration=0.7), exact.FIVE)
    rng, family, data = np.random.default_rng(0), model.family, bm.Dataset(exact.FIVE)
    weights, components = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3)
    passes = Passes(family, LocalRows(data), 3)
    natural, _ = passes.formulas.natural_parameters(passes.formulas.parameters(components, 3, -700))
    drawn = np.array([passes.draw(natural, np.log(weights), seed).labels for seed in range(3000)])
    values = weight_sites(name, weights) | {"components": components}
    for row in range(5):
        joints = [density(name, values | {"labels": np.where(np.arange(5) == row, k, 0)}) for k in range(3)]
        exact.assert_frequencies(drawn[None, :, row], special.softmax(joints), 0.02)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_gaussian_map_is_a_mode_of_its_program(covariance):
    em = bm.fit_em(bm.Mixture(bm.Gaussian(covariance), bm.Finite(1)), POINTS * [1, 30], seed=0)
    spread = em.components["covariance"][:, : 1 if covariance == "spherical" else None]

    def at(shift, stretch):
        values = {"weights": jnp.ones(1), "labels": np.zeros(7, int), "means": em.components["mean"] + shift}
        spreads = {"covariances": spread * stretch, "variances": spread * stretch}
        return log_density(em.model.to_numpyro(), (POINTS * [1, 30],), {}, values | spreads)[0]

    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.value_and_grad(at, (0, 1)))(0.0, 1.0)
    assert float(value) == pytest.approx(em.objective[-1])
    np.testing.assert_allclose(slopes, 0, atol=1e-8)
