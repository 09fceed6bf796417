"""Open a source file: on any store, compressed, or inside an archive."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import IO

import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import compressions

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.remote import open_remote

ARCHIVE_SUFFIX = r"\.(?:zip|tgz|tar(?:\.gz|\.bz2|\.xz|\.zst)?)"
MAX_LINE_BYTES = 64 << 20
MAX_WHOLE_BYTES = 256 << 20
TOO_LONG = f"is longer than {MAX_LINE_BYTES >> 20} MB, the limit for one row."
FENCE = re.compile(r"```\w*\s*")  # Markdown's, around rows that were copied from a chat

DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SourceFile:
    url: str
    name: str  # its path below the folder or archive that the user named
    size: int | None  # as stored; some web servers do not tell
    stamp: str  # changes with the content; empty if the store offers nothing that does
    member: str = ""  # its name inside the archive at `url`
    archive_size: int | None = None
    sheet: str = ""  # of a workbook of which several are read
    stored: bytes | None = field(default=None, compare=False, repr=False)  # see `load_each`

    def __str__(self) -> str:
        address = storage.redact(self.url) + (f"/{self.member}" if self.member else "")
        return printable(f"{address} (sheet '{self.sheet}')" if self.sheet else address)

    @property
    def is_archive(self) -> bool:
        return not self.member and bool(re.search(f"{ARCHIVE_SUFFIX}$", self.name.lower()))

    @property
    def is_compressed(self) -> bool:
        return _codec(self.name) is not None

    @property
    def suffix(self) -> str:
        """The suffix that tells the format: 'csv' for `Rows.CSV.gz`."""
        return _last_suffix(self.name.rpartition(".")[0] if self.is_compressed else self.name)

    @property
    def has_random_access(self) -> bool:
        return not (self.member or self.is_compressed or storage.is_web(self.url))

    @property
    def archive(self) -> "SourceFile":
        return SourceFile(self.url, self.url.partition("?")[0], self.archive_size, self.stamp)


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _codec(name: str) -> str | None:
    suffix = _last_suffix(name)
    # fsspec knows zstd only with another package, and takes a zip for its first member.
    return {"tgz": "gzip", "zst": "zstd", "zip": None}.get(suffix, compressions.get(suffix))


def _last_suffix(name: str) -> str:
    return name.rpartition("/")[2].lower().partition(".")[2].rpartition(".")[2]


@contextmanager
def open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    """Yield the file's content, decompressed."""
    with _open_stored(file) as stream, _naming_damage(file):
        if (codec := _codec(file.name)) == "zstd":
            yield io.BufferedReader(pa.CompressedInputStream(stream, codec))
        else:
            yield compr[codec](stream, mode="rb")


@contextmanager
def _open_stored(file: SourceFile) -> Iterator[IO[bytes]]:
    if file.stored is not None:
        yield io.BytesIO(file.stored)
    elif file.member:
        with closing(_open_members([file])) as members:
            yield next(members)[1]
    elif storage.is_local(file.url):
        with storage.attempt("read", file.url, lambda _, path: open(path, "rb")) as stream:
            yield stream
    else:
        yield open_remote(file.url, file.size)


@contextmanager
def _naming_damage(file: SourceFile) -> Iterator[None]:
    try:
        yield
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


def _open_members(files: Sequence[SourceFile]) -> Generator[tuple[SourceFile, IO[bytes]]]:
    """Yield (file, stream) for members of one archive, in one pass over it.

    fsspec's tar driver would decompress the archive again from its start for each of them.
    """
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
                    yield wanted.pop(entry.name), tar.extractfile(entry) or io.BytesIO()
                if not wanted:
                    return
    raise InputError(f"{archive} changed while it was being read.")


def load_each(files: Sequence[SourceFile]) -> Iterator[SourceFile]:
    """Yield small files, all loose or all in one archive, each with its stored bytes at hand."""

    def loaded(file: SourceFile, stream: IO[bytes]) -> SourceFile:
        with _naming_damage(file):
            stored = stream.read(MAX_LINE_BYTES + 1)
        if len(stored) > MAX_LINE_BYTES:
            raise InputError(f"{file} {TOO_LONG}")
        return replace(file, stored=stored)

    if files[0].member:
        yield from starmap(loaded, _open_members(files))
        return
    for file in files:
        with _open_stored(file) as stream:
            yield loaded(file, stream)


def read_whole(file: SourceFile, too_large: str) -> bytes:
    with open_bytes(file) as stream:
        content = stream.read(MAX_WHOLE_BYTES + 1)
    if len(content) > MAX_WHOLE_BYTES:
        raise InputError(f"{file} is over {MAX_WHOLE_BYTES >> 20} MB, {too_large}")
    return content


def wrong_encoding(where: str, encoding: str) -> InputError:
    return InputError(
        f"{where}: the text is not {encoding}. Name its encoding with --encoding, such as "
        "latin-1, cp1252 or utf-16."
    )


def stray_nul(where: str, encoding: str, text: str) -> InputError:
    """Tell a NUL in the text from UTF-16 or UTF-32, which have some beside every ASCII letter."""
    if re.search(r"\0[^\0]\0{1,3}[^\0]\0", text):
        return wrong_encoding(where, encoding)
    return InputError(f"{where}: the text holds a NUL character, as a damaged file may. Remove it.")


def read_lines(file: SourceFile, encoding: str) -> Iterator[str]:
    """Yield a text file's lines with their endings, and without a byte-order mark."""
    with open_bytes(file) as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        number = 1
        try:
            while line := text.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise InputError(f"{file}, line {number} {TOO_LONG}")
                if "\0" in line:
                    raise stray_nul(f"{file}, line {number}", encoding, line)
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
