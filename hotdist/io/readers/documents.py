"""Plain text: one file a row, labelled by its folders."""

from collections.abc import Iterator

from hotdist.io.files import MAX_LINE_BYTES, SourceFile, join_whole, load_each, printable
from hotdist.io.pieces import Format, Piece, in_chunks
from hotdist.io.records import NEXT_LEVEL, Records, make_records
from hotdist.io.text import read_blocks


def _read(piece: Piece) -> Iterator[Records]:
    encoding = piece.settings.encoding
    place = {file: number for number, file in enumerate(piece.files, start=1)}
    documents = ((file, _text_of(file, encoding)) for file in load_each(piece.files))
    for chunk in in_chunks(documents, lambda document: len(document[1].encode(encoding))):
        names = [printable(file.name) for file, _ in chunk]
        yield make_records(
            [place[file] for file, _ in chunk],
            id=names,
            label=[name.rpartition("/")[0].replace("/", NEXT_LEVEL) for name in names],
            text=[text.replace("\r\n", "\n") for _, text in chunk],
        )


def _text_of(file: SourceFile, encoding: str) -> str:
    blocks = read_blocks(file, encoding, allow_nul=True)
    return join_whole(file, blocks, "the limit for one row.", MAX_LINE_BYTES).decode()


FORMAT = Format("documents, labelled by folder", records=_read, holds="text")
