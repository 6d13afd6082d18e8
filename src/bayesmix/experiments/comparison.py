"""EM over a grid of K beside the samplers, on one split."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import plots
from bayesmix.data.dataset import as_dataset
from bayesmix.experiments import scoring
from bayesmix.families.words import WordCounts
from bayesmix.fitting import fit_em, fit_plsa, sample_lda
from bayesmix.fitting.arguments import checked_seed, model_and_rows
from bayesmix.fitting.defaults import default_model
from bayesmix.inference.engines import choose_method
from bayesmix.priors.base import Prior
from bayesmix.priors.dirichlet_process import DirichletProcess
from bayesmix.priors.finite import Finite
from bayesmix.results.em_fit import EMFit
from bayesmix.results.posterior import Posterior
from bayesmix.results.summary import Summarised, Summary
from bayesmix.support import checks
from bayesmix.support.progress import reporting

_NAMES = {"DirichletProcess": "DP", "PitmanYor": "Pitman-Yor", "MixtureOfFinite": "MFM"}
_COLUMNS = (
    *("method", "k", "clusters", "lower", "upper", "held_out", "held_out_se", "difference", "difference_se"),
    *("validation", "completion", "completion_se", "aic", "bic", "icl", "nmi", "ari"),
    *("seconds", "converged", "chosen"),
)


@dataclasses.dataclass(eq=False, repr=False)
class Comparison(Summarised):
    """table: one row a fit; docs/experiments.md explains its columns.

    fits: those other than EM's grid, by name.
    labels: every row's cluster under each chosen fit; predicted for the rows that were held out.
    """

    table: pd.DataFrame
    posterior: Posterior
    em: EMFit
    fits: dict[str, Any]
    labels: pd.DataFrame
    seed: int
    notes: list[str]

    @property
    def k(self) -> int:
        """EM's K, chosen on the validation rows."""
        return len(self.em.weights)

    def plot(self) -> Any:
        return plots.comparison(self)

    def summary(self) -> Summary:
        facts = {
            "model": repr(self.posterior.model),
            "seed": self.seed,
            "K chosen for EM": self.k,
            "posterior mean K": float(self.posterior.draws["n_clusters"].mean()),
            "95% interval": self.posterior.cluster_count_interval(),
            "converged": bool(self.table.converged[self.table.chosen].all()),
        }
        return Summary(
            "EM beside the samplers",
            facts,
            self.notes,
            {"Comparison": self.table.astype({"k": float}).set_index("method")},
        )


def grid_past(clusters: int, most: int) -> list[int]:
    """1, 2, 3, 4, 5, 6, 8, 12, 18, ..., reaching at least twice `clusters`."""
    grid = [1, 2, 3, 4, 5, 6, 8]
    while grid[-1] < 2 * clusters:
        grid.append(math.ceil(1.5 * grid[-1]))
    return sorted({min(k, most) for k in grid})


