"""ARFF as Weka specifies it, with Clus's `hierarchical` class and Mulan's or MEKA's 0/1 labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate, chain
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.files import SourceFile, load_each, read_whole
from hotdist.io.pieces import Format, Piece, in_chunks
from hotdist.io.records import NEXT_LABEL, NEXT_LEVEL
from hotdist.io.sources import find_files
from hotdist.io.tables.arrays import STRING, first_true
from hotdist.io.tables.cells import MAX_COLUMNS, Cells
from hotdist.io.tables.names import LABEL
from hotdist.io.text import read_lines
from hotdist.taxonomy import NodePath

_QUOTED = r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+\""""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*"
    r"(numeric|real|integer|string|date|hierarchical|relational|\{)(.*)",
    re.IGNORECASE,
)
# One value and what ends it. A quote opens a value only at its start.
_VALUE = rf"""\s*+({_QUOTED}|(?!['"])[^,%}}{{]*+)\s*+(,|\}}|(?=[%{{])|$)"""
_DENSE, _SPARSE = re.compile(_VALUE), re.compile(rf"\s*+(\d{{1,9}})\s{_VALUE}")
_SPACED = re.compile(rf"{_QUOTED}|[^\s,%]+|%.*")
_NUMBER = r"(?:\d{1,20}\.?\d*|\.\d+)(?:[eE](?:-\d+|\+?0*\d))?"  # small enough for a float32
_WEIGHT = re.compile(rf"[\s,]*(?:\{{\s*({_NUMBER})\s*\}})?\s*(?:%.*)?")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}
_BYTES_PER_CELL = 24

Lines = Iterator[tuple[int, str]]


@dataclass
class Attribute:
    place: int
    name: str
    kind: str
    values: list[str]  # of a nominal or hierarchical one

    @cached_property
    def is_feature(self) -> bool:
        return self.kind in ("numeric", "real", "integer", "nominal")

    @property
    def is_binary(self) -> bool:
        return sorted(self.values) == ["0", "1"]

    @property
    def omitted(self) -> str | None:
        """The value that a sparse row means by leaving it out."""
        if self.kind == "nominal":
            return self.values[0]
        return "0" if self.is_feature else None


@dataclass(slots=True)
class Instance:
    line: int
    values: dict[int, str | None]  # by the attribute's place; None stands for `?`
    weight: float
    is_sparse: bool
    size: int


def _read(piece: Piece) -> Iterator[Cells]:
    attributes, label_count, instances = _parse(piece)
    if (first := next(instances, None)) is None:
        return
    role, labels = _labels(piece, attributes, label_count)
    named = [*piece.named_columns, *labels]
    as_typed = {*map(fold, named)} - {*map(fold, piece.settings.number_columns)}
    features = [one for one in attributes if one.is_feature and fold(one.name) not in as_typed]
    # Features are a sparse vector or number columns. Planning names the columns if the first
    # file's first row is dense, so a planned piece that names none is sparse.
    sparse = first.is_sparse or piece.planned or "indices" in piece.expected
    sparse = sparse and bool(features) and not piece.settings.feature_columns
    columns = [
        one for one in attributes if not (sparse and one.is_feature) or fold(one.name) in as_typed
    ]
    overhead = _BYTES_PER_CELL * len(columns)
    for chunk in in_chunks(chain([first], instances), lambda one: one.size + overhead):
        lines = np.array([instance.line for instance in chunk])
        cells: dict[str, pa.Array] = {}
        numbers: list[str] = []
        for attribute in columns:
            column = _column(piece, attribute, chunk)
            if not attribute.is_feature or fold(attribute.name) in as_typed:
                cells[attribute.name] = column
                continue
            one_hot = {f"{attribute.name}={v}": pc.equal(column, v) for v in attribute.values}
            cells |= one_hot or {attribute.name: column}
            numbers += one_hot or [attribute.name]
        if sparse:
            cells |= _vectors(piece, features, chunk)
        texts = [one.name for one in columns if one.kind == "string"]
        declared = {role: labels, "text_columns": texts, "number_columns": numbers}
        weights = np.array([instance.weight for instance in chunk], np.float32)
        yield Cells(piece, list(cells), list(cells.values()), lines, declared, weights=weights)


def _labels(piece: Piece, attributes: list[Attribute], count: int) -> tuple[str, list[str]]:
    """Return the attributes that hold the labels, and the setting that they belong in."""
    settings, names = piece.settings, [attribute.name for attribute in attributes]
    if settings.label_columns:
        return "label_columns", settings.label_columns
    if globs := [*map(fold, settings.indicator_columns)]:
        exact = set(globs)
        patterns = exact - {*map(fold, names)}
        chosen = [
            one.name
            for one in attributes
            if fold(one.name) in exact
            or (one.is_binary and any(fnmatchcase(fold(one.name), glob) for glob in patterns))
        ]
        return "indicator_columns", chosen
    if settings.label_file:
        return "indicator_columns", [path[-1] for path in _mulan_labels(settings.label_file)]
    if count:
        return "indicator_columns", names[:count] if count > 0 else names[count:]
    label = _class_attribute(piece, attributes)
    several = len(attributes) > 2 and all(one.is_binary for one in attributes[-2:])
    if several and label.is_binary and piece.labelled and not _is_called_class(label):
        raise InputError(
            f"{piece.file} ends in several attributes of 0 and 1, which may each be a label, as in "
            "Mulan's files. Name Mulan's XML file with --label-file, or each label with "
            f"--indicator-column. If there is one label, pass --label-column '{label.name}'."
        )
    return "label_columns", [label.name]


