"""EM's choice of K from a grid, for comparisons and studies alike."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.experiments import scoring
from bayesmix.fitting import fit_em
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.results.em_fit import EMFit

CRITERIA = ("aic", "bic", "adjusted_bic", "icl", "entropy", "laplace", "validation")
_VALIDATION_FRACTION = 0.2


class Choice(NamedTuple):
    k: int
    fits: dict[int, EMFit]  # to all the rows: at the chosen K, and at any other that the search needed
    scores: dict[int, float]  # the criterion at each K
    seconds: float  # of the whole search


def with_k(model: Mixture, k: int) -> Mixture:
    """The finite mixture of k components. It keeps a symmetric prior that the model states on the weights."""
    concentration: Any = model.prior.weight_concentration if isinstance(model.prior, Finite) else None
    return model.replace(prior=Finite(k, None if np.ndim(concentration) else concentration))


def validation_split(
    model: Mixture, data: Dataset, criterion: str, rng: np.random.Generator
) -> tuple[Dataset, Dataset | None]:
    """The rows that the search fits, and the rows that score it if the criterion needs any."""
    if criterion != "validation":
        return data, None
    return scoring.split(model, data, scoring.held_out_rows(len(data), _VALIDATION_FRACTION, rng))


def choose_k(
    model: Mixture,
    data: Dataset,
    grid: list[int],
    criterion: str,
    split: tuple[Dataset, Dataset | None],
    report: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> Choice:
    """Fit each K to the rows of `validation_split`, with `fit_em`'s options. A tie goes to the first."""
    searched, validation = split
    fits: dict[int, EMFit] = {}
    scores: dict[int, float] = {}
    seconds = 0.0
    for k in grid:
        report(len(scores), len(grid))
        fit = fit_em(with_k(model, k), searched, **options)
        seconds += fit.seconds
        if validation is None:
            fits[k], scores[k] = fit, getattr(fit, criterion)
        else:
            scores[k] = float(fit.log_predictive(validation).mean())

    def loss(k: int) -> float:
        if criterion == "entropy" and k == 1:  # one component has an entropy of 1 whatever the data
            return math.inf
        return -scores[k] if criterion in ("entropy", "validation") else scores[k]

    best = min(grid, key=loss)
    if best not in fits:
        fits[best] = fit_em(with_k(model, best), data, **options)
        seconds += fits[best].seconds
    return Choice(best, fits, scores, seconds)
