"""EM, variational inference and the samplers, side by side.

Each method that finds K is fitted twice: to all the rows for its answer, and to the training rows for its
held-out score.
"""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.dataset import Dataset
from bayesmix.experiments import scoring
from bayesmix.experiments.choosing_k import Search, criterion_for, lowest_loss, simplest_near_best, with_k
from bayesmix.experiments.comparison_result import Comparison
from bayesmix.families.words import WordCounts
from bayesmix.fitting import fit_em, fit_plsa, fit_vi, sample_lda
from bayesmix.fitting.arguments import checked_seed, model_and_rows
from bayesmix.fitting.defaults import default_model
from bayesmix.inference.engines import choose_method, with_a_prior_for
from bayesmix.model.mixture import Mixture
from bayesmix.priors.base import Prior
from bayesmix.priors.dirichlet_process import DirichletProcess
from bayesmix.priors.finite import Finite
from bayesmix.priors.sticks import sticks_for
from bayesmix.results.em_fit import EMFit
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.progress import reporting
from bayesmix.support.threads import limited_to

_NAMES = {"DirichletProcess": "DP", "PitmanYor": "Pitman-Yor", "MixtureOfFinite": "MFM"}
_COLUMNS = (
    *("method", "k", "clusters", "modal_clusters", "lower", "upper"),
    *("held_out", "held_out_se", "difference", "difference_se", "validation", "validation_se"),
    *("completion", "completion_se", *scoring.EM_MEASURES, "laplace", "elbo", "nmi", "ari"),
    *("seconds", "converged", "chosen"),
)
_MANY_ROWS = 5000  # above this, finding starts takes most of an optimiser's time
_FOR_LDA = {"chains", "warmup", "draws", "budget", "threads", "seed", "progress"}


def compare(
    data: Any,
    model: Any = None,
    *,
    k: Sequence[int] | None = None,
    criterion: str = "auto",
    priors: Sequence[Prior] = (),
    topics: int | bool = False,
    test_fraction: float = 0.2,
    restarts: int = 3,
    seed: int | None = None,
    progress: bool | None = None,
    **sampling: Any,
) -> Comparison:
    """Find K by EM, by variational inference and by sampling, and score all on the same held-out rows.

    Each K comes from all the rows, and each held-out score from a second fit to the training rows.

    Parameters
    ----------
    data : Dataset, array, sparse matrix, DataFrame or list of strings
    model : Mixture or callable, optional
        Unless its prior is `Finite`, it is sampled first, and the others are compared with it.
        Unset, it is the `default_model`.
    k : sequence of int, optional
        EM's grid. Unset, it grows past the posterior's K and EM's choice, and is refined around that.
    criterion : {"auto", "validation", "aic", "bic", "adjusted_bic", "icl", "entropy", "laplace"}
        How EM's K is chosen. "validation" is cross-validation. "auto" takes that where a component
        has many parameters, and BIC where it has few.
    priors : sequence of Prior
        Further priors to sample, such as `MixtureOfFinite()`. A Dirichlet process is always sampled,
        and for a conjugate family it is also fitted by `fit_vi`.
    topics : int or bool
        Also fit pLSA and LDA with this many topics (True: EM's choice), and score document completion.
    test_fraction : float
        The share of the rows to hold out.
    restarts : int
        Of each fit by EM or variational inference.
    **sampling
        Passed to `sample`, such as `draws`, `warmup` and `chains`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> counts = [0, 1, 0, 2, 1, 1, 0, 2, 40, 37, 44, 41, 35, 39]
    >>> bm.compare(counts, bm.Mixture(bm.Poisson()), seed=0).k
    2
    """
    seed, restarts = checked_seed(seed), checks.whole("restarts", restarts)
    grid = None if k is None else sorted({checks.whole("k", each) for each in np.atleast_1d(k)})
    with limited_to(sampling.get("threads")), scoring.tabulating():
        contest = _Contest.of(data, model, test_fraction, sampling, restarts, seed, progress)
        if grid == []:
            raise checks.InputError("compare needs at least one value of k")
        if topics and not isinstance(contest.model.family, WordCounts):
            raise checks.InputError("topic models need a family of word counts")
        criterion = criterion_for(criterion, contest.model, contest.data)
        priors = _priors_to_sample(contest.model.prior, priors)
        contest.sample_each(priors)
        search = contest.search(criterion, grid)
        contest.sample_finite(search.k)
        contest.fit_variational(next(each for each in priors if type(each) is DirichletProcess))
        if topics:
            contest.fit_topics(search.k if topics is True else topics)
        result = contest.result(search)
    for note in result.notes:
        if note.startswith("NOT CONVERGED"):
            warnings.warn(note, checks.ConvergenceWarning, 2)
    return result


