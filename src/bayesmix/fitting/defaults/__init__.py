"""The model for data whose owner names none. docs/choosing.md gives the rules and their reasons."""

from typing import Any

from bayesmix.data.dataset import Dataset, as_dataset
from bayesmix.data.pilot import pilot
from bayesmix.families.base import Family
from bayesmix.fitting.defaults import counts, evidence, tables
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture
from bayesmix.priors.mixture_of_finite import MixtureOfFinite


def default_model(data: Any, kinds: Any = None) -> Mixture:
    """A mixture of finite mixtures whose family follows the columns. No label is looked at.

    Parameters
    ----------
    data : Dataset, array, sparse matrix, DataFrame or list of strings
    kinds : str or dict, optional
        What to take columns for, in place of the rules: "categories", "measurements", "counts" or
        "ignored". Give one kind for the whole table, or a dictionary from some columns' names.

    Returns
    -------
    Mixture
        Its `reason` says what each column was taken for.

    Examples
    --------
    >>> table = pd.DataFrame({"mass": [3.1, 4.5, 3.8, 5.2], "sex": ["f", "m", "f", "m"]})
    >>> bm.default_model(table).reason.split(". ")[0]
    "Default model: column 'mass' taken for measurements; column 'sex' taken for categories"
    """
    data = data.pilot if isinstance(data, LocalRows) else pilot(as_dataset(data))
    stated = tables.stated_kinds(data, kinds)
    if kinds == "counts" and not data.n_missing and data.width > 1:
        found: str | None = "the table was stated to hold counts"
    else:
        found = None if stated else evidence.why_counts(data)
    family, reason = _for_counts(data, found) if found else tables.family_for(data, stated)
    change = "" if data.tokeniser else " Set kinds to change that."
    return with_default_prior(family, f"Default model: {reason}.{change}").resolve(data)


def with_default_prior(family: Family, reason: str = "") -> Mixture:
    """Corpora have many small topics, but in a table a cluster of a few rows more often patches a tail."""
    prior = MixtureOfFinite(weight_concentration=1.0 if family.open_vocabulary else 3.0, is_default=True)
    return Mixture(family, prior, reason)


def _for_counts(data: Dataset, found: str) -> tuple[Family, str]:
    family, reason = counts.family_for(data)
    return family, f"{found}; {reason}"
