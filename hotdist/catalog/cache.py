"""The catalog's files: fetched once, checked, and kept."""

import hashlib
import json
import logging
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import fsspec

from hotdist import storage
from hotdist.errors import InputError
from hotdist.settings.pipeline import EntryFile

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 2.0
SILENCE_SECONDS = 60.0

FileState = Literal["verified", "no checksum", "stand-in", "missing", "damaged"]


class CachedFile:
    """One file of an entry. A file that the entry names on this machine is used where it lies."""

    def __init__(self, file: EntryFile, cache: str) -> None:
        self.url = file.url
        self.name = file.name or Path(storage.redact(file.url)).name
        self.sha256 = file.sha256.lower() if file.sha256 else None
        self.in_place = "://" not in file.url
        identity = self.sha256 or hashlib.sha256(storage.redact(file.url).encode()).hexdigest()
        folder = storage.join(cache, "files", identity[:16])
        self.genuine = file.url if self.in_place else storage.join(folder, self.name)
        self._stand_ins = storage.join(folder, "stand-in")

    def stand_in(self) -> str | None:
        names = storage.list_names(self._stand_ins)
        return storage.join(self._stand_ins, names[0]) if names else None

    def location(self) -> str:
        return self.stand_in() or self.genuine

    def state(self) -> FileState:
        return "stand-in" if self.stand_in() else state_of(self.genuine, self.sha256)

    def fetch(self, mirror: str | None, refresh: bool) -> None:
        if not refresh and self.stand_in():
            return
        if self.in_place:
            if (state := self.state()) in ("missing", "damaged"):
                raise InputError(f"{self.url}, which the catalog entry names, is {state}.")
        elif refresh or not storage.exists(self.genuine):
            source = storage.join(mirror, self.name) if mirror else self.url
            _keep(source, self.genuine, self.sha256)
        storage.remove(self._stand_ins)

    def accept_stand_in(self, source: str) -> None:
        """Use a copy whatever its checksum. It keeps its name, which tells its format."""
        name = Path(storage.redact(source)).name
        _keep(source, storage.join(self._stand_ins, name), None)
        for earlier in set(storage.list_names(self._stand_ins)) - {name}:
            storage.remove(storage.join(self._stand_ins, earlier))


def digest(*parts: object) -> str:
    """Return a short name for JSON values, which equal values share."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def checksum(url: storage.Location) -> str:
    def read(filesystem: fsspec.AbstractFileSystem, path: str) -> str:
        with filesystem.open(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return storage.attempt("read", url, read)


def state_of(url: str, sha256: str | None) -> FileState:
    if not storage.exists(url):
        return "missing"
    if sha256 is None:
        return "no checksum"
    return "verified" if checksum(url) == sha256 else "damaged"


def _keep(source: str, target: str, sha256: str | None) -> None:
    logger.info("Fetching %s", storage.redact(source))
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "download")
        storage.attempt("fetch", source, lambda store, path: _download(store, path, draft))
        if not draft.is_file():
            raise InputError(f"{storage.redact(source)} is a folder, and a file is needed.")
        if sha256 and (found := checksum(draft)) != sha256:
            raise InputError(
                f"{storage.redact(source)} has SHA-256 {found}, not {sha256}, and was not kept."
            )
        with draft.open("rb") as download, storage.writing(target) as kept:
            shutil.copyfileobj(download, kept)
        size, check = draft.stat().st_size, "verified" if sha256 else "not verified"
    logger.info("%s: %.1f MB, %s", Path(target).name, size / 1e6, check)


def _download(store: fsspec.AbstractFileSystem, path: str, draft: Path) -> None:
    if path.startswith(("http://", "https://")):
        from aiohttp import ClientTimeout

        # By default aiohttp ignores proxies and gives a whole download five minutes.
        timeout = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        store = fsspec.filesystem("http", client_kwargs={"timeout": timeout, "trust_env": True})
    store.get_file(path, str(draft), callback=_Progress())


class _Progress(fsspec.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.shown = time.monotonic()

    def call(self, *args: Any, **kwargs: Any) -> None:
        if self.value and time.monotonic() - self.shown >= PROGRESS_SECONDS:
            self.shown = time.monotonic()
            share = f" of {self.size / 1e6:.1f} ({self.value / self.size:.0%})" if self.size else ""
            logger.info("  %.1f MB%s", self.value / 1e6, share)
