"""What every sampler of a mixture offers. `engines.py` lists them."""

from typing import Any, ClassVar, Protocol

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.inference.chains.chain import Position, Sampler
from bayesmix.inference.prediction import Draw, Predictor
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.support.arrays import Array


class Engine(Sampler, Protocol):
    title: ClassVar[str]
    #: Whether it fits a stick-breaking prior with a fixed number of sticks.
    is_truncated: ClassVar[bool]

    def __init__(self, model: Mixture, rows: LocalRows, split_merge: bool) -> None: ...

    @staticmethod
    def refusal(model: Mixture, rows: LocalRows) -> str | None:
        """Why the engine cannot fit this model to these rows, if it cannot."""

    def start(self, labels: Array, hyperparameters: dict[str, Any], rng: np.random.Generator) -> Position: ...

    def scatter(self, dispersion: float, rng: np.random.Generator) -> Array:
        """Random labels, in one cluster at a dispersion of 0, and in as many as make sense at 1."""

    @staticmethod
    def predictor(model: Mixture, data: Dataset, new: Dataset | None, draws: list[Draw]) -> Predictor:
        """For new rows, or without them for each fitted row given the others."""


def most_starting_clusters(n: int) -> int:
    return min(n, max(n // 4, 10), 500)
