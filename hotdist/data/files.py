"""Open a source file: on any store, compressed, or inside an archive."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa

from hotdist import storage
from hotdist.errors import InputError

ARCHIVE_SUFFIX = r"\.(?:zip|tgz|tar(?:\.gz|\.bz2|\.xz|\.zst)?)"
MAX_LINE_BYTES = 64 << 20
MAX_WHOLE_BYTES = 256 << 20
TOO_LONG = f"is longer than {MAX_LINE_BYTES >> 20} MB, the limit for one row."

_REMOTE_BLOCK_BYTES = 4 << 20
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "tgz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "lzma": lzma.open,
    "zst": lambda stream: io.BufferedReader(pa.CompressedInputStream(stream, "zstd")),
}
DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SourceFile:
    url: str
    name: str  # its path below the folder or archive that the user named
    size: int | None  # as stored; some web servers do not tell
    stamp: str  # changes with the content; empty if the store offers nothing that does
    member: str = ""  # its name inside the archive at `url`
    archive_size: int | None = None

    def __str__(self) -> str:
        return printable(storage.redact(self.url) + (f"/{self.member}" if self.member else ""))

    @property
    def is_archive(self) -> bool:
        return not self.member and bool(re.search(f"{ARCHIVE_SUFFIX}$", self.name.lower()))

    @property
    def is_compressed(self) -> bool:
        return _last_suffix(self.name) in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """The suffix that tells the format: 'csv' for `Rows.CSV.gz`."""
        return _last_suffix(self.name.rpartition(".")[0] if self.is_compressed else self.name)

    @property
    def has_random_access(self) -> bool:
        return not (self.member or self.is_compressed or self.url.startswith("http"))

    @property
    def archive(self) -> "SourceFile":
        return SourceFile(self.url, self.url.partition("?")[0], self.archive_size, self.stamp)


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _last_suffix(name: str) -> str:
    return name.rpartition("/")[2].lower().partition(".")[2].rpartition(".")[2]


class _RemoteFile(io.RawIOBase):
    """Reads by byte range, so that a dropped connection costs one block and is retried."""

    def __init__(self, file: SourceFile) -> None:
        self.url, self.position = file.url, 0
        self.whole = storage.read_bytes(file.url) if file.size is None else b""
        self.size = file.size or len(self.whole)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        start, stop = self.position, min(self.position + len(buffer), self.size)
        if start >= stop:
            return 0
        block = self.whole[start:stop] or storage.attempt(
            "read",
            self.url,
            lambda filesystem, path: filesystem.cat_file(path, start=start, end=stop),
        )
        if len(block) > stop - start:  # a web server may ignore the range
            self.whole, block = block, block[start:stop]
        buffer[: len(block)] = block
        self.position += len(block)
        return len(block)


@contextmanager
def open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    """Yield the file's content, decompressed."""
    with ExitStack() as stack:
        if file.member:
            members = _open_members([file])
            stack.callback(members.close)
            stream = next(members)[1]
        elif storage.is_local(file.url):
            stream = stack.enter_context(
                storage.attempt("read", file.url, lambda _, path: open(path, "rb"))  # noqa: SIM115
            )
        else:
            stream = io.BufferedReader(_RemoteFile(file), _REMOTE_BLOCK_BYTES)
        with _decompressed(file, stream) as content:
            yield content


@contextmanager
def _decompressed(file: SourceFile, stream: IO[bytes]) -> Iterator[IO[bytes]]:
    decompress = _DECOMPRESSORS.get(_last_suffix(file.name))
    try:
        yield decompress(stream) if decompress else stream
    except DAMAGE as error:
        raise InputError(f"{file} is damaged or cut off ({error}). Get a whole copy.") from None


@contextmanager
def _unzipped(archive: SourceFile, stream: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        yield zipfile.ZipFile(stream)
    except (RuntimeError, KeyError, ValueError) as error:  # encrypted, or of an unknown kind
        raise InputError(f"Cannot read {archive}: {error}. Unpack it first.") from None


def list_members(archive: SourceFile) -> list[SourceFile]:
    with open_bytes(archive) as stream:
        if archive.suffix == "zip":
            with _unzipped(archive, stream) as opened:
                entries = opened.infolist()
            sizes = {
                entry.filename: entry.file_size
                for entry in entries
                if entry.filename[-1:] not in "/"
            }
        else:
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                sizes = {entry.name: entry.size for entry in tar if entry.isfile()}
                while stream.read(1 << 20):  # the checksum is at the end
                    pass
                if not archive.is_compressed and stream.tell() < tar.offset + tarfile.BLOCKSIZE:
                    raise EOFError("the archive has no end mark")
    whole = replace(archive, archive_size=archive.size)
    return [
        replace(whole, name=member.removeprefix("./"), size=size, member=member)
        for member, size in sizes.items()
    ]


def _open_members(files: Sequence[SourceFile]) -> Any:
    """Yield (file, stream) for members of one archive, in one pass over it."""
    archive = files[0].archive
    wanted = {file.member: file for file in files}
    with open_bytes(archive) as stream:
        if archive.suffix == "zip":
            with _unzipped(archive, stream) as opened:
                yield from ((file, opened.open(file.member)) for file in files)
            return
        with tarfile.open(fileobj=stream, mode="r:" if stream.seekable() else "r|") as tar:
            for entry in tar:
                if entry.name in wanted:
                    yield wanted.pop(entry.name), tar.extractfile(entry)
                if not wanted:
                    return
    raise InputError(f"{archive} changed while it was being read.")


def read_each(files: Sequence[SourceFile]) -> Iterator[tuple[SourceFile, bytes]]:
    """Yield the content of small files, which are all loose or all in one archive."""

    def whole(file: SourceFile, stream: IO[bytes]) -> tuple[SourceFile, bytes]:
        content = stream.read(MAX_LINE_BYTES + 1)
        if len(content) > MAX_LINE_BYTES:
            raise InputError(f"{file} {TOO_LONG}")
        return file, content

    if files[0].member:
        for file, member in _open_members(files):
            with _decompressed(file, member) as stream:
                yield whole(file, stream)
    else:
        for file in files:
            with open_bytes(file) as stream:
                yield whole(file, stream)


def wrong_encoding(where: str, encoding: str) -> InputError:
    return InputError(
        f"{where}: the text is not {encoding}. Name its encoding with --encoding, such as "
        "latin-1, cp1252 or utf-16."
    )


def read_lines(file: SourceFile, encoding: str) -> Iterator[str]:
    """Yield a text file's lines with their endings, and without a byte-order mark."""
    with open_bytes(file) as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        number = 1
        try:
            while line := text.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise InputError(f"{file}, line {number} {TOO_LONG}")
                if "\0" in line:  # what UTF-16 looks like in any 8-bit encoding
                    raise UnicodeError
                yield line.removeprefix("\ufeff")  # joined files have one in the middle
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object.count(b"\n", 0, error.start)
            raise wrong_encoding(f"{file}, line {number}", encoding) from None


def all_lines(file: SourceFile, encoding: str, too_large: str) -> list[str]:
    """Return the lines of a file that can only be understood whole."""
    lines, size = [], 0
    for line in read_lines(file, encoding):
        lines.append(line)
        if (size := size + len(line)) > MAX_WHOLE_BYTES:
            raise InputError(f"{file} is over {MAX_WHOLE_BYTES >> 20} MB, {too_large}")
    return lines
