"""The one loop that runs chains: threads or a Dask cluster, progress, Ctrl-C, and when to stop."""

import concurrent.futures
import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.inference.chains.chain import TRACED, Batch, Chain, Position, Sampler, stride_for
from bayesmix.inference.chains.verdict import Verdict, judge
from bayesmix.support.arrays import Array
from bayesmix.support.checks import fits_in_memory
from bayesmix.support.cluster import hold, large_tasks
from bayesmix.support.progress import Report
from bayesmix.support.threads import thread_pool

#: Operations that one chain may spend when `draws` is not stated; a core does about 5e8 a second.
BUDGET = 3e10
WARMUP, DRAWS, MOST_DRAWS = 500, 1000, 50_000
_TRIAL_SWEEPS, _LEAST_DRAWS = 30, 50
_BATCH_WORK = 3e8


@dataclasses.dataclass
class Run:
    """Chains and how far they are to go. `warmup` and `draws` are the current goal of each."""

    chains: list[Chain]
    warmup: int
    draws: int
    is_warmup_stated: bool
    is_draws_stated: bool
    budget: float = BUDGET
    dispersed: bool = True
    discarded: int = 0  # first draws that count as warm-up after all
    is_finished: bool = False

    @classmethod
    def of(cls, positions: list[Position], warmup: int | None, draws: int | None, **options: Any) -> "Run":
        stated = (warmup is not None, draws is not None)
        first_warmup = _TRIAL_SWEEPS if warmup is None else warmup
        return cls(
            [Chain.at(position) for position in positions], first_warmup, draws or 0, *stated, **options
        )

    @property
    def drawn(self) -> int:
        """Draws that every chain has made."""
        return min(len(chain.trace) for chain in self.chains)

    def check_room(self, draws: int) -> None:
        fits_in_memory(160.0 * len(self.chains) * draws, f"{draws:,} draws a chain", "ask for fewer")

    def traces(self) -> dict[str, Array]:
        stacked = np.stack([chain.trace[self.discarded : self.drawn] for chain in self.chains])
        return {name: stacked[..., column] for column, name in enumerate(TRACED)}

    def stored(self) -> Array:
        """The draws whose partitions every chain has stored."""
        shared = self.chains[0].stored
        for chain in self.chains[1:]:
            shared = np.intersect1d(shared, chain.stored)
        return shared[shared >= min(self.discarded, shared.max(initial=0))]

    def stored_numbers(self) -> Array:
        """Their places in `traces`."""
        return np.maximum(self.stored() - self.discarded, 0)

    def partitions(self) -> Array:
        stored = self.stored()
        return np.stack([chain.partitions[np.searchsorted(chain.stored, stored)] for chain in self.chains])

    def verdict(self, names: list[str], partitions: Array) -> Verdict:
        traces = self.traces()
        return judge({name: traces[name] for name in names}, partitions, self.dispersed)

    def plan_further(self, is_converged: Callable[[], bool]) -> None:
        """With the goal reached, set the next one or finish.

        This depends on operations, never on the clock.
        """
        rate = max(statistics.fmean(chain.work / max(chain.sweeps, 1) for chain in self.chains), 1.0)
        affordable = int(self.budget / rate) - self.chains[0].sweeps
        if not self.is_warmup_stated and self.warmup == _TRIAL_SWEEPS:
            self.warmup = int(np.clip(self.budget / rate / 3, 2 * _TRIAL_SWEEPS, WARMUP))
        elif self.is_draws_stated:
            self.is_finished = True
        elif self.draws == 0:
            self.draws = int(np.clip(affordable, _LEAST_DRAWS, DRAWS))
        elif (
            len(self.chains) < 2 or affordable < self.draws // 8 or self.draws >= MOST_DRAWS or is_converged()
        ):
            self.is_finished = True
        else:
            self.draws = min(self.draws + min(affordable, math.ceil(self.draws / 2)), MOST_DRAWS)
            self.discarded = 0 if self.is_warmup_stated else self.draws // 4

    def next_batch(self, chain: Chain) -> tuple[int, Array]:
        """Warm-up sweeps and kept flags for a chain's next batch, short enough for progress and Ctrl-C."""
        sweeps = max(int(_BATCH_WORK * chain.sweeps / chain.work), 1) if chain.work else 1
        warmup = min(sweeps, max(self.warmup - chain.sweeps, 0))
        is_on_trial = not self.is_warmup_stated and self.warmup == _TRIAL_SWEEPS
        first = len(chain.trace)
        draws = 0 if is_on_trial else min(sweeps - warmup, self.draws - first)
        return warmup, np.arange(first, first + draws) % self.stride == 0

    @property
    def stride(self) -> int:
        return stride_for(self.draws, len(self.chains[0].position.labels))


def drive(
    sampler: Sampler,
    run: Run,
    is_converged: Callable[[], bool],
    report: Report,
    client: Any = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> None:
    """Advance `run` in place. It is whole between batches, so an interruption loses only those in flight."""
    stack = contextlib.ExitStack()
    if client is None:
        executor: Any = stack.enter_context(thread_pool(len(run.chains)))
    else:
        executor, sampler = client.get_executor(pure=False), hold(client, sampler)
    pending: dict[Any, tuple[int, int, Array]] = {}

    def submit(number: int) -> None:
        warmup, kept = run.next_batch(run.chains[number])
        if warmup + len(kept):
            with large_tasks():
                future = executor.submit(_advance, sampler, number, run.chains[number].position, warmup, kept)
            pending[future] = number, warmup, kept

    try:
        while not run.is_finished:
            for number in range(len(run.chains)):
                submit(number)
            while pending:
                goal = len(run.chains) * (run.warmup + run.draws)
                report(sum(chain.sweeps for chain in run.chains), goal)
                done, _ = concurrent.futures.wait(pending, return_when=concurrent.futures.FIRST_COMPLETED)
                for future in done:
                    number, warmup, kept = pending.pop(future)
                    run.chains[number] = run.chains[number].extended(
                        future.result(), warmup, kept, run.stride
                    )
                    submit(number)
                checkpoint()
            run.plan_further(is_converged)
    finally:
        for future in pending:
            future.cancel()
        stack.close()


def _advance(sampler: Sampler, number: int, position: Position, warmup: int, kept: Array) -> Batch:
    return sampler.advance(number, position, warmup, kept)
