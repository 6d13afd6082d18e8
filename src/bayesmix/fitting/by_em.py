"""`fit_em`."""

from typing import Any

import numpy as np

from bayesmix.fitting.arguments import (
    MOST_RESTARTS,
    checked_seed,
    generators,
    keeps_to_threads,
    model_and_rows,
    warn_if_cut_short,
)
from bayesmix.inference import engines
from bayesmix.inference.em.restarts import Restarts
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.priors.hyperprior import is_learned, quantile
from bayesmix.results.em_fit import EMFit
from bayesmix.support import checks
from bayesmix.support.cluster import hold
from bayesmix.support.compiler.jit import clock
from bayesmix.support.progress import reporting


@keeps_to_threads
def fit_em(
    model: Any,
    data: Any,
    *,
    restarts: int = 10,
    seed: int | None = None,
    estimate: str = "map",
    assignments: str = "soft",
    init: Any = None,
    init_weights: Any = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    history: bool = False,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> EMFit:
    """Fit a `Mixture`, or a NumPyro program that declares one, by EM.

    estimate: "map", or "ml" for maximum likelihood.
    assignments: "soft", or "hard", where a tie goes to the lowest-numbered component.
    init: a label vector, or parameters shaped like `components`, in place of the restarts.
        Parameters start with `init_weights`, or with equal weights.
    tol: stop once a step gains less than this a row. With 0, exactly `max_iter` steps are taken.
    history: keep every step's parameters.
    client: a `distributed.Client` to run the restarts on.
    """
    began = clock()
    restarts = checks.whole("restarts", restarts, most=MOST_RESTARTS)
    seed = checked_seed(seed)
    is_ml = checks.one_of("estimate", estimate, ("map", "ml")) == "ml"
    is_hard = checks.one_of("assignments", assignments, ("soft", "hard")) == "hard"
    max_iter = checks.whole("max_iter", max_iter, 0)
    tol = 0.0 if tol == 0 else checks.positive("tol", tol)
    model, rows = model_and_rows(model, data)
    engines.refuse_if_unfit(model, "em")
    model, held = _with_fixed_hyperparameters(model, rows)
    sticks = 0 if init is None or np.shape(init) != (len(rows),) else len(set(np.asarray(init).tolist()))
    while True:
        sizing_rng, *rngs = generators(seed, restarts + 1)
        fitted, sized = engines.with_truncation(model, rows, sizing_rng, sticks)
        runner = Restarts(fitted, rows, is_ml, is_hard, max_iter, tol, history)
        with reporting("EM starts", progress) as report:
            if init is not None:
                outcomes: Any = [runner.from_given(init, init_weights)]
            elif client is None:
                outcomes = runner.from_seeds(rngs)
            else:
                remote = hold(client, runner)
                futures = [client.submit(Restarts.from_seed, remote, rng, pure=False) for rng in rngs]
                outcomes = (future.result() for future in futures)
            best, traces = runner.finish_best(
                outcomes, report, 1 if init is not None else restarts, init is None
            )
        labels, sizes, log_likelihood, complete_log_likelihood = runner.em.assess(best)
        if not sized or labels.max() < len(sizes) - 1:
            break
        sticks = 2 * len(sizes)  # the truncation was ours to choose, and it was too small
    warn_if_cut_short(best.converged, max_iter, tol)
    family, width = fitted.family, rows.pilot.width
    steps = [
        (weights, family.components(each, width), value)
        for (weights, each), value in zip(best.steps, best.objective, strict=False)
    ]
    return EMFit(
        model=fitted,
        data=rows.data,
        n=len(rows),
        seed=seed,
        seconds=clock() - began,
        remarks=held + sized,
        estimate=estimate,
        assignments=assignments,
        weights=best.weights,
        components=family.components(best.parameters, width),
        labels=labels.astype(np.int64),
        sizes=sizes,
        log_likelihood=log_likelihood,
        complete_log_likelihood=complete_log_likelihood,
        objective=best.trace,
        restart_objectives=traces,
        converged=best.converged,
        n_iter=len(best.objective) - 1,
        steps=steps,
    )


def _with_fixed_hyperparameters(model: Mixture, rows: LocalRows) -> tuple[Mixture, list[str]]:
    """EM's estimate of alpha grows with the truncation, so what has a prior is held at its median."""
    prior, remarks = model.prior, []
    if (
        isinstance(prior, Finite)
        and not model.family.is_conjugate
        and prior.free_weights
        and prior.weight_concentration is None
    ):
        prior = prior.replace(weight_concentration=0.0)  # as Holmes, Harris & Quince have it
    for name, value in (("alpha", prior.hyperparameter()), ("concentration", model.family.hyperparameter())):
        if is_learned(value):
            remarks.append(
                f"EM holds {name} fixed at {quantile(value):.4g}, the median of its prior {value}."
            )
    if is_learned(prior.hyperparameter()):
        prior = prior.replace(alpha=quantile(prior.hyperparameter()))
    return model.replace(family=model.family_at(), prior=prior).resolve(rows.pilot), remarks
