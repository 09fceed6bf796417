"""Plain text: one line a row, with no label."""

from collections.abc import Iterator

from hotdist.io.pieces import Format, Piece, in_chunks
from hotdist.io.records import Records, make_records
from hotdist.io.text import read_lines


def _read(piece: Piece) -> Iterator[Records]:
    lines = enumerate(read_lines(piece.file, piece.settings.encoding), start=1)
    for chunk in in_chunks(lines, lambda numbered: len(numbered[1])):
        numbers, texts = zip(*chunk, strict=True)
        yield make_records(numbers, text=[text.rstrip("\r\n") for text in texts])


FORMAT = Format("one text a line", records=_read, holds="text")
