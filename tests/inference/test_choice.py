"""Choices and totals from log weights, against plain NumPy."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from bayesmix.inference.choice import choose, log_total, rough_log_total
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.jit import entry_point

SLOTS = 40


@entry_point
def _choose(scores, log_priors, uniform):
    return choose(scores, log_priors, SLOTS, uniform)


@entry_point
def _totals(scores, log_priors):
    return log_total(scores, log_priors, SLOTS), rough_log_total(scores, log_priors, SLOTS)


def weights(rng, lead):
    """One slot has a lead over the others, of which some are empty."""
    scores, log_priors = rng.normal(size=SLOTS), np.where(rng.random(SLOTS) < 0.2, -np.inf, 0.0)
    best = rng.integers(SLOTS)
    scores[best], log_priors[best] = scores.max(), lead
    return scores, log_priors


@pytest.mark.parametrize("lead", [0, 9, 10.01, 13, 60])
def test_a_choice_inverts_the_cumulative_weights_even_far_behind_a_clear_winner(lead):
    rng = np.random.default_rng(0)
    for _ in range(300):
        (scores, log_priors), tail = weights(rng, lead), 10 ** rng.uniform(-8, 0)
        for uniform in (tail, 1 - tail):
            expected = np.searchsorted(softmax(scores + log_priors).cumsum(), uniform)
            assert _choose(lanes.copy(scores), lanes.copy(log_priors), uniform) == expected


@pytest.mark.parametrize("lead", [0, 4, 8, 60])
def test_a_rough_total_is_close_and_does_not_depend_on_the_order_of_the_slots(lead):
    rng = np.random.default_rng(0)
    (scores, log_priors), order = weights(rng, lead), rng.permutation(SLOTS)
    precise, rough = _totals(lanes.copy(scores), lanes.copy(log_priors))
    assert precise == pytest.approx(logsumexp(scores + log_priors), abs=1e-12)
    assert rough == pytest.approx(precise, abs=0.1)
    assert _totals(lanes.copy(scores[order]), lanes.copy(log_priors[order]))[1] == pytest.approx(
        rough, abs=1e-12
    )
