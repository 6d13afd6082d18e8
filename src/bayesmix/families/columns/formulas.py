"""The formulas of several families, with their statistics one after another."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.families.base import Formulas
from bayesmix.families.design import Design, Joined, Linear
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError


class JoinedFormulas:
    """Parameters are a list with each family's own."""

    def __init__(self, parts: dict[Any, Formulas], split: Callable[[Dataset], list[Dataset]]) -> None:
        self.keys, self.parts, self.split = list(parts), list(parts.values()), split
        self.ends = list(itertools.accumulate(part.n_statistics for part in self.parts))
        self.n_statistics = self.ends[-1]
        self.steps_to_settle = max(part.steps_to_settle for part in self.parts)

    def cut(self, sums: Array) -> list[Array]:
        return [sums[start:end] for start, end in itertools.pairwise([0, *self.ends])]

    def design(self, data: Dataset) -> Design:
        designs: list[Any] = [
            part.design(own) for part, own in zip(self.parts, self.split(data), strict=True)
        ]
        return (
            Linear.side_by_side(designs) if all(isinstance(x, Linear) for x in designs) else Joined(designs)
        )

    def natural_parameters(self, parameters: Any) -> tuple[Array, float]:
        each = [part.natural_parameters(own) for part, own in zip(self.parts, parameters, strict=True)]
        return np.concatenate([natural for natural, _ in each]), sum(log_prior for _, log_prior in each)

    def maximise(self, sums: Array, previous: Any, maximum_likelihood: bool) -> Any:
        pieces = zip(self.parts, self.cut(sums), previous or [None] * len(self.parts), strict=True)
        return [part.maximise(own, before, maximum_likelihood) for part, own, before in pieces]

    def draw(self, sums: Array, rng: np.random.Generator) -> Any:
        return [part.draw(own, rng) for part, own in zip(self.parts, self.cut(sums), strict=True)]

    def log_evidence(self, sums: Array) -> float:
        return sum(part.log_evidence(own) for part, own in zip(self.parts, self.cut(sums), strict=True))

    def centre(self, sums: Array) -> Any:
        return [part.centre(own) for part, own in self._with_sums(sums)]

    def expected_natural_parameters(self, sums: Array) -> Array:
        return np.vstack([part.expected_natural_parameters(own) for part, own in self._with_sums(sums)])

    def log_predictive(self, sums: Array, data: Dataset) -> Array:
        pieces = zip(self._with_sums(sums), self.split(data), strict=True)
        return np.sum([part.log_predictive(own, cells) for (part, own), cells in pieces], axis=0)

    def carried_over(self, other: Any, sums: Array) -> Array:
        pieces: Any = zip(self.parts, other._with_sums(sums), strict=True)
        return np.vstack([part.carried_over(*old) for part, old in pieces])

    def _with_sums(self, sums: Array) -> list[tuple[Any, Array]]:
        return list(zip(self.parts, self.cut(sums), strict=True))

    def components(self, parameters: Any) -> dict[Any, Any]:
        return {key: x.components(own) for key, x, own in zip(self.keys, self.parts, parameters, strict=True)}

    def parameters(self, components: Any, k: int, floor: float) -> Any:
        if not isinstance(components, dict) or components.keys() != set(self.keys):
            raise InputError("init must be a label for each row, or a dictionary with the keys of Columns")
        return [
            part.parameters(components[key], k, floor)
            for key, part in zip(self.keys, self.parts, strict=True)
        ]
