"""The container of a model file: a zip of JSON, text and .npy members, none of them a pickle."""

import json
import math
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from hotdist.errors import InputError, StorageError

Location = str | os.PathLike[str]
Member = TypeVar("Member")

FORMAT = "hotdist-model"
VERSION = 3
HEADER = "model.json"
MAX_HEADER_BYTES = 1 << 30
_SURELY_FITS = 1 << 25  # bytes; asking for the free memory would slow a small model's start
_MOST_DEFLATED = 1 << 24  # bytes of an array; a larger one would make saving and loading slow


def into(folder: str, members: Mapping[str, Member]) -> dict[str, Member]:
    """Name members as they are within a folder of an archive."""
    return {f"{folder}/{name}": member for name, member in members.items()}


def out_of(folder: str, members: Mapping[str, Member]) -> dict[str, Member]:
    """Return the members in a folder, by their names there."""
    inside = [name for name in members if name.startswith(f"{folder}/")]
    return {name.removeprefix(f"{folder}/"): members[name] for name in inside}


def write_archive(
    url: Location,
    header: Mapping[str, object],
    arrays: Mapping[str, np.ndarray],
    members: Mapping[str, bytes],
) -> None:
    from hotdist import storage

    names = [*members, *(f"{name}.npy" for name in arrays)]
    header = {"format": FORMAT, "version": VERSION, "members": names, **header}
    with storage.writing(url) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models are equal files.
        for name, text in {HEADER: json.dumps(header, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            if array.nbytes <= _MOST_DEFLATED:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


class Archive:
    """An open model file. Reading a member checks its CRC-32."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self.file = file
        if file.getinfo(HEADER).file_size > MAX_HEADER_BYTES:
            raise ValueError(f"{HEADER} is larger than {MAX_HEADER_BYTES:,} bytes")
        self.header: dict[str, Any] = json.loads(self._read(HEADER), parse_constant=_refuse)
        if self.header["format"] != FORMAT:
            raise ValueError(f"its format is {self.header['format']!r}")
        self.version: int = self.header["version"]
        # No checksum covers the names, and a model without one of its parts may look whole.
        if 1 < self.version <= VERSION and {HEADER, *self.header["members"]} != {*file.namelist()}:
            raise ValueError(f"its members are not those that {HEADER} lists")

    def members(self, folder: str) -> dict[str, bytes]:
        """Read the members of a folder, whose name ends in a slash."""
        inside = [name for name in self.file.namelist() if name.startswith(folder)]
        return {name.removeprefix(folder): self._read(name) for name in inside}

    def arrays(self, skipped: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Read as arrays all members but the header and those in the skipped folders."""
        names = [name for name in self.file.namelist() if not name.startswith(skipped)]
        return {name.removesuffix(".npy"): self._array(name) for name in names if name != HEADER}

    def _array(self, name: str) -> np.ndarray:
        entry = self.file.getinfo(name)
        with self.file.open(entry) as member:
            np.lib.format.read_magic(member)
            shape, _, kind = np.lib.format.read_array_header_1_0(member)
            claimed = math.prod(shape) * kind.itemsize
            if kind.kind not in "biuf" or claimed != entry.file_size - member.tell():
                raise ValueError(f"{entry.filename} does not hold the array that it announces")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)

    def _read(self, name: str) -> bytes:
        with self.file.open(name) as member:  # inflate no more than the size that was checked
            return member.read(self.file.getinfo(name).file_size)


def _refuse(constant: str) -> None:
    raise ValueError(f"{HEADER} holds {constant}")


class _TooLargeError(InputError):
    pass


@contextmanager
def open_archive(url: Location) -> Iterator[Archive]:
    """Yield the archive. Whatever then goes wrong in making sense of it is reported as damage."""
    with _local_copy(url) as (path, shown):
        try:
            with zipfile.ZipFile(path) as file:
                entries = file.infolist()
                if {x.compress_type for x in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                    raise ValueError("it is compressed by another method than deflate")
                _require_memory(sum(entry.file_size for entry in entries), shown)
                archive = Archive(file)
                if archive.version <= VERSION:
                    yield archive
                    return
        except _TooLargeError:
            raise
        except PermissionError as error:
            raise StorageError(f"Cannot read {shown}: {error.strerror}.") from None
        except Exception as error:  # zipfile, json and NumPy each raise several types for damage
            reason = str(error).partition("\n")[0].rstrip(".")[:200]
            raise InputError(
                f"{shown} is not a hotdist model, or is damaged ({type(error).__name__}: "
                f"{reason}). Give a file that train or tune wrote, or copy it again."
            ) from None
    raise InputError(
        f"{shown} is a model of format version {archive.version}; this hotdist reads up to version "
        f"{VERSION}. Upgrade hotdist."
    )


def _require_memory(size: int, shown: str) -> None:
    if size <= _SURELY_FITS:
        return
    from hotdist.execution import describe_bytes, memory_at_hand

    if size > (available := memory_at_hand()):
        raise _TooLargeError(
            f"The model {shown} takes {describe_bytes(size)}, and only {describe_bytes(available)} "
            "of memory is free. Use a larger machine."
        )


@contextmanager
def _local_copy(url: Location) -> Iterator[tuple[str, str]]:
    """Yield a local path, and the name to show.

    A remote file is fetched first, so that a failing store is retried and not taken for damage.
    """
    if os.path.isfile(url):  # fsspec is slow to import
        _require_memory(os.path.getsize(url), os.fspath(url))
        yield os.fspath(url), os.fspath(url)
        return
    from hotdist import storage

    shown = storage.redact(url)
    facts = storage.attempt("read", url, lambda filesystem, path: filesystem.info(path))
    if facts["type"] == "directory":
        raise InputError(f"{shown} is a folder. A model is the one file that train or tune wrote.")
    _require_memory(facts["size"] or 0, shown)
    with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
        copy = os.path.join(folder, "model")
        storage.attempt("read", url, lambda filesystem, path: filesystem.get_file(path, copy))
        yield copy, shown
