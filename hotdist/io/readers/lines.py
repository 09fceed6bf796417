"""Plain text: one line a row, with no label."""

from collections.abc import Iterator

from hotdist.io.files import read_lines
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.records import Records, make_records


def _read(piece: Piece) -> Iterator[Records]:
    lines = enumerate(read_lines(piece.file, piece.settings.encoding), start=1)
    for chunk in in_chunks((pair, len(pair[1])) for pair in lines):
        yield make_records([n for n, _ in chunk], text=[line.rstrip("\r\n") for _, line in chunk])


FORMAT = Format("one text a line", records=_read, holds="text")
