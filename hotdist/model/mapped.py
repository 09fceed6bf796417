"""Files of weights that are mapped into memory, so that processes share their pages."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np

from hotdist.errors import InputError, StorageError

Location = str | os.PathLike[str]

ALIGNMENT = 64  # of a mapped array, in bytes


class TooLargeError(InputError):
    """A model is whole, but this process has no room for it."""


class MappedFile:
    """It stays readable when another file takes its name, but not if it is written over."""

    def __init__(self, file: BinaryIO, shown: str) -> None:
        self._path, self._shown = os.path.abspath(file.name), shown
        self._facts = os.fstat(file.fileno())
        try:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise TooLargeError(
                f"Cannot map {shown} into memory: {error.strerror}. Raise the limits on virtual "
                "memory and on open files, which `ulimit -v -n` shows."
            ) from None
        self.bytes = np.frombuffer(self._map, np.uint8)

    def require_unchanged(self) -> None:
        """Call this before reading, since a page that is gone would end the process."""
        then = self._facts
        with suppress(OSError):  # as NFS raises for a file that another machine has removed
            now = then
            with suppress(OSError):
                now = os.stat(self._path)
            is_written = os.path.samestat(now, then) and now.st_mtime_ns != then.st_mtime_ns
            if self._map.size() == then.st_size and not is_written:
                return
        raise InputError(
            f"{self._shown} was changed while it was in use. Load the model again. To replace a "
            "model that is in use, copy the new one beside it, and then move it into place."
        )

    def release(self, start: int, stop: int) -> None:
        """Stop counting these bytes as this process's. They stay in the system's file cache."""
        if hasattr(mmap, "MADV_DONTNEED"):
            start -= start % mmap.PAGESIZE
            self._map.madvise(mmap.MADV_DONTNEED, start, stop - start)


@contextmanager
def open_local(url: Location) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a file on this machine, and the name to show.

    A remote file is fetched first, so that a failing store is retried and not taken for damage.
    """
    if os.path.isfile(url):  # fsspec is slow to import
        try:
            file = open(url, "rb")  # noqa: SIM115
        except OSError as error:
            raise StorageError(f"Cannot read {url}: {error.strerror}.") from None
        with file:
            yield file, os.fspath(url)
        return
    from hotdist import storage

    shown = storage.redact(url)
    facts = storage.attempt("read", url, lambda filesystem, path: filesystem.info(path))
    if facts["type"] == "directory":
        raise InputError(f"{shown} is a folder. Give the file that train or tune wrote.")
    with tempfile.TemporaryDirectory(prefix="hotdist-", ignore_cleanup_errors=True) as folder:
        copy = os.path.join(folder, "model")
        storage.attempt("read", url, lambda filesystem, path: filesystem.get_file(path, copy))
        with open(copy, "rb") as file:
            yield file, shown


def allow_open_files(count: int) -> None:
    """Raise a low limit on open files, such as the usual 1,024. Each mapping holds one."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        import psutil

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < (wanted := 2 * (psutil.Process().num_fds() + count)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard % 2**63), hard))
