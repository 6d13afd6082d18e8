"""Errors and warnings for users' input, each one line that names the cause."""

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from bayesmix.support.machine import memory


class InputError(ValueError):
    """The data, model or arguments cannot be used as given."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had converged."""


class DataWarning(UserWarning):
    """Part of the input was left out."""


class WriteWarning(UserWarning):
    """A checkpoint or a study's cell could not be written, and the work went on."""


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {int(most):,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {_shown(value)}")
    return int(value)


def real(name: str, value: Any, most_dimensions: int = 0) -> Any:
    """A finite number as a float, or an array of them with up to `most_dimensions` axes."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.ndim > most_dimensions or array.size == 0:
        kind = ("a number", "a number or a vector", "a number, a vector or a matrix")[most_dimensions]
        raise InputError(f"{name} must be {kind}, not {_shown(value)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, not {_shown(value)}")
    return array.astype(float) if array.ndim else float(array)


def positive(name: str, value: Any, most_dimensions: int = 0) -> Any:
    checked = real(name, value, most_dimensions)
    if np.any(checked <= 0):
        raise InputError(f"{name} must be positive, not {np.min(checked):g}")
    return checked


def probability(name: str, value: Any) -> float:
    checked: float = real(name, value)
    if not 0 < checked < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {checked:g}")
    return checked


def flag(name: str, value: Any) -> bool:
    """Text such as "false" would count as true."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} must be true or false, not {_shown(value)}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {_shown(value)}")
    return value


def refuse_unknown(options: Iterable[str], known: Collection[str], cause: str = "there is no option") -> None:
    if unknown := set(options) - set(known):
        raise InputError(f"{cause} {min(unknown)!r}; choose from {', '.join(sorted(known))}")


def per_feature(name: str, value: Any, width: int) -> Any:
    """A number or a vector, as a vector with one entry a feature."""
    if np.ndim(value) and np.shape(value) != (width,):
        raise InputError(f"{name} has {np.size(value)} entries, but the data has {width} features")
    return np.full(width, value, dtype=float)


def fits_in_memory(size: float, what: str, remedy: str) -> None:
    installed = memory()
    if size > 0.8 * installed:
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB, and this process may use "
            f"{installed / 1e9:.1f} GB; {remedy}"
        )


def _shown(value: Any) -> str:
    if hasattr(value, "log_prob"):
        return "a distribution: this hyperparameter cannot be learned"
    return " ".join(repr(value).split())[:60]
