"""The Pitman-Yor process."""

import dataclasses
from typing import Any

from bayesmix.priors.base import Prior
from bayesmix.priors.sticks import StickBreaking, claim_sticks
from bayesmix.support import checks


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PitmanYor(StickBreaking):
    """A Dirichlet process with a `discount` in [0, 1), which gives cluster sizes a power-law tail."""

    alpha: Any = 1.0
    discount: float = 0.25
    truncation: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(discount=checks.real("discount", self.discount))
        if not 0 <= self.discount < 1:
            raise checks.InputError(f"discount must be at least 0 and below 1, not {self.discount:g}")

    def refusal(self, engine: str) -> str | None:
        if engine != "collapsed" and self.truncation is None:
            return (
                "PitmanYor's tail is too heavy to size a truncation; state truncation=, "
                "or use the CRP sampler"
            )
        return None

    @classmethod
    def from_program(cls, reading: Any) -> Prior | None:
        found = claim_sticks(reading)
        return cls(*found, reading.k) if found else None
