"""The container of a model file: a zip of JSON, text and .npy members, none of them a pickle."""

import json
import math
import os
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from hotdist.errors import InputError
from hotdist.model.mapped import ALIGNMENT, Location, MappedFile, TooLargeError, open_local

Member = TypeVar("Member")

FORMAT = "hotdist-model"
VERSION = 3
HEADER = "model.json"
MAX_HEADER_BYTES = 1 << 30
_SURELY_FITS = 1 << 25  # bytes; asking for the free memory would slow a small model's start
MOST_DEFLATED = 1 << 24  # bytes of an array; a larger one would make saving and loading slow
# The tag of the extra field that aligns a member, as Android's zipalign has it.
_PADDING = b"\x35\xd9"
_LOCAL_HEADER, _ZIP64_FIELD, _FIELD_HEADER = 30, 20, 4  # bytes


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
            is_large = array.nbytes > MOST_DEFLATED
            if is_large:
                before = _LOCAL_HEADER + len(entry.filename) + _ZIP64_FIELD + _FIELD_HEADER
                size = -(file.tell() + before) % ALIGNMENT
                entry.extra = _PADDING + struct.pack("<H", size) + bytes(size)
            else:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=is_large) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


class Archive:
    """An open model file. Reading a member checks its CRC-32."""

    def __init__(self, file: zipfile.ZipFile, mapped: MappedFile | None) -> None:
        self.file, self.mapped = file, mapped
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
            shape, is_fortran, kind = np.lib.format.read_array_header_1_0(member)
            claimed = math.prod(shape) * kind.itemsize
            if kind.kind not in "biuf" or claimed != entry.file_size - member.tell():
                raise ValueError(f"{entry.filename} does not hold the array that it announces")
            if self.mapped and _is_mappable(entry):
                content = self.mapped.bytes[entry.header_offset :]
                start = _LOCAL_HEADER + sum(struct.unpack_from("<HH", content.data, 26))
                content = content[start + member.tell() : start + entry.file_size]
                while member.read(1 << 20):  # for its CRC-32
                    pass
                return content.view(kind).reshape(shape, order="F" if is_fortran else "C")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)

    def _read(self, name: str) -> bytes:
        with self.file.open(name) as member:  # inflate no more than the size that was checked
            return member.read(self.file.getinfo(name).file_size)


def _is_mappable(entry: zipfile.ZipInfo) -> bool:
    """Tell whether a member is a large array of weights. Windows cannot replace a mapped file."""
    is_aligned = entry.compress_type == zipfile.ZIP_STORED and _PADDING in entry.extra
    return is_aligned and entry.filename.startswith("weights/") and os.name == "posix"


def _refuse(constant: str) -> None:
    raise ValueError(f"{HEADER} holds {constant}")


@contextmanager
def open_archive(url: Location) -> Iterator[Archive]:
    """Yield the archive. Whatever then goes wrong in making sense of it is reported as damage."""
    with open_local(url) as (source, shown):
        try:
            with zipfile.ZipFile(source) as file:
                entries = file.infolist()
                if {x.compress_type for x in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                    raise ValueError("it is compressed by another method than deflate")
                _require_memory(sum(x.file_size for x in entries if not _is_mappable(x)), shown)
                mapped = MappedFile(source, shown) if any(map(_is_mappable, entries)) else None
                archive = Archive(file, mapped)
                if archive.version <= VERSION:
                    yield archive
                    return
        except TooLargeError:
            raise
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
        raise TooLargeError(
            f"The model {shown} takes {describe_bytes(size)}, and only {describe_bytes(available)} "
            "of memory is free. Use a larger machine."
        )
