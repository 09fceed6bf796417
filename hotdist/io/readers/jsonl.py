"""JSON Lines, or a table as one JSON document. Numbers stay as they were typed.

Arrow parses a block if the columns in use keep one plain type in it. It would turn the label 1.0
into 1, and it names no line, so Python's `json` reads any other block.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hotdist.io.files import FENCE, SourceFile, wrong_encoding
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.readers.json_documents import SHAPES, document_rows, is_document
from hotdist.io.tables.cells import MAX_COLUMNS, Cells, fold, in_slices
from hotdist.io.tables.lookup import BY_NUMBER
from hotdist.io.tables.nested import DECODER, as_text, column_of
from hotdist.io.tables.vector_cells import VECTOR_NAMES

MAX_CELLS_PER_CHUNK = 50_000_000
_ARROW_FROM_BYTES = 4096  # below this, calling Arrow costs more than it saves
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_TEXT, _TEXTS = pa.large_string(), pa.list_(pa.large_string())


def _read(piece: Piece) -> Iterator[Cells]:
    if is_document(piece):
        yield from _gather(piece, ((pair, 0) for pair in enumerate(document_rows(piece), start=1)))
        return
    line = 1
    for block in piece.blocks():
        if cells := _parse_with_arrow(piece, block, line):
            yield from in_slices([cells])
            line += block.count(b"\n")
        else:
            lines = block.splitlines()
            yield from _gather(piece, _decode(piece, lines, line))
            line += len(lines)


def _decode(piece: Piece, lines: list[bytes], first: int) -> Iterator[tuple[tuple[int, Any], int]]:
    for number, line in enumerate(lines, start=first):
        if not line.strip():
            continue
        try:
            yield (number, DECODER.decode(line.decode("utf-8-sig"))), len(line)
        except UnicodeError:
            raise wrong_encoding(piece.where(number), piece.settings.encoding) from None
        except (ValueError, RecursionError) as error:
            if FENCE.fullmatch(line.decode("utf-8-sig")):
                continue
            reason = getattr(error, "msg", "it nests too deeply")
            raise piece.fault(number, f"not JSON ({reason}). {SHAPES}") from None


def _gather(piece: Piece, sized: Iterable[tuple[tuple[int, Any], int]]) -> Iterator[Cells]:
    for decoded in in_chunks(sized):
        chunk = [(line, _as_object(piece, line, row)) for line, row in decoded]
        lines = np.array([line for line, _ in chunk])
        names = list(dict.fromkeys(name for _, row in chunk for name in row))
        if len(names) > MAX_COLUMNS or len(names) * len(chunk) > MAX_CELLS_PER_CHUNK:
            raise piece.fault(lines[0], f"{len(names):,} different keys. Use indices and values.")
        try:
            columns = [column_of([row.get(name) for _, row in chunk]) for name in names]
            "".join(names).encode()
        except UnicodeError:
            line = next(line for line, row in chunk if _HALF_PAIR.search(as_text(row) or ""))
            raise piece.fault(line, "a \\u escape is half of a pair. Mend or remove it.") from None
        yield Cells(names, columns, lines, keyed=True)


def _as_object(piece: Piece, line: int, row: object) -> dict[str, object]:
    if isinstance(row, dict):
        return row
    if isinstance(row, list) and not piece.settings.header:
        return {str(number): cell for number, cell in enumerate(row, start=1)}
    by_number = f" If each row is an array, {BY_NUMBER}" * isinstance(row, list)
    raise piece.fault(line, f"not an object. {SHAPES}{by_number}")


def _parse_with_arrow(piece: Piece, block: bytes, line: int) -> Cells | None:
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
    return Cells(table.column_names, columns, line + np.arange(rows), keyed=True)


def _schema(piece: Piece, first: dict[str, object], block: bytes) -> pa.Schema:
    """Type the columns in use by the first row. Raise ValueError if that cannot be done."""
    settings = piece.settings
    keys = {*map(fold, first)}
    vectors = [] if settings.feature_columns else [name for name in VECTOR_NAMES if name in keys]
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
            fields[name] = _TEXTS
        else:
            whole = re.search(rb'"%b"\s*:\s*-?\d' % re.escape(name.encode()), block[:4096])
            fields[name] = pa.int64() if whole else _TEXT
    return pa.schema(fields)


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    objects = sum(line.startswith("{") for line in lines)
    return bool(re.match(r'\{\s*".*\}$', lines[0])) and 2 * objects > len(lines)


def _cut(piece: Piece, count: int) -> list[Piece]:
    return [piece] if is_document(piece) else piece.cut_at_lines(count)


FORMAT = Format(
    "JSON Lines", ("jsonl", "ndjson", "json"), cells=_read, recognise=_recognise, cut=_cut
)
