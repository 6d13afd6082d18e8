"""Where a study's data and models come from: simulators, and the entries of a TOML file."""

import functools
from pathlib import Path
from typing import Any

from bayesmix.data.dataset import Dataset
from bayesmix.data.read import read
from bayesmix.model import naming
from bayesmix.model.mixture import Mixture
from bayesmix.support.checks import InputError


class Simulator:
    """A data set drawn anew for each seed by `model.simulate(n, **options)`, so that its K is known."""

    def __init__(self, model: Mixture, n: int, **options: Any) -> None:
        self.model, self.n, self.options = model, n, options

    def __call__(self, seed: int) -> Dataset:
        return self.model.simulate(self.n, seed=seed, **self.options)


def data_entry(entry: Any, folder: Path) -> Any:
    options = {"path": entry} if isinstance(entry, str) else dict(entry)
    if "path" in options:
        load = functools.cache(functools.partial(read, folder / options.pop("path"), **options))
        return lambda seed: load()
    model = (
        model_entry(folder, options.pop("family"), options.pop("prior", "dp"))
        if "family" in options
        else None
    )
    if model is None:
        raise InputError("each data set needs a path, or a family to simulate from")
    if isinstance(options.get("length"), list) and len(options["length"]) == 2:
        options["length"] = tuple(options["length"])
    return Simulator(model, **options)


def model_entry(
    folder: Path, family: str | None = None, prior: str | None = None, program: str | None = None
) -> Any:
    if program is not None:
        return naming.program_in(folder / program)
    if family is None:
        return None if prior is None else naming.parse_prior(prior)
    return Mixture(naming.parse_family(family), naming.parse_prior(prior or "dp"))
