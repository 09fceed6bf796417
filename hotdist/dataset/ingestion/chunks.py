"""Chunks: parsed and shuffled records in a draft's files, in slices that are fetched one by one."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import fsspec
import numpy as np
import pyarrow as pa
from pydantic import Field

from hotdist import storage
from hotdist.dataset.ingestion.draft import Draft
from hotdist.dataset.manifest import StoredFile
from hotdist.errors import StorageError
from hotdist.io.records import RECORD_SCHEMA, Records, unpack

SLICES_PER_CHUNK = 32  # more would mix the shards better, for more fetches
LEAST_SLICE_ROWS = 16


class Slice(NamedTuple):
    """A range of bytes in a chunk's file, with that chunk's `first_row` and `index_base`."""

    name: str
    start: int
    stop: int
    first_row: int
    index_base: int


class Chunk(StoredFile):
    """A file of Arrow record batches, one for each slice."""

    slice_rows: list[int]
    slice_starts: list[int]  # in bytes, and then the end
    nonzeros: int
    # These depend on the other sources, so they are set once all are parsed, and never stored.
    first_row: int = Field(0, exclude=True)  # of its piece, among all the sources' rows
    index_base: int = Field(0, exclude=True)

    def slice(self, start: int, stop: int) -> Slice:
        return Slice(self.name, start, stop, self.first_row, self.index_base)

    @property
    def slices(self) -> list[Slice]:
        return [self.slice(*span) for span in pairwise(self.slice_starts)]

    def records(self, draft: Draft) -> Records:
        return pa.concat_batches(read_slices(draft, [self.slice(0, self.size)]))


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