def _class_attribute(piece: Piece, attributes: list[Attribute]) -> Attribute:
    """Choose the label: the last attribute, unless Weka's filters moved the class to the front."""
    if tree := [one for one in attributes if one.kind == "hierarchical"]:
        return tree[0]
    last = attributes[-1]
    named = [one for one in attributes if one.kind == "nominal" and _is_called_class(one)]
    if not named or _is_called_class(last):
        return last
    if last.kind != "nominal" and len(named) == 1:
        return named[0]
    if piece.labelled and piece.settings.checks:
        raise InputError(
            f"The label of {piece.file} may be '{named[0].name}' or its last attribute, "
            f"'{last.name}'. Name it with --label-column."
        )
    return last


def _is_called_class(attribute: Attribute) -> bool:
    return bool(LABEL.fullmatch(fold(attribute.name).strip("@_")))


def _column(piece: Piece, attribute: Attribute, chunk: list[Instance]) -> pa.Array:
    place, omitted = attribute.place, attribute.omitted
    column = pa.array([one.values.get(place, omitted) for one in chunk], STRING)
    if attribute.kind == "hierarchical":
        return pc.replace_substring(pc.replace_substring(column, "/", NEXT_LEVEL), "@", NEXT_LABEL)
    if attribute.kind == "nominal":
        known = pc.is_in(column, pa.array([*attribute.values, None], column.type))
        if (row := first_true(pc.invert(known))) is not None:
            raise _undeclared(piece, chunk[row], attribute)
    return column


def _undeclared(piece: Piece, instance: Instance, attribute: Attribute) -> InputError:
    value = instance.values[attribute.place]
    return piece.fault(instance.line, f"{value!r} is not a declared value of '{attribute.name}'.")


def _vectors(piece: Piece, features: list[Attribute], chunk: list[Instance]) -> dict[str, pa.Array]:
    """Number the features in order. A nominal one takes a number for each value but its first."""
    starts = accumulate((max(len(one.values) - 1, 1) for one in features), initial=0)
    by_place = {one.place: (one, start) for one, start in zip(features, starts, strict=False)}
    rows: list[dict[int, float]] = []
    for instance in chunk:
        rows.append({})
        for place in instance.values.keys() & by_place.keys():
            (attribute, start), value = by_place[place], instance.values[place]
            if value is None:
                problem = f"'{attribute.name}' is missing, which a sparse row cannot say."
                raise piece.fault(instance.line, f"{problem} Pass --number-column '*'.")
            try:
                if not attribute.values:
                    rows[-1][start] = float(value)
                elif rank := attribute.values.index(value):
                    rows[-1][start + rank - 1] = 1.0
            except ValueError:
                raise _undeclared(piece, instance, attribute) from None
    return {
        "indices": pa.array([list(row) for row in rows], pa.list_(pa.int32())),
        "values": pa.array([list(row.values()) for row in rows], pa.list_(pa.float64())),
    }


def _mulan_labels(url: str) -> list[NodePath]:
    """Return the path of each `<label name="…">` in Mulan's XML file, where they may nest."""
    file = find_files(url)[0]
    try:
        root = ElementTree.fromstring(read_whole(file, "the limit for a list of labels."))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not Mulan's XML file of labels ({error}).") from None
    found: list[tuple[NodePath, ElementTree.Element]] = [((), root)]
    for above, element in found:  # the list grows, level by level
        found += [((*above, child.attrib["name"]), child) for child in element if child.get("name")]
    paths = [path for path, _ in found[1:]]
    if not paths:
        raise InputError(f'{file} has no <label name="…">, as Mulan\'s XML file of labels has.')
    return paths


def declared_paths(piece: Piece) -> list[NodePath]:
    """Return the nodes that the headers list, or Mulan's file if its labels form a tree."""
    if piece.settings.label_file:
        paths = _mulan_labels(piece.settings.label_file)
        return paths if any(len(path) > 1 for path in paths) else []
    files = load_each(piece.files) if len(piece.files) > 1 else piece.files
    headers = (_parse(replace(piece, files=(file,)))[0] for file in files)
    listed = (one.values for header in headers for one in header if one.kind == "hierarchical")
    return [tuple(filter(None, path.split("/"))) for paths in listed for path in paths]


