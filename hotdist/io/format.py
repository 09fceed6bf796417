"""What a reader says of its format. Each reader has one of these, named FORMAT."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from hotdist.io.files import SourceFile
from hotdist.io.pieces import Piece
from hotdist.io.records import Records
from hotdist.io.tables.cells import Cells


@dataclass(frozen=True)
class Format:
    """A table's reader gives `cells`; any other gives `records`."""

    title: str
    suffixes: tuple[str, ...] = ()
    records: Callable[[Piece], Iterator[Records]] | None = None
    cells: Callable[[Piece], Iterator[Cells]] | None = None
    # Whether a file's first lines, without blank ones and comments, show the format beyond doubt.
    recognise: Callable[[SourceFile, list[str]], object] | None = None
    # Divides a file into about so many pieces. Without it, one task reads the whole file.
    cut: Callable[[Piece, int], list[Piece]] | None = None
    holds: Literal["text", "indices", "columns"] = "columns"
    unit: Literal["line", "row"] = "line"  # what a message counts in
