"""One cell of a study: fitting and scoring it, and the file in which its outcome is kept."""

import json
import sys
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.experiments import scoring
from bayesmix.fitting import fit_em
from bayesmix.fitting.defaults import default_model
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.results.em_fit import EMFit
from bayesmix.results.storage import fingerprint, package_versions
from bayesmix.support.files import replacing, source_digest, warning_if_unwritten


def attempt(function: Any, *arguments: Any) -> Any:
    """The function's result, or the error that it raised."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def as_outcome(result: Any) -> dict[str, Any]:
    return {"error": f"{type(result).__name__}: {result}"} if isinstance(result, Exception) else result


def file_name(data_digest: str, model: Any, *settings: Any) -> str:
    """It changes with the data, the settings and the code, a user's own family or prior included."""
    parts = (model.family, model.prior) if isinstance(model, Mixture) else (model,)
    modules = {kind.__module__ for part in parts for kind in type(part).__mro__}
    own = [_source_of(name) for name in sorted(modules) if name.split(".")[0] not in ("bayesmix", "builtins")]
    return (
        f"{fingerprint([data_digest, model, *settings, source_digest(), package_versions(), own])[:32]}.json"
    )


def _source_of(module: str) -> str:
    """Code without a file, as in a notebook, may have changed at any time."""
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return path.read_bytes().hex() if path.is_file() else uuid.uuid4().hex


def stored(path: Path) -> dict[str, Any] | None:
    """The outcome in a file, unless that is missing, damaged or a failure."""
    outcome = attempt(lambda: json.loads(path.read_text()))
    return outcome if isinstance(outcome, dict) and "error" not in outcome else None


def store(path: Path, outcome: dict[str, Any]) -> None:
    with warning_if_unwritten("the study goes on without it"), replacing(path, overwrite=True) as temporary:
        temporary.write_text(json.dumps(outcome))


def run(data: Dataset, *arguments: Any) -> dict[str, Any]:
    return as_outcome(attempt(_fit_and_score, data, *arguments))


def _fit_and_score(
    data: Dataset, model: Any, options: dict[str, Any], seed: int, test_fraction: float
) -> dict[str, Any]:
    stated = model if isinstance(model, Mixture) else default_model(data)
    train, test = scoring.split_if_asked(stated, data, test_fraction, seed)
    if not isinstance(model, Mixture):
        stated = default_model(train) if model is None else default_model(train).replace(prior=model)
    options = {**options, "seed": seed, "progress": False}
    row: dict[str, Any] = {}
    if options["method"] == "em":
        _, grid, criterion = (options.pop(key, None) for key in ("method", "k", "criterion"))
        with scoring.tabulating():
            fit: Any = (
                _best_em(stated, train, grid, criterion, options)
                if grid
                else fit_em(stated, train, **options)
            )
        if grid and len(grid) > 1:
            row = {
                "k": len(fit.weights),
                "criterion": criterion,
                "at_edge": scoring.is_at_edge(len(fit.weights), grid),
            }
    else:
        fit = scoring.sample_whole(stated, train, **options)
    row |= scoring.describe(fit) | {"summary_clusters": len(np.unique(fit.labels))}
    if train.labels is not None:
        row["true_clusters"] = len(set(train.labels.tolist()))
    if test is not None:
        row |= scoring.mean_and_error("held_out", fit.log_predictive(test))
        if stated.family.open_vocabulary:
            row["tokens_scored"] = float(
                test.lengths.sum() / max(data.lengths.sum() - train.lengths.sum(), 1)
            )
    return row


def _best_em(
    model: Mixture, train: Dataset, grid: list[int], criterion: str, options: dict[str, Any]
) -> EMFit:
    """The fit at the best k, with the time of the whole search."""
    fitted, validation = train, None
    if criterion == "validation":
        is_held = scoring.held_out_rows(len(train), 0.2, np.random.default_rng([options["seed"], 2]))
        fitted, validation = scoring.split(model, train, is_held)
    fits = [fit_em(model.replace(prior=Finite(k)), fitted, **options) for k in grid]
    if validation is None:
        best = min(fits, key=lambda each: getattr(each, criterion))
    else:
        k = len(max(fits, key=lambda each: each.log_predictive(validation).mean()).weights)
        fits.append(best := fit_em(model.replace(prior=Finite(k)), train, **options))
    best.seconds = sum(each.seconds for each in fits)
    return best
