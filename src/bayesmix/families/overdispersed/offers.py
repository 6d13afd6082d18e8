"""Offering a row a cluster of its own, in a Gibbs step over the clusters and one auxiliary one.

The auxiliary parameters come from the prior (Neal's algorithm 8), or from a fit to the row. Those of the
prior never suit a row of many words, while a lone row's own suit it so well that it would never leave.
A fitted offer counts by its importance weight, which is near the row's marginal likelihood in both cases.
"""

from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.overdispersed.bags import END, START, set_total
from bayesmix.families.overdispersed.clusters import IS_FITTED, SLOT, TINY, VALUE, Clusters, draw_gamma
from bayesmix.support.compiler.jit import inlined

_OFFERED_WORDS = 3.0  # a draw from the prior seldom suits more words than this


@inlined
def _word_count(s: Clusters, row: int) -> int:
    return max(s.rows.bounds[row, END] - s.rows.bounds[row, START] - 1, 0)


@kernel.chance_of_offer.register(Clusters)
def _chance_of_offer(s: Clusters, row: int, rng: Generator) -> float:
    """It also draws the kind of offer. One from the prior costs ten scores, and a fitted one far more."""
    chance = s.fitted_share + _OFFERED_WORDS / max(_word_count(s, row), _OFFERED_WORDS)
    s.offered[IS_FITTED] = rng.random() * chance < s.fitted_share
    return min(chance, 1.0)


@inlined
def _weigh_alone(s: Clusters, row: int, slot: int, is_drawn: bool, rng: Generator) -> None:
    s.by_slot[0], s.offered[SLOT] = row, slot
    s.offered[VALUE] = kernel.weigh(s, s.by_slot[:1], slot, slot, is_drawn, rng)


@kernel.offer_own.register(Clusters)
def _offer_own(s: Clusters, row: int, own: int, rng: Generator) -> None:
    if s.offered[IS_FITTED]:
        _weigh_alone(s, row, own, False, rng)


@kernel.offer.register(Clusters)
def _offer(s: Clusters, row: int, spare: int, rng: Generator) -> None:
    if s.offered[IS_FITTED]:
        _weigh_alone(s, row, spare, True, rng)
        kernel.adopt_weighed(s, spare)
    else:
        alpha = s.alphas[spare]
        absent, total, count = s.shapes[s.width], 0.0, _word_count(s, row)
        for word in s.rows.words[s.rows.bounds[row, START] :][:count]:
            alpha[word] = draw_gamma(s.shapes[word], s.rate, rng)
            absent, total = absent - s.shapes[word], total + alpha[word]
        s.offered[SLOT], s.offered[VALUE] = spare, draw_gamma(absent, s.rate, rng) if count < s.width else 0.0
        alpha[s.width] = total + s.offered[VALUE]


@kernel.take_offer.register(Clusters)
def _take_offer(s: Clusters, row: int, spare: int, rng: Generator) -> None:
    """Gamma variables given their sum are that sum times a Dirichlet."""
    if s.offered[IS_FITTED]:
        return
    shares = s.fitted[0]
    for word in range(s.width):
        shares[word] = draw_gamma(s.shapes[word], 1.0, rng)
    for word in s.rows.words[s.rows.bounds[row, START] :][: _word_count(s, row)]:
        shares[word] = 0.0
    set_total(shares, s.width)
    for word in range(s.width):
        if shares[word] > 0:
            s.alphas[spare, word] = max(s.offered[VALUE] * (shares[word] / shares[s.width]), TINY)
