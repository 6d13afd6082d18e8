"""Tables for papers. Their first columns hold users' names, and the rest numbers."""

import math
import re

import pandas as pd

from bayesmix.results.summary import shown
from bayesmix.support.text import printable

_LATEX = str.maketrans(
    {
        **{each: "\\" + each for each in "&%$#_{}"},
        **{each: "{" + each + "}" for each in "[]*"},  # after \\ they would be its arguments
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    }
)


def with_error(mean: float, error: float) -> str:
    """Both to the error's second digit, but to no more than six digits of the mean."""
    if not (math.isfinite(mean) and error > 0):
        return "" if math.isnan(mean) else shown(mean)
    places = max(1 - math.floor(math.log10(max(error, 1e-4 * abs(mean)))), 0)
    return f"{mean:.{places}f} ± {error:.{places}f}"


def markdown(table: pd.DataFrame, names: int) -> str:
    rows = [
        [re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", printable(cell)) for cell in row]
        for row in [table.columns, *table.to_numpy()]
    ]
    rule = ["---"] * names + ["---:"] * (table.shape[1] - names)
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], rule, *rows[1:]])


def latex(table: pd.DataFrame, names: int) -> str:
    def text(cell: object) -> str:
        return printable(cell).translate(_LATEX)

    def number(cell: object) -> str:
        return str(cell).replace("-", "$-$").replace("±", r"$\pm$")

    rows = [[*map(text, row[:names]), *map(number, row[names:])] for row in table.to_numpy()]
    header, *body = (" & ".join(row) + r" \\" for row in [list(map(text, table.columns)), *rows])
    begin = rf"\begin{{tabular}}{{{'l' * names}{'r' * (table.shape[1] - names)}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