def _parse(piece: Piece) -> tuple[list[Attribute], int, Iterator[Instance]]:
    """Return the attributes, MEKA's count of labels (from the end if negative), and the rows."""
    numbered = enumerate(map(str.strip, read_lines(piece.file, piece.settings.encoding)), start=1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("%"))
    attributes, count = _read_header(piece, lines)
    return attributes, count, (_instance(piece, *line, len(attributes)) for line in lines)


def _read_header(piece: Piece, lines: Lines) -> tuple[list[Attribute], int]:
    attributes: list[Attribute] = []
    width = count = 0
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            if len({attribute.name for attribute in attributes}) < len(attributes):
                raise piece.fault(number, "two attributes above have the same name.")
            return attributes, count
        if declared := _ATTRIBUTE.match(line):
            kind = declared[2].lower().replace("{", "nominal")
            if kind == "relational":
                raise piece.fault(number, "relational attributes are not read. Flatten the rows.")
            listed: list[str | None] = []
            if kind in ("nominal", "hierarchical"):
                spaced = [] if "," in declared[3] else _spaced(declared[3].partition("}")[0])
                listed = spaced or _values(piece, number, declared[3])[0]
            values = ["?" if value is None else value for value in listed]
            attributes.append(
                Attribute(len(attributes), _unquoted(declared[1]) or "?", kind, values)
            )
            width += len(values) - 1 if kind == "nominal" else 1
            if width > MAX_COLUMNS:
                raise piece.fault(number, f"more than {MAX_COLUMNS:,} columns. Use LIBSVM.")
        elif not line.lower().startswith("@relation"):
            raise piece.fault(number, "expected @RELATION, '@ATTRIBUTE name type' or @DATA.")
        elif option := re.search(r":.*?(?<!\w)-C\s+(-?\d{1,9})\b", line):
            count = int(option[1])
    if attributes:
        raise InputError(f"{piece.file} has no @DATA line. It may be cut off.")
    return [], 0


def _unquoted(word: str) -> str | None:
    word = word.strip()
    if not word.startswith(("'", '"')):
        return None if word == "?" else word
    escapes = rf"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{{4}})|\\(.)|{word[0]}({word[0]})"
    return re.sub(escapes, _unescaped, word[1:-1]).strip()


def _unescaped(escape: re.Match[str]) -> str:
    code, letter, quote = escape.groups()
    return chr(int(code, 16)) if code else quote or _ESCAPED.get(letter, letter)


def _spaced(text: str) -> list[str | None]:
    """Return the values of a text without commas: Weka also takes tabs and spaces between them."""
    if "," in re.sub(_QUOTED, "", text):
        return []
    return [_unquoted(word) for word in _SPACED.findall(text) if word[0] != "%"]


def _values(piece: Piece, line: int, text: str) -> tuple[list[str | None], str]:
    """Return the values between commas, and the text after them."""
    if not re.search(r"""['"%{}]""", text):
        return [None if word == "?" else word for word in map(str.strip, text.split(","))], ""
    values, at = [], 0
    while value := _DENSE.match(text, at):
        at = value.end()
        if value[1] or not text.startswith("{", at):
            values.append(_unquoted(value[1]))
        if value[2] != ",":
            return values, text[at:]
    raise piece.fault(line, "a quote is misplaced or never closed.")


def _instance(piece: Piece, line: int, text: str, width: int) -> Instance:
    if is_sparse := text.startswith("{"):
        values, rest = _sparse_values(piece, line, text, width)
    else:
        listed, rest = _spaced(text), ""
        if len(listed) != width:
            listed, rest = _values(piece, line, text)
        if listed[width:] == [""]:  # a comma after the last value
            listed.pop()
        if len(listed) != width:
            problem = f"{len(listed)} values for {width} attributes. The file may be cut off"
            raise piece.fault(line, f"{problem}, or a value with , % or {{ needs quotes.")
        values = dict(enumerate(listed))
    if not (weight := _WEIGHT.fullmatch(rest)):
        raise piece.fault(line, f"{rest[:40]!r} is not a weight of 0 or more, such as {{2.5}}.")
    return Instance(line, values, float(weight[1] or 1), is_sparse, len(text) + 100 * len(values))


def _sparse_values(
    piece: Piece, line: int, text: str, width: int
) -> tuple[dict[int, str | None], str]:
    if empty := re.match(r"\{\s*\}", text):
        return {}, text[empty.end() :]
    values: dict[int, str | None] = {}
    at = 1
    while pair := _SPARSE.match(text, at):
        place, at = int(pair[1]), pair.end()
        if place >= width or place in values:
            raise piece.fault(line, f"index {place} is repeated, or past the {width} attributes.")
        values[place] = _unquoted(pair[2])
        if pair[3] == "}":
            return values, text[at:]
    raise piece.fault(line, "a sparse row is {index value, index value}. The file may be cut off.")


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    return lines[0].lower().startswith("@relation")


FORMAT = Format("ARFF", ("arff",), cells=_read, recognise=_recognise)
