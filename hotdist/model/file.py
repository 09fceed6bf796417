"""The model file: an uncompressed zip of JSON and .npy members, described in docs/answers.md."""

import json
import math
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from hotdist import storage
from hotdist.errors import InputError, StorageError

FORMAT = "hotdist-model"
VERSION = 1
HEADER = "model.json"
MAX_HEADER_BYTES = 1 << 30


def write_archive(
    url: storage.Location,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    members: Mapping[str, bytes],
) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, allow_nan=False)
    with storage.writing(url) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models are equal files.
        for name, content in {HEADER: text.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


class Archive:
    """An open model file. No member can claim more memory than it takes in the file."""

    def __init__(self, file: zipfile.ZipFile, size: int) -> None:
        self.file = file
        members = file.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it has compressed members")
        if sum(max(member.file_size, member.compress_size) for member in members) > size:
            raise ValueError("its members are larger than the file")
        if file.getinfo(HEADER).file_size > MAX_HEADER_BYTES:
            raise ValueError(f"{HEADER} is larger than {MAX_HEADER_BYTES:,} bytes")
        self.header: dict[str, Any] = json.loads(file.read(HEADER), parse_constant=_refuse)
        if self.header["format"] != FORMAT:
            raise ValueError(f"its format is {self.header['format']!r}")

    def members(self, folder: str) -> dict[str, bytes]:
        return {name: self.file.read(f"{folder}/{name}") for name in self._names(folder)}

    def arrays(self, folder: str) -> dict[str, np.ndarray]:
        stems = (name.removesuffix(".npy") for name in self._names(folder))
        return {stem: self.array(f"{folder}/{stem}") for stem in stems}

    def array(self, name: str) -> np.ndarray:
        entry = self.file.getinfo(f"{name}.npy")
        with self.file.open(entry) as member:
            np.lib.format.read_magic(member)
            shape, _, kind = np.lib.format.read_array_header_1_0(member)
            claimed = math.prod(shape) * kind.itemsize
            if kind.kind not in "biuf" or claimed != entry.file_size - member.tell():
                raise ValueError(f"{entry.filename} does not hold the array that it announces")
        with self.file.open(entry) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def _names(self, folder: str) -> list[str]:
        inside = (name for name in self.file.namelist() if name.startswith(f"{folder}/"))
        return [name.removeprefix(f"{folder}/") for name in inside]


def _refuse(constant: str) -> None:
    raise ValueError(f"{HEADER} holds {constant}")


@contextmanager
def open_archive(url: storage.Location) -> Iterator[Archive]:
    """Yield the archive. Whatever then goes wrong in making sense of it is reported as damage."""
    shown = storage.redact(url)
    facts = storage.attempt("read", url, lambda filesystem, path: filesystem.info(path))
    if facts["type"] == "directory":
        raise InputError(f"{shown} is a folder. A model is the one file that train or tune wrote.")
    available = psutil.virtual_memory().available
    if (facts["size"] or 0) > available:
        raise InputError(
            f"The model {shown} takes {facts['size'] / 1e9:,.1f} GB, and only "
            f"{available / 1e9:,.1f} GB of memory is free. Use a larger machine."
        )
    with _local_copy(url) as path:
        try:
            with zipfile.ZipFile(path) as file:
                archive = Archive(file, os.path.getsize(path))
                version = archive.header["version"]
                if version <= VERSION:
                    yield archive
                    return
        except PermissionError as error:
            raise StorageError(f"Cannot read {shown}: {error.strerror}.") from None
        except Exception as error:  # zipfile, json and NumPy each raise several types for damage
            reason = str(error).partition("\n")[0].rstrip(".")[:200]
            raise InputError(
                f"{shown} is not a hotdist model, or is damaged ({type(error).__name__}: "
                f"{reason}). Give a file that train or tune wrote, or copy it again."
            ) from None
    raise InputError(
        f"{shown} is a model of format version {version}; this hotdist reads up to version "
        f"{VERSION}. Upgrade hotdist."
    )


@contextmanager
def _local_copy(url: storage.Location) -> Iterator[str]:
    """Fetch a remote file first, so that a failing store is retried and not taken for damage."""
    if storage.is_local(url):
        yield storage.absolute(url)
        return
    with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
        copy = str(Path(folder, "model"))
        storage.attempt("read", url, lambda filesystem, path: filesystem.get_file(path, copy))
        yield copy
