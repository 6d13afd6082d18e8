"""Two kernels as one, whose scores add up. More than two are pairs within pairs."""

import functools
from typing import Any, NamedTuple

from numpy.random import Generator

from bayesmix.families import kernel
from bayesmix.families.kernel import Costs, Kernel
from bayesmix.support.arrays import Array
from bayesmix.support.compiler import lanes
from bayesmix.support.compiler.lanes import WIDTH


class Pair(NamedTuple):
    first: Any
    second: Any
    scores: Array  # the second's


def joined(kernels: list[Kernel]) -> Kernel:
    return functools.reduce(_paired, kernels)._replace(words=None)


def _paired(first: Kernel, second: Kernel) -> Kernel:
    return Kernel(
        lambda capacity: Pair(first.make(capacity), second.make(capacity), lanes.zeros(capacity)),
        Costs(*(a + b for a, b in zip(first.costs, second.costs, strict=True))),
        order=second.order if first.order is None else first.order,
        learns=first.learns | second.learns,
        has_sampled=first.has_sampled or second.has_sampled,
    )


def _in_both(operation: Any) -> None:
    @operation.register(Pair)
    def both(s: Pair, *arguments: Any) -> None:
        operation(s.first, *arguments)
        operation(s.second, *arguments)


def _added_up(operation: Any) -> None:
    @operation.register(Pair)
    def total(s: Pair, *arguments: Any) -> float:
        return operation(s.first, *arguments) + operation(s.second, *arguments)


for _each in (
    kernel.move,
    kernel.rebuild,
    kernel.refresh,
    kernel.draft_add,
    kernel.draft_clear,
    kernel.redraw,
    kernel.fit_launch,
    kernel.adopt_weighed,
    kernel.offer_own,
):
    _in_both(_each)
for _each in (kernel.offer, kernel.take_offer, kernel.adopt, kernel.settle, kernel.relabel):
    _in_both(_each)
for _each in (kernel.total_evidence, kernel.draft_odds, kernel.merge_gain, kernel.merge_cost, kernel.weigh):
    _added_up(_each)


@kernel.score.register(Pair)
def _score(s: Pair, row: int, own: int, low: int, high: int, out: Array) -> None:
    kernel.call_score(s.first, row, own, low, high, out)
    kernel.call_score(s.second, row, own, low, high, s.scores)
    for at in range(low, high, WIDTH):
        lanes.store(out, at, lanes.load(out, at) + lanes.load(s.scores, at))


@kernel.score_slots.register(Pair)
def _score_slots(s: Pair, row: int, own: int, slots: Array, out: Array) -> None:
    kernel.score_slots(s.first, row, own, slots, out)
    kernel.score_slots(s.second, row, own, slots, s.scores)
    for slot in slots:
        out[slot] += s.scores[slot]


@kernel.density.register(Pair)
def _density(s: Pair, row: int, own: int, high: int, out: Array) -> None:
    kernel.density(s.first, row, own, high, out)
    kernel.density(s.second, row, own, high, s.scores)
    for slot in range(high):
        out[slot] += s.scores[slot]


@kernel.chance_of_offer.register(Pair)
def _chance_of_offer(s: Pair, row: int, rng: Generator) -> float:
    return kernel.chance_of_offer(s.first, row, rng) * kernel.chance_of_offer(s.second, row, rng)


@kernel.record.register(Pair)
def _record(s: Pair, out: Array, at: int) -> int:
    return kernel.record(s.second, out, kernel.record(s.first, out, at))
