"""Splits, merges and jumps of overdispersed clusters.

Each cluster that one would make gets parameters from Gamma distributions fitted to its rows. The
approximations here only shape proposals; the acceptance ratio is exact.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.overdispersed.bags import (
    END,
    START,
    copy_vector,
    fill,
    log_likelihood,
    set_total,
    times_from,
)
from bayesmix.families.overdispersed.clusters import FITTING_WORK, TINY, Clusters, draw_gamma, log_prior
from bayesmix.families.overdispersed.newton import newton_step
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.gamma import log_gamma
from bayesmix.support.compiler.jit import compiled, inlined
from bayesmix.support.compiler.lanes import WIDTH

_FIT_STEPS = 12
_MERGED = 2
_MOST_STRETCH = 4.0


@inlined
def _expected_tables(alpha: Any, customers: Any) -> Any:
    """About alpha * (digamma(alpha + customers) - digamma(alpha)), for at least one customer."""
    near, far = 1.0 / (alpha + 0.5), 1.0 / (alpha + lanes.maximum(customers, 1.0) - 0.5)
    return 1.0 + alpha * (lanes.log(near / far) + (far * far - near * near) * (1 / 28))


@inlined
def _curvature(alpha: Any, customers: Any) -> Any:
    """About alpha^2 * (trigamma(alpha) - trigamma(alpha + customers))."""
    return 1.0 + alpha * alpha * (customers - 1.0) / ((alpha + 0.55) * (alpha + customers - 0.45))


@compiled
def _add_up_derivatives(s: Clusters) -> None:
    """The group's expected tables and curvatures at the mode so far, by word, with the prior's."""
    group, end, mode, curvatures, tables = (
        s.pool.group,
        s.pool.group.bounds[0, END],
        s.fitted[0],
        s.fitted[1],
        s.fitted[2],
    )
    for place in range(len(mode)):
        tables[place] = curvatures[place] = s.shapes[place]
    for at in range(0, end, WIDTH):
        alpha, counts = lanes.gather(mode, group.words, at), lanes.load(group.counts, at)
        times = lanes.maximum(times_from(group, at, end), 0.0 - times_from(group, at, end))
        lanes.store(s.spill, 0, times * _expected_tables(alpha, counts))
        lanes.store(s.spill, WIDTH, times * _curvature(alpha, counts))
        for lane in range(min(WIDTH, end - at)):
            word = np.uint32(group.words[at + lane])
            tables[word] += s.spill[lane]
            curvatures[word] += s.spill[WIDTH + lane]


@inlined
def _coupling(s: Clusters) -> float:
    """Of the log parameters through their total, as `newton_step` takes it."""
    return (s.fitted[1, s.width] - s.shapes[s.width]) / s.fitted[0, s.width] ** 2


@compiled
def _fit(s: Clusters, rows: Array) -> float:
    """Leave the rows' mode and curvatures in `fitted`. Returns the rate that divides their tables."""
    fill(s.pool, s.rows, rows)
    mode, curvatures, tables, width = s.fitted[0], s.fitted[1], s.fitted[2], s.width
    copy_vector(s.pooled, mode)
    for _ in range(_FIT_STEPS):
        _add_up_derivatives(s)
        rate = s.rate + (tables[width] - s.shapes[width]) / mode[width]
        if newton_step(mode, tables, curvatures, width, rate, _coupling(s)) < 0.2:
            break
    return rate


@inlined
def _pulls(s: Clusters, low: int) -> Any:
    """Each log parameter's effect on the total, for the words that the rows hold."""
    is_held = lanes.above(lanes.load(s.fitted[1], low), lanes.splat(1.0)) * lanes.first(s.width - low)
    return lanes.load(s.fitted[0], low) * is_held


@compiled
def _stretch(s: Clusters, source: Array, target: Array, is_undone: bool) -> float:
    """Widen the one direction in which the fitted log parameters rise together, or narrow it again.

    The rows fix proportions far better than the total, and independent Gammas would miss that. The map is
    linear in log parameters. Returns the log of its Jacobian, which is the factor of widening.
    """
    mode, curvatures = s.fitted[0], s.fitted[1]
    variances = offsets = lanes.splat(0.0)
    for low in range(0, s.width, WIDTH):
        pulls, variance = _pulls(s, low), 1.0 / lanes.load(curvatures, low)
        variances += pulls * pulls * variance
        # The log of a Gamma falls short of its mode by about half its variance.
        offsets += pulls * (lanes.log(lanes.load(source, low) / lanes.load(mode, low)) + 0.5 * variance)
    total = max(lanes.total(variances), TINY)
    factor = 1 / math.sqrt(max(1 - _coupling(s) * total, _MOST_STRETCH**-2))
    step = ((1 / factor if is_undone else factor) - 1) * lanes.total(offsets) / total
    for low in range(0, s.width, WIDTH):
        change = lanes.exp(step * _pulls(s, low) / lanes.load(curvatures, low))
        lanes.store(target, low, lanes.load(source, low) * change)
    return math.log(factor)


