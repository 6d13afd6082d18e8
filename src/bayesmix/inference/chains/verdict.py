"""Whether chains have converged, as a table and a sentence."""

import dataclasses
import math

import numpy as np
import pandas as pd

from bayesmix.inference.chains import diagnostics
from bayesmix.inference.partitions import distances
from bayesmix.support.arrays import Array, spread_out

MOST_R_HAT, LEAST_ESS, MOST_DISAGREEMENT = 1.05, 100, 1.1
_COMPARED_DRAWS, _JUDGED_ENTRIES = 200, 30


@dataclasses.dataclass(frozen=True)
class Verdict:
    converged: bool
    sentence: str
    table: pd.DataFrame  # mean, sd, r_hat and ess_bulk of each quantity


def judge(traces: dict[str, Array], partitions: Array | None = None, dispersed: bool = True) -> Verdict:
    """traces: chains x draws by name. partitions: chains x stored draws x rows."""
    # Rounding keeps a constant log joint constant, whichever slots its clusters are in.
    rounded = {name: draws.round(6) if name in ("lp", "entropy") else draws for name, draws in traces.items()}
    rows = {name: _diagnosed(draws) for name, draws in rounded.items()}
    faults = [f"R-hat of {name} is {row[2]:.2f}" for name, row in rows.items() if row[2] > MOST_R_HAT]
    faults += [f"ESS of {name} is {row[3]:.0f}" for name, row in rows.items() if row[3] < LEAST_ESS]
    faults += [f"{name} is not finite" for name, draws in traces.items() if not np.isfinite(draws).all()]
    chains, draws = next(iter(traces.values())).shape[:2]
    if partitions is not None and chains > 1 and partitions.shape[1] > 4:
        rows["partition"] = (math.nan, math.nan, disagreement(partitions), math.nan)
        if rows["partition"][2] > MOST_DISAGREEMENT:
            faults.append(f"the chains hold different partitions (R-hat {rows['partition'][2]:.2f})")
    table = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "r_hat", "ess_bulk"])
    counts = traces.get("n_clusters")
    is_constant = counts is not None and not np.ptp(counts)
    if chains < 2 or draws < 4:
        faults = ["that cannot be judged without two chains of at least four draws"]
    elif counts is not None and not is_constant and not np.ptp(counts, axis=1).any():
        faults = [f"the chains are stuck at K = {', '.join(str(int(k)) for k in counts[:, 0])}"]
    elif not (dispersed or faults) and counts is not None and np.mean(counts == np.median(counts)) > 0.9:
        faults = ["K hardly moved, and the chains did not start apart, so it may be stuck"]
    if faults:
        return Verdict(
            False, f"NOT CONVERGED: {'; '.join(faults)}. Do not report these figures as a posterior.", table
        )
    sentence = (
        f"Converged: every R-hat is at most {table.r_hat.max():.3f}, "
        f"every ESS at least {table.ess_bulk.min():.0f}."
    )
    if counts is not None and is_constant:
        sentence += f" K is certain: chains that started apart all stay at {int(counts[0, 0])}."
    if not dispersed:
        sentence += " The chains started together, so a mode that none of them found would not show."
    return Verdict(True, sentence, table)


def _diagnosed(draws: Array) -> tuple[float, float, float, float]:
    """Mean, standard deviation, R-hat and ESS. A vector has no mean here, and its worst entry is judged."""
    if draws.ndim == 2:
        return draws.mean(), draws.std(), diagnostics.r_hat(draws), diagnostics.bulk_ess(draws)
    entries = np.moveaxis(draws[..., spread_out(draws.shape[2], _JUDGED_ENTRIES)], 2, 0)
    return math.nan, math.nan, max(map(diagnostics.r_hat, entries)), min(map(diagnostics.bulk_ess, entries))


def disagreement(partitions: Array) -> float:
    """The worst R-hat of the distance to a chain's first partition: 1 if all chains are as near to it."""
    chains, stored, n = partitions.shape
    compared = partitions[:, 1 + spread_out(stored - 1, _COMPARED_DRAWS)].reshape(-1, n)
    return max(
        diagnostics.r_hat(distances(compared, first).round(9).reshape(chains, -1))
        for first in partitions[:8, 0]
    )
