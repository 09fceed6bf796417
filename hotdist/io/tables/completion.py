"""What every table gets beyond its own cells: partition columns, nested fields and blanks."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.files import SourceFile, printable
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.nested import nested_field
from hotdist.io.tables.numbers import is_text

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def complete(piece: Piece, cells: Cells) -> Cells:
    partitions = {
        name: pa.repeat(pa.scalar(value, pa.large_string()), len(cells.lines))
        for name, value in _partitions(piece.file).items()
        if not cells.find(name)
    }
    dotted = [name for name in piece.named_columns if "." in name and not cells.find(name)]
    fields = {name: found for name in dotted if (found := nested_field(cells, name)) is not None}
    added = partitions | fields
    if not (added or piece.settings.missing):
        return cells
    columns = [*cells.columns, *added.values()]
    if words := piece.settings.missing:
        columns = [_blanked(column, words) for column in columns]
    return replace(cells, names=[*cells.names, *added], columns=columns, partitions=[*partitions])


def _partitions(file: SourceFile) -> dict[str, str | None]:
    """Return the Hive partitions, such as `year=2024/`, that the file lies in.

    Those right above it count even if the user named the file itself, as a shell's `*/*` does.
    """
    if "=" not in file.url + file.member:
        return {}
    nearest = re.search(r"(/[^/=]+=[^/]*)*(?=/[^/]*$)", str(file))
    above = f"{nearest[0] if nearest else ''}/{printable(file.name)}"
    folders = (folder.partition("=") for folder in above.split("/")[:-1])
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, is_partition, value in folders
        if name and is_partition
    }


def _blanked(column: pa.Array, words: list[str]) -> pa.Array:
    """Empty the cells that hold one of the words or, among stored numbers, its value."""
    if is_text(column):
        text = column.cast(pa.large_string())
        return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(text), pa.array(words)), None, text)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return column
    numbers = column.cast(pa.float64(), safe=False)
    for word in words:
        with suppress(ValueError):
            value = pa.scalar(float(word)).cast(column.type).as_py()  # rounded as the column is
            same = pc.is_nan(numbers) if math.isnan(value) else pc.equal(numbers, float(value))
            column = pc.if_else(same, None, column)
    return column
