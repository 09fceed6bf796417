"""fastText's lines: `__label__Home/Kitchen __label__Gifts Red steel kettle`."""

import re
from collections.abc import Iterator

from hotdist.io.files import SourceFile
from hotdist.io.pieces import Format, Piece, in_chunks
from hotdist.io.records import NEXT_LABEL, Records, make_records

# The files that fastText's own scripts prepare have a comma after the label.
_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?:\s+,)?(?:\s+|$)")


def _read(piece: Piece) -> Iterator[Records]:
    every_line = (line for block in piece.blocks(allow_nul=True) for line in block.splitlines())
    lines = (
        (number, line.decode())
        for number, line in enumerate(every_line, start=1)
        if line.strip() or not piece.labelled  # a blank line gets a prediction too
    )
    for chunk in in_chunks(lines, lambda numbered: len(numbered[1])):
        parts = [_LABEL.split(line) for _, line in chunk]  # text and labels by turns
        yield make_records(
            [number for number, _ in chunk],
            label=[NEXT_LABEL.join(part[1::2]) for part in parts],
            text=["".join(part[::2]).strip() for part in parts],
        )


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    labelled = [line for line in lines if _LABEL.search(line)]
    return 2 * len(labelled) >= len(lines) and lines[0] in labelled


FORMAT = Format(
    "fastText lines", records=_read, recognise=_recognise, cut=Piece.cut_at_lines, holds="text"
)
