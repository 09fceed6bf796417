"""JSON Lines, or one JSON array of objects. Numbers stay as they were typed."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hotdist.data.files import all_lines, read_lines, wrong_encoding
from hotdist.data.pieces import Piece, in_chunks
from hotdist.data.readers.cells import MAX_COLUMNS, Cells
from hotdist.errors import InputError

MAX_CELLS_A_CHUNK = 50_000_000
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_ONE_A_LINE = 'Give one {"text": …, "label": …} a line, or an array of them in a .json file.'
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_json_lines(piece: Piece) -> Iterator[Cells]:
    for chunk in in_chunks(_objects(piece)):
        for line, row in chunk:
            if not isinstance(row, dict):
                raise piece.fault(line, f"not an object. {_ONE_A_LINE}")
        lines = np.array([line for line, _ in chunk])
        names = list(dict.fromkeys(name for _, row in chunk for name in row))
        if len(names) > MAX_COLUMNS or len(names) * len(chunk) > MAX_CELLS_A_CHUNK:
            raise piece.fault(lines[0], f"{len(names):,} different keys. Use indices and values.")
        try:
            columns = [_column([row.get(name) for _, row in chunk]) for name in names]
            "".join(names).encode()
        except UnicodeError:
            line = next(line for line, row in chunk if _HALF_PAIR.search(_text(row) or ""))
            raise piece.fault(line, "a \\u escape is half of a pair. Mend or remove it.") from None
        yield Cells(names, columns, lines, keyed=True)


def _objects(piece: Piece) -> Iterator[tuple[tuple[int, Any], int]]:
    if piece.file.suffix == "json" and _is_array(piece):
        remedy = "the limit for a JSON array. Save it as JSON Lines, one object a line."
        text = "".join(all_lines(piece.file, piece.settings.encoding, remedy))
        try:
            rows = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{piece.file} is not JSON ({error}). It may be cut off.") from None
        yield from ((pair, len(text) // len(rows)) for pair in enumerate(rows, start=1))
        return
    lines = (line for block in piece.blocks() for line in block.splitlines())
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            yield (number, _DECODER.decode(line.decode("utf-8-sig"))), len(line)
        except UnicodeError:
            raise wrong_encoding(piece.where(number), piece.settings.encoding) from None
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it nests too deeply")
            raise piece.fault(number, f"not JSON ({reason}). {_ONE_A_LINE}") from None


def _is_array(piece: Piece) -> bool:
    lines = read_lines(piece.file, piece.settings.encoding)
    return next((line.lstrip() for line in lines if line.strip()), "").startswith("[")


def _column(cells: list[Any]) -> pa.Array:
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) or cell is None else [cell] for cell in cells]
        texts = [cell and [*map(_text, cell)] for cell in lists]
        return pa.array(texts, pa.list_(pa.large_string()))
    return pa.array(map(_text, cells), pa.large_string(), size=len(cells))


def _text(cell: Any) -> str | None:
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
