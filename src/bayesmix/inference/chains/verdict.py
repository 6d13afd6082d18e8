"""Whether chains have converged, as a table and a sentence; and the same for the posterior of K alone."""

import dataclasses
import math

import numpy as np
import pandas as pd

from bayesmix.inference.chains import diagnostics
from bayesmix.inference.partitions import distances
from bayesmix.support.arrays import Array, spread_out

MOST_R_HAT, LEAST_ESS, MOST_DISAGREEMENT = 1.05, 100, 1.1
#: What a default run aims at for K, where the chains needed jumps to agree (Vehtari et al. 2021).
AIMED_R_HAT, AIMED_ESS = 1.01, 400
#: Past this R-hat of the log joint, the chains are at different heights, and agree on K only by luck.
_MOST_R_HAT_OF_LP = 1.2
_STUCK_R_HAT = 1.5
_RISE_IN_ERRORS, _LEAST_RISE = 3.5, 5.0
#: Chains that share their modes also share the small ones that they missed, which no ESS can show. Runs on
#: real text with different seeds differ as if each had about this many independent draws, or more.
ESS_OF_A_SEARCH = 40
_SHARED_MODES = (
    " The chains shared the modes that they found, so the errors of P(K) allow for small ones that they all "
    "missed. Only a second seed can show a large one."
)
COMPARED_DRAWS, _JUDGED_ENTRIES = 200, 30


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the draws can be trusted for.

    Attributes
    ----------
    converged : bool
        Whether every traced quantity, and the partition, passes. `sentence` says so in words.
    table : DataFrame
        The mean, sd, r_hat and ess_bulk of each quantity.
    k_is_reportable : bool
        Whether P(K) can be reported, which it may be although a few clusters are in dispute.
        `k_sentence` says so in words.
    is_still_climbing : bool
        Whether the last search for modes found better ones, so that a further search may too.
    """

    converged: bool
    sentence: str
    table: pd.DataFrame
    k_is_reportable: bool = False
    k_sentence: str = ""
    is_still_climbing: bool = False

    @property
    def shortfall(self) -> float:
        """By what factor, at least, the draws must grow for every R-hat and ESS to pass."""
        limits = np.where(self.table.index == "partition", MOST_DISAGREEMENT, MOST_R_HAT)
        return _shortfall(self.table, limits, LEAST_ESS)

    def k_shortfall(self, r_hat: float = MOST_R_HAT, ess: float = LEAST_ESS) -> float:
        return _shortfall(self.table[self.table.index == "n_clusters"], r_hat, ess)

    @property
    def sentences(self) -> list[str]:
        """All that there is to say."""
        if self.converged:
            return [self.sentence]
        return [each for each in (self.sentence, self.k_sentence, self.outlook) if each]

    @property
    def outlook(self) -> str:
        """What more sweeps would do for a run that has not converged."""
        if self.is_still_climbing:
            return "More draws will not help, but a longer search may: raise `budget`, or a stated `warmup`."
        if self.table.r_hat.max() > _STUCK_R_HAT:
            return "The chains hardly ever cross between their modes, so more sweeps are unlikely to help."
        if self.shortfall <= 1:
            return "extend() samples on."
        return f"It needs at least {math.ceil(self.shortfall)} times as many draws; extend() samples on."


def _shortfall(table: pd.DataFrame, r_hat: float | Array, ess: float) -> float:
    """In chains that mix, ESS grows in proportion to the draws, and R-hat squared less 1 falls so."""
    factors = np.append((table.r_hat**2 - 1) / (np.square(r_hat) - 1), ess / table.ess_bulk)
    return float(np.max(factors, initial=0, where=~np.isnan(factors)))


def judge(
    traces: dict[str, Array],
    partitions: Array | None = None,
    dispersed: bool = True,
    before: Array | None = None,
) -> Verdict:
    """traces: chains x draws by name. partitions: chains x stored draws x rows.

    before: chains x draws of the log joint, from before the last search for modes.
    """
    # Rounding keeps a constant log joint constant, whichever slots its clusters are in.
    rounded = {name: draws.round(6) if name in ("lp", "entropy") else draws for name, draws in traces.items()}
    rows = {name: _diagnosed(draws) for name, draws in rounded.items()}
    faults = _faults_in(rows)
    faults += [f"{name} is not finite" for name, draws in traces.items() if not np.isfinite(draws).all()]
    rise = 0.0 if before is None else _clear_rise(before, traces["lp"])
    climbing = [f"the last search for modes still raised the log joint by {rise:,.0f}"] * (rise > 0)
    faults += climbing
    chains, draws = next(iter(traces.values())).shape[:2]
    if partitions is not None and chains > 1 and partitions.shape[1] > 4:
        rows["partition"] = (math.nan, math.nan, disagreement(partitions), math.nan)
        if rows["partition"][2] > MOST_DISAGREEMENT:
            faults.append(f"the chains hold different partitions (R-hat {rows['partition'][2]:.2f})")
    table = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "r_hat", "ess_bulk"])
    shared = _SHARED_MODES * (before is not None)
    counts, overriding = traces.get("n_clusters"), ""
    is_constant = counts is not None and not np.ptp(counts)
    hardly_moved = counts is not None and np.mean(counts == np.median(counts)) > 0.9
    if chains < 2 or draws < 4:
        overriding = "that cannot be judged without two chains of at least four draws"
    elif counts is not None and not is_constant and not np.ptp(counts, axis=1).any():
        overriding = f"the chains are stuck at K = {', '.join(str(int(k)) for k in counts[:, 0])}"
    elif not (dispersed or faults) and hardly_moved:
        overriding = "K hardly moved, and the chains did not start apart, so it may be stuck"
    if not (faults or overriding):
        certain = (
            f" K is certain: chains that started apart all stay at {table['mean'].get('n_clusters', 0):.0f}."
            * is_constant
        )
        together = " The chains started together, so a mode that none of them found would not show."
        sentence = (
            f"Converged: every R-hat is at most {table.r_hat.max():.3f}, "
            f"every ESS at least {table.ess_bulk.min():.0f}.{certain}{together * (not dispersed)}{shared}"
        )
        return Verdict(True, sentence, table, *_judge_k(table, []) if counts is not None else ())
    sentence = f"NOT CONVERGED: {overriding or '; '.join(faults)}. Do not report"
    if counts is None:
        return Verdict(False, f"{sentence} these figures as a posterior.", table)
    k_faults = [overriding] if overriding else _faults_in({"K": rows["n_clusters"]}) + climbing
    is_reportable, k_sentence = _judge_k(table, k_faults or _doubts_on_k(table, hardly_moved, dispersed))
    k_sentence += shared * is_reportable
    figures = "figures other than P(K)" if is_reportable else "these figures"
    return Verdict(False, f"{sentence} {figures} as a posterior.", table, is_reportable, k_sentence, rise > 0)


def _clear_rise(before: Array, after: Array) -> float:
    """Of the mean, or 0 if it may be chance. Chains that share a library agree even on poor modes."""
    rise = float(after.mean() - before.mean())
    # A window may keep too few draws for an ESS, and each chain then counts as one draw.
    earlier = np.nan_to_num(diagnostics.mean_error(before), nan=before.std(ddof=1) / math.sqrt(len(before)))
    error = math.hypot(earlier, diagnostics.mean_error(after))
    return rise if rise > max(_RISE_IN_ERRORS * error, _LEAST_RISE) else 0.0


def _faults_in(rows: dict[str, tuple[float, float, float, float]]) -> list[str]:
    faults = [f"R-hat of {name} is {row[2]:.2f}" for name, row in rows.items() if row[2] > MOST_R_HAT]
    return faults + [f"ESS of {name} is {row[3]:.0f}" for name, row in rows.items() if row[3] < LEAST_ESS]


def _doubts_on_k(table: pd.DataFrame, hardly_moved: bool, dispersed: bool) -> list[str]:
    """Why chains that agree on K, but not on everything, may all the same be wrong about it."""
    doubts = {
        "K hardly moved in chains that do not mix": hardly_moved,
        "the chains did not start apart": not dispersed,
        "the chains differ in their log joint": not table.r_hat["lp"] <= _MOST_R_HAT_OF_LP,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _judge_k(table: pd.DataFrame, faults: list[str]) -> tuple[bool, str]:
    if faults:
        return False, f"P(K) cannot be reported: {'; '.join(faults)}."
    row = table.loc["n_clusters"]
    return True, f"P(K) can be reported: R-hat of K is {row.r_hat:.3f}, and its ESS is {row.ess_bulk:,.0f}."


def _diagnosed(draws: Array) -> tuple[float, float, float, float]:
    """Mean, standard deviation, R-hat and ESS. A vector has no mean here, and its worst entry is judged."""
    if draws.ndim == 2:
        return draws.mean(), draws.std(), diagnostics.r_hat(draws), diagnostics.bulk_ess(draws)
    draws = draws.reshape(*draws.shape[:2], -1)
    entries = np.moveaxis(draws[..., spread_out(draws.shape[2], _JUDGED_ENTRIES)], 2, 0)
    return math.nan, math.nan, max(map(diagnostics.r_hat, entries)), min(map(diagnostics.bulk_ess, entries))


def disagreement(partitions: Array) -> float:
    """The worst R-hat of the distance to a chain's first partition: 1 if all chains are as near to it."""
    chains, stored, n = partitions.shape
    compared = partitions[:, 1 + spread_out(stored - 1, COMPARED_DRAWS)].reshape(-1, n)
    return max(
        diagnostics.r_hat(distances(compared, first).round(9).reshape(chains, -1))
        for first in partitions[:8, 0]
    )
