"""What the commands print and write."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.results.summary import Summary
from bayesmix.support.checks import InputError
from bayesmix.support.files import replacing
from bayesmix.support.text import for_spreadsheet, map_text

COMMON_FILES = ("summary.txt", "summary.json", "figure.png", "report.html")


def claim(paths: list[Path], force: bool) -> None:
    """Fail now, not after the work, if the output cannot be written."""
    for path in paths:
        if path.is_dir() or (path.exists() and not force):
            raise InputError(
                f"{path} exists; choose another --out" + ("" if path.is_dir() else ", or pass --force")
            )
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path, overwrite=True) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def as_csv(table: pd.DataFrame, index: bool = True) -> str:
    return str(map_text(table, for_spreadsheet).to_csv(index=index, lineterminator="\n"))


def write_common(folder: Path, result: Any, summary: Summary) -> None:
    from bayesmix.plots import report

    write(folder / "summary.txt", summary + "\n")
    write(folder / "summary.json", json.dumps(summary.to_dict(), indent=1) + "\n")
    write(folder / "figure.png", png := report.as_png(report.figure_of(result)))
    write(folder / "report.html", report.page(summary, png))


def labels_table(result: Any) -> pd.DataFrame:
    table = pd.DataFrame({"cluster": result.labels}, result.data.rows.rename("row"))
    if hasattr(result, "certainty"):
        table["certainty"] = result.certainty
    return table if result.data.labels is None else table.assign(label=result.data.labels)


def show(options: Namespace, summary: Summary) -> None:
    text = json.dumps(summary.to_dict()) if options.json else str(summary)
    print(
        text.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(
            sys.stdout.encoding or "utf-8"
        ),
        flush=True,
    )
