"""fastText's lines: `__label__Home/Kitchen __label__Gifts Red steel kettle`."""

import re
from collections.abc import Iterator

from hotdist.io.files import SourceFile, wrong_encoding
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.records import NEXT_LABEL, Records, make_records

# The files that fastText's own scripts prepare have a comma after the label.
_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?:\s+,)?(?:\s+|$)")


def _read(piece: Piece) -> Iterator[Records]:
    for chunk in in_chunks((pair, len(pair[1])) for pair in _lines(piece)):
        parts = [_LABEL.split(line) for _, line in chunk]
        yield make_records(
            [number for number, _ in chunk],
            label=[NEXT_LABEL.join(part[1::2]) for part in parts],
            text=["".join(part[::2]).strip() for part in parts],
        )


def _lines(piece: Piece) -> Iterator[tuple[int, str]]:
    lines = (line for block in piece.blocks() for line in block.splitlines())
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip() or not piece.labelled:
                yield number, line.decode("utf-8-sig")
        except UnicodeError:
            raise wrong_encoding(piece.where(number), piece.settings.encoding) from None


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    labelled = [line for line in lines if _LABEL.search(line)]
    return 2 * len(labelled) >= len(lines) and lines[0] in labelled


FORMAT = Format(
    "fastText lines", records=_read, recognise=_recognise, cut=Piece.cut_at_lines, holds="text"
)
