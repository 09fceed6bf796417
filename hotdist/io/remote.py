"""Read a file on another machine to its true end, whatever the store says of its size."""

import io
from typing import IO

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from hotdist import storage

BLOCK_BYTES = 4 << 20  # larger blocks make fewer requests, and lose more to a dropped connection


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


def open_remote(url: str, size: int | None) -> IO[bytes]:
    """Open a file by ranges where the store serves them truly, and otherwise fetch it whole."""

    def fetch(filesystem: AbstractFileSystem, path: str) -> bytes | None:
        last = _around_the_end(filesystem, path, size) if size and size > BLOCK_BYTES else b""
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
    return io.BufferedReader(_RangedFile(None, url, cache_type="none", size=size), BLOCK_BYTES)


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
