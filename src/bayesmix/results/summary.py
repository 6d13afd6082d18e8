"""A result's summary: text in a terminal, tables in a notebook, plain data for scripts."""

import html
import json
from typing import Any, Self

import pandas as pd

from bayesmix.support.text import map_text, printable

MOST_ROWS_SHOWN = 20


class Summary(str):
    """A string, with the `facts`, `notes` and `tables` that it was made from."""

    heading: str
    facts: dict[str, Any]
    notes: list[str]
    tables: dict[str, pd.DataFrame]

    def __new__(
        cls, title: str, facts: dict[str, Any], notes: list[str], tables: dict[str, pd.DataFrame]
    ) -> Self:
        width = max(map(len, facts), default=0)
        lines = [title, *(f"  {name:<{width}}  {printable(shown(value))}" for name, value in facts.items())]
        lines += ["", *map(printable, notes)] if notes else []
        for name, table in tables.items():
            with pd.option_context("display.max_colwidth", 100):
                text = map_text(table.head(_most(name)), printable).to_string(na_rep="", float_format=shown)
            lines += ["", name, text, *_more(name, table)]
        summary = super().__new__(cls, "\n".join(lines))
        summary.heading = title
        summary.facts = facts
        summary.notes = notes
        summary.tables = tables
        return summary

    def __getnewargs__(self) -> Any:
        return self.heading, self.facts, self.notes, self.tables

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self, whole: bool = False, after_notes: str = "") -> str:
        facts = "".join(
            f"<tr><th>{name}</th><td>{_html(shown(value))}</td></tr>" for name, value in self.facts.items()
        )
        parts = [f"<h3>{_html(self.heading)}</h3><table class='facts'>{facts}</table>"]
        parts += [
            f"<p class='note{' alarm' * note.startswith('NOT')}'>{_html(note)}</p>" for note in self.notes
        ]
        parts += [after_notes]
        for name, table in self.tables.items():
            rows = table if whole else table.head(_most(name))
            with pd.option_context("display.max_colwidth", None):
                parts += [f"<h4>{name}</h4>", rows.to_html(border=0, na_rep="", float_format=shown)]
            parts += [] if whole else [f"<p>{more}</p>" for more in _more(name, table)]
        return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(parts)}</div>"

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes; what is not finite becomes None."""

        def plain(table: Any, orient: str) -> Any:
            return json.loads(table.to_json(orient=orient, double_precision=15, default_handler=str))

        tables = {_key(name): plain(table.reset_index(), "records") for name, table in self.tables.items()}
        facts = pd.Series({_key(name): value for name, value in self.facts.items()}, dtype=object)
        return {"title": self.heading, **plain(facts, "index"), "notes": self.notes, **tables}


class Summarised:
    """Shows itself as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def shown(value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"
        )
    return " to ".join(map(shown, value)) if isinstance(value, tuple) else str(value)


def _html(text: str) -> str:
    return html.escape(printable(text))


def _key(name: str) -> str:
    return name.lower().replace("%", "").replace(" ", "_").replace("-", "_")


def _most(name: str) -> int:
    return MOST_ROWS_SHOWN if name in ("Clusters", "Topics") else 200


def _more(name: str, table: pd.DataFrame) -> list[str]:
    return [f"... and {len(table) - _most(name):,} more"] if len(table) > _most(name) else []
