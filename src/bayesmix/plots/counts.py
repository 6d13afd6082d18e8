"""The number of clusters, and how a run went."""

from typing import Any

import numpy as np

from bayesmix.plots import style
from bayesmix.results import arviz_adapter
from bayesmix.support.checks import InputError, one_of

_LABELS = {"n_clusters": "clusters, K", "lp": "log joint"}


def cluster_count(posterior: Any, ax: Any = None, *, prior: bool = True, mark: int | None = None) -> Any:
    """P(K | data) with two Monte Carlo errors, beside the prior. `mark` is a K to point out, such as EM's."""
    ax, counts = style.axes(ax, "clusters, K", "probability"), posterior.cluster_count()
    ax.bar(counts.index, counts, 0.85, color=style.BLUE, label="posterior")
    errors = 2 * posterior.cluster_count_error()
    ax.vlines(
        counts.index,
        (counts - errors).clip(0),
        (counts + errors).clip(upper=1),
        "black",
        linewidth=0.7 if counts.index[-1] < 40 else 0.3,
    )
    if prior:
        before = posterior.prior_cluster_count()
        before = before[before > 0.005 * before.max()]
        ax.plot(
            before.index,
            before,
            ".-" if len(before) < 40 else "-",
            color=style.GREY,
            linewidth=1,
            label="prior",
        )
    if mark is not None:
        ax.axvline(mark, ymax=0.85, color=style.ORANGE, linestyle="--", label=f"EM's choice, {mark}")
    style.whole_ticks(ax.xaxis)
    ax.margins(y=0.3)  # room for the legend
    ax.legend(frameon=False, loc="upper center", ncols=3, columnspacing=1)
    ax.set_ylim(0)
    style.ticks_up_to_one(ax)
    return style.titled(ax, "Posterior of K", posterior)


def trace(posterior: Any, name: str = "n_clusters", ax: Any = None) -> Any:
    """One traced quantity, a line for each chain."""
    draws = posterior.draws[
        one_of("name", name, [x for x, each in posterior.draws.items() if each.ndim == 2])
    ]
    ax, step = style.axes(ax, "draw", _LABELS.get(name, name)), max(draws.shape[1] // 2000, 1)
    for chain, values in enumerate(draws):
        ax.plot(
            np.arange(0, len(values), step),
            values[::step],
            color=style.colour(chain),
            linewidth=0.6,
            alpha=0.7,
        )
    if name == "n_clusters":
        style.whole_ticks(ax.yaxis)
    ax.ticklabel_format(useOffset=False)
    return style.titled(ax, f"Trace: R-hat {posterior.diagnostics.r_hat[name]:.2f}", posterior)


def diagnostics(posterior: Any) -> list[Any]:
    """ArviZ's trace, rank and autocorrelation figures, for the quantities that are not constant."""
    draws = arviz_adapter.with_ties(posterior.draws)
    varying = {name: values for name, values in draws.items() if values.ndim == 2 and np.ptp(values.round(6))}
    if not varying:
        raise InputError("every traced quantity is constant, so there is nothing to plot; see summary()")
    figures = arviz_adapter.plot_chains(varying)
    for figure in figures:
        figure.set_layout_engine("constrained")
        if not posterior.converged:
            figure.suptitle("NOT CONVERGED", color=style.RED)
    return figures


def objective(fit: Any, ax: Any = None) -> Any:
    """EM's objective against the iteration, for every restart."""
    ax = style.axes(ax, "iteration", "objective")
    for values in fit.restart_objectives:
        ax.plot(
            np.arange(1, len(values) + 1), values, color=style.GREY, linewidth=0.8, marker=".", markevery=[-1]
        )
    ax.plot(np.arange(1, len(fit.objective) + 1), fit.objective, color=style.BLUE, linewidth=2, label="best")
    style.whole_ticks(ax.xaxis)
    ax.ticklabel_format(useOffset=False)
    ax.legend(frameon=False, loc="lower right")
    return style.titled(ax, f"EM from {len(fit.restart_objectives)} starts", fit)
