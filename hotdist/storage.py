"""Files on any fsspec store: whole or not at all, retried, and with no secret in a message."""

import glob
import logging
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from weakref import WeakKeyDictionary

import fsspec
from fsspec.implementations.local import LocalFileSystem

from hotdist.errors import HotdistError, InputError, StorageError

logger = logging.getLogger(__name__)

Location = str | os.PathLike[str]
Result = TypeVar("Result")

RETRY_PAUSES = (0.2, 1.0, 3.0, 8.0)
STALL_SECONDS = 30.0  # of silence from a web server; a shorter wait would give up on slow exports
_LOCAL = LocalFileSystem()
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
# On the web a query may be a bare token. Only in `part-?.csv` is the mark a wildcard.
_WEB_QUERY = re.compile(
    r"(https?://[^\s'\"?]*)\?(?![?*]*(?:\.[a-zA-Z]\w{1,7}){1,2}(?![\w=&%-]))"
    r"[^\s'\"]*?(?=[.,:;]?(?:[\s'\"]|$))",
    re.IGNORECASE,
)
# For each thread: so that a task which blocks can be named with its file, and so that a worker is
# found out if it writes on a disk that other machines do not see.
last_used: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()
last_written: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()


def redact(text: Location) -> str:
    """Remove passwords and signed queries from every URL in `text`."""
    shown = _WEB_QUERY.sub(r"\1", _LOGIN.sub("", os.fspath(text)))
    return re.sub(r"://\S*", lambda url: _QUERY.sub("", url[0]), shown)