def _priors_to_sample(own: Prior, further: Sequence[Prior]) -> list[Prior]:
    """The model's own comes first. A finite one is left out, since it is sampled at EM's choice of K."""
    first = DirichletProcess() if isinstance(own, Finite) else own
    has_process = any(type(prior) is DirichletProcess for prior in (first, *further))
    priors = [first, *[DirichletProcess()] * (not has_process), *further]
    return list({repr(prior): prior for prior in priors}.values())


@dataclasses.dataclass(eq=False)
class _Contest:
    """The fits made so far. `model` is resolved on all the rows, and `trained` on the training rows alone."""

    model: Mixture
    trained: Mixture
    data: Dataset
    train: Dataset
    test: Dataset
    is_held: Array
    sampling: dict[str, Any]
    optimising: dict[str, Any]
    rng: np.random.Generator
    fits: dict[str, Any] = dataclasses.field(default_factory=dict)
    scored: dict[str, Any] = dataclasses.field(default_factory=dict)
    scored_em: dict[int, EMFit] = dataclasses.field(default_factory=dict)
    given_k: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls,
        data: Any,
        model: Any,
        test_fraction: float,
        sampling: dict[str, Any],
        restarts: int,
        seed: int,
        progress: bool | None,
    ) -> _Contest:
        method = sampling.get("method", "auto")
        stated, rows = model_and_rows(
            default_model(data) if model is None else model, data, method == "general"
        )
        data, rng = stated.rows_of(data), np.random.default_rng(seed)
        if len(rows) < 5:
            raise checks.InputError("compare needs at least five rows")
        is_held = scoring.held_out_rows(len(rows), test_fraction, rng)
        (train, test), trained = scoring.split(stated, data, is_held), stated
        with contextlib.suppress(checks.InputError):  # fewer rows may not decide what the columns are
            if model is None and type((refitted := default_model(train)).family) is type(stated.family):
                trained = refitted  # so that the held-out rows shape nothing
        stated, trained = (with_a_prior_for(method, each, rows)[0] for each in (stated, trained))
        sampling = {"seed": seed, "progress": progress, **sampling}
        optimising = {"restarts": restarts, "seed": seed, "progress": False}
        return cls(
            stated.resolve(data),
            trained.resolve(train),
            data,
            train,
            test,
            is_held,
            sampling,
            optimising,
            rng,
        )

    def sample_each(self, priors: list[Prior]) -> None:
        rows = model_and_rows(self.model, self.data)[1]
        for prior in priors:  # any refusal comes before the work
            choose_method(self.model.replace(prior=prior), self.sampling.get("method", "auto"), rows)
        for prior in priors:
            name = _NAMES.get(type(prior).__name__, repr(prior))
            name = repr(prior) if name in self.fits else name
            self.fits[name] = scoring.sample_whole(
                self.model.replace(prior=prior), self.data, **self.sampling
            )
            self.scored[name] = self._sampled_to_score(self.trained.replace(prior=prior))

    def _sampled_to_score(self, model: Mixture) -> Any:
        """A predictive density settles long before K does, so it gets half the budget."""
        budget = self.sampling.get("budget", 1.0) / 2
        return scoring.sample_whole(model, self.train, **self.sampling | {"budget": budget})

    def search(self, criterion: str, grid: list[int] | None) -> Search:
        search = Search(self.model, self.data, criterion, self.optimising, self.rng)
        reach = next(iter(self.fits.values())).cluster_count_interval()[1]
        with reporting("EM over k", self.sampling["progress"]) as report:
            search.run(grid, reach, report)
            for done, k in enumerate(search.grid):
                report(done, len(search.grid))
                self._fill_in(search, k)
        return search

    def _fill_in(self, search: Search, k: int) -> None:
        """EM's fits that the choice did not need. On many rows, only the chosen K gets every restart."""
        is_brief = self._is_large and k != search.k
        options: dict[str, Any] = self.optimising | ({"restarts": 1} if is_brief else {})
        self.scored_em[k] = fit_em(with_k(self.trained, k), self.train, **options)
        if is_brief and k not in search.fits:
            start = self._labels(self.scored_em[k])
            search.fits[k] = fit_em(with_k(self.model, k), self.data, init=start, **options)

    @property
    def _is_large(self) -> bool:
        return len(self.data) > _MANY_ROWS

    def sample_finite(self, k: int) -> None:
        self._add_with_given_k("Finite", k, self._sampled_to_score(with_k(self.trained, k)))

    def fit_variational(self, prior: Prior) -> None:
        if not self.model.family.is_conjugate:
            self.notes.append("Variational inference was left out, since it needs a conjugate family.")
            return
        self.scored["VI"] = self._variational(self.trained.replace(prior=prior), self.train)
        start = self._labels(self.scored["VI"]) if self._is_large else None  # its moves can still change K
        self.fits["VI"] = self._variational(self.model.replace(prior=prior), self.data, start)

    def _variational(self, model: Mixture, data: Dataset, start: Array | None = None) -> Any:
        """On many rows, the samplers' K saves `fit_vi` the pilot run by which it would set the truncation."""
        if self._is_large and model.prior.n_components is None:
            found = max(int(fit.draws["n_clusters"].max()) for fit in self.fits.values())
            found = found if start is None else max(found, len(np.unique(start)))
            prior = model.prior.replace(truncation=sticks_for(model.prior, len(data), found))
            fit = fit_vi(model.replace(prior=prior), data, init=start, **self.optimising)
            if not fit.truncation_binds:
                return fit
        return fit_vi(model, data, init=start, **self.optimising)

    def fit_topics(self, count: int) -> None:
        shown = {"progress": self.sampling["progress"]}
        self._add_with_given_k("pLSA", count, fit_plsa(self.train, count, **self.optimising | shown))
        options = {name: value for name, value in self.sampling.items() if name in _FOR_LDA}
        self._add_with_given_k("LDA", count, scoring.whole_run(sample_lda(self.train, count, **options)))

    def _add_with_given_k(self, name: str, k: int, fit: Any) -> None:
        self.fits[name] = self.scored[name] = fit
        self.given_k[name] = k

    def _labels(self, fit: Any) -> Array:
        """Of every row; predicted for the held-out ones, if the fit has not seen them."""
        if len(fit.labels) == len(self.data):
            return fit.labels
        labels = np.empty(len(self.data), np.int64)
        labels[~self.is_held], labels[self.is_held] = fit.labels, fit.predict(self.test)
        return labels

    def result(self, search: Search) -> Comparison:
        em, scored = search.fit(search.k), {"EM": self.scored_em[search.k], **self.scored}
        labels = {name: self._labels(fit) for name, fit in {"EM": em, **self.fits}.items()}
        table = self._table(search, labels)
        first = next(iter(self.fits))
        notes = [
            f"K is from all {len(self.data):,} rows, and the posterior's is that of the {first}. "
            f"EM's was chosen by {search.description}. A method that is given K is fitted once, to the rows "
            "that are not held out.",
            f"held_out is the mean log predictive density of {len(self.test):,} rows, under fits to the "
            f"other {len(self.train):,}; difference is from the {first}'s, row by row.",
            *self._notes_on_choice(search, table),
            *self.notes,
            *self.fits[first]._model_notes(),
        ]
        if unconverged := ", ".join(table.method[table.chosen & ~table.converged]):
            notes.append(f"NOT CONVERGED: {unconverged}. Do not report their figures as a posterior.")
            posteriors = {x: fit for x, fit in self.fits.items() if x not in self.given_k and x != "VI"}
            if sound := [
                x for x, fit in posteriors.items() if fit.verdict.k_is_reportable and not fit.converged
            ]:
                notes[-1] += f" Only P(K) can be reported for: {', '.join(sound)}."
        frame = pd.DataFrame({"held_out": self.is_held, **labels}, self.data.rows.rename("row"))
        seed = self.optimising["seed"]
        return Comparison(
            table, self.fits[first], em, self.fits, scored, frame, search.criterion, seed, notes
        )

    def _table(self, search: Search, labels: dict[str, Array]) -> pd.DataFrame:
        halves = self.test.halves(self.rng) if "LDA" in self.fits else None
        entries: list[dict[str, Any]] = []
        for k in search.grid:
            entry = self._entry(search.fit(k), self.scored_em[k], None, halves if k == search.k else None)
            entries.append(entry | search.measures(k) | {"method": "EM", "k": k, "chosen": k == search.k})
        for name, fit in self.fits.items():
            entry = self._entry(fit, self.scored[name], labels[name], halves)
            entries.append(entry | {"method": name, "k": self.given_k.get(name), "chosen": True})
        baseline = entries[len(search.grid)]["scores"]
        for entry in entries:
            if "scores" in entry:
                entry |= scoring.mean_and_error("difference", entry["scores"] - baseline)
        table = pd.DataFrame(entries).astype({"k": "Int64"})
        return table[[name for name in _COLUMNS if name in table]]

    def _entry(self, fit: Any, scored: Any, labels: Array, halves: Any) -> dict[str, Any]:
        entry = scoring.describe(fit) | {"converged": bool(fit.converged and scored.converged)}
        if labels is not None:
            entry |= scoring.agreement_with(self.data, labels)
        if hasattr(scored, "log_predictive"):
            entry["scores"] = scored.log_predictive(self.test)
            entry |= scoring.mean_and_error("held_out", entry["scores"])
        if halves is not None:
            entry |= scoring.mean_and_error("completion", scored.log_completion(*halves), halves[1].lengths)
        return entry

    def _notes_on_choice(self, search: Search, table: pd.DataFrame) -> list[str]:
        """The held-out rows had a say in K, so a reader must know if that changed it."""
        notes, blind = [], self._choice_without_held_out_rows(search)
        if blind != search.k:
            row = table[table.method == "EM"].set_index("k").loc[blind]
            notes.append(
                f"Had the held-out rows no say, EM's K would be {blind}, with a difference of "
                f"{row.difference:.3g} ± {row.difference_se:.2g}."
            )
        if search.is_at_edge:
            notes.append(
                f"EM's choice, K = {search.k}, is at the edge of the grid; a wider grid may do better."
            )
        return notes

    def _choice_without_held_out_rows(self, search: Search) -> int:
        if search.is_validated:
            is_kept = ~self.is_held[search.scored_rows]
            return simplest_near_best({k: search.scores[k][is_kept] for k in search.grid})
        fits = self.scored_em
        if search.estimate == "ml":
            options: dict[str, Any] = self.optimising | {"estimate": "ml"}
            fits = {k: fit_em(x.model, self.train, init=x.labels, **options) for k, x in fits.items()}
        return lowest_loss({k: getattr(fit, search.criterion) for k, fit in fits.items()}, search.criterion)
