"""Short runs in warm-up that look for modes which no chain has found."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesmix.inference.chains.chain import Batch, Chain
from bayesmix.inference.chains.library import Library
from bayesmix.inference.chains.warmup import Jumping
from bayesmix.support.arrays import Array
from bayesmix.support.threads import map_threads


class _Party(NamedTuple):
    scouts: int  # for each chain
    shortening: int  # warm-up is this many times as long as each of them
    least_sweeps: int  # that can find anything


_FRESH, _CUTTING = _Party(8, 20, 15), _Party(4, 10, 8)
_MOST_CHAINS = 4  # that send scouts


def scouted(chains: list[Chain], sampler: Jumping, warmup: int, is_first: bool) -> tuple[list[Array], float]:
    """Where they ended, and the operations spent. The first start afresh, if warm-up is long enough."""
    is_fresh = is_first and warmup // _FRESH.shortening >= _FRESH.least_sweeps
    party = _FRESH if is_fresh else _CUTTING
    sweeps = warmup // party.shortening

    def scout(number: int) -> Batch:
        position = chains[number % len(chains)].position
        return sampler.scout(position, is_fresh, sweeps, position.generator(2 + number))

    count = party.scouts * min(len(chains), _MOST_CHAINS) if sweeps >= party.least_sweeps else 0
    batches = list(map_threads(scout, range(count)))
    return [batch.position.labels for batch in batches], sum(batch.work for batch in batches)


def following_leads(
    chains: list[Chain], library: Library, sampler: Jumping, warmup: int, most: int
) -> list[Chain]:
    """Put a chain in each of the first few leads that one has room for, whatever their mass.

    A jump to such a mode is seldom accepted, since its voters are few or poor. A chain that stays there adds
    its own votes, and if it can neither leave nor be joined, the verdict will show that.
    """
    grafted = _grafted(
        [chain.position.labels for chain in chains], library, most, chains[0].position.generator(1)
    )

    def settle(number: int) -> Chain:
        chain, sweeps = chains[number], max(warmup // _CUTTING.shortening, _CUTTING.least_sweeps)
        if grafted[number] is chain.position.labels:
            return chain
        # Until the grafted clusters have found their rows, any jump would undo them.
        batch = sampler.settled(chain.position, grafted[number], sweeps, chain.position.generator(1))
        return dataclasses.replace(chain, position=batch.position, work=chain.work + batch.work)

    return list(map_threads(settle, range(len(chains))))


def _grafted(labels: list[Array], library: Library, most: int, rng: Generator) -> list[Array]:
    """Each lead takes its clusters from one of its voters. The first chain follows none."""
    grafted, guides = list(labels), [set[int]() for _ in labels]
    for lead in library.leads:
        anchors, (here, there) = library.anchors_of(lead), library.voters[lead]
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
