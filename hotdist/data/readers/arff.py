"""ARFF, with Clus's `hierarchical` class attribute or a plain nominal one."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.data.files import read_lines
from hotdist.data.pieces import Piece
from hotdist.data.readers.cells import MAX_COLUMNS, Cells, cells_from_rows
from hotdist.data.records import NEXT_LABEL, NEXT_LEVEL
from hotdist.errors import InputError
from hotdist.taxonomy import NodePath

_ATTRIBUTE = re.compile(
    r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*"""
    r"(numeric|real|integer|string|date|hierarchical|\{)(.*)",
    re.IGNORECASE,
)

Lines = Iterator[tuple[int, str]]


@dataclass
class Attribute:
    name: str
    kind: str  # "{" for a nominal one
    values: list[str]


def read_arff(piece: Piece) -> Iterator[Cells]:
    lines = _lines(piece)
    attributes = _read_header(piece, lines)
    if not attributes:
        return
    label = next((one for one in attributes if one.kind == "hierarchical"), attributes[-1])
    if label.kind != "hierarchical" and piece.settings.label_columns:
        named = piece.settings.label_columns
        label = next((one for one in attributes if one.name in named), label)
    rows = ((line, _read_row(piece, line, text, len(attributes))) for line, text in lines)
    for raw in cells_from_rows([attribute.name for attribute in attributes], rows):
        roles: dict[str, list[str]] = {"text_columns": [], "number_columns": []}
        columns: dict[str, pa.Array] = {}
        for attribute, column in zip(attributes, raw.columns, strict=True):
            column = pc.utf8_trim_whitespace(column)
            column = pc.if_else(pc.equal(column, "?"), None, column)
            expanded = {attribute.name: column}
            if attribute.kind == "hierarchical":
                levels = pc.replace_substring(column, "/", NEXT_LEVEL)
                expanded[attribute.name] = pc.replace_substring(levels, "@", NEXT_LABEL)
            elif attribute is not label and attribute.kind != "date":
                if attribute.kind == "{":
                    expanded = _one_column_a_value(piece, raw, attribute, column)
                roles["text_columns" if attribute.kind == "string" else "number_columns"] += (
                    expanded
                )
            columns |= expanded
        declared = roles | {"label_columns": [label.name]}
        yield Cells(list(columns), list(columns.values()), raw.lines, declared)


def declared_paths(piece: Piece) -> list[NodePath]:
    """Return the nodes that the header lists, with or without rows."""
    attributes = _read_header(piece, _lines(piece))
    listed = (one.values for one in attributes if one.kind == "hierarchical")
    return [tuple(filter(None, path.split("/"))) for paths in listed for path in paths]


def _lines(piece: Piece) -> Lines:
    lines = enumerate(map(str.strip, read_lines(piece.file, piece.settings.encoding)), start=1)
    return ((number, line) for number, line in lines if line and not line.startswith("%"))


def _read_header(piece: Piece, lines: Lines) -> list[Attribute]:
    attributes: list[Attribute] = []
    width = 0
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            if len({attribute.name for attribute in attributes}) < len(attributes):
                raise piece.fault(number, "two attributes above have the same name.")
            return attributes
        if declared := _ATTRIBUTE.match(line):
            name, kind = declared[1].strip("'\""), declared[2].lower()
            listed = declared[3].strip().removesuffix("}")
            values = _split(piece, number, listed) if kind in ("{", "hierarchical") else []
            attributes.append(Attribute(name, kind, [value.strip() for value in values]))
            width += len(values) if kind == "{" else 1
            if width > MAX_COLUMNS:
                raise piece.fault(number, f"more than {MAX_COLUMNS:,} columns. Use LIBSVM.")
        elif not line.lower().startswith("@relation"):
            raise piece.fault(number, "expected @RELATION, '@ATTRIBUTE name type' or @DATA.")
    if attributes:
        raise InputError(f"{piece.file} has no @DATA line. It may be cut off.")
    return []


def _split(piece: Piece, line: int, text: str) -> list[str]:
    quote = re.search(r"""(?:^|,)\s?(['"])""", text)
    if not quote:
        return text.split(",")
    try:
        options = {"escapechar": "\\", "skipinitialspace": True, "strict": True}
        return next(csv.reader([text], quotechar=quote[1], **options))  # type: ignore[arg-type]
    except csv.Error:
        raise piece.fault(line, "a quote is misplaced or never closed.") from None


def _read_row(piece: Piece, line: int, text: str, width: int) -> list[str]:
    if text.startswith("{"):
        raise piece.fault(line, "sparse ARFF is not read. Save the rows as LIBSVM.")
    row = _split(piece, line, text)
    if len(row) != width:
        problem = f"{len(row)} values for {width} attributes. The file may be cut off."
        raise piece.fault(line, problem)
    return row


def _one_column_a_value(
    piece: Piece, raw: Cells, attribute: Attribute, column: pa.Array
) -> dict[str, pa.Array]:
    known = pc.is_in(column, pa.array([*attribute.values, None], column.type))
    if (row := pc.index(known, False).as_py()) >= 0:
        problem = f"{column[row].as_py()!r} is not a declared value of '{attribute.name}'."
        raise piece.fault(raw.lines[row], problem)
    return {f"{attribute.name}={value}": pc.equal(column, value) for value in attribute.values}
