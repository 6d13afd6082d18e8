"""The fields of a result that was saved in an earlier format, as the present format has them."""

from typing import Any

import numpy as np

from bayesmix.families.words import Vocabulary, words_in_use
from bayesmix.support.arrays import spread_out

_COLUMNS_OF_FORMAT_1 = ("n_clusters", "lp", "entropy", "alpha", "concentration")


def from_format_1(fields: dict[str, Any]) -> None:
    """There a trace was one table with fixed columns, and a position had one array for a family's variables.

    The run, its chains and their positions are still dictionaries here.
    """
    model: Any = fields.get("model")
    data = fields["data"]
    if len(data) < fields.get("n", 0):  # a sample of sharded rows, which were evenly spaced
        fields["data"] = data.replace(rows=spread_out(fields["n"], len(data)))
    is_explicit = "run" in fields and model and not model.family.is_conjugate
    if is_explicit and Vocabulary.of(data.width, words_in_use(data)).used is not None:
        fields["model"] = model.replace(family=model.family.replace(merges_unused_words=False))
    learned = list(model.hyperpriors()) if model else []
    for chain in fields["run"]["chains"] if "run" in fields else ():
        columns, position = dict(zip(_COLUMNS_OF_FORMAT_1, chain["trace"].T, strict=True)), chain["position"]
        columns["n_clusters"] = columns["n_clusters"].astype(np.int64)
        chain["trace"] = {
            name: columns[name] for name in (*["n_clusters"] * bool(model), "lp", "entropy", *learned)
        }
        alpha, sampled = position.pop("alpha"), position["sampled"]
        start = model.family.starting_values() if model else {}
        values = {
            "alpha": alpha,
            "concentration": sampled.flat[0] if sampled.size else start.get("concentration"),
        }
        position["hyperparameters"] = {name: float(values[name]) for name in learned}
        position["sampled"] = [sampled] if model and not model.family.is_conjugate and sampled.size else []
