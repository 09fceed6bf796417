"""JSON Lines, or a table as one JSON document. Numbers stay as they were typed.

Arrow parses a block if the columns in use keep one plain type in it. It would turn the label 1.0
into 1, and it names no line, so Python's `json` reads any other block.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.files import SourceFile, join_whole
from hotdist.io.pieces import CHUNK_ROWS, Format, Piece, in_chunks
from hotdist.io.tables.arrays import STRING
from hotdist.io.tables.cells import BY_NUMBER, MAX_COLUMNS, Cells, numbered
from hotdist.io.tables.layout import count_known_names, sought_names
from hotdist.io.tables.names import listing
from hotdist.io.tables.nested import DECODER, are_records, as_text, column_of, record_lists
from hotdist.io.tables.vectors import LONE_LISTS, PAIRED_LISTS
from hotdist.io.text import FENCE, read_blocks, read_lines

MAX_CELLS_PER_CHUNK = 50_000_000
_ARROW_FROM_BYTES = 4096  # below this, calling Arrow costs more than it saves
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_SHAPES = 'Give one {"text": …, "label": …} a line, or an array of them in a .json file.'


class _Object(NamedTuple):
    line: int
    fields: dict[str, object]
    size: int = 0  # in bytes


def _read(piece: Piece) -> Iterator[Cells]:
    if _is_document(piece):
        rows = enumerate(_document_rows(piece), start=1)
        yield from _gather(piece, (_Object(n, _fields(piece, n, row)) for n, row in rows))
        return
    line = 1
    for block in piece.blocks():
        if cells := _parse_with_arrow(piece, block, line):
            yield from cells.slices(CHUNK_ROWS)
            line += block.count(b"\n")
        else:
            lines = block.splitlines()
            yield from _gather(piece, _parse_with_python(piece, lines, line))
            line += len(lines)


def _parse_with_python(piece: Piece, lines: list[bytes], first: int) -> Iterator[_Object]:
    for number, line in enumerate(lines, start=first):
        try:
            row = DECODER.decode(line.decode())
        except (ValueError, RecursionError) as error:
            if not line.strip() or FENCE.fullmatch(line.decode()):
                continue
            reason = getattr(error, "msg", "it nests too deeply")
            raise piece.fault(number, f"not JSON ({reason}). {_SHAPES}") from None
        yield _Object(number, _fields(piece, number, row), len(line))


def _fields(piece: Piece, line: int, row: object) -> dict[str, object]:
    if isinstance(row, dict):
        return row
    if not isinstance(row, list):
        raise piece.fault(line, f"not an object. {_SHAPES}")
    if piece.settings.header:
        raise piece.fault(line, f"not an object. {_SHAPES} If each row is an array, {BY_NUMBER}")
    return dict(zip(numbered(len(row)), row, strict=True))


def _gather(piece: Piece, objects: Iterable[_Object]) -> Iterator[Cells]:
    """Turn objects into columns, with one for each key that any object in a chunk has."""
    for chunk in in_chunks(objects, lambda row: row.size):
        lines = np.array([row.line for row in chunk])
        names = list(dict.fromkeys(name for row in chunk for name in row.fields))
        if len(names) > MAX_COLUMNS or len(names) * len(chunk) > MAX_CELLS_PER_CHUNK:
            raise piece.fault(lines[0], f"{len(names):,} different keys. Use indices and values.")
        try:
            columns = [column_of([row.fields.get(name) for row in chunk]) for name in names]
            "".join(names).encode()
        except UnicodeError:
            line = next(row.line for row in chunk if _HALF_PAIR.search(as_text(row.fields) or ""))
            raise piece.fault(line, "a \\u escape is half of a pair. Mend or remove it.") from None
        yield Cells(piece, names, columns, lines, keyed=True)


def _parse_with_arrow(piece: Piece, block: bytes, line: int) -> Cells | None:
    """Return the columns in use, or None unless each line has one object that fits them."""
    if not piece.planned or len(block) < _ARROW_FROM_BYTES:
        return None
    block = block.rstrip()
    rows = block.count(b"\n") + 1
    if block.count(b"\n{") + block.startswith(b"{") != rows:
        return None
    try:
        schema = _schema(piece, DECODER.decode(block[: block.find(b"\n")].decode()), block)
        table = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except (ValueError, RecursionError, pa.ArrowException):
        return None
    if len(table) != rows:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return Cells(piece, table.column_names, columns, line + np.arange(rows), keyed=True)


def _schema(piece: Piece, first: dict[str, object], block: bytes) -> pa.Schema:
    """Type the columns in use by the first row. Raise ValueError if that cannot be done."""
    settings = piece.settings
    keys = {*map(fold, first)}
    vectors = set() if settings.feature_columns else keys & {*PAIRED_LISTS, *LONE_LISTS}
    wanted = {*map(fold, piece.named_columns), *vectors}
    if not (wanted <= keys and (vectors or settings.feature_columns)):
        raise ValueError
    numbers = {*map(fold, [*settings.number_columns, settings.weight_column or ""])}
    lists = {*map(fold, settings.vector_columns), *vectors}
    as_typed = {*map(fold, [settings.id_column or "", *piece.carried])}
    fields = {}
    for name, value in first.items():
        if (folded := fold(name)) not in wanted:
            continue
        if folded in lists - as_typed:
            fields[name] = pa.list_(pa.int64() if folded == "indices" else pa.float64())
        elif folded in numbers - as_typed:
            fields[name] = pa.float64()
        elif isinstance(value, list):
            fields[name] = pa.list_(STRING)
        else:
            is_integer = re.search(rb'"%b"\s*:\s*-?\d' % re.escape(name.encode()), block[:4096])
            fields[name] = pa.int64() if is_integer else STRING
    return pa.schema(fields)


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    objects = sum(line.startswith("{") for line in lines)
    return bool(re.match(r'\{\s*".*\}$', lines[0])) and 2 * objects > len(lines)


def _cut(piece: Piece, count: int) -> list[Piece]:
    return [piece] if _is_document(piece) else piece.cut_at_lines(count)


def _is_document(piece: Piece) -> bool:
    """Tell whether a file is one JSON value, and not an object on each of several lines."""
    if piece.file.suffix != "json" or piece.start or piece.stop:
        return False
    lines = (line.strip() for line in read_lines(piece.file, piece.settings.encoding))
    first = list(islice(filter(None, lines), 2))
    if len(first) < 2:
        return bool(first)
    with suppress(ValueError, RecursionError):
        return not isinstance(DECODER.decode(first[0]), dict)
    return True


def _document_rows(piece: Piece) -> Sequence[object]:
    remedy = "the limit for one JSON document. Save it as JSON Lines, one object a line."
    content = join_whole(piece.file, read_blocks(piece.file, piece.settings.encoding), remedy)
    try:
        document = DECODER.decode(content.decode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{piece.file} is not JSON ({error}), or is cut off. {_SHAPES}") from None
    if isinstance(document, dict):
        return _unwrap(piece, document)
    return document if isinstance(document, list) else [document]


def _unwrap(piece: Piece, document: dict[str, Any]) -> Sequence[object]:
    """Return the table that an object holds, or the object itself if it is one row.

    A table is a list of rows under some key, a list for each column, or one of pandas' forms.
    """
    named = {name.partition(".")[0] for name in sought_names(piece)}
    values = list(document.values())
    n_known = count_known_names(document, named)  # the more, the likelier it is one row
    if {"columns", "data"} <= document.keys() and _all(list, document["data"]):  # orient="split"
        names = document["columns"]
        if not _all(str, names) or {*map(len, document["data"])} != {len(names)}:
            raise InputError(f"{piece.file}: its 'data' does not match its 'columns'. {_SHAPES}")
        return [dict(zip(names, row, strict=True)) for row in document["data"]]
    tables = {
        path: rows
        for path, rows in record_lists(document, depth=4)
        if not n_known or count_known_names(rows[0], named) > n_known
    }
    tables = {path: rows for path, rows in tables.items() if len(path) == 1 or len(tables) == 1}
    if len(tables) > 1:
        keys = listing([key for (key,) in tables])
        raise InputError(f"{piece.file} holds the tables {keys}. Give each its own file.")
    if tables:
        return tables.popitem()[1]
    if are_records(values):
        by_row = all(map(str.isdigit, document)) or count_known_names(values[0], named) > n_known
        if by_row:  # orient="index"
            return values
        if all(value.keys() == values[0].keys() for value in values):  # orient="columns"
            return [{name: cells[row] for name, cells in document.items()} for row in values[0]]
    is_vector = not document.keys().isdisjoint(PAIRED_LISTS)
    if _all(list, values) and len({*map(len, values)}) == 1 and not is_vector:  # a list a column
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _all(kind: type, items: object) -> bool:
    """Tell whether `items` is a list that has items, all of this kind."""
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)


FORMAT = Format(
    "JSON Lines", ("jsonl", "ndjson", "json"), cells=_read, recognise=_recognise, cut=_cut
)
