"""Short runs in warm-up that look for modes which no chain has found."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.chain import Batch, Chain
from bayesmix.inference.chains.library import Library
from bayesmix.inference.chains.warmup import Jumping, Start
from bayesmix.support.arrays import Array
from bayesmix.support.threads import map_threads


class _Party(NamedTuple):
    start: Start
    scouts: int  # for each chain
    shortening: int  # warm-up is this many times as long as each of them
    least_sweeps: int  # that can find anything


_FRESH = _Party(Start.AFRESH, 6, 20, 15)
_CUTTING = _Party(Start.CUT, 3, 10, 8)
_MELTING = _Party(Start.MELTED, 2, 20, 8)
_MOST_CHAINS = 4  # that send scouts
_MOST_LEADS = 10  # that are followed under one library


def scouted(chains: list[Chain], sampler: Jumping, warmup: int, is_first: bool) -> tuple[list[Array], float]:
    """Where they ended, and the operations spent. The first start afresh, if warm-up is long enough."""
    is_fresh = is_first and warmup // _FRESH.shortening >= _FRESH.least_sweeps
    errands = [
        (party.start, sweeps)
        for party in (_FRESH if is_fresh else _CUTTING, _MELTING)
        if (sweeps := warmup // party.shortening) >= party.least_sweeps
        for _ in range(party.scouts * min(len(chains), _MOST_CHAINS))
    ]

    def scout(number: int) -> Batch:
        position = chains[number % len(chains)].position
        return sampler.scout(position, *errands[number], position.generator(2 + number))

    batches = list(map_threads(scout, range(len(errands))))
    return [batch.position.labels for batch in batches], sum(batch.work for batch in batches)


def following_leads(chains: list[Chain], library: Library, sampler: Jumping, warmup: int) -> list[Chain]:
    """Put a chain in each of the first few leads that one has room for, whatever their mass.

    A jump to such a mode is seldom accepted, since its voters are few or poor. A chain that stays there adds
    its own votes, and if it can neither leave nor be joined, the verdict will show that.
    """
    grafted = _grafted([chain.position.labels for chain in chains], library, chains[0].position.generator(1))

    def settle(number: int) -> Chain:
        chain, sweeps = chains[number], max(warmup // _CUTTING.shortening, _CUTTING.least_sweeps)
        if grafted[number] is chain.position.labels:
            return chain
        # Until the grafted clusters have found their rows, any jump would undo them.
        batch = sampler.settled(chain.position, grafted[number], sweeps, chain.position.generator(1))
        return dataclasses.replace(chain, position=batch.position, work=chain.work + batch.work)

    return list(map_threads(settle, range(len(chains))))


def _grafted(labels: list[Array], library: Library, rng: Generator) -> list[Array]:
    """Each lead takes its clusters from one of its voters. The first chain follows none."""
    grafted, guides, most = list(labels), [set[int]() for _ in labels], _MOST_LEADS
    for lead in library.leads:
        anchors, (here, there) = library.anchors_by_dispute[lead], library.voters[lead]
        usual, hosts, is_followed = library.partitions[here[0], anchors], [], False
        for host in range(1, len(labels)):
            own = labels[host][anchors]
            if not np.array_equal(own, grafted[host][anchors]):
                is_followed |= not guides[host].isdisjoint(there)
            elif np.array_equal(own[:, None] == own, usual[:, None] == usual):
                hosts.append(host)
        if hosts and not is_followed and most:
            host, voter, most = int(rng.choice(hosts)), rng.choice(there[there >= 0]), most - 1
            guide, before = library.partitions[voter].astype(int), grafted[host]
            grafted[host] = np.where(np.isin(guide, guide[anchors]), before.max() + 1 + guide, before)
            guides[host].add(voter)
    return grafted
