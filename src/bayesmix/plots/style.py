"""What the plots share."""

from typing import Any

from bayesmix.support.text import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#B8A800",
)
COLOURS, GREY = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW), "#777777"
MOST_POINTS = 5000


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def new_figure(width: float, height: float) -> Any:
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes(ax: Any, x: str = "", y: str = "") -> Any:
    ax = new_figure(5.5, 3.8).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=x, ylabel=y)
    return ax


def literal(text: Any, most: int = 30) -> str:
    """A user's word, which matplotlib must not read as mathematics."""
    text = printable(text)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def titled(ax: Any, title: str, result: Any = None) -> Any:
    """Every plot of a fit that has not converged says so."""
    is_sound = result is None or result.converged
    ax.set_title(
        title if is_sound else f"{title} (NOT CONVERGED)",
        loc="left",
        fontsize=11,
        color="black" if is_sound else RED,
    )
    return ax


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def ticks_up_to_one(ax: Any) -> None:
    """For a share, whose axis goes further only to make room for the legend."""
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= min(high, 1 + 1e-9)])


def log_ticks(ax: Any, values: Any) -> None:
    """A logarithmic x axis, marked at some of the values themselves."""
    values = sorted(set(values))
    ax.set_xscale("log")
    ax.set_xticks(shown := values[:: -(-len(values) // 8)], [f"{value:g}" for value in shown])
    ax.minorticks_off()
