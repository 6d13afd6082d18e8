"""Data sets x models x methods x seeds, with each cell stored as it finishes."""

import dataclasses
import functools
import hashlib
import inspect
import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset, as_dataset
from bayesmix.data.read import read
from bayesmix.experiments import scoring
from bayesmix.experiments.study_result import StudyResult
from bayesmix.fitting import fit_em, sample
from bayesmix.fitting.arguments import model_and_rows
from bayesmix.fitting.defaults import default_model
from bayesmix.model import naming
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.results.storage import fingerprint, package_versions
from bayesmix.support import checks
from bayesmix.support.checks import InputError
from bayesmix.support.cluster import hold
from bayesmix.support.files import replacing
from bayesmix.support.progress import reporting

_METHODS = ("auto", "collapsed", "blocked", "auxiliary", "em")


class Simulator:
    """A data set drawn anew for each seed by `model.simulate(n, **options)`, so that its K is known."""

    def __init__(self, model: Mixture, n: int, **options: Any) -> None:
        self.model, self.n, self.options = model, n, options

    def __call__(self, seed: int) -> Dataset:
        return self.model.simulate(self.n, seed=seed, **self.options)


@dataclasses.dataclass
class Study:
    """data: by name; each a path, a table, or a function of the seed such as a `Simulator`.

    models: by name; each a `Mixture`, a NumPyro program, or None for `default_model`.
    methods: by name; each "auto", "collapsed", "blocked" or "em", or a dictionary with that as `method`
        and further arguments of `sample` or `fit_em`. Two more keys are the study's own: `models`
        limits the method to some of them, and for EM, `k` is a grid from which `criterion` chooses.
    test_fraction: of the rows held out for the score; 0 fits them all.
    """

    data: dict[str, Any]
    models: dict[str, Any] = dataclasses.field(default_factory=lambda: {"default": None})
    methods: dict[str, Any] = dataclasses.field(default_factory=lambda: {"gibbs": "auto"})
    seeds: Sequence[int] | int = 3
    test_fraction: float = 0.2

    def __post_init__(self) -> None:
        for name in ("data", "models", "methods"):
            if not (isinstance(getattr(self, name), dict) and getattr(self, name)):
                raise InputError(f"{name} must be a dictionary with at least one name")
        seeds = (
            self.seeds
            if isinstance(self.seeds, Sequence | np.ndarray)
            else range(checks.whole("seeds", self.seeds))
        )
        self.seeds = list(dict.fromkeys(checks.whole("a seed", seed, 0) for seed in seeds))
        self.test_fraction = self.test_fraction and checks.probability("test_fraction", self.test_fraction)
        self.methods = {name: self._checked_method(name, each) for name, each in self.methods.items()}

    def _checked_method(self, name: str, method: Any) -> dict[str, Any]:
        options = {"method": method} if isinstance(method, str) else {"method": "auto", **method}
        is_em = checks.one_of(f"{name}'s method", options["method"], _METHODS) == "em"
        known = {
            *inspect.signature(fit_em if is_em else sample).parameters,
            "method",
            "models",
            *["k", "criterion"] * is_em,
        }
        if unknown := set(options) - (known - {"model", "data", "seed", "client", "checkpoint", "progress"}):
            raise InputError(f"the method {name!r} has no option {min(unknown)!r}")
        if unknown := set(options.get("models", ())) - set(self.models):
            raise InputError(f"the method {name!r} names the model {min(unknown)!r}, which the study lacks")
        if "k" in options:
            options["k"] = [checks.whole("k", k) for k in np.atleast_1d(options["k"])]
            checks.one_of(
                "criterion", options.setdefault("criterion", "bic"), ("aic", "bic", "icl", "laplace")
            )
        return options

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Study":
        """Paths in the file are relative to it. docs/experiments.md has the layout."""
        path = Path(path)
        try:
            settings = tomllib.loads(path.read_text("utf-8-sig"))
            settings["data"] = {
                name: _source(each, path.parent) for name, each in settings.get("data", {}).items()
            }
            if "models" in settings:
                settings["models"] = {
                    name: _model(path.parent, **each) for name, each in settings["models"].items()
                }
            return cls(**settings)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: {error}") from error

    def _cells(self) -> Iterator[tuple[dict[str, Any], Any, Any, dict[str, Any]]]:
        """Each cell's names, its data (or the error in getting it), its model and its method."""
        assert isinstance(self.seeds, list)
        for data_name, source in self.data.items():
            fixed = (
                None
                if callable(source)
                else _attempt(read if isinstance(source, str | os.PathLike) else as_dataset, source)
            )
            for seed in self.seeds:
                data = (
                    _attempt(lambda make, seed: as_dataset(make(seed)), source, seed)
                    if fixed is None
                    else fixed
                )
                for model_name, model in self.models.items():
                    for method_name, options in self.methods.items():
                        if model_name in options.get("models", self.models):
                            names = {
                                "data": data_name,
                                "model": model_name,
                                "method": method_name,
                                "seed": seed,
                            }
                            yield (
                                names,
                                data,
                                model,
                                {key: each for key, each in options.items() if key != "models"},
                            )

    def run(
        self, store: str | os.PathLike[str] | None = None, *, client: Any = None, progress: bool | None = None
    ) -> StudyResult:
        """Run the cells that the folder `store` does not hold yet, here or on a `distributed.Client`.

        A cell is known by its data's content, its settings and the code's versions. Failed ones are
        tried again.
        """
        assert isinstance(self.seeds, list)
        folder = None if store is None else Path(store)
        rows: list[dict[str, Any]] = []
        running: dict[Any, tuple[dict[str, Any], Path | None]] = {}
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        total = (
            len(self.data)
            * len(self.seeds)
            * sum(len(each.get("models", self.models)) for each in self.methods.values())
        )
        digest = functools.lru_cache(1)(fingerprint)
        held = functools.lru_cache(1)(functools.partial(hold, client))

        def finish(row: dict[str, Any], path: Path | None, outcome: dict[str, Any]) -> None:
            row |= outcome
            if path is not None:
                with replacing(path, overwrite=True) as temporary:
                    temporary.write_text(json.dumps(outcome))

        def collect(most_running: int) -> None:
            import distributed

            while len(running) > most_running:
                for future in distributed.wait(list(running), return_when="FIRST_COMPLETED").done:
                    outcome = _attempt(future.result)
                    row, path = running.pop(future)
                    finish(row, path, _failure(outcome) if isinstance(outcome, Exception) else outcome)

        with reporting("cells", progress) as report:
            for row, data, model, options in self._cells():
                report(len(rows) - len(running), total)
                rows.append(row)
                if not isinstance(data, Exception) and callable(model):
                    model = _attempt(lambda *both: model_and_rows(*both)[0], model, data)
                if error := next((each for each in (data, model) if isinstance(each, Exception)), None):
                    row |= _failure(error)
                    continue
                arguments = (model, options, row["seed"], self.test_fraction)
                path = (
                    folder
                    and folder / f"{fingerprint([digest(data), *arguments, _code_version()])[:32]}.json"
                )
                if stored := _stored(path):
                    row |= stored
                elif client is None:
                    finish(row, path, _run_cell(data, *arguments))
                else:
                    running[client.submit(_run_cell, held(data), *arguments, pure=False)] = row, path
                    collect(2 * sum(client.nthreads().values()))
            if running:
                collect(0)
        return StudyResult.of(rows)


