"""Short runs in warm-up that look for modes which no chain has found."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.chain import Batch, Chain
from bayesmix.inference.chains.library import Library
from bayesmix.inference.chains.warmup import Jumping, Start
from bayesmix.inference.partitions import matching
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.threads import generators_from, map_threads


class _Party(NamedTuple):
    start: Start
    scouts: int  # for each chain
    shortening: int  # warm-up is this many times as long as each of them
    least_sweeps: int  # that can find anything

    def fits(self, warmup: int) -> bool:
        return warmup // self.shortening >= self.least_sweeps

    def sweeps(self, warmup: int) -> int:
        return max(warmup // self.shortening, self.least_sweeps)


_FRESH = _Party(Start.AFRESH, 5, 20, 15)
_CUTTING = _Party(Start.CUT, 3, 10, 8)
_MELTING = _Party(Start.MELTED, 4, 20, 6)
_MOST_CHAINS = 4  # that send scouts
_SETTLERS, _REPORTS = 8, 4  # each settler reports so many partitions
_LEADS_FOR_CHAINS = 10


def scouted(chains: list[Chain], sampler: Jumping, warmup: int, is_first: bool) -> tuple[list[Array], float]:
    """Where they ended, and the operations spent. The first start afresh, if warm-up is long enough."""
    if not _CUTTING.fits(warmup):
        return [], 0.0
    errands = [
        (party.start, party.sweeps(warmup))
        for party in (_FRESH if is_first and _FRESH.fits(warmup) else _CUTTING, _MELTING)
        for _ in range(party.scouts * min(len(chains), _MOST_CHAINS))
    ]

    def scout(number: int) -> Batch:
        position = chains[number % len(chains)].position
        return sampler.scout(position, *errands[number], position.generator(2 + number))

    batches = list(map_threads(scout, range(len(errands))))
    return [batch.position.labels for batch in batches], sum(batch.work for batch in batches)


def settled(
    chains: list[Chain], library: Library, sampler: Jumping, warmup: int
) -> tuple[list[Array], float]:
    """Partitions from copies of the chains that follow all of a library's leads, and the operations spent.

    A scout's one rough partition is a poor voter, so trials cannot yet tell whether its mode has any mass.
    """
    copies = [chains[number % len(chains)] for number in range(_SETTLERS)]
    batches = [each for each in _following(copies, library.leads, library, sampler, warmup) if each]
    later = [batch.partitions[len(batch.partitions) // 2 :] for batch in batches]
    return [x for own in later for x in own[spread_out(len(own), _REPORTS)]], sum(x.work for x in batches)


def following_leads(chains: list[Chain], library: Library, sampler: Jumping, warmup: int) -> list[Chain]:
    """Put a chain in each of the first few leads that one has room for. The first chain follows none.

    A chain that can neither leave such a mode nor be joined there shows in the verdict.
    """
    batches = _following(chains[1:], library.leads[:_LEADS_FOR_CHAINS], library, sampler, warmup)
    return [
        dataclasses.replace(chain, position=batch.position, work=chain.work + batch.work) if batch else chain
        for chain, batch in zip(chains, [None, *batches], strict=True)
    ]


def _following(
    hosts: list[Chain], leads: Array, library: Library, sampler: Jumping, warmup: int
) -> list[Batch | None]:
    """None for a host that took no lead. Until the grafts have found their rows, any jump would undo them."""
    rng, sweeps = hosts[0].position.generator(1), _CUTTING.sweeps(warmup)
    grafted = _grafted([host.position.labels for host in hosts], leads, library, rng)
    rngs = generators_from(rng, len(hosts))

    def settle(number: int) -> Batch | None:
        position, labels = hosts[number].position, grafted[number]
        return None if labels is position.labels else sampler.settled(position, labels, sweeps, rngs[number])

    return list(map_threads(settle, range(len(hosts))))


def _grafted(labels: list[Array], leads: Array, library: Library, rng: Generator) -> list[Array]:
    """Each lead takes its clusters from the partition that it was made from."""
    grafted, guides = list(labels), [set[int]() for _ in labels]
    for lead in leads:
        anchors, (here, there) = library.anchors_by_dispute[lead], library.voters[lead]
        usual, hosts, is_followed = library.partitions[here[0], anchors], [], False
        for host in range(len(labels)):
            own = labels[host][anchors]
            if not np.array_equal(own, grafted[host][anchors]):
                is_followed |= not guides[host].isdisjoint(there)
            elif np.array_equal(own[:, None] == own, usual[:, None] == usual):
                hosts.append(host)
        if hosts and not is_followed:
            host, voter = int(rng.choice(hosts)), there[0]
            grafted[host] = _with_graft(grafted[host], library.partitions[voter].astype(int), anchors)
            guides[host].add(voter)
    return grafted


def _with_graft(labels: Array, guide: Array, anchors: Array) -> Array:
    """The anchors' clusters become the guide's. Rows left over from the old ones go where the guide has them.

    They would otherwise be tiny clusters, which last long if they have parameters of their own.
    """
    used, compact = np.unique(labels, return_inverse=True)
    elsewhere = np.where(np.isin(labels, labels[anchors]), used[matching(guide, compact)][guide], labels)
    return np.where(np.isin(guide, guide[anchors]), labels.max() + 1 + guide, elsewhere)
