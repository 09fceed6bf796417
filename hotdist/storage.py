"""Files on any fsspec store: whole or not at all, retried, and with no secret in a message."""

import glob
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from hotdist.errors import HotdistError, InputError, StorageError

Location = str | os.PathLike[str]
Result = TypeVar("Result")

RETRY_PAUSES = (0.2, 1.0, 3.0, 8.0)
_DRAFT_PREFIX = ".hotdist-draft-"
_EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["abfs", "abfss", "az"], "azure"),
}
_MISSING = (FileNotFoundError, NotADirectoryError)
_LASTING = (*_MISSING, PermissionError, IsADirectoryError, NotImplementedError)
# A password may hold a slash, as AWS keys do. In abfs://container@account there is no secret.
_LOGIN = re.compile(
    r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)(?:(?!://)[^\s@])*)@"
)
_QUERY = re.compile(r"(?<=\S)\?[^\s'\"?=]*=[^\s'\"]*?(?=[.,:;]?(?:[\s'\"]|$))")
_local_writes: ContextVar[list[str] | None] = ContextVar("local_writes", default=None)


def redact(text: Location) -> str:
    """Remove passwords and signed queries from every URL in `text`."""
    return re.sub(r"://\S*", lambda url: _QUERY.sub("", url[0]), _LOGIN.sub("", os.fspath(text)))


def resolve(url: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    address = os.fspath(url)
    if not address:
        raise InputError("A path is empty. Is a variable unset?")
    try:
        return fsspec.core.url_to_fs(address)
    except ImportError as error:
        extra = next((_EXTRAS[x] for x in re.findall(r"(\w+)://", address) if x in _EXTRAS), None)
        remedy = f"Install hotdist with its '{extra}' extra: hotdist[{extra}]." if extra else error
        raise StorageError(f"{redact(url)} needs a storage driver. {remedy}") from None
    except ValueError as error:
        raise InputError(str(_failure("open", url, error))) from None
    except Exception as error:  # some drivers connect at once
        raise _failure("open", url, error) from None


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
            filesystem.invalidate_cache()  # other machines write here too
            return action(filesystem, path)
        except HotdistError:
            raise
        except Exception as raised:  # drivers raise their own types for a dropped connection
            error = _underlying(raised, filesystem)
            pause = next(pauses, None) if _may_pass(error) else None
            if pause is None:
                raise _failure(verb, url, error) from None
            time.sleep(pause)


def _underlying(error: BaseException, filesystem: fsspec.AbstractFileSystem) -> BaseException:
    """fsspec's HTTP driver reports every failure to look at a file as a missing file."""
    cause = error.__cause__
    if "http" not in filesystem.protocol or not isinstance(error, FileNotFoundError):
        return error
    return error if cause is None or getattr(cause, "status", None) == 404 else cause


def _may_pass(error: BaseException) -> bool:
    refused = getattr(error, "status", None) in (400, 401, 403, 404, 405, 410)
    # By name, since botocore is optional.
    misconfigured = type(error).__name__ in ("NoCredentialsError", "ParamValidationError")
    return not (isinstance(error, _LASTING) or refused or misconfigured)


def _failure(verb: str, url: Location, error: BaseException) -> StorageError:
    if isinstance(error, FileNotFoundError):
        reason = "its folder or bucket does not exist" if verb == "write" else "it does not exist"
    else:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for login in _LOGIN.findall(os.fspath(url)):  # a driver may quote it without the scheme
        for secret in filter(None, re.split("[:/@]", login)[1:]):
            reason = reason.replace(secret, "…")
    return StorageError(f"Cannot {verb} {redact(url)}: {redact(reason).rstrip('.')}.")


def _kind(filesystem: fsspec.AbstractFileSystem, path: str) -> str | None:
    """Ask with `info`, since fsspec's `exists` and `isdir` answer no to any failure."""
    try:
        return str(filesystem.info(path)["type"])
    except _MISSING as error:
        if _underlying(error, filesystem) is not error:
            raise
        return None


def exists(url: Location) -> bool:
    return attempt("look for", url, _kind) is not None


def _names(filesystem: fsspec.AbstractFileSystem, folder: str) -> list[str]:
    try:
        entries = {entry.rstrip("/") for entry in filesystem.ls(folder, detail=False)}
    except FileNotFoundError:  # removed meanwhile
        return []
    return sorted(entry.rpartition("/")[2] for entry in entries - {folder.rstrip("/")})


def list_names(url: Location) -> list[str]:
    """Return the sorted names directly in a folder, without drafts; none if it is missing."""

    def look(filesystem: fsspec.AbstractFileSystem, path: str) -> list[str]:
        return _names(filesystem, path) if _kind(filesystem, path) == "directory" else []

    return [name for name in attempt("list", url, look) if not name.startswith(_DRAFT_PREFIX)]


def read_bytes(url: Location) -> bytes:
    return attempt("read", url, lambda filesystem, path: filesystem.cat_file(path))


def remove(url: Location) -> None:
    """Remove a file or a folder with all in it, if it is there."""

    def delete(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
        remote = not isinstance(filesystem, LocalFileSystem)
        kind = _kind(filesystem, path)
        # `rm` is quick, but a remote one takes a name with [ or * for a pattern.
        if kind and not (remote and glob.has_magic(path)):
            with suppress(FileNotFoundError):  # another run, or an earlier try, was quicker
                filesystem.rm(path, recursive=True)
        if remote and (kind == "directory" or _kind(filesystem, path)):
            _remove_one_by_one(filesystem, path)

    attempt("remove", url, delete)


def _remove_one_by_one(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
    """Go deepest first: SeaweedFS keeps emptied folders, and `find` does not show them all."""
    if _kind(filesystem, path) == "directory":
        for name in _names(filesystem, path):
            _remove_one_by_one(filesystem, f"{path}/{name}")
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_drafts(url: Location) -> None:
    """Remove what killed processes had begun to write in a folder that is the caller's alone."""
    if is_local(url):
        for draft in Path(absolute(url)).rglob(f"{_DRAFT_PREFIX}*"):
            remove(draft)


def require_new(url: Location, overwrite: bool) -> None:
    if not overwrite and exists(url):
        raise InputError(f"{redact(url)} exists. Choose another name, or pass --overwrite.")


@contextmanager
def writing(url: Location, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a seekable file that appears at `url` only if the block ends well.

    A local file is renamed into place; a remote one is uploaded, which object stores do atomically.
    Scratch files need not be `durable`, that is, outlive a power cut.
    """
    with _writing_local(url, durable) if is_local(url) else _writing_remote(url) as file:
        yield file


@contextmanager
def _writing_local(url: Location, durable: bool) -> Iterator[BinaryIO]:
    path = resolve(url)[1]
    target = Path(os.path.realpath(path))  # write through a link, not over it
    draft = target.parent / f"{_DRAFT_PREFIX}{uuid.uuid4().hex}"
    try:
        if os.path.exists(path) and not target.is_file():
            raise StorageError(f"Cannot write {url}: it is a folder or a device, not a file.")
        with suppress(FileExistsError):  # a file in the way is reported better by `open`
            target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
        if durable:
            _make_durable(draft)
        draft.replace(target)
        if durable:
            with suppress(OSError):  # not every file system can sync a folder
                _make_durable(target.parent)
    except OSError as error:
        raise _failure("write", url, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    if (noted := _local_writes.get()) is not None:
        noted.append(path)


def _make_durable(path: Path) -> None:
    """Without this, a power cut can keep a rename and lose the content."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing_remote(url: Location) -> Iterator[BinaryIO]:
    try:
        with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
            attempt("write", url, lambda filesystem, path: _upload(draft, filesystem, path))
    except OSError as error:
        raise _failure(f"use {tempfile.gettempdir()} to prepare", url, error) from None


def _upload(draft: Path, filesystem: fsspec.AbstractFileSystem, path: str) -> None:
    try:
        filesystem.put_file(str(draft), path)
    except FileNotFoundError:
        if filesystem.async_impl:  # an object store has no folders, and we make no buckets
            raise
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        filesystem.put_file(str(draft), path)


def write_bytes(url: Location, content: bytes, durable: bool = True) -> None:
    with writing(url, durable) as file:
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
