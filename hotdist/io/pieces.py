"""A piece, which is as much of the sources as one task reads, and the format that reads it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from hotdist.io.files import SourceFile
from hotdist.io.records import Records
from hotdist.io.tables.cells import Cells, Origin
from hotdist.io.text import count_lines, is_utf8, read_blocks
from hotdist.settings.files import FormatName

CHUNK_BYTES = 16 << 20
CHUNK_ROWS = 50_000
LINES_PER_FILE = 1 << 40  # in a piece of several files, each counts its lines from a multiple

Item = TypeVar("Item")


@dataclass(frozen=True)
class Piece(Origin):
    """A range of one file, or several small files."""

    format: FormatName
    files: tuple[SourceFile, ...]
    start: int = 0  # in bytes; for Parquet, in row groups
    stop: int | None = None

    def __str__(self) -> str:
        return str(self.file)

    @property
    def file(self) -> SourceFile:
        return self.files[0]

    @property
    def has_header_row(self) -> bool:
        return self.format in ("csv", "workbook") and self.settings.header

    def where(self, line: int) -> str:
        if self.format == "documents":
            return str(self.files[line - 1])
        place, line = divmod(line, LINES_PER_FILE)
        file = self.files[place]
        if self.format in ("parquet", "workbook") or (file.suffix == "json" and not self.start):
            return f"{file}, row {file.first_row + line}"
        if self.start:  # the piece's first line is the first that starts at or after that byte
            line += count_lines(file, self.start - 1) + 1
        return f"{file}, line {line}"

    def whole(self) -> Self:
        return replace(self, start=0, stop=None)

    def cut_at(self, places: Iterable[int]) -> list["Piece"]:
        """Divide the file at these places.

        The last piece reads on to the end, which may lie past the size that the store gave.
        """
        starts = sorted({0, *places})
        ranges = zip(starts, [*starts[1:], None], strict=True)
        return [replace(self, start=start, stop=stop) for start, stop in ranges]

    def cut_at_lines(self, count: int) -> list["Piece"]:
        """Divide a file that has one row a line into equal pieces."""
        if not is_utf8(self.settings.encoding):
            return [self]
        return self.cut_at((self.file.size or 0) * part // count for part in range(count))

    def blocks(self, size: int | None = None, allow_nul: bool = False) -> Iterator[bytes]:
        """Yield the piece's text, as `read_blocks` does, in blocks that each make a chunk."""
        encoding, size = self.settings.encoding, size or CHUNK_BYTES
        blocks = read_blocks(self.file, encoding, size, self.start, self.stop, allow_nul)
        if is_utf8(encoding):
            return blocks
        # The stored size says little of the decoded one, so the lines are measured anew.
        lines = (line for block in blocks for line in block.splitlines(keepends=True))
        return map(b"".join, in_chunks(lines, lambda line: len(line.decode())))


def in_chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Gather items into lists of a bounded number and size. Ingest shuffles chunk by chunk."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size_of(item)
        if total >= CHUNK_BYTES or len(chunk) >= CHUNK_ROWS:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Format:
    """How a format is told, cut and read. A table's reader gives `cells`, any other `records`."""

    title: str
    suffixes: tuple[str, ...] = ()
    records: Callable[[Piece], Iterator[Records]] | None = None
    cells: Callable[[Piece], Iterator[Cells]] | None = None
    # Whether a file's first lines, without blank ones and comments, show the format beyond doubt.
    recognise: Callable[[SourceFile, list[str]], object] | None = None
    # Divides a file into about so many pieces. Without it, one task reads the whole file.
    cut: Callable[[Piece, int], list[Piece]] | None = None
    holds: Literal["text", "indices", "columns"] = "columns"  # a row's features
