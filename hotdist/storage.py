"""Files on any fsspec store: whole or not at all, retried, and with no secret in a message."""

import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from hotdist.errors import InputError, StorageError

Location = str | os.PathLike[str]
Result = TypeVar("Result")

RETRY_PAUSES = (0.2, 1.0, 3.0, 8.0)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "az": "azure"}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_local_writes: ContextVar[list[str] | None] = ContextVar("local_writes", default=None)


def redact(text: Location) -> str:
    """Remove passwords and signed queries from every URL in `text`."""
    without_login = re.sub(r"(?<=://)[^/\s]*@", "", os.fspath(text))
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", without_login)


def resolve(url: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.core.url_to_fs(os.fspath(url))
    except ImportError as error:
        extra = _EXTRAS.get(fsspec.utils.get_protocol(os.fspath(url)))
        remedy = f"Install hotdist with its '{extra}' extra: hotdist[{extra}]." if extra else error
        raise StorageError(f"{redact(url)} needs a storage driver. {remedy}") from None
    except ValueError as error:
        raise InputError(redact(f"Cannot open {url}: {error}.")) from None


def is_local(url: Location) -> bool:
    return isinstance(resolve(url)[0], LocalFileSystem)


def absolute(url: Location) -> str:
    """Return an address that means the same on a worker with another working directory."""
    return resolve(url)[1] if is_local(url) else os.fspath(url).rstrip("/")


def join(url: Location, *names: str) -> str:
    return "/".join([os.fspath(url).rstrip("/"), *names])


def attempt(
    verb: str, url: Location, action: Callable[[fsspec.AbstractFileSystem, str], Result]
) -> Result:
    """Return `action(filesystem, path)`, and try again while a remote store fails in passing."""
    filesystem, path = resolve(url)
    pauses = iter(() if isinstance(filesystem, LocalFileSystem) else RETRY_PAUSES)
    while True:
        try:
            return action(filesystem, path)
        except Exception as error:  # drivers raise their own types for a dropped connection
            pause = None if isinstance(error, _LASTING) else next(pauses, None)
            if pause is None:
                raise _failure(verb, url, error) from None
            time.sleep(pause)


def _failure(verb: str, url: Location, error: Exception) -> StorageError:
    missing = isinstance(error, FileNotFoundError)
    reason = "it does not exist" if missing else getattr(error, "strerror", None) or error
    return StorageError(redact(f"Cannot {verb} {url}: {reason}."))


def exists(url: Location) -> bool:
    def look(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
        filesystem.invalidate_cache()
        return bool(filesystem.exists(path))

    return attempt("look for", url, look)


def list_names(url: Location) -> list[str]:
    """Return the sorted names directly in a folder; none if it is missing."""

    def look(filesystem: fsspec.AbstractFileSystem, path: str) -> list[str]:
        filesystem.invalidate_cache()
        entries = filesystem.ls(path, detail=False) if filesystem.isdir(path) else []
        return sorted(entry.rstrip("/").rpartition("/")[2] for entry in entries)

    return attempt("list", url, look)


def read_bytes(url: Location) -> bytes:
    return attempt("read", url, lambda filesystem, path: filesystem.cat_file(path))


def remove(url: Location) -> None:
    """Remove a file or a folder with all in it, if it is there."""
    if exists(url):
        attempt("remove", url, lambda filesystem, path: filesystem.rm(path, recursive=True))


def require_new(url: Location, overwrite: bool) -> None:
    if not overwrite and exists(url):
        raise InputError(f"{redact(url)} exists. Choose another name, or pass --overwrite.")


@contextmanager
def writing(url: Location) -> Iterator[BinaryIO]:
    """Yield a seekable file that appears at `url` only if the block ends well.

    A local file is renamed into place; a remote one is uploaded, which object stores do atomically.
    """
    local = is_local(url)
    target = Path(resolve(url)[1])
    folder = target.parent if local else Path(tempfile.gettempdir())
    draft = folder / f".hotdist-{uuid.uuid4().hex}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        if local:
            draft.replace(target)
            if (noted := _local_writes.get()) is not None:
                noted.append(str(target))
        else:
            attempt("write", url, lambda filesystem, path: filesystem.put_file(str(draft), path))
    except OSError as error:
        raise _failure("write", url, error) from None
    finally:
        if draft.exists():
            draft.unlink()


def write_bytes(url: Location, content: bytes) -> None:
    with writing(url) as file:
        file.write(content)


@contextmanager
def noting_local_writes() -> Iterator[list[str]]:
    """Yield a list of the local files that the block writes: other machines may not see them."""
    noted: list[str] = []
    token = _local_writes.set(noted)
    try:
        yield noted
    finally:
        _local_writes.reset(token)
