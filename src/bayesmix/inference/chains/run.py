"""A run: its chains, how far they are to go, and when to stop."""

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from bayesmix.inference.chains.chain import Chain, Position, stride_for
from bayesmix.inference.chains.verdict import Verdict, judge
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.checks import fits_in_memory

#: Operations that one chain may spend when `draws` is not stated; a core does about 5e8 a second.
BUDGET = 3e10
WARMUP, DRAWS, MOST_DRAWS = 500, 1000, 50_000
_TRIAL_SWEEPS, _LEAST_DRAWS = 30, 50
_BATCH_WORK = 3e8
_COMPARED_TOKENS = 20_000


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
        return min(chain.drawn for chain in self.chains)

    def check_room(self, draws: int) -> None:
        fits_in_memory(160.0 * len(self.chains) * draws, f"{draws:,} draws a chain", "ask for fewer")

    def traces(self) -> dict[str, Array]:
        """Chains x draws of each traced quantity."""
        kept = slice(self.discarded, self.drawn)
        return {
            name: np.stack([chain.trace[name][kept] for chain in self.chains])
            for name in self.chains[0].trace
        }

    @property
    def has_draws(self) -> bool:
        return self.drawn > self.discarded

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

    def verdict(self) -> Verdict:
        """It is kept until there are more draws. Without a K the labels are tokens', and a sample will do."""
        if self.__dict__.get("_judged_at") != (self.discarded, self.drawn):
            traces, partitions = self.traces(), self.partitions()
            if "n_clusters" not in traces:
                partitions = partitions[..., spread_out(partitions.shape[-1], _COMPARED_TOKENS)]
            self._verdict, self._judged_at = (
                judge(traces, partitions, self.dispersed),
                (self.discarded, self.drawn),
            )
        return self._verdict

    def lengthen(self, draws: int | None) -> None:
        """Set a further goal: so many more draws, or else the end of an unfinished run, or another budget."""
        if draws is not None:
            self.check_room(self.drawn + draws)
            self.draws, self.is_draws_stated = self.drawn + draws, True
        elif self.is_finished:
            self.is_draws_stated = False
            self.budget = 2 * max(self.budget, *(each.work for each in self.chains))
        self.is_finished = False

    def plan_further(self) -> None:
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
            len(self.chains) < 2
            or affordable < self.draws // 8
            or self.draws >= MOST_DRAWS
            or self.verdict().converged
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
        first = chain.drawn
        draws = 0 if is_on_trial else min(sweeps - warmup, self.draws - first)
        return warmup, np.arange(first, first + draws) % self.stride == 0

    @property
    def stride(self) -> int:
        return stride_for(self.draws, len(self.chains[0].position.labels))
