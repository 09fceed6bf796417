"""A piece: as much of the sources as one task reads."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from hotdist.data.files import MAX_LINE_BYTES, TOO_LONG, SourceFile, open_bytes, read_lines
from hotdist.errors import InputError
from hotdist.settings.ingest import FormatName, ReadSettings

CHUNK_BYTES = 16 << 20
CHUNK_ROWS = 50_000

Item = TypeVar("Item")


@dataclass(frozen=True)
class Piece:
    format: FormatName
    files: tuple[SourceFile, ...]  # several only where each file is one row
    settings: ReadSettings
    labelled: bool
    start: int = 0  # in bytes; for Parquet, in row groups
    stop: int | None = None

    @property
    def file(self) -> SourceFile:
        return self.files[0]

    def where(self, line: int) -> str:
        """Name the file and line that a reader of this piece calls `line`."""
        if self.format == "documents":
            return str(self.files[line - 1])
        if self.format == "parquet" or self.file.suffix == "json":
            return f"{self.file}, row {line}"
        # Counting the lines before a byte range costs a pass, so it waits until there is an error.
        before = _line_blocks(self.file, 0, self.start) if self.start else ()
        lines_before = sum(block.count(b"\n") for block in before)
        return f"{self.file}, line {lines_before + line}"

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.where(line)}: {problem}")

    def blocks(self) -> Iterator[bytes]:
        """Yield whole lines as UTF-8: those that start within this piece's range."""
        if is_utf8(self.settings.encoding):
            return _line_blocks(self.file, self.start, self.stop)
        lines = read_lines(self.file, self.settings.encoding)
        return ("".join(chunk).encode() for chunk in in_chunks((line, len(line)) for line in lines))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _line_blocks(file: SourceFile, start: int, stop: int | None) -> Iterator[bytes]:
    with open_bytes(file) as stream:
        position = 0
        if start:
            stream.seek(start - 1)
            position = start - 1 + len(stream.readline(MAX_LINE_BYTES))
        while stop is None or position < stop:
            block = stream.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - position))
            if not block:
                return
            rest = b"" if block.endswith(b"\n") else stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(f"{file}: the line near byte {position + len(block):,} {TOO_LONG}")
            first = position == 0
            position += len(block) + len(rest)
            yield (block + rest).removeprefix(codecs.BOM_UTF8) if first else block + rest


def in_chunks(sized: Iterable[tuple[Item, int]]) -> Iterator[list[Item]]:
    """Gather items, each given with its size in bytes, into lists that fit in memory."""
    chunk: list[Item] = []
    total = 0
    for item, size in sized:
        chunk.append(item)
        total += size
        if total >= CHUNK_BYTES or len(chunk) >= CHUNK_ROWS:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
