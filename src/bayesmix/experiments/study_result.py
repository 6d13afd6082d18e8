"""A study's table, and its summaries over seeds."""

import dataclasses
import re
from typing import Any

import pandas as pd

from bayesmix import plots
from bayesmix.results.summary import Summary, shown
from bayesmix.support.checks import InputError
from bayesmix.support.text import printable

_KEYS = ["data", "model", "method"]
_MEASURES = ["true_clusters", "clusters", "nmi", "ari", "held_out", "seconds"]
_COLUMNS = [
    *_KEYS,
    "seed",
    *_MEASURES[:2],
    "lower",
    "upper",
    *_MEASURES[2:5],
    "held_out_se",
    "seconds",
    "converged",
    "error",
]


@dataclasses.dataclass(eq=False, repr=False)
class StudyResult:
    """table: one row a cell.

    `lower` and `upper` bound K with 95% probability; `error` is empty unless it failed.
    """

    table: pd.DataFrame

    @classmethod
    def of(cls, rows: list[dict[str, Any]]) -> "StudyResult":
        table = pd.DataFrame(rows).reindex(columns=_COLUMNS)
        return cls(
            table.assign(converged=table.converged.eq(True), error=table.error.astype("str").fillna(""))
        )

    @property
    def _measures(self) -> list[str]:
        return [name for name in _MEASURES if self.table[name].notna().any()]

    def over_seeds(self) -> pd.DataFrame:
        """Means with their standard errors, and how many seeds ran, converged and failed."""
        groups = self.table.assign(failed=self.table.error != "").groupby(_KEYS, sort=False)
        counts = groups.agg(seeds=("seed", "size"), converged=("converged", "sum"), failed=("failed", "sum"))
        return self._means(groups).join(counts)

    def _means(self, groups: Any) -> pd.DataFrame:
        means = {
            name + suffix: groups[name].agg(how)
            for name in self._measures
            for suffix, how in (("", "mean"), ("_se", "sem"))
        }
        return pd.DataFrame(means, groups.size().index)

    def paired(self, baseline: tuple[str, str] | None = None) -> pd.DataFrame:
        """Mean differences, seed by seed, from a (model, method), with errors; from the first if unset."""
        table = self.table
        model, method = baseline or table.loc[0, ["model", "method"]]
        is_baseline = (table.model == model) & (table.method == method)
        if not is_baseline.any():
            raise InputError(f"the study has no cell with model {model!r} and method {method!r}")
        reference = table[~is_baseline][["data", "seed"]].merge(table[is_baseline], "left", ["data", "seed"])
        differences = table[~is_baseline].reset_index(drop=True)
        differences[self._measures] -= reference[self._measures]
        return self._means(differences.groupby(_KEYS, sort=False)).drop(
            columns=["true_clusters", "true_clusters_se"], errors="ignore"
        )

    def _for_print(self, plus_minus: str) -> pd.DataFrame:
        means = self.over_seeds()
        cells = {
            name: [
                f"{shown(mean)}{plus_minus}{error:.2g}" if error > 0 else "" if pd.isna(mean) else shown(mean)
                for mean, error in zip(means[name], means[f"{name}_se"], strict=True)
            ]
            for name in self._measures
        }
        converged = means.converged.astype(str) + "/" + means.seeds.astype(str)
        return pd.DataFrame(cells, means.index).assign(converged=converged, failed=means.failed).reset_index()

    def to_markdown(self) -> str:
        table = self._for_print(" ± ")
        rows = [
            [re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", printable(cell)) for cell in row]
            for row in [table.columns, *table.to_numpy()]
        ]
        return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * table.shape[1], *rows[1:]])

    def to_latex(self) -> str:
        """A `tabular` that needs the booktabs package."""
        return str(self._for_print("\0").to_latex(index=False, escape=True)).replace("\0", r" $\pm$ ")

    def plot(self, measure: str = "clusters", ax: Any = None) -> Any:
        return plots.study(self, measure, ax)

    def summary(self) -> Summary:
        table, (model, method) = self.table, self.table.loc[0, ["model", "method"]]
        notes = [
            f"Failed: {row.data}, {row.model}, {row.method}, seed {row.seed}: {row.error}"
            for row in table[table.error != ""].head(10).itertuples()
        ]
        if unconverged := int((~table.converged & (table.error == "")).sum()):
            notes.append(f"NOT CONVERGED: {unconverged} of {len(table)} cells.")
        tables = {"Over seeds": self._for_print(" ± ").set_index(_KEYS)}
        if len(paired := self.paired()):
            tables["Paired differences"] = paired
        facts = {
            "cells": len(table),
            "failed": int((table.error != "").sum()),
            "baseline": f"{model}, {method}",
        }
        return Summary("Study", facts, notes, tables)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
