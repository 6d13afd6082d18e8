"""A run: its chains, how far they are to go, and when to stop."""

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from bayesmix.inference.chains.chain import Batch, Chain, Position, Sampler, stride_for
from bayesmix.inference.chains.library import Library, library_of
from bayesmix.inference.chains.scouts import following_leads, scouted, settled
from bayesmix.inference.chains.verdict import AIMED_ESS, AIMED_R_HAT, ESS_OF_A_SEARCH, Verdict, judge
from bayesmix.inference.chains.warmup import Jumping, are_apart, trial, windows, with_stranded_restarted
from bayesmix.support.arrays import Array, spread_out
from bayesmix.support.checks import fits_in_memory

#: Operations that one chain may spend when `draws` is not stated; a core does about 1e9 a second.
BUDGET = 3e10
WARMUP, DRAWS, MOST_DRAWS = 500, 1000, 50_000
_PILOT_SWEEPS, _LEAST_WARMUP, _LEAST_DRAWS = 30, 60, 50
#: Warm-up's sweeps take at most one part in so many of the budget; a search for modes costs more than they.
_PARTS, _PARTS_IF_SEARCHING = 4, 7
#: If the chains soon agree, warm-up and the first draws each need only one part in so many.
_PARTS_IF_AGREED = 50
_BATCH_WORK = 3e8
#: Draws that fail the verdict renew the library, and become warm-up, until this share of the budget is spent.
#: Where sweeps are dear, the first draws end later than that, and may still do so once.
_ADAPTING_SHARE = 0.6
#: So the first draws, and the first under a new library, take one part in this many of what is left.
_FIRST_TURNS = 7
#: Chains follow leads only until this share is spent, since another library must learn from them.
_LEADING_SHARE = 0.35
_SEARCHES = 2  # by scouts, in a run that needs jumps; more follow while they find better modes
#: A run that needs this many times its draws gets a first library, or a new one; others just sample on.
_SHORTFALL_TO_JUMP, _SHORTFALL_TO_RENEW = 12.0, 4.0
#: Where the budget buys this many sweeps, chains first try without jumps, which would double a sweep's cost.
_CHEAP_SWEEPS = 10_000
#: Chains that needed jumps soon agree on the modes that they know, so they must also look for others.
_SEARCHING_SWEEPS = 3000
#: With a lower share of jumps accepted, the chains are slow for another reason, such as overlap.
_LEAST_ACCEPTED = 0.005
#: Draws are cheap if the budget allows this many times as many.
_CHEAP_REACH = 8
#: Warm-up must reach the modes, and only the draws must cross between them often.
_EFFORT_IN_WARMUP = 0.35
#: Operations for trying out a new library, as a share of all those spent so far; making it takes as many.
_TRIAL_SHARE = 0.045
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
    can_jump: bool = False
    library: Library | None = None
    #: The windows of warm-up that are still to come: in each, the sweeps whose partitions are kept.
    windows: list[list[int]] = dataclasses.field(default_factory=list)
    library_from: int = 0  # the first draw that the present library served
    #: A chain's sweeps and mean operations when that library came, which set what a sweep costs.
    renewed_at: tuple[int, float] = (0, 0.0)
    were_jumps_refused: bool = False  # under the library before that
    is_led: bool = False  # chains were put in modes of unknown mass when this library came
    full_warmup: int = 0  # as planned before it was cut short; scouts' lengths follow it
    searches: int = 0  # by scouts so far
    #: Chains x draws of the log joint, from just before the last scouts went out.
    before_scouts: Array | None = None

    @classmethod
    def of(cls, positions: list[Position], warmup: int | None, draws: int | None, **options: Any) -> Run:
        stated = (warmup is not None, draws is not None)
        first_warmup = _PILOT_SWEEPS if warmup is None else warmup
        return cls(
            [Chain.at(position) for position in positions], first_warmup, draws or 0, *stated, **options
        )

    @property
    def drawn(self) -> int:
        """Draws that every chain has made."""
        return min(chain.drawn for chain in self.chains)

    @property
    def most_ess(self) -> float:
        """For stating errors."""
        return ESS_OF_A_SEARCH if self.searches else math.inf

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
                judge(traces, partitions, self.dispersed, self.before_scouts),
                (self.discarded, self.drawn),
            )
        return self._verdict

    def lengthen(self, draws: int | None) -> None:
        """Set a further goal: so many more draws, or else the end of an unfinished run, or another budget."""
        if draws is not None:
            self.check_room(goal := max(self.drawn, self.discarded) + draws)
            self.draws, self.is_draws_stated = goal, True
        elif self.is_finished:
            # A chain that is ahead made those draws under the present library.
            self.draws, self.is_draws_stated = max(self.draws, *(each.drawn for each in self.chains)), False
            self.budget = 2 * max(self.budget, *(each.work for each in self.chains))
        self.is_finished = False

    def begin(self, sampler: Sampler) -> None:
        if not any(chain.sweeps for chain in self.chains) and getattr(sampler, "can_jump", False):
            self.can_jump = len(self.chains) > 1
            self._plan_windows()

    def _plan_windows(self) -> None:
        if self.can_jump and not self._is_in_pilot:
            first = self.chains[0]
            self.windows = windows(first.sweeps, self.warmup, len(self.chains), len(first.position.labels))

    @property
    def _is_in_pilot(self) -> bool:
        return not self.is_warmup_stated and self.warmup == _PILOT_SWEEPS

    @property
    def _is_stated(self) -> bool:
        return self.is_warmup_stated or self.is_draws_stated

    def plan_further(self, sampler: Any) -> None:
        """With the goal reached, set the next one or finish.

        This depends on operations, never on the clock.
        """
        spent = statistics.fmean(chain.work for chain in self.chains)
        sweeps_before, spent_before = self.renewed_at
        rate = max((spent - spent_before) / max(self.chains[0].sweeps - sweeps_before, 1), 1.0)
        if self.windows:
            self._end_window(sampler, int(self.budget / rate))
        elif self._is_in_pilot:
            parts = _PARTS_IF_SEARCHING if self.can_jump else _PARTS
            self.warmup = int(np.clip(self.budget / rate / parts, _LEAST_WARMUP, WARMUP))
            self.full_warmup = self.warmup
            self._plan_windows()
        elif self.is_draws_stated:
            self.is_finished = True
        else:
            self._plan_draws(sampler, int((self.budget - spent) / rate), spent / self.budget)

    def _end_window(self, sampler: Jumping, in_budget: int) -> None:
        """The whole budget buys `in_budget` sweeps."""
        is_hopeful = sampler.seldom_needs_jumps or in_budget > _CHEAP_SWEEPS
        may_wait = is_hopeful and self.library is None and not self._is_stated
        may_wait |= self.warmup < _LEAST_WARMUP  # libraries would cost far more than so few sweeps
        visited = np.array([chain.visited for chain in self.chains])
        heights = np.array([chain.heights for chain in self.chains])
        chains = [dataclasses.replace(chain, visited=(), heights=()) for chain in self.chains]
        if self.library is None and not are_apart(visited):
            self.chains, self.windows, (self.warmup, self.draws) = chains, [], self._once_agreed(in_budget)
            return
        chains = with_stranded_restarted(chains, sampler) if len(self.windows) > 2 else chains
        is_restarted = any(
            new.stranded_at != old.stranded_at for new, old in zip(chains, self.chains, strict=True)
        )
        if is_restarted or may_wait:  # what a stranded chain visited would mislead
            self.chains = chains
        else:
            self._renew(chains, visited, heights, sampler)
        self.windows = self.windows[1:]

    def _once_agreed(self, in_budget: int) -> tuple[int, int]:
        """The warm-up and the first draws, which are brief if the chains came together early."""
        brief = max(3 * self.chains[0].sweeps // 2, in_budget // _PARTS_IF_AGREED, _LEAST_WARMUP)
        if self._is_stated or brief >= min((in_budget - self.warmup) // _FIRST_TURNS, DRAWS):
            return self.warmup, self.draws
        return min(self.warmup, brief), brief

    def _renew(self, chains: list[Chain], visited: Array, heights: Array, sampler: Jumping) -> None:
        """A new library. Nothing changes until all its work is done, so an interrupted run repeats it."""
        spent = statistics.fmean(chain.work for chain in chains)
        found, reported, searching = self._searched(chains, sampler, spent)
        trying = trial(chains, visited, sampler, _TRIAL_SHARE * spent)
        library = library_of(visited, self.library, chains[0].position.generator(1), found + reported, trying)
        is_led = False
        if library and library.scouts and len(library.leads) and self._may_lead(spent, bool(found)):
            chains, is_led = following_leads(chains, library, sampler, self._scouts_scale), True
        were_refused = not self._are_jumps_accepted
        added = searching / len(chains) + 2 * _TRIAL_SHARE * spent
        self.library = library and dataclasses.replace(
            library,
            effort=_EFFORT_IN_WARMUP if len(self.windows) > 1 else 1.0,
            is_useful=not (were_refused and self.were_jumps_refused),
        )
        self.were_jumps_refused, self.is_led = were_refused, is_led
        if found:
            self.searches += 1
            self.before_scouts = heights[:, heights.shape[1] // 2 :].copy()
        self.chains = [dataclasses.replace(x, work=x.work + added, jumps=(0, 0)) for x in chains]
        self.renewed_at = chains[0].sweeps, statistics.fmean(chain.work for chain in self.chains)

    def _searched(
        self, chains: list[Chain], sampler: Jumping, spent: float
    ) -> tuple[list[Array], list[Array], float]:
        """The partitions of scouts and of settlers, where those are due, and the operations spent."""
        scale, is_first = self._scouts_scale, not self.searches
        found, work = scouted(chains, sampler, scale, is_first) if self._are_scouts_due else ([], 0.0)
        earlier = self.library if self.is_led and spent < _LEADING_SHARE * self.budget else None
        reported, settling = settled(chains, earlier, sampler, scale) if earlier else ([], 0.0)
        return found, reported, work + settling

    @property
    def _scouts_scale(self) -> int:
        return max(self.warmup, self.full_warmup)

    @property
    def _are_scouts_due(self) -> bool:
        """They go out after the first window and the last but one, or after draws."""
        if self.windows:
            return self.searches < (_SEARCHES if len(self.windows) <= 2 else 1)
        return self.searches < (_SEARCHES if self.is_led else 1) or self.verdict().is_still_climbing

    def _may_lead(self, spent: float, has_scouted: bool) -> bool:
        """A chain may be stuck where a lead put it, so the last library sends none anywhere."""
        if self.windows:
            return len(self.windows) > 1
        return has_scouted and spent < _LEADING_SHARE * self.budget

    @property
    def _are_jumps_accepted(self) -> bool:
        proposed, accepted = np.sum([chain.jumps for chain in self.chains], axis=0).tolist()
        return self.library is None or accepted >= _LEAST_ACCEPTED * proposed * self.library.applies

    @property
    def _needs_jumps(self) -> bool:
        return self.library is not None and self.library.is_useful

    def _plan_draws(self, sampler: Jumping, affordable: int, spent: float) -> None:
        """The budget allows `affordable` further sweeps, and the share `spent` of it is gone."""
        is_early, served = spent < _ADAPTING_SHARE, self.draws - self.library_from
        is_in_time = is_early or self.is_led or not self.library_from
        may_adapt = is_in_time and self.can_jump and not self.is_warmup_stated
        if self.draws == 0:
            first = affordable // _FIRST_TURNS if len(self.chains) > 1 else affordable
            self.draws = int(np.clip(first, _LEAST_DRAWS, DRAWS))
            return
        if (
            len(self.chains) < 2
            or affordable < served // 8
            or self.draws >= MOST_DRAWS
            or (self._is_enough(is_early) and not (self.is_led and may_adapt))
        ):
            self.is_finished = True
            return
        within_reach = 1 + min(affordable, MOST_DRAWS - self.draws) / served
        if may_adapt and self._needs_new_library(within_reach) and affordable >= max(served, _LEAST_DRAWS):
            is_first = self.library is None
            self._renew(self.chains, self.partitions(), self.traces()["lp"], sampler)
            # A first library only has to bring the chains together, and one with leads to explore them.
            wanted = max(1.2 * served, min(affordable / _FIRST_TURNS, DRAWS))
            wanted = served / 3 if is_first else served if self.is_led else wanted
            self.library_from, more = self.draws, min(affordable, max(math.ceil(wanted), _LEAST_DRAWS))
            self.draws, self.discarded = self.draws + more, self.draws + more // 8
        elif not is_early and min(self._open_shortfalls(), default=math.inf) > 3 * within_reach:
            self.is_finished = True
        else:
            self.draws = min(self.draws + min(affordable, math.ceil(served / 2)), MOST_DRAWS)
            if not self.is_warmup_stated:
                settling = (self.draws - self.library_from) // (8 if self.library else 4)
                self.discarded = max(self.discarded, self.library_from + settling)

    def _needs_new_library(self, within_reach: float) -> bool:
        """Renewing costs the draws so far, so those must be cheap, or far from enough."""
        verdict = self.verdict()
        if self.is_led or verdict.is_still_climbing:
            return True
        if verdict.converged:
            return False
        if not self._needs_jumps:
            brevity = max(DRAWS / (self.draws - self.library_from), 1)
            return verdict.shortfall > min(within_reach / 2, brevity * _SHORTFALL_TO_JUMP)
        limit = _SHORTFALL_TO_RENEW if within_reach > _CHEAP_REACH else 1.25 * within_reach
        return verdict.shortfall > limit or not self._are_jumps_accepted

    def _is_enough(self, is_early: bool) -> bool:
        has_modes = self._needs_jumps and self._are_jumps_accepted
        has_searched = not has_modes or not is_early or self.chains[0].sweeps >= _SEARCHING_SWEEPS
        return has_searched and self.verdict().converged and not self._open_shortfalls()

    def _open_shortfalls(self) -> list[float]:
        """For each goal that is not met. A brief run, and one that needed jumps, has a higher one for K."""
        verdict, is_wary = self.verdict(), self._needs_jumps or self.draws < DRAWS
        aim = verdict.k_shortfall(AIMED_R_HAT, AIMED_ESS) if is_wary else 0
        return [each for each in (verdict.shortfall, verdict.k_shortfall(), aim) if each > 1]

    def next_batch(self, chain: Chain) -> tuple[int, Array]:
        """Warm-up sweeps and kept flags for a chain's next batch, short enough for progress and Ctrl-C."""
        sweeps = max(int(_BATCH_WORK * chain.sweeps / chain.work), 1) if chain.work else 1
        if self.windows:
            left = next((stop - chain.sweeps for stop in self.windows[0] if stop > chain.sweeps), 0)
            is_reached = 0 < left <= sweeps
            return min(sweeps, left) - is_reached, np.ones(int(is_reached), bool)
        warmup = min(sweeps, max(self.warmup - chain.sweeps, 0))
        first = chain.drawn
        draws = 0 if self._is_in_pilot else min(sweeps - warmup, self.draws - first)
        return warmup, np.arange(first, first + draws) % self.stride == 0

    def record(self, number: int, batch: Batch, warmup: int, kept: Array) -> None:
        """Add to a chain the batch that `next_batch` asked for."""
        chain = self.chains[number]
        if self.windows:
            self.chains[number] = chain.warmed(batch, warmup + len(kept))
        else:
            self.chains[number] = chain.extended(batch, warmup, kept, self.stride)

    @property
    def stride(self) -> int:
        return stride_for(self.draws, len(self.chains[0].position.labels))
