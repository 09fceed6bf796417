"""Open a source file: on any store, compressed, or inside an archive."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import compressions

from hotdist import storage
from hotdist.errors import InputError

ARCHIVE_SUFFIX = r"\.(?:zip|tgz|tar(?:\.gz|\.bz2|\.xz|\.zst)?)"
IN_MEMORY = "the table"  # in place of the address of a file that is only bytes
MAX_LINE_BYTES = 64 << 20
MAX_WHOLE_BYTES = 256 << 20
REQUEST_BYTES = 4 << 20  # larger ones would be fewer, and lose more to a dropped connection
TOO_LONG = f"is longer than {MAX_LINE_BYTES >> 20} MB, the limit for one row."
DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SourceFile:
    """One file of a source: a stored file, a member of an archive, or a workbook's sheet."""

    url: str
    name: str  # its path below the folder or archive that the user named
    size: int | None  # as stored; some web servers do not tell
    stamp: str  # changes with the content; empty if the store offers nothing that does
    member: str = ""  # its name inside the archive at `url`
    archive_name: str = ""  # as `name`, if the user named a folder that holds the archive
    archive_size: int | None = None
    offset: int = 0  # in a tar, which may also hold earlier versions of the member
    sheet: str = ""  # of a workbook of which several are read
    first_row: int = 0  # of a part of a table in memory
    stored: bytes | None = field(default=None, compare=False, repr=False)  # see `load_each`

    @classmethod
    def in_memory(cls, parquet: bytes, first_row: int) -> "SourceFile":
        """Stand for a part of a table in memory, which has so many rows before it."""
        return cls(
            IN_MEMORY, "table.parquet", len(parquet), "", first_row=first_row, stored=parquet
        )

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
        return not (
            self.member or self.is_compressed or self.url == IN_MEMORY or storage.is_web(self.url)
        )

    @property
    def archive(self) -> "SourceFile":
        return SourceFile(self.url, self.url.partition("?")[0], self.archive_size, self.stamp)

    def partitions(self) -> dict[str, str | None]:
        """Return the Hive partitions, such as `year=2024/`, that the file lies in.

        Those right above it count even if the user named the file itself, as a shell's `*/*` does.
        """
        if "=" not in self.url + self.member:
            return {}
        nearest = re.search(r"(/[^/=]+=[^/]*)*(?=/[^/]*$)", str(self))
        above = f"{nearest[0] if nearest else ''}/{printable(self.name)}"
        folders = (folder.partition("=") for folder in above.split("/")[:-1])
        return {
            unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, is_partition, value in folders
            if name and is_partition
        }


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
    """Return the files in an archive, having checked that it is whole."""
    with open_bytes(archive) as stream:
        if archive.suffix == "zip":
            with _unzipped(archive, stream) as opened:
                entries = opened.infolist()
            found = {x.filename: (x.file_size, 0) for x in entries if x.filename and not x.is_dir()}
        else:
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                found = {entry.name: (entry.size, entry.offset) for entry in tar if entry.isfile()}
                while stream.read(1 << 20):  # the checksum is at the end
                    pass
                if not archive.is_compressed and stream.tell() < tar.offset + tarfile.BLOCKSIZE:
                    raise EOFError("the archive has no end mark")
    whole = replace(archive, archive_size=archive.size)
    return [
        replace(whole, name=member.removeprefix("./"), size=size, member=member, offset=offset)
        for member, (size, offset) in found.items()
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
                if entry.name in wanted and entry.offset == wanted[entry.name].offset:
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
    """Return all the bytes of a file that is not text."""
    with open_bytes(file) as stream:
        return join_whole(file, iter(partial(stream.read, 1 << 20), b""), too_large)


def join_whole(file: SourceFile, blocks: Iterable[bytes], too_large: str, limit: int = 0) -> bytes:
    """Join all the blocks of a file. `too_large` ends the message for one past the limit."""
    limit = limit or MAX_WHOLE_BYTES
    content = io.BytesIO()
    for block in blocks:
        content.write(block)
        if content.tell() > limit:
            raise InputError(f"{file} is over {limit >> 20} MB, {too_large}")
    return content.getvalue()


class _RangedFile(AbstractBufferedFile):
    """fsspec's own file, with each range retried. `path` is the whole URL."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)

        def fetch(filesystem: AbstractFileSystem, path: str) -> bytes:
            block = filesystem.cat_file(path, start=start, end=end)
            if len(block) != end - start:
                raise OSError("it changed or was cut off while it was being read")
            return block

        return storage.attempt("read", self.path, fetch)


def open_remote(url: str, size: int | None) -> io.BytesIO | io.BufferedReader:
    """Open a file by ranges where the store serves them truly, and otherwise fetch it whole."""

    def fetch(filesystem: AbstractFileSystem, path: str) -> bytes | None:
        # One byte back shows true ranges. More than two are the whole file, and others are wrong.
        last = _around_the_end(filesystem, path, size) if size and size > REQUEST_BYTES else b""
        if len(last) == 1:
            return None
        whole = last if len(last) > 2 else filesystem.cat_file(path)
        # Only HTTP is sure to give the size of what it serves, if it gives one.
        if storage.is_web(url) and len(whole) < (size or 0):
            raise OSError(f"only {len(whole):,} of its {size:,} bytes arrived")
        return whole

    whole = storage.attempt("read", url, fetch)
    if whole is not None:
        return io.BytesIO(whole)
    return io.BufferedReader(_RangedFile(None, url, cache_type="none", size=size), REQUEST_BYTES)


def _around_the_end(filesystem: AbstractFileSystem, path: str, size: int) -> bytes:
    """Ask for the last byte and the one after it, of which a truthful store has only the first.

    GCS gives the size of a gzip-encoded object and serves it decoded (gcsfs#461). Web servers may
    ignore a range and send everything, or apply it to the bytes that they have compressed.
    """
    try:
        return filesystem.cat_file(path, start=size - 1, end=size + 1)
    except Exception as error:
        if getattr(error, "status", None) == 416 or "content-encoding" in str(error).lower():
            return b""
        raise
