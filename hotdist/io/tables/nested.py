"""Cells that hold lists and objects, and the fields in them that dotted names reach."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeGuard

import pyarrow as pa

from hotdist.io.conventions import fold
from hotdist.io.tables.arrays import STRING, is_text

# Numbers stay as they were typed, so that the labels 1 and 1.0 stay apart.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
SAMPLE_CELLS = 20  # of a column or a list, are looked at to name the fields

JsonObject = dict[str, Any]


def column_of(cells: list[object]) -> pa.Array:
    """Return a column of text, or of lists of text. Anything deeper is written as JSON."""
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) or cell is None else [cell] for cell in cells]
        texts = [None if cell is None else [*map(as_text, cell)] for cell in lists]
        return pa.array(texts, pa.list_(STRING))
    return pa.array(map(as_text, cells), STRING, size=len(cells))


def as_text(cell: object) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    return json.dumps(cell, ensure_ascii=False, default=str)


def are_records(value: object) -> TypeGuard[list[JsonObject]]:
    """Tell whether a JSON value is a list of objects, and not an empty one."""
    return isinstance(value, list) and bool(value) and all(isinstance(one, dict) for one in value)


def record_lists(
    wrapper: JsonObject, depth: int
) -> Iterator[tuple[tuple[str, ...], list[JsonObject]]]:
    """Yield the lists of objects that lie up to `depth` keys deep in an object, with those keys."""
    for key, value in wrapper.items():
        if are_records(value):
            yield (key,), value
        elif isinstance(value, dict) and depth > 1:
            yield from (((key, *keys), found) for keys, found in record_lists(value, depth - 1))


def field_of(column: pa.Array, keys: list[str]) -> pa.Array | None:
    """Return what the keys reach in each cell, unless neither a row nor the type has it."""
    values = [_dig(cell, keys) for cell in column.to_pylist()]
    if values.count(None) < len(values) or _declares(column.type, keys):
        return column_of(values)
    return None


def field_names(name: str, column: pa.Array, rows: int = SAMPLE_CELLS) -> list[str]:
    """Return the dotted names in a column's first rows, or none if it holds no objects."""
    if not (is_text(column) or pa.types.is_nested(column.type)):
        return []
    cells = column[:rows].to_pylist()
    return list(dict.fromkeys(field for cell in cells for field in _fields(name, cell)))


def _declares(kind: pa.DataType, keys: list[str]) -> bool:
    """Tell whether an Arrow type has the field that the keys reach."""
    if not keys:
        return True
    if pa.types.is_struct(kind):
        return any(fold(x.name) == fold(keys[0]) and _declares(x.type, keys[1:]) for x in kind)
    return hasattr(kind, "value_type") and _declares(kind.value_type, keys)


def _decoded(cell: object) -> object:
    """Turn the JSON text of a list or an object, or Arrow's map, into the thing itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return DECODER.decode(cell)
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):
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
        for item in cell[:SAMPLE_CELLS]:
            yield from _fields(name, item, depth_left - 1)
