"""Cells that hold lists and objects, and the fields in them that dotted names reach."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

import pyarrow as pa

from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.numbers import is_text

# Numbers stay as they were typed, so that the labels 1 and 1.0 stay apart.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_ROWS_SHOWN = 20


def column_of(cells: list[object]) -> pa.Array:
    """Return a column of text, or of lists of text. Anything deeper is written as JSON."""
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) or cell is None else [cell] for cell in cells]
        texts = [cell and [*map(as_text, cell)] for cell in lists]
        return pa.array(texts, pa.list_(pa.large_string()))
    return pa.array(map(as_text, cells), pa.large_string(), size=len(cells))


def as_text(cell: object) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    return json.dumps(cell, ensure_ascii=False, default=str)


def nested_field(cells: Cells, name: str) -> pa.Array | None:
    """Return the column that a name such as `data.text` reaches, if a row or its type has it."""
    keys = name.split(".")
    for depth in range(len(keys) - 1, 0, -1):
        if (outer := cells.get(".".join(keys[:depth]))) is not None:
            values = [_dig(cell, keys[depth:]) for cell in outer.to_pylist()]
            if values.count(None) < len(values) or _declares(outer.type, keys[depth:]):
                return column_of(values)
    return None


def matching_fields(cells: Cells, globs: Sequence[str]) -> dict[str, pa.Array]:
    """Return the fields that globs such as `cats.*` match in any row, as columns."""
    found = {}
    for glob in globs:
        outer = glob.partition(".")[0]
        if cells.find(glob) or (column := cells.get(outer)) is None:
            continue
        names = dict.fromkeys(name for cell in column.to_pylist() for name in _fields(outer, cell))
        for name in names:
            if fnmatchcase(fold(name), fold(glob)) and not cells.find(name):
                found[name] = nested_field(cells, name)
    return {name: column for name, column in found.items() if column is not None}


def dotted_names(cells: Cells) -> list[str]:
    """Return the columns' names, with the fields of those that hold objects in their place."""
    names = (
        found
        for name, column in zip(cells.names, cells.columns, strict=True)
        for found in field_names(name, column) or [name]
    )
    return list(dict.fromkeys(names))


def field_names(name: str, column: pa.Array) -> list[str]:
    """Return the dotted names in a column's first rows, or none if it holds no objects."""
    may_nest = is_text(column) or pa.types.is_nested(column.type)
    return list(dict.fromkeys(_fields(name, column[:_ROWS_SHOWN].to_pylist() if may_nest else [])))


def _declares(kind: pa.DataType, keys: list[str]) -> bool:
    if not keys:
        return True
    if pa.types.is_struct(kind):
        return any(fold(x.name) == fold(keys[0]) and _declares(x.type, keys[1:]) for x in kind)
    return hasattr(kind, "value_type") and _declares(kind.value_type, keys)


def _decoded(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return DECODER.decode(cell)
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):  # Arrow's map
        return {str(key): value for key, value in cell}
    return cell


def _dig(cell: object, keys: list[str]) -> object:
    """Follow the keys. In a list, a number picks an item, and a name is sought in each."""
    if not keys:
        return cell
    cell = _decoded(cell)
    if isinstance(cell, dict):
        alike = (value for key, value in cell.items() if fold(key) == fold(keys[0]))
        return _dig(cell[keys[0]] if keys[0] in cell else next(alike, None), keys[1:])
    if not isinstance(cell, list):
        return None
    if re.fullmatch("[0-9]{1,9}", keys[0]):
        return _dig(cell[int(keys[0])], keys[1:]) if int(keys[0]) < len(cell) else None
    found = [value for item in cell if (value := _dig(item, keys)) is not None]
    if len(found) == 1 and isinstance(found[0], list):
        return found[0]
    return found if found or not cell else None


def _fields(name: str, cell: object, depth_left: int = 12) -> Iterator[str]:
    cell = _decoded(cell) if depth_left else None
    if isinstance(cell, dict):
        for key, value in cell.items():
            inner = f"{name}.{key}"
            yield from [*_fields(inner, value, depth_left - 1)] or [inner]
    elif isinstance(cell, list):
        for item in cell[:_ROWS_SHOWN]:
            yield from _fields(name, item, depth_left - 1)
