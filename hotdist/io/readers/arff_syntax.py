"""The grammar of ARFF: its header, quoted values, comments, sparse rows and instance weights."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hotdist.errors import InputError
from hotdist.io.files import read_lines
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import MAX_COLUMNS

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


def read_arff(piece: Piece) -> tuple[list[Attribute], int, Iterator[Instance]]:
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
                spaced = "," not in declared[3] and _spaced(declared[3].partition("}")[0])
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
