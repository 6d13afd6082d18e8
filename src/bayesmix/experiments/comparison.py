"""EM over a grid of K beside the samplers, on one split."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import plots
from bayesmix.experiments import scoring
from bayesmix.experiments.choosing_k import CRITERIA, choose_k, validation_split, with_k
from bayesmix.families.overdispersed import OverdispersedMultinomial
from bayesmix.families.words import WordCounts
from bayesmix.fitting import fit_em, fit_plsa, sample_lda
from bayesmix.fitting.arguments import checked_seed, model_and_rows, with_a_prior_for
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
    *("validation", "completion", "completion_se", *scoring.EM_MEASURES, "laplace", "nmi", "ari"),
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
        """EM's K, as the criterion chose it."""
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
    criterion: str = "validation",
    priors: Sequence[Prior] = (),
    topics: int | bool = False,
    test_fraction: float = 0.2,
    restarts: int = 3,
    seed: int | None = None,
    progress: bool | None = None,
    **sampling: Any,
) -> Comparison:
    """Fit the DP, EM at each k, and the sampled finite mixture at EM's choice; score all on held-out rows.

    Parameters
    ----------
    data : Dataset, array, sparse matrix, DataFrame or list of strings
    model : Mixture or callable, optional
        Unless its prior is `Finite`, it is sampled first, and the others are compared with it.
        Unset, it is the `default_model` of the training rows.
    k : sequence of int, optional
        EM's grid. Unset, it is geometric and reaches past the posterior's K.
    criterion : {"validation", "aic", "bic", "adjusted_bic", "icl", "entropy", "laplace"}
        How EM's K is chosen.
    priors : sequence of Prior
        Further priors to sample, such as `MixtureOfFinite()`. A Dirichlet process is always sampled.
    topics : int or bool
        Also fit pLSA and LDA with this many topics (True: EM's choice), and score document completion.
    **sampling
        Passed to `sample`, such as `draws`, `warmup` and `chains`.
    """
    checks.one_of("criterion", criterion, CRITERIA)
    seed, restarts = checked_seed(seed), checks.whole("restarts", restarts)
    grid = None if k is None else sorted({checks.whole("k", each) for each in np.atleast_1d(k)})
    stated, rows = model_and_rows(default_model(data) if model is None else model, data)
    data = stated.rows_of(data)
    if len(rows) < 5 or grid == []:
        raise checks.InputError("compare needs at least five rows, and one value of k")
    if topics and not isinstance(stated.family, WordCounts):
        raise checks.InputError("topic models need a family of word counts")
    if criterion == "laplace" and not isinstance(stated.family, OverdispersedMultinomial):
        raise checks.InputError("criterion='laplace' is for the family OverdispersedMultinomial")
    rng = np.random.default_rng(seed)
    is_held = scoring.held_out_rows(len(rows), test_fraction, rng)
    train, test = scoring.split(stated, data, is_held)
    with contextlib.suppress(checks.InputError):  # fewer rows may not decide what the columns are
        if model is None and type((refitted := default_model(train)).family) is type(stated.family):
            stated = refitted  # so that the held-out rows shape nothing
    if sampling.get("method") == "blocked" or stated.family.refusal("collapsed", data.width):
        stated = with_a_prior_for("blocked", stated)[0]
    model = stated.resolve(train)
    split = validation_split(model, train, criterion, rng)
    models = [model.replace(prior=prior) for prior in _priors_to_sample(model.prior, priors)]
    for each in models:
        choose_method(each, sampling.get("method", "auto"), rows)
    options = {"seed": seed, "progress": progress, **sampling}
    fits: dict[str, Any] = {}
    for each in models:
        name = _NAMES.get(type(each.prior).__name__, repr(each.prior))
        fits[repr(each.prior) if name in fits else name] = scoring.sample_whole(each, train, **options)
    posterior = next(iter(fits.values()))
    grid = grid or grid_past(posterior.cluster_count_interval()[1], len(split[0]))
    em_options: dict[str, Any] = {"restarts": restarts, "seed": seed, "progress": False}
    entries: list[dict[str, Any]] = []
    with reporting("EM over k", progress) as report, scoring.tabulating():
        choice = choose_k(model, train, grid, criterion, split, report, **em_options)
        for each in grid:
            fit: Any = choice.fits.get(each) or fit_em(with_k(model, each), train, **em_options)
            entries.append(
                _entry("EM", each, fit, test) | {criterion: choice.scores[each], "chosen": each == choice.k}
            )
    chosen, em = entries[grid.index(choice.k)], choice.fits[choice.k]
    fits["Finite"] = scoring.sample_whole(with_k(model, choice.k), train, **options)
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
    how = f"by {criterion}" if split[1] is None else f"on {len(split[1]):,} of the fitted rows"
    notes = [
        f"Fitted to {len(train):,} rows. held_out is the mean log predictive density of "
        f"{len(test):,} others; "
        f"difference is from {others[0]['method']}'s, row by row. "
        f"EM's K was chosen {how}.",
        *posterior._model_notes(),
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


def _priors_to_sample(own: Prior, further: Sequence[Prior]) -> list[Prior]:
    """The model's own comes first. A finite one is left out, since it is sampled at EM's choice of K."""
    first = DirichletProcess() if isinstance(own, Finite) else own
    has_process = any(type(prior) is DirichletProcess for prior in (first, *further))
    priors = [first, *[DirichletProcess()] * (not has_process), *further]
    return list({repr(prior): prior for prior in priors}.values())


def _entry(method: str, k: int | None, fit: Any, test: Any) -> dict[str, Any]:
    entry = {"method": method, "k": k, "chosen": True, **scoring.describe(fit)}
    if test is None:
        return entry
    scores = fit.log_predictive(test)
    return entry | {"scores": scores} | scoring.mean_and_error("held_out", scores)
