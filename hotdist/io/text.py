"""Turn a file's bytes into text. `read_blocks` does it for every format."""

import codecs
import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from hotdist.errors import InputError
from hotdist.io.files import MAX_LINE_BYTES, TOO_LONG, SourceFile, open_bytes

FENCE = re.compile(r"```\w*\s*")  # Markdown's, around rows that were copied from a chat
_USUAL_BYTES = 1 << 20


def read_blocks(
    file: SourceFile,
    encoding: str,
    size: int = _USUAL_BYTES,
    start: int = 0,
    stop: int | None = None,
    allow_nul: bool = False,
) -> Iterator[bytes]:
    """Yield the lines that start within a range of a file, in blocks of about `size` bytes.

    The blocks are valid UTF-8, as Arrow and the kernels need it, and have no byte-order marks.
    """
    decoder = codecs.getincrementaldecoder(encoding)()
    unfinished = b""  # in UTF-16, the byte \n need not end a line
    for offset, block in _read_range(file, size, start, stop):
        is_last = not block.endswith(b"\n")
        try:
            if not (is_utf8(encoding) and block.isascii()):
                block = decoder.decode(block, is_last).encode()
                # Files that were joined have a byte-order mark in the middle too.
                block = block.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
        except UnicodeError as error:
            line = count_lines(file, offset) + 1
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise InputError(f"{file}, line {line}: {_not_in(encoding)}") from None
        if not allow_nul and b"\0" in block:
            line = count_lines(file, offset) + block.count(b"\n", 0, block.index(0)) + 1
            problem = "the text holds a NUL character, as a damaged file may. Remove it."
            if re.search(rb"\0[^\0]\0{1,3}[^\0]\0", block):  # as UTF-16 and UTF-32 write letters
                problem = _not_in(encoding)
            raise InputError(f"{file}, line {line}: {problem}")
        block = unfinished + block
        end = len(block) if is_last else block.rfind(b"\n") + 1
        unfinished = block[end:]
        if len(unfinished) > MAX_LINE_BYTES:
            raise InputError(f"{file}: a line {TOO_LONG}")
        if end:
            yield block[:end]


def _read_range(
    file: SourceFile, size: int, start: int, stop: int | None
) -> Iterator[tuple[int, bytes]]:
    """Yield offsets, each with the stored bytes from there to a line's end, and last with none."""
    with open_bytes(file) as stream:
        offset = 0
        if start:  # a line belongs to the range in which it starts
            stream.seek(start - 1)
            offset = start - 1 + len(stream.readline(MAX_LINE_BYTES))
        while stop is None or offset < stop:
            stored = stream.read(size if stop is None else min(size, stop - offset))
            if not stored:
                break
            rest = b"" if stored.endswith(b"\n") else stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(f"{file}: the line near byte {offset + len(stored):,} {TOO_LONG}")
            yield offset, stored + rest
            offset += len(stored) + len(rest)
    yield offset, b""


def read_lines(file: SourceFile, encoding: str) -> Iterator[str]:
    """Yield a file's lines, with their endings."""
    for block in read_blocks(file, encoding):
        yield from map(bytes.decode, block.splitlines(keepends=True))


def count_lines(file: SourceFile, offset: int) -> int:
    """Count the line breaks before a byte. It costs a pass, so it waits for an error."""
    count = 0
    with open_bytes(file) as stream:
        while offset and (stored := stream.read(min(offset, _USUAL_BYTES))):
            count += stored.count(b"\n")
            offset -= len(stored)
    return count


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _not_in(encoding: str) -> str:
    return (
        f"the text is not {encoding}. Name its encoding with --encoding, such as latin-1, cp1252 "
        "or utf-16."
    )
