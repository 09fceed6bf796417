"""The rows of a `.json` file that is one document: an array, a wrapped array, or pandas' shapes."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from hotdist.errors import InputError
from hotdist.io.files import read_lines, read_whole, wrong_encoding
from hotdist.io.pieces import Piece
from hotdist.io.tables.delimited import known_names, sought_names
from hotdist.io.tables.names import listing
from hotdist.io.tables.nested import DECODER
from hotdist.io.tables.vector_cells import VECTOR_NAMES

_DEEPEST_WRAPPING = 3
SHAPES = 'Give one {"text": …, "label": …} a line, or an array of them in a .json file.'


def is_document(piece: Piece) -> bool:
    """Whether a file is one JSON value, and not an object on each of several lines."""
    if piece.file.suffix != "json" or piece.start or piece.stop:
        return False
    lines = (line.strip() for line in read_lines(piece.file, piece.settings.encoding))
    first = list(islice(filter(None, lines), 2))
    if len(first) < 2:
        return bool(first)
    with suppress(ValueError, RecursionError):
        return not isinstance(DECODER.decode(first[0]), dict)
    return True


def document_rows(piece: Piece) -> list[object]:
    remedy = "the limit for one JSON document. Save it as JSON Lines, one object a line."
    content, encoding = read_whole(piece.file, remedy), piece.settings.encoding
    try:
        document = DECODER.decode(content.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError:
        raise wrong_encoding(str(piece.file), encoding) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{piece.file} is not JSON ({error}), or is cut off. {SHAPES}") from None
    if isinstance(document, dict):
        return _unwrap(piece, document)
    return document if isinstance(document, list) else [document]


def _unwrap(piece: Piece, document: dict[str, Any]) -> list[object]:
    """Return the table that an object holds, or the object itself if it is one row."""
    named = {name.partition(".")[0] for name in sought_names(piece)}
    values, known = list(document.values()), known_names(document, named)
    if {"columns", "data"} <= document.keys() and _all(list, document["data"]):  # orient="split"
        names = document["columns"]
        if not _all(str, names) or {*map(len, document["data"])} != {len(names)}:
            raise InputError(f"{piece.file}: its 'data' does not match its 'columns'. {SHAPES}")
        return [dict(zip(names, row, strict=True)) for row in document["data"]]
    tables = {
        path: rows
        for path, rows in _arrays_of_objects(document)
        if not known or known_names(rows[0], named) > known
    }
    tables = {path: rows for path, rows in tables.items() if len(path) == 1 or len(tables) == 1}
    if len(tables) > 1:
        keys = listing([key for (key,) in tables])
        raise InputError(f"{piece.file} holds the tables {keys}. Give each its own file.")
    if tables:
        return tables.popitem()[1]
    if _all(dict, values):
        by_row = all(map(str.isdigit, document)) or known_names(values[0], named) > known
        if by_row:  # orient="index"
            return values
        if all(value.keys() == values[0].keys() for value in values):  # orient="columns"
            return [{name: cells[row] for name, cells in document.items()} for row in values[0]]
    is_vector = not document.keys().isdisjoint(VECTOR_NAMES[:2])
    if _all(list, values) and len({*map(len, values)}) == 1 and not is_vector:  # a list a column
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _arrays_of_objects(
    document: dict[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for key, value in document.items():
        if _all(dict, value):
            yield (*above, key), value
        elif isinstance(value, dict) and len(above) < _DEEPEST_WRAPPING:
            yield from _arrays_of_objects(value, (*above, key))


def _all(kind: type, items: object) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)
