"""A dataset being written.

No rename is needed: its shards go in a folder of their own, and the manifest, which names that
folder, comes last.
"""

import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import (
    FOLDER_PATTERN,
    MANIFEST,
    Manifest,
    StoredFile,
    checksum,
    remove_shards,
)
from hotdist.errors import HotdistError, InputError, StorageError

PARSED = "_parsed"  # Parquet readers pass over names that start with an underscore
_MARK = "_unfinished"


@dataclass(frozen=True)
class Draft:
    url: str
    folder_name: str

    @property
    def folder(self) -> str:
        return storage.join(self.url, self.folder_name)

    @property
    def parsed_folder(self) -> str:
        return storage.join(self.folder, PARSED)

    def writing(self, name: str, parsed: bool) -> AbstractContextManager[BinaryIO]:
        """Open a file of the dataset, or a parsed one, which need not outlast a power cut."""
        self._require_mark()
        folder = self.parsed_folder if parsed else self.folder
        return storage.writing(storage.join(folder, name), durable=not parsed)

    def store(self, name: str, content: bytes | memoryview, parsed: bool = False) -> StoredFile:
        with self.writing(name, parsed) as file:
            file.write(content)
        return StoredFile(name=name, size=len(content), sha256=checksum(content))

    def _require_mark(self) -> None:
        """Stop a task that runs after the ingest has ended, or on a worker with another disk."""
        if not storage.exists(storage.join(self.folder, _MARK)):
            raise StorageError(
                f"Cannot see {storage.redact(self.folder)}. Either the workers do not share this "
                "disk (then use a URL that all can reach, such as s3://…), or another ingest has "
                "replaced the dataset."
            )

    def publish(self, manifest: Manifest, overwrite: bool) -> None:
        if manifest.parsed is None:
            storage.remove(self.parsed_folder)
        require_free(self.url, overwrite)
        self._require_mark()
        storage.remove_drafts(self.folder)
        manifest.write(self.url)
        storage.remove(storage.join(self.folder, _MARK))
        remove_shards(self.url, keep=self.folder_name)

    def is_published(self) -> bool:
        address = storage.join(self.url, MANIFEST)
        return storage.exists(address) and self.folder_name.encode() in storage.read_bytes(address)


def require_free(url: str, overwrite: bool) -> None:
    """Allow nothing at all, what a killed ingest left, or with `overwrite` a dataset."""
    if Dataset.is_at(url):
        storage.require_new(url, overwrite)
        return
    names = [name for name in storage.list_names(url) if not name.startswith(".")]
    foreign = [name for name in names if not re.fullmatch(FOLDER_PATTERN, name)]
    if foreign or storage.attempt("look at", url, lambda filesystem, path: filesystem.isfile(path)):
        raise InputError(
            f"{storage.redact(url)} exists and is not a dataset, so it is never replaced, even "
            "with --overwrite. Choose another name."
        )


@contextmanager
def drafting(url: str) -> Iterator[Draft]:
    """Yield a draft, and remove all that it wrote unless it gets published."""
    draft = Draft(url, f"shards-{uuid.uuid4().hex[:12]}")
    existed = storage.exists(url)
    try:
        storage.write_bytes(storage.join(draft.folder, _MARK), b"")
        yield draft
    except BaseException:
        with suppress(HotdistError):  # the first failure is the one to report
            if not draft.is_published():
                storage.remove(storage.join(draft.folder, _MARK))
                storage.remove(draft.folder)
                if not existed and not storage.list_names(url):
                    storage.remove(url)
        raise
