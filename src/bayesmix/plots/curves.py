"""Tables of fits: comparisons, sensitivity curves and studies."""

from typing import Any

import numpy as np

from bayesmix.plots import style
from bayesmix.support.checks import one_of

_LABELS = {
    "clusters": "clusters, K",
    "held_out": "held-out log predictive density per row",
    "nmi": "NMI",
    "ari": "ARI",
    "aic": "AIC",
    "bic": "BIC",
    "adjusted_bic": "adjusted BIC",
    "icl": "ICL",
}


def _over_k(comparison: Any, ax: Any, y: str) -> tuple[Any, Any]:
    ax = style.axes(ax, "clusters, K", y)
    em = comparison.table.query("method == 'EM'").astype({"k": int})
    low, high = comparison.posterior.cluster_count_interval()
    ax.axvspan(low - 0.1, high + 0.1, color=style.BLUE, alpha=0.12, linewidth=0, label="95% posterior of K")
    style.log_ticks(ax, em.k)
    return ax, em


def criteria(comparison: Any, ax: Any = None) -> Any:
    """AIC, BIC, adjusted BIC and ICL against K, each less its own minimum, which is circled."""
    ax, em = _over_k(comparison, ax, "above its minimum")
    lines = {
        "aic": (style.GREEN, "-"),
        "bic": (style.PINK, "-"),
        "adjusted_bic": (style.RED, "--"),
        "icl": (style.GREY, ":"),
    }
    for name, (colour, line) in lines.items():
        ax.plot(em.k, em[name] - em[name].min(), line, marker=".", color=colour, label=_LABELS[name])
        ax.plot(em.k[em[name].idxmin()], 0, "o", color=colour, fillstyle="none", markersize=9)
    ax.legend(frameon=False, fontsize=9)
    return style.titled(ax, "EM's criteria")


def held_out(comparison: Any, ax: Any = None) -> Any:
    """The held-out score against K. Bars are two standard errors of the difference from the first sampler."""
    ax, em = _over_k(comparison, ax, _LABELS["held_out"])
    ax.errorbar(em.k, em.held_out, 2 * em.difference_se, marker=".", color=style.ORANGE, label="EM")
    ax.plot(em.k[em.chosen], em.held_out[em.chosen], "o", color=style.ORANGE, fillstyle="none", markersize=11)
    others = comparison.table[(comparison.table.method != "EM") & comparison.table.held_out.notna()]
    for number, row in enumerate(others.itertuples()):
        name = row.method + " (not converged)" * (not row.converged)
        colour = style.colour(2 * number)
        ax.errorbar(
            row.clusters,
            row.held_out,
            2 * row.difference_se,
            fmt="Ds^v"[number % 4],
            color=colour,
            label=name,
        )
    ax.axhline(others.held_out.iloc[0], color=style.BLUE, linewidth=0.7)
    ax.legend(frameon=False, fontsize=9)
    return style.titled(ax, "Held-out score")


def sensitivity(table: Any, measure: str = "clusters", ax: Any = None) -> Any:
    """A table of `bayesmix.sensitivity` or `power_curve`. Open markers have not converged."""
    ax = style.axes(
        ax,
        " or ".join(table.parameter.unique()),
        _LABELS.get(one_of("measure", measure, table.columns), measure),
    )
    for number, (name, rows) in enumerate(table.groupby("parameter", sort=False)):
        colour = style.colour(number)
        ax.plot(rows.value, rows[measure], color=colour, label=name)
        ax.scatter(
            rows.value,
            rows[measure],
            edgecolors=colour,
            color=np.where(rows.converged, colour, "white"),
            zorder=3,
        )
        if measure == "clusters":
            ax.fill_between(rows.value, rows.lower, rows.upper, color=colour, alpha=0.2, linewidth=0)
    style.log_ticks(ax, table.value)
    ax.legend(frameon=False, title=None if table.converged.all() else "open: not converged")
    return ax


def study(result: Any, measure: str = "clusters", ax: Any = None) -> Any:
    """Means over seeds, with two standard errors, by data set. Open markers include unconverged runs."""
    means = result.over_seeds().reset_index()
    ax = style.axes(ax, "", _LABELS.get(one_of("measure", measure, means.columns), measure))
    names = list(means.data.unique())
    groups = means.assign(place=means.data.map(names.index)).groupby(["model", "method"], sort=False)
    for number, ((model, method), rows) in enumerate(groups):
        x = rows.place + 0.6 * ((number + 0.5) / len(groups) - 0.5)
        colour = style.colour(number)
        ax.errorbar(
            x,
            rows[measure],
            2 * rows[f"{measure}_se"],
            fmt="o",
            color=colour,
            label=" " + style.literal(f"{model}, {method}"),
        )
        unsound = rows.converged < rows.seeds
        ax.plot(x[unsound], rows[measure][unsound], "o", color="white", markersize=3.5, zorder=3)
    if measure == "clusters" and "true_clusters" in means:
        truth = means.groupby("data", sort=False).true_clusters.mean()
        places = np.arange(len(names))
        ax.hlines(truth, places - 0.4, places + 0.4, style.GREY, linewidth=1, label=" truth")
    ax.margins(x=0.05, y=0.25)  # room for the legend
    if measure in ("clusters", "nmi", "seconds"):
        ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    if measure in ("nmi", "ari"):
        style.ticks_up_to_one(ax)
    ax.set_xticks(range(len(names)), map(style.literal, names), rotation=30, ha="right")
    ax.legend(
        frameon=False,
        fontsize=9,
        title=None if (means.converged == means.seeds).all() else "open: not all converged",
    )
    return ax
