"""Several plots on one figure."""

import functools
from typing import Any

from bayesmix.families.gaussian import Gaussian
from bayesmix.families.words import WordCounts
from bayesmix.plots import clusters, counts, curves, style
from bayesmix.results.posterior import Posterior
from bayesmix.results.sampled import Sampled


def _panels(drawers: list[Any]) -> Any:
    rows = -(-len(drawers) // 2)
    figure = style.new_figure(11, 3.6 * rows)
    for place, draw in enumerate(drawers, 1):
        draw(ax=figure.add_subplot(rows, 2, place))
    return figure


def comparison(result: Any) -> Any:
    """The posterior of K beside EM's choice, the held-out scores, the trace of K, and EM's criteria."""
    posterior, bind = result.posterior, functools.partial
    first = bind(counts.cluster_count, posterior, mark=result.k)
    return _panels(
        [first, bind(curves.held_out, result), bind(counts.trace, posterior), bind(curves.criteria, result)]
    )


def overview(result: Any) -> Any:
    """The plots that suit a result."""
    family, width = getattr(getattr(result, "model", None), "family", None), result.data.width
    drawers: list[Any] = [
        functools.partial(counts.trace, name="lp") if isinstance(result, Sampled) else counts.objective
    ]
    if isinstance(result, Posterior):
        drawers = [counts.cluster_count, counts.trace, clusters.co_clustering]
    if (
        isinstance(family, Gaussian)
        and width <= 2
        and (len(result.data) == result.n or not isinstance(result, Sampled))
    ):
        drawers.append(clusters.density)
    else:
        drawers.append(
            clusters.simplex if isinstance(family, WordCounts) and width == 3 else clusters.top_features
        )
    return _panels([functools.partial(draw, result) for draw in drawers])
