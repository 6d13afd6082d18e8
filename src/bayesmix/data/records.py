"""JSON and JSON Lines: records, rows, documents, and the layouts that pandas writes."""

import json
from typing import Any

import pandas as pd

from bayesmix.data.grid import Grid
from bayesmix.support.checks import InputError


def parse(text: str, may_be_lines: bool = True) -> tuple[Any, list[int] | None]:
    """The file's one value; or its values, one a line, with the numbers of those lines."""
    try:
        return json.loads(text), None
    except json.JSONDecodeError as error:
        if not (may_be_lines and error.msg == "Extra data"):
            raise InputError(f"line {error.lineno} is not JSON ({error.msg})") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"this is not JSON that holds data ({error})") from error
    return parse_lines(text)


def parse_lines(text: str) -> tuple[list[Any], list[int]]:
    values, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                values.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise InputError(f"line {number} is not JSON; each line must hold one value") from error
            lines.append(number)
    return values, lines


def grid_of(content: Any, lines: list[int] | None, header: bool | None, transpose: bool | None) -> Grid:
    names, ids = None, None
    if isinstance(content, dict):
        content, names, ids = _from_object(content, transpose)
    if not isinstance(content, list) or not content:
        raise InputError("the JSON holds no rows; write an array of records, of rows or of strings")
    unit, lines = ("line", lines) if lines else ("record", list(range(1, len(content) + 1)))
    kind = dict if isinstance(content[0], dict) else list if isinstance(content[0], list) else None
    for line, row in zip(lines, content, strict=True):
        is_alike = isinstance(row, kind) if kind else not isinstance(row, dict | list)
        if not is_alike or (kind is list and len(row) != len(names or content[0])):
            raise InputError(f"{unit} {line} does not have the shape of the other rows")
    if kind is list and names is None and len(content) > 1:
        is_named = all(isinstance(cell, str) for cell in content[0])
        if is_named and not all(isinstance(cell, str) for cell in content[1]) if header is None else header:
            names, content, lines = content[0], content[1:], lines[1:]
    frame = pd.DataFrame(content, lines)
    names = list(frame.columns) if kind is dict else names
    if (
        ids is not None
        and len(ids) == len(frame)
        and [str(x) for x in ids] != list(map(str, range(len(ids))))
    ):
        frame.insert(0, None, ids)
        names = ["", *(names or range(frame.shape[1] - 1))]
    frame.columns = pd.RangeIndex(frame.shape[1])
    for place in frame.columns[frame.dtypes == "object"]:
        frame[place] = frame[place].map(_flat)
    return Grid(frame, names and [str(name) for name in names], ".", [], unit=unit)


def _flat(cell: Any) -> Any:
    """A list of tokens is their text. Anything else that is nested stays one cell of words."""
    if isinstance(cell, list) and all(isinstance(each, str) for each in cell):
        return " ".join(cell)
    return json.dumps(cell) if isinstance(cell, list | dict) else cell


def _from_object(content: dict[str, Any], transpose: bool | None) -> tuple[Any, Any, Any]:
    """The rows, with the names of their columns and their ids where the object has those."""
    values = list(content.values())
    if isinstance(content.get("data"), list) and isinstance(content.get("columns"), list):
        return (
            content["data"],
            content["columns"],
            content["index"] if isinstance(content.get("index"), list) else None,
        )
    tables = [each for each in values if isinstance(each, list) and each and isinstance(each[0], dict | list)]
    if len(tables) == 1 and sum(isinstance(each, list) for each in values) == 1:
        return tables[0], None, None
    if (
        values
        and not tables
        and all(isinstance(each, list) and len(each) == len(values[0]) for each in values)
    ):
        return [list(row) for row in zip(*values, strict=True)], list(content), None
    if values and all(isinstance(each, dict) for each in values):
        inner = list(dict.fromkeys(key for each in values for key in each))
        rows_are_inner, rows_are_outer = (all(map(str.isdecimal, keys)) for keys in (inner, content))
        if rows_are_inner == rows_are_outer and transpose is None:
            raise InputError(
                "the outer keys could name columns or rows; pass transpose=False if they name columns, "
                "or transpose=True if they name rows"
            )
        if rows_are_outer and not rows_are_inner:
            return values, None, list(content)
        return [[each.get(key) for each in values] for key in inner], list(content), inner
    if values and not any(isinstance(each, dict | list) for each in values):
        return [content], None, None
    raise InputError(
        f"the JSON object is not a table; its keys are {', '.join(map(repr, list(content)[:8]))}"
    )
