"""Where a study's data and models come from: simulators, and the entries of a TOML file."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bayesmix.data.dataset import Dataset
from bayesmix.data.read import OPTIONS, read
from bayesmix.model import naming
from bayesmix.model.mixture import Mixture
from bayesmix.support.checks import InputError, refuse_unknown


class Simulator:
    """A data set drawn anew for each seed by `model.simulate(n, **options)`, so that its K is known."""

    def __init__(self, model: Mixture, n: int, **options: Any) -> None:
        self.model, self.n, self.options = model, n, options

    def __call__(self, seed: int) -> Dataset:
        return self.model.simulate(self.n, seed=seed, **self.options)


@contextlib.contextmanager
def naming_entry(section: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        is_misplaced = name in ("seeds", "test_fraction")
        advice = f"; {name} belongs above the first [section]" * is_misplaced
        raise InputError(f"{name!r} in {section}: {error}{advice}") from error


def as_entry(entry: Any, main_key: str) -> dict[str, Any]:
    """An entry's options, where text alone stands for its main one."""
    if not isinstance(entry, str | Mapping):
        raise InputError(f"expected a {main_key} or a table of options, not {entry!r}")
    options = {main_key: entry} if isinstance(entry, str) else dict(entry)
    for key in ("path", "family", "prior", "program"):
        if not isinstance(options.get(key, ""), str):
            raise InputError(f"{key} must be text in quotes, not {options[key]!r}")
    return options


def data_entry(entry: Any, folder: Path) -> Any:
    options = as_entry(entry, "path")
    if "path" in options:
        refuse_unknown(options, OPTIONS)
        if isinstance(options.get("vocabulary"), str):
            options["vocabulary"] = folder / options["vocabulary"]
        load = functools.cache(functools.partial(read, folder / options.pop("path"), **options))
        return lambda seed: load()
    if not {"family", "n"} <= set(options):
        raise InputError("a data set needs a path, or a family and n to simulate from")
    refuse_unknown(options, ("family", "prior", "n", "features", "length", "components"))
    model = model_entry({key: options.pop(key) for key in ("family", "prior") if key in options}, folder)
    if isinstance(options.get("length"), list) and len(options["length"]) == 2:
        options["length"] = tuple(options["length"])
    return Simulator(model, **options)


def model_entry(entry: Any, folder: Path) -> Any:
    """A program or a Mixture; or a prior or None, to go with the default family."""
    options = as_entry(entry, "family")
    refuse_unknown(options, ("family", "prior", "program"))
    if "program" in options:
        if len(options) > 1:
            raise InputError("a program states its own family and prior; give it alone")
        return naming.program_in(folder / options["program"])
    if "family" not in options:
        return naming.parse_prior(options["prior"]) if "prior" in options else None
    return Mixture(naming.parse_family(options["family"]), naming.parse_prior(options.get("prior", "dp")))