def resolve(url: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that a URL names, and the path within it."""
    address = last_used[threading.current_thread()] = os.fspath(url)
    if not address:
        raise InputError("A path is empty. Is a variable unset?")
    if os.sep == "/" and address.startswith("/") and "::" not in address:
        return _LOCAL, address.rstrip("/") or "/"  # far quicker, which many small files feel
    try:
        return fsspec.url_to_fs(address, **_web_options(address))
    except ImportError as error:
        extra = next((_EXTRAS[x] for x in re.findall(r"(\w+)://", address) if x in _EXTRAS), None)
        remedy = f"Install hotdist with its '{extra}' extra: hotdist[{extra}]." if extra else error
        raise StorageError(f"{redact(url)} needs a storage driver. {remedy}") from None
    except ValueError as error:
        raise InputError(str(_failure("open", url, error))) from None
    except Exception as error:  # some drivers connect at once
        raise _failure("open", url, error) from None


def _web_options(address: str) -> dict[str, dict[str, object]]:
    """Return options that limit a web server's silence. aiohttp would limit the whole transfer."""
    schemes = re.findall(r"(?:^|::)(https?)://", address)
    if not schemes:
        return {}
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
    return {scheme: {"timeout": timeout} for scheme in schemes}


def is_web(url: Location) -> bool:
    return os.fspath(url).startswith(("http://", "https://"))


def is_local(url: Location) -> bool:
    return isinstance(resolve(url)[0], LocalFileSystem)


def absolute(url: Location) -> str:
    """Return an address that means the same on a worker with another working directory."""
    return resolve(url)[1] if is_local(url) else os.fspath(url).rstrip("/")


def real(url: Location) -> str:
    """Return one address for a file, whatever links or `..` lead to it."""
    return os.path.realpath(absolute(url)) if is_local(url) else absolute(url)


def join(url: Location, *names: str) -> str:
    return "/".join([os.fspath(url).rstrip("/"), *names])


def attempt(
    verb: str, url: Location, action: Callable[[fsspec.AbstractFileSystem, str], Result]
) -> Result:
    """Return `action(filesystem, path)`, and try again while a remote store fails in passing."""
    filesystem, path = resolve(url)
    local = isinstance(filesystem, LocalFileSystem)
    pauses = iter(() if local else RETRY_PAUSES)
    while True:
        try:
            filesystem.invalidate_cache()  # other machines write here too
            with nullcontext() if local else _naming_a_long_wait(verb, url):
                return action(filesystem, path)
        except HotdistError:
            raise
        except Exception as raised:  # drivers raise their own types for a dropped connection
            error = _underlying(raised, filesystem)
            if isinstance(error, TimeoutError):  # it has cost a long wait, so it counts twice
                next(pauses, None)
            pause = next(pauses, None) if _may_pass(error) else None
            if pause is None:
                raise _failure(verb, url, error) from None
            time.sleep(pause)


@contextmanager
def _naming_a_long_wait(verb: str, url: Location) -> Iterator[None]:
    seconds = STALL_SECONDS / 2
    message = "Still waiting to %s %s after %.0f seconds."
    timer = threading.Timer(seconds, logger.warning, [message, verb, redact(url), seconds])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _underlying(error: BaseException, filesystem: fsspec.AbstractFileSystem) -> BaseException:
    """Return the true error. fsspec's HTTP driver reports every failed look as a missing file."""
    cause = error.__cause__
    if "http" not in filesystem.protocol or not isinstance(error, FileNotFoundError):
        return error
    return error if cause is None or getattr(cause, "status", None) == 404 else cause


def _may_pass(error: BaseException) -> bool:
    """Tell whether another try could succeed."""
    refused = getattr(error, "status", None) in (400, 401, 403, 404, 405, 410)
    # By name, since botocore is optional.
    misconfigured = type(error).__name__ in ("NoCredentialsError", "ParamValidationError")
    return not (isinstance(error, _LASTING) or refused or misconfigured)


def _failure(verb: str, url: Location, error: BaseException) -> StorageError:
    if isinstance(error, FileNotFoundError):
        reason = "its folder or bucket does not exist" if verb == "write" else "it does not exist"
    elif isinstance(error, TimeoutError):
        reason = "the transfer stalled, and so did the next tries"
    elif is_web(url) and getattr(error, "status", 0) >= 400:
        reason = f"the server answered {error.status} {error.message}"  # type: ignore[attr-defined]
    else:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for login in _LOGIN.findall(os.fspath(url)):  # a driver may quote it without the scheme
        for secret in filter(None, re.split("[:/@]", login)[1:]):
            reason = reason.replace(secret, "…")
    return StorageError(f"Cannot {verb} {redact(url)}: {redact(reason).rstrip('.')}.")


def details(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """Return fsspec's `info`, or None if nothing is there. Its `exists` says no to any failure."""
    try:
        return filesystem.info(path)
    except _MISSING as error:
        if _underlying(error, filesystem) is not error:
            raise
        return None


def _kind(filesystem: fsspec.AbstractFileSystem, path: str) -> str | None:
    return (details(filesystem, path) or {}).get("type")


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
    """Remove a tree, deepest first. SeaweedFS keeps emptied folders, and `find` misses some."""
    if _kind(filesystem, path) == "directory":
        for name in _names(filesystem, path):
            _remove_one_by_one(filesystem, f"{path}/{name}")
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_own(folder: Location, pattern: str, kept: Collection[str] = ()) -> None:
    """Remove what has a name that hotdist gives, and then the folder if nothing else is in it."""
    names = list_names(folder)
    own = [name for name in names if re.fullmatch(pattern, name) and name not in kept]
    is_folder = attempt("look for", folder, _kind) == "directory" and not os.path.islink(folder)
    if is_folder and own == names:  # at once, since some stores list a folder that was emptied
        remove(folder)
        return
    for name in own:
        remove(join(folder, name))


def remove_drafts(url: Location) -> None:
    """Remove what killed processes had begun to write in a folder that is the caller's alone."""
    if is_local(url):
        for draft in Path(absolute(url)).rglob(f"{_DRAFT_PREFIX}*"):
            remove(draft)


def require_new(url: Location, overwrite: bool) -> None:
    if not overwrite and exists(real(url)):
        raise InputError(f"{redact(url)} exists. Choose another name, or pass --overwrite.")


def writing(url: Location, durable: bool = True) -> AbstractContextManager[BinaryIO]:
    """Open a seekable file that appears at `url` only if its `with` block ends well.

    A local file is renamed into place; a remote one is uploaded, which object stores do atomically.
    Scratch files need not be `durable`, that is, outlive a power cut.
    """
    return _writing_local(url, durable) if is_local(url) else _writing_remote(url)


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
            # Windows syncs only a descriptor that can write, and the block may close its own.
            with open(os.dup(file.fileno()), "wb") as same_file:
                yield file
                file.close()
                if durable:
                    os.fsync(same_file.fileno())
        draft.replace(target)
        if durable:  # or a power cut could undo the rename
            with suppress(OSError):  # Windows and some file systems cannot sync a folder
                folder = os.open(target.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
    except OSError as error:
        raise _failure("write", url, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    last_written[threading.current_thread()] = path


@contextmanager
def _writing_remote(url: Location) -> Iterator[BinaryIO]:
    def upload(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
        make_parent(filesystem, path)
        filesystem.put_file(str(draft), path)

    try:
        with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
            attempt("write", url, upload)
    except OSError as error:
        raise _failure(f"use {tempfile.gettempdir()} to prepare", url, error) from None


def make_parent(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
    """Make a file's folder on a store that has real ones, such as SFTP. No bucket is made."""
    folder = path.rpartition("/")[0]
    if folder and not filesystem.async_impl and not _kind(filesystem, folder):
        filesystem.makedirs(folder, exist_ok=True)


def write_bytes(url: Location, content: bytes | memoryview, durable: bool = True) -> None:
    with writing(url, durable) as file:
        file.write(content)