def _source(entry: Any, folder: Path) -> Any:
    options = {"path": entry} if isinstance(entry, str) else dict(entry)
    if "path" in options:
        load = functools.cache(functools.partial(read, folder / options.pop("path"), **options))
        return lambda seed: load()
    model = _model(folder, options.pop("family"), options.pop("prior", "dp")) if "family" in options else None
    if model is None:
        raise InputError("each data set needs a path, or a family to simulate from")
    if isinstance(options.get("length"), list) and len(options["length"]) == 2:
        options["length"] = tuple(options["length"])
    return Simulator(model, **options)


def _model(
    folder: Path, family: str | None = None, prior: str | None = None, program: str | None = None
) -> Any:
    if program is not None:
        return naming.program_in(folder / program)
    if family is None:
        return None if prior is None else naming.parse_prior(prior)
    return Mixture(naming.parse_family(family), naming.parse_prior(prior or "dp"))


@functools.cache
def _code_version() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(sources + repr(package_versions()).encode()).hexdigest()


def _attempt(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _failure(error: Exception) -> dict[str, Any]:
    return {"error": f"{type(error).__name__}: {error}"}


def _stored(path: Path | None) -> dict[str, Any] | None:
    outcome = path and _attempt(lambda: json.loads(path.read_text()))
    return outcome if isinstance(outcome, dict) and "error" not in outcome else None


def _run_cell(data: Dataset, *arguments: Any) -> dict[str, Any]:
    outcome = _attempt(_fit_and_score, data, *arguments)
    return _failure(outcome) if isinstance(outcome, Exception) else outcome


def _fit_and_score(
    data: Dataset, model: Any, options: dict[str, Any], seed: int, test_fraction: float
) -> dict[str, Any]:
    stated = model if isinstance(model, Mixture) else default_model(data)
    train, test = scoring.split_if_asked(stated, data, test_fraction, seed)
    if not isinstance(model, Mixture):
        stated = default_model(train) if model is None else default_model(train).replace(prior=model)
    options = {**options, "seed": seed, "progress": False}
    if options["method"] == "em":
        _, grid, criterion = (options.pop(key, None) for key in ("method", "k", "criterion"))
        with scoring.tabulating():
            fits = [
                fit_em(each, train, **options)
                for each in ([stated.replace(prior=Finite(k)) for k in grid] if grid else [stated])
            ]
        fit: Any = min(fits, key=lambda each: getattr(each, criterion or "bic"))
        fit.seconds = sum(each.seconds for each in fits)
    else:
        fit = scoring.sample_whole(stated, train, **options)
    truth = {} if train.labels is None else {"true_clusters": len(set(train.labels.tolist()))}
    return (
        truth
        | scoring.describe(fit)
        | ({} if test is None else scoring.mean_and_error("held_out", fit.log_predictive(test)))
    )
