"""A dataset being written, and the chunks of parsed rows that it holds meanwhile.

No rename is needed: its shards go in a folder of their own, and the manifest, which names that
folder, comes last.
"""

import hashlib
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import fsspec
import numpy as np
import pyarrow as pa
from pydantic import Field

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
from hotdist.io.records import RECORD_SCHEMA, Records, unpack

PARSED = "_parsed"  # Parquet readers pass over names that start with an underscore
_MARK = "_unfinished"
SLICES_PER_CHUNK = 32  # more would mix the shards better, for more fetches
LEAST_SLICE_ROWS = 16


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
            manifest, name = storage.join(url, MANIFEST), draft.folder_name.encode()
            if not (storage.exists(manifest) and name in storage.read_bytes(manifest)):
                storage.remove(storage.join(draft.folder, _MARK))
                storage.remove(draft.folder)
                if not existed and not storage.list_names(url):
                    storage.remove(url)
        raise


class Slice(NamedTuple):
    """A range of bytes in a chunk's file, with that chunk's `first_row` and `index_base`."""

    name: str
    start: int
    stop: int
    first_row: int = 0
    index_base: int = 0


class Chunk(StoredFile):
    """A file of Arrow record batches, one for each slice."""

    slice_rows: list[int]
    slice_starts: list[int]  # in bytes, and then the end
    nonzeros: int
    # These depend on the other sources, so they are set once all are parsed, and never stored.
    first_row: int = Field(0, exclude=True)  # of its piece, among all the sources' rows
    index_base: int = Field(0, exclude=True)

    @property
    def slices(self) -> list[Slice]:
        place = self.first_row, self.index_base
        return [Slice(self.name, *span, *place) for span in pairwise(self.slice_starts)]

    def records(self, draft: Draft) -> Records:
        return pa.concat_batches(read_slices(draft, [Slice(self.name, 0, self.size)]))


def in_slices(records: Records) -> list[Records]:
    length = max(LEAST_SLICE_ROWS, -(-len(records) // SLICES_PER_CHUNK))
    return [records[start : start + length] for start in range(0, len(records), length)]


def store_chunk(slices: Iterable[Records], name: str, draft: Draft, kept: bool = False) -> Chunk:
    """Write a chunk. Only one that is `kept` for a later ingest needs a checksum."""
    rows, starts, nonzeros, digest = [], [0], 0, hashlib.sha256()
    with draft.writing(name, parsed=True) as file:
        for records in slices:
            content = records.serialize()
            rows.append(len(records))
            starts.append(starts[-1] + file.write(content))
            nonzeros += len(unpack(records["indices"], np.int32)[1])
            if kept:
                digest.update(content)
    stored = StoredFile(name=name, size=starts[-1], sha256=digest.hexdigest() if kept else "")
    return Chunk(**dict(stored), slice_rows=rows, slice_starts=starts, nonzeros=nonzeros)


def read_slices(draft: Draft, slices: Sequence[Slice]) -> list[Records]:
    """Fetch slices, all at once where the store allows."""

    def fetch(filesystem: fsspec.AbstractFileSystem, folder: str) -> list[bytes]:
        paths = [f"{folder}/{one.name}" for one in slices]
        starts, stops = [one.start for one in slices], [one.stop for one in slices]
        contents = filesystem.cat_ranges(paths, starts, stops)
        for content in contents:
            if isinstance(content, Exception):
                raise content
        return contents

    contents = storage.attempt("read", draft.parsed_folder, fetch)
    try:
        return [
            pa.ipc.read_record_batch(message, RECORD_SCHEMA)
            for content in contents
            for message in pa.ipc.MessageReader.open_stream(content)
        ]
    except (OSError, pa.ArrowException) as error:
        folder = storage.redact(draft.parsed_folder)
        raise StorageError(f"A file in {folder} came back damaged ({error}). Try again.") from None
