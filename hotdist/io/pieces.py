"""A piece: as much of the sources as one task reads."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from hotdist.errors import InputError
from hotdist.io.files import MAX_LINE_BYTES, TOO_LONG, SourceFile, open_bytes, read_lines
from hotdist.settings.files import FormatName
from hotdist.settings.ingest import ReadSettings

CHUNK_BYTES = 16 << 20
CHUNK_ROWS = 50_000
LINES_PER_FILE = 1 << 40  # in a piece of several files, each counts its lines from a multiple

Item = TypeVar("Item")


@dataclass(frozen=True)
class Piece:
    format: FormatName
    files: tuple[SourceFile, ...]  # several only if they are small
    settings: ReadSettings
    labelled: bool
    expected: tuple[str, ...] = ()  # the records' columns that a model needs; none before training
    carried: tuple[str, ...] = ()  # input columns that the records bring along
    start: int = 0  # in bytes; for Parquet, in row groups
    stop: int | None = None
    unit: str = "line"
    planned: bool = False  # the settings name every column in use, so that others need no parsing

    @property
    def file(self) -> SourceFile:
        return self.files[0]

    @property
    def named_columns(self) -> list[str]:
        given = self.settings
        labels = [*given.label_columns, *given.indicator_columns, given.weight_column]
        names = [*given.feature_columns, given.id_column, *self.carried, *labels * self.labelled]
        return [name for name in names if name]

    def whole(self) -> "Piece":
        return replace(self, start=0, stop=None)

    def where(self, line: int) -> str:
        """Name the file and line that a reader of this piece calls `line`."""
        if self.format == "documents":
            return str(self.files[line - 1])
        place, line = divmod(line, LINES_PER_FILE)
        file = self.files[place]
        if file.suffix == "json" and not self.start:
            return f"{file}, row {line}"
        # Counting the lines before a byte range costs a pass, so it waits until there is an error.
        before = _line_blocks(file, 0, self.start) if self.start and self.unit == "line" else ()
        lines_before = sum(block.count(b"\n") for block in before)
        return f"{file}, {self.unit} {lines_before + line}"

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.where(line)}: {problem}")

    def cut_at(self, places: Iterable[int]) -> list["Piece"]:
        """The last piece reads on to the end, which may lie past the size that the store gave."""
        starts = sorted({0, *places})
        ranges = zip(starts, [*starts[1:], None], strict=True)
        return [replace(self, start=start, stop=stop) for start, stop in ranges]

    def cut_at_lines(self, count: int) -> list["Piece"]:
        size = (self.file.size or 0) * is_utf8(self.settings.encoding)
        return self.cut_at(size * part // count for part in range(count))

    def blocks(self, size: int = 0) -> Iterator[bytes]:
        """Yield whole lines as UTF-8: those that start within this piece's range."""
        if is_utf8(self.settings.encoding):
            return _line_blocks(self.file, self.start, self.stop, size)
        return _decoded_blocks(self.file, self.settings.encoding)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _decoded_blocks(file: SourceFile, encoding: str) -> Iterator[bytes]:
    lines = read_lines(file, encoding)
    return ("".join(chunk).encode() for chunk in in_chunks((line, len(line)) for line in lines))


def _line_blocks(file: SourceFile, start: int, stop: int | None, size: int = 0) -> Iterator[bytes]:
    size = size or CHUNK_BYTES
    with open_bytes(file) as stream:
        position = 0
        if start:
            stream.seek(start - 1)
            position = start - 1 + len(stream.readline(MAX_LINE_BYTES))
        while stop is None or position < stop:
            block = stream.read(size if stop is None else min(size, stop - position))
            if not block:
                return
            if not position and stop is None and b"\n" not in block and b"\r" in block[:-1]:
                yield from _decoded_blocks(file, "utf-8")  # its lines end as on an old Mac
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
