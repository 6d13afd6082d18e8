"""What every result has in common."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.data.dataset import Dataset
from bayesmix.data.matching import match_features
from bayesmix.families.base import WordCounts
from bayesmix.model.mixture import Mixture
from bayesmix.results import storage
from bayesmix.results.summary import Summarised
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError, whole
from bayesmix.support.threads import limited_to

Method = TypeVar("Method", bound=Callable[..., Any])


def on_own_threads(method: Method) -> Method:
    """Make a result's method keep to the `threads` that its fit was given."""

    @functools.wraps(method)
    def bounded(self: "Result", *arguments: Any, **options: Any) -> Any:
        with limited_to(self.threads):
            return method(self, *arguments, **options)

    return cast(Method, bounded)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Result(Summarised):
    """data: the rows that were fitted. seed: repeats the fit. versions: of the packages that made it."""

    data: Dataset
    seed: int
    seconds: float = 0.0
    remarks: list[str] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=storage.package_versions)
    #: The bound that the fit was given, which its predictions keep to. It is not saved.
    threads = cast(int | None, None)

    def predict_proba(self, data: Any) -> Array:
        raise NotImplementedError

    def _salience(self) -> Array:
        """Clusters x features: how much each feature marks each cluster."""
        raise NotImplementedError

    def _arviz_groups(self) -> dict[str, Any]:
        return {}

    def predict(self, data: Any) -> Array:
        """The most probable cluster of each new row."""
        return self.predict_proba(data).argmax(axis=1)

    def top_features(self, n: int = 10) -> pd.DataFrame:
        """Clusters x ranks: the names of each cluster's leading features; "" past those that it holds."""
        order, salience = self._ranked(n)
        least = salience.min(axis=1, keepdims=True)
        is_absent = (np.take_along_axis(salience, order, 1) == least) & (
            (salience == least).sum(1, keepdims=True) > 1
        )
        names = np.where(is_absent, "", self.data.columns.to_numpy(object)[order])
        ranks = pd.RangeIndex(1, order.shape[1] + 1, name="rank")
        return pd.DataFrame(names, pd.RangeIndex(len(order), name="cluster"), ranks)

    def _ranked(self, n: int) -> tuple[Array, Array]:
        salience, n = self._salience(), min(whole("n", n), self.data.width)
        leading = np.sort(np.argpartition(-salience, n - 1, axis=1)[:, :n], axis=1)
        ranks = np.argsort(-np.take_along_axis(salience, leading, 1), axis=1, kind="stable")
        return np.take_along_axis(leading, ranks, 1), salience

    def _top_features_text(self) -> list[str]:
        return [" ".join(map(str, row)).strip() for row in self.top_features(6).to_numpy()]

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write one netCDF file, which `bayesmix.load` reads back. It holds the data too."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        storage.write(path, type(self).__name__, fields, self._arviz_groups(), overwrite)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MixtureResult(Result):
    """model: as fitted, with every prior resolved.

    n: the rows fitted. `data` is a sample of them if they were sharded.
    """

    model: Mixture
    n: int

    def log_predictive(self, data: Any) -> Array:
        raise NotImplementedError

    def log_completion(self, seen: Any, unseen: Any) -> Array:
        """For each document, the log probability of its `unseen` tokens, in order, given its `seen` ones."""
        family = self.model.family
        if not isinstance(family, WordCounts):
            raise InputError("document completion needs a family of word counts")
        first, second = self._new(seen), self._new(unseen)
        both = first.replace(values=first.counts + second.counts)
        ordered = [self.log_predictive(part) - family.row_constants(part) for part in (both, first)]
        return ordered[0] - ordered[1]

    def _new(self, data: Any) -> Dataset:
        family = self.model.family
        return family.check(match_features(data, self.data, takes_text=family.open_vocabulary))

    def _of_held_rows(self, values: Array) -> Array:
        """The entries for the rows in `data`, which for shards are named by their positions."""
        return values if len(self.data) == self.n else values[self.data.rows]

    def _whole_data(self) -> Dataset:
        if len(self.data) < self.n:
            raise InputError("this needs every fitted row, and sharded rows stay on the workers")
        return self.data

    def _model_notes(self) -> list[str]:
        return [*self.data.notes, *([self.model.reason] if self.model.reason else []), *self.remarks]

    def _described(self, components: Any) -> dict[str, Any]:
        """Columns that say what each cluster is like: its means if few, or else its top features."""
        if self.data.width > 6:
            return {"top features": self._top_features_text()}
        means = self.model.family.means(components).T
        return {f"mean {name}": column for name, column in zip(self.data.columns, means, strict=True)}

    def _data_fact(self) -> str:
        return (
            self.data.size_in_words
            if len(self.data) == self.n
            else f"{self.n:,} rows x {self.data.width:,} features"
        )


def agreement(truth: Array, labels: Array) -> dict[str, float]:
    """NMI (over the mean of the two entropies) and ARI against known classes; nothing if there are none."""
    if truth is None or len(truth) != len(labels):
        return {}
    classes = pd.factorize(truth)[0]
    classes, labels = classes[classes >= 0], labels[classes >= 0]
    # Worked out here, since importing scikit-learn takes longer than a small fit.
    sizes = [
        np.unique(each, return_counts=True)[1]
        for each in (classes, labels, classes * (labels.max(initial=0) + 1) + labels)
    ]
    first, second, joint = (special.entr(each / len(labels)).sum() for each in sizes)
    a, b, both, every = (float(special.comb(each, 2).sum()) for each in (*sizes, np.array([len(labels)])))
    chance = a * b / max(every, 1)
    return {
        "NMI": float(max(2 * (first + second - joint) / (first + second), 0)) if first + second else 1.0,
        "ARI": (both - chance) / ((a + b) / 2 - chance) if not a == b == both else 1.0,
    }