@compiled
def _weight(s: Clusters, rows: Array, alpha: Array, is_drawn: bool, rng: Generator) -> float:
    """log p(alpha, rows) - log q(alpha | rows), after drawing alpha from q if asked.

    q stretches a Gamma for each parameter, which has the fitted mode and curvature in the log.
    """
    _fit(s, rows)
    mode, shapes, gammas, log_q = s.fitted[0], s.fitted[1], s.fitted[2], lanes.splat(0.0)
    if is_drawn:
        copy_vector(mode, gammas)
        for word in range(s.width):
            gammas[word] = draw_gamma(shapes[word], shapes[word] / mode[word], rng)
        log_jacobian = _stretch(s, gammas, alpha, False)
        set_total(alpha, s.width)
    else:
        log_jacobian = _stretch(s, alpha, gammas, True)
    for low in range(0, s.width, WIDTH):
        shape, value = lanes.load(shapes, low), lanes.load(gammas, low)
        rate = shape / lanes.load(mode, low)
        density = shape * (lanes.log(rate) + lanes.log(value)) - rate * value - log_gamma(shape)
        log_q += density * lanes.first(s.width - low)
    log_joint = log_likelihood(s.pool.group, 0, alpha, 1.0) + log_prior(s, alpha)
    return log_joint + log_jacobian - lanes.total(log_q)


@kernel.merge_gain.register(Clusters)
def _merge_gain(
    s: Clusters, rows: Array, cut: int, first: int, second: int, draft: int, rng: Generator
) -> float:
    is_split = first == second
    gain = _weight(s, rows, s.alphas[first] if is_split else s.proposed[_MERGED], not is_split, rng)
    gain -= _weight(s, rows[:cut], s.proposed[0] if is_split else s.alphas[first], is_split, rng)
    return gain - _weight(s, rows[cut:], s.proposed[1] if is_split else s.alphas[second], is_split, rng)


@kernel.merge_cost.register(Clusters)
def _merge_cost(s: Clusters, cut: int, count: int, row_cost: float) -> float:
    entries = count * len(s.rows.words) / len(s.rows.bounds)
    fitting = (
        FITTING_WORK * s.width + 3 * (entries + len(s.pool.tally)) + 50 * min(entries, len(s.pool.tally))
    )
    return fitting + row_cost * (cut // 2)


@kernel.settle.register(Clusters)
def _settle(s: Clusters, rows: Array, slot: int, rng: Generator) -> None:
    _weight(s, rows, s.alphas[slot], True, rng)


@kernel.adopt.register(Clusters)
def _adopt(s: Clusters, first: int, second: int) -> None:
    for part, slot in enumerate((first, second)):
        copy_vector(s.proposed[_MERGED if first == second else part], s.alphas[slot])


@compiled
def _add_tables(s: Clusters, row: int, masses: Array, rate: float, sign: float) -> float:
    """Parameters are estimated as masses over a rate. Add a row's share to both, or take it out."""
    rows, end, scale, added = s.rows, s.rows.bounds[row, END], 1 / rate, 0.0
    for at in range(rows.bounds[row, START], end, WIDTH):
        alpha = scale * lanes.gather(masses, rows.words, at)
        lanes.store(s.spill, 0, sign * _expected_tables(alpha, lanes.load(rows.counts, at)))
        for lane in range(min(WIDTH, end - at)):
            word = np.uint32(rows.words[at + lane])
            if word < s.width:
                step = max(s.spill[lane], min(s.shapes[word] - masses[word], 0.0))
                masses[word], added = masses[word] + step, added + step
            else:
                rate = max(rate + s.spill[lane] / (scale * masses[s.width]), s.rate)
    masses[s.width] += added
    return rate


@kernel.draft_add.register(Clusters)
def _draft_add(s: Clusters, row: int, slot: int) -> None:
    side = slot & 1
    s.draft_rates[side] = _add_tables(s, row, s.draft_masses[side], s.draft_rates[side], 1.0)


@kernel.draft_odds.register(Clusters)
def _draft_odds(s: Clusters, row: int, draft: int, scratch: Array) -> float:
    first = log_likelihood(s.rows, row, s.draft_masses[0], 1 / s.draft_rates[0])
    return first - log_likelihood(s.rows, row, s.draft_masses[1], 1 / s.draft_rates[1])


@kernel.draft_clear.register(Clusters)
def _draft_clear(s: Clusters, rows: Array, draft: int) -> None:
    for side in range(2):
        s.draft_rates[side] = s.draft_prior
        for word in range(len(s.pooled)):
            s.draft_masses[side, word] = s.draft_prior * s.pooled[word]


@kernel.fit_launch.register(Clusters)
def _fit_launch(s: Clusters, rows: Array, slot: int) -> None:
    s.launch_rates[slot] = _fit(s, rows)
    for word in range(len(s.pooled)):
        s.launches[slot, word] = s.fitted[0, word] * s.launch_rates[slot]


@kernel.score_slots.register(Clusters)
def _score_slots(s: Clusters, row: int, own: int, slots: Array, out: Array) -> None:
    """Under the launch's fit, from which the row is taken out, or it would seldom leave."""
    for slot in slots:
        masses, rate = s.launches[slot], s.launch_rates[slot]
        if slot == own:
            copy_vector(masses, s.fitted[0])
            masses, rate = s.fitted[0], _add_tables(s, row, s.fitted[0], rate, -1.0)
        out[slot] = log_likelihood(s.rows, row, masses, 1 / rate)


@kernel.weigh.register(Clusters)
def _weigh(s: Clusters, rows: Array, slot: int, empty: int, is_proposed: bool, rng: Generator) -> float:
    return _weight(s, rows, s.weighed[slot] if is_proposed else s.alphas[slot], is_proposed, rng)


@kernel.adopt_weighed.register(Clusters)
def _adopt_weighed(s: Clusters, slot: int) -> None:
    copy_vector(s.weighed[slot], s.alphas[slot])