def compare(
    data: Any,
    model: Any = None,
    *,
    k: Sequence[int] | None = None,
    priors: Sequence[Prior] = (),
    topics: int | bool = False,
    test_fraction: float = 0.2,
    restarts: int = 3,
    seed: int | None = None,
    progress: bool | None = None,
    **sampling: Any,
) -> Comparison:
    """Fit the DP, EM at each k, and the sampled finite mixture at EM's choice; score all on held-out rows.

    model: the family, and the prior to use in place of the DP. Unset, `default_model` of the training rows.
    k: EM's grid. Unset, it is geometric and reaches past the posterior's K.
    priors: further priors to sample, such as `MixtureOfFinite()`.
    topics: also fit pLSA and LDA with this many topics (True: EM's choice), and score document completion.
    sampling: passed to `sample`, such as `draws`, `warmup` and `chains`.
    """
    seed, restarts = checked_seed(seed), checks.whole("restarts", restarts)
    grid = None if k is None else sorted({checks.whole("k", each) for each in np.atleast_1d(k)})
    stated, rows = model_and_rows(default_model(data) if model is None else model, data)
    data = as_dataset(data)
    if len(rows) < 5 or grid == []:
        raise checks.InputError("compare needs at least five rows, and one value of k")
    if topics and not isinstance(stated.family, WordCounts):
        raise checks.InputError("topic models need a family of word counts")
    rng = np.random.default_rng(seed)
    finite = stated.prior if isinstance(stated.prior, Finite) else Finite(1)
    is_held = scoring.held_out_rows(len(rows), test_fraction, rng)
    train, test = scoring.split(stated, data, is_held)
    if model is None and type((refitted := default_model(train)).family) is type(stated.family):
        stated = refitted  # so that the held-out rows shape nothing
    model = stated.resolve(train).replace(
        prior=DirichletProcess() if stated.prior is finite else stated.prior
    )
    inner, validation = scoring.split(model, train, scoring.held_out_rows(len(train), 0.2, rng))
    models = [model.replace(prior=prior) for prior in (model.prior, *priors)]
    for each in models:
        choose_method(each, sampling.get("method", "auto"), rows)
    options = {"seed": seed, "progress": progress, **sampling}
    concentration = finite.weight_concentration
    fits: dict[str, Any] = {}
    for each in models:
        name = _NAMES.get(type(each.prior).__name__, repr(each.prior))
        fits[repr(each.prior) if name in fits else name] = scoring.sample_whole(each, train, **options)
    posterior = next(iter(fits.values()))
    grid = grid or grid_past(posterior.cluster_count_interval()[1], len(inner))
    best = None
    entries: list[dict[str, Any]] = []
    with reporting("EM over k", progress) as report, scoring.tabulating():
        for each in grid:
            report(len(entries), len(grid))
            at_k = model.replace(prior=Finite(each, None if np.ndim(concentration) else concentration))
            trial, em = (
                fit_em(at_k, part, restarts=restarts, seed=seed, progress=False) for part in (inner, train)
            )
            entries.append(
                _entry("EM", each, em, test) | {"validation": trial.log_predictive(validation).mean()}
            )
            if best is None or entries[-1]["validation"] > best[0]["validation"]:
                best = entries[-1], em, at_k
    assert best is not None
    chosen, em, at_k = best
    fits["Finite"] = scoring.sample_whole(at_k, train, **options)
    for entry in entries:
        entry["chosen"] = entry is chosen
    others = [
        _entry(name, chosen["k"] if name == "Finite" else None, fit, test) for name, fit in fits.items()
    ]
    if topics:
        count = chosen["k"] if topics is True else topics
        shared = {"chains", "warmup", "draws", "budget", "threads"}
        with scoring.tabulating():
            fits["pLSA"] = fit_plsa(train, count, restarts=restarts, seed=seed, progress=progress)
            lda_options = {
                name: value for name, value in options.items() if name in {*shared, "seed", "progress"}
            }
            fits["LDA"] = scoring.whole_run(sample_lda(train, count, **lda_options))
        others += [_entry(name, count, fits[name], None) for name in ("pLSA", "LDA")]
        seen, unseen = test.halves(rng)
        for entry, fit in zip([chosen, *others], [em, *fits.values()], strict=True):
            entry |= scoring.mean_and_error("completion", fit.log_completion(seen, unseen), unseen.lengths)
    for entry in entries + others:
        if "scores" in entry:
            entry |= scoring.mean_and_error("difference", entry["scores"] - others[0]["scores"])
    table = pd.DataFrame(entries + others).astype({"k": "Int64"})
    notes = [
        f"Fitted to {len(train):,} rows. held_out is the mean log predictive density of "
        f"{len(test):,} others; "
        f"difference is from {others[0]['method']}'s, row by row. "
        f"EM's K was chosen on {len(validation):,} of the fitted rows.",
        *([model.reason] if model.reason else []),
    ]
    if scoring.is_at_edge(chosen["k"], grid):
        notes.append(
            f"EM's choice, K = {chosen['k']}, is at the edge of the grid; a wider grid may do better."
        )
    if unconverged := [name for name, fit in fits.items() if not fit.converged]:
        notes.append(f"NOT CONVERGED: {', '.join(unconverged)}. Do not report their figures as a posterior.")
        warnings.warn(notes[-1], checks.ConvergenceWarning, 2)
    labels = pd.DataFrame({"held_out": is_held}, data.rows.rename("row"))
    for name, fit in {"EM": em, **fits}.items():
        labels[name] = np.append(fit.labels, fit.predict(test))[
            np.argsort(np.argsort(is_held, kind="stable"))
        ]
    return Comparison(
        table[[name for name in _COLUMNS if name in table]], posterior, em, fits, labels, seed, notes
    )


def _entry(method: str, k: int | None, fit: Any, test: Any) -> dict[str, Any]:
    entry = {"method": method, "k": k, "chosen": True, **scoring.describe(fit)}
    if test is None:
        return entry
    scores = fit.log_predictive(test)
    return entry | {"scores": scores} | scoring.mean_and_error("held_out", scores)
