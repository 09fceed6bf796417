"""The weights of a large model, which lie in a folder of parts beside its file.

A part holds whole panels, and is named after its content. So it never changes, and the model's
file, which lists the panels, decides in one step which parts count.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError, StorageError
from hotdist.lazy_sparse import SparseRows, narrow_type
from hotdist.model.archive import HEADER
from hotdist.model.mapped import (
    ALIGNMENT,
    Location,
    MappedFile,
    TooLargeError,
    allow_open_files,
    open_local,
)
from hotdist.model.weights import PanelWeights

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

SUFFIX = ".parts"
NAME = r"[0-9a-f]{32}\.part"
HELD_OUT = "held-out"  # a folder among the parts, with those of the fit that calibrates
UNFINISHED = "hotdist-unfinished"  # a file among the parts, while more may be added
_PANELS_KEPT = 4  # as matrices: those on one route


class PartError(InputError):
    """A part is missing or damaged."""


class StoredPanel(NamedTuple):
    part: str
    start: int  # in bytes, as is the next
    stop: int
    classifiers: int
    features: int  # in its support
    weights: int  # of those features
    crc: int


def parts_folder(model: Location) -> str:
    """Return the address of a model's parts. Those of a link are beside the file that it names."""
    address = os.fspath(model).rstrip("/")
    if not os.path.isfile(address):  # fsspec is slow to import
        from hotdist import storage

        return _extended(storage.real(address), SUFFIX)
    return os.path.realpath(address) + SUFFIX


def _extended(address: str, ending: str) -> str:
    """Add to the path of an address. On the web, a query may follow that."""
    is_web = address.startswith(("http://", "https://"))
    path, *query = address.partition("?") if is_web else [address]
    return "".join([path, ending, *query])


def listed_parts(model: Location) -> set[str]:
    """Return the names of a model's parts, or none if its file is missing or damaged."""
    from hotdist import storage

    def read(filesystem: AbstractFileSystem, path: str) -> set[str]:
        with (
            suppress(FileNotFoundError, zipfile.BadZipFile, zlib.error, LookupError, ValueError),
            filesystem.open(path) as file,
        ):
            panels = json.loads(zipfile.ZipFile(file).read(HEADER))["panels"]
            return {part for part, *_ in panels if re.fullmatch(NAME, part)}
        return set()

    return storage.attempt("read", model, read)


def write_part(folder: str, panels: list[PanelWeights]) -> list[StoredPanel]:
    """Write weights of one panel each into a new part."""
    from hotdist import storage

    chunks: list[np.ndarray] = []
    stored, stop = [], 0
    for panel in panels:
        start, crc = stop, 0
        for array in (panel.dense.ravel(), panel.supports.indices, *panel.rows):
            for chunk in (array, np.zeros(-array.nbytes % ALIGNMENT, np.uint8)):
                chunks.append(chunk)
                stop, crc = stop + chunk.nbytes, zlib.crc32(chunk.data, crc)
        sizes = len(panel.dense), len(panel.supports.indices), len(panel.rows.values)
        stored.append((start, stop, *sizes, crc))
    name = hashlib.sha256(repr(stored).encode()).hexdigest()[:32] + ".part"
    with storage.writing(storage.join(folder, name)) as file:
        file.writelines(chunk.data for chunk in chunks)
    return [StoredPanel(name, *each) for each in stored]


@dataclass(frozen=True, eq=False)
class PartWeights:
    """Stands in for `PanelWeights`. A panel is read, and checked, when it is first used."""

    folder: str
    panels: list[StoredPanel]
    width: int
    n_dense: int

    def __post_init__(self) -> None:
        for part, *numbers in self.panels:
            if not (re.fullmatch(NAME, part) and all(type(x) is int and x >= 0 for x in numbers)):
                raise ValueError("its list of panels is wrong")

    def __getstate__(self) -> dict[str, object]:
        """Send a worker the address of the parts, and not their content."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def count(self) -> int:
        return sum(each.weights + each.classifiers * self.n_dense for each in self.panels)

    @cached_property
    def nbytes(self) -> int:
        return sum(each.stop - each.start for each in self.panels)

    @cached_property
    def panel_starts(self) -> np.ndarray:
        return np.cumsum([0, *(each.classifiers for each in self.panels)])

    @cached_property
    def names(self) -> set[str]:
        return {each.part for each in self.panels}

    @cached_property
    def _files(self) -> dict[str, MappedFile]:
        return {}

    @cached_property
    def _checked(self) -> dict[int, PanelWeights]:
        return {}

    def hold(self, fetch: bool) -> None:
        """Open the parts now, so that they may be removed. Remote ones wait, unless `fetch`."""
        if fetch or "://" not in self.folder:
            for name in self.names:
                self._file(name)

    def _file(self, name: str) -> MappedFile:
        if name not in self._files:
            if not self._files:
                allow_open_files(len(self.names))
            address = _extended(self.folder, f"/{name}")
            try:
                with open_local(address) as (file, shown):
                    self._files.setdefault(name, MappedFile(file, shown))
            except TooLargeError:
                raise
            except ValueError:  # it is empty
                raise self._damaged(name) from None
            except StorageError as error:
                from hotdist.storage import exists

                if exists(address):  # then the store is at fault
                    raise
                raise PartError(
                    f"{error} A large model is its file and the folder of the same name with "
                    f"{SUFFIX}, so copy or move the two together. If the model has been replaced, "
                    "load it again."
                ) from None
        self._files[name].require_unchanged()
        return self._files[name]

    def _damaged(self, name: str) -> PartError:
        from hotdist.storage import redact

        return PartError(
            f"{redact(self.folder)}/{name}, a part of the model, is damaged. Copy it again, or "
            "train again."
        )

    @contextmanager
    def using(self, number: int, keep: bool = False) -> Iterator[PanelWeights]:
        """Yield a panel's weights. Unless they are to be kept, they then leave this process."""
        stored = self.panels[number]
        file = self._file(stored.part)
        if number not in self._checked:
            try:
                self._checked[number] = self._read(stored, file.bytes[stored.start : stored.stop])
            except ValueError:
                raise self._damaged(stored.part) from None
            file.release(stored.start, stored.stop)
        yield self._checked[number]
        if not keep:
            file.release(stored.start, stored.stop)

    def _read(self, stored: StoredPanel, content: np.ndarray) -> PanelWeights:
        if len(content) != stored.stop - stored.start or zlib.crc32(content.data) != stored.crc:
            raise ValueError
        arrays: list[np.ndarray] = []
        at = 0
        for kind, count in (
            (np.float32, stored.classifiers * self.n_dense),
            (narrow_type(self.width), stored.features),
            (np.int64, stored.features + 1),
            (narrow_type(stored.classifiers), stored.weights),
            (np.float32, stored.weights),
        ):
            arrays.append(np.frombuffer(content, kind, min(count, len(content)), at))
            at += arrays[-1].nbytes + -arrays[-1].nbytes % ALIGNMENT
        dense, support, *rows = arrays
        panel = PanelWeights(
            np.array([0, stored.classifiers], np.int32),
            self.width,
            dense.reshape(stored.classifiers, self.n_dense),
            SparseRows(np.array([0, len(support)]), support, support),
            SparseRows(*rows),
        )
        panel.check(panel.panel_starts, self.width, self.n_dense)
        return panel

    def check(self, panel_starts: np.ndarray, width: int, n_dense: int) -> None:
        is_aligned = all(each.start % ALIGNMENT == 0 for each in self.panels)
        fits = (self.width, self.n_dense) == (width, n_dense)
        if not (is_aligned and fits and np.array_equal(self.panel_starts, panel_starts)):
            raise ValueError("its parts do not fit its features and its tree")

    def check_all(self) -> None:
        for number in range(len(self.panels)):
            with self.using(number):
                pass

    def summer(self, features: np.ndarray) -> Callable[[sp.csr_array], sp.csr_array]:
        """Like `PanelWeights.summer`. It reads only the panels that a sum needs."""
        starts = self.panel_starts

        @lru_cache(_PANELS_KEPT)
        def matrix(number: int) -> sp.csr_array:
            with self.using(number) as panel:
                return panel.to_matrix(features).tocsr()

        def weights_of(sums: sp.csr_array) -> sp.csr_array:
            total = sp.csr_array((sums.shape[0], len(features)), dtype=sums.dtype)
            for number in np.unique(starts.searchsorted(sums.indices, "right") - 1).tolist():
                total += sums[:, starts[number] : starts[number + 1]] @ matrix(number)
            return total

        return weights_of

    def copy_to(self, folder: str) -> None:
        from hotdist import storage

        if folder == self.folder and self.names <= set(storage.list_names(folder)):
            return
        self.check_all()
        mark_unfinished(folder)
        for name in self.names:
            file = self._file(name)
            storage.write_bytes(storage.join(folder, name), file.bytes.data)
            file.release(0, len(file.bytes))


def _part_names(folder: str) -> list[str]:
    from hotdist import storage

    return [name for name in storage.list_names(folder) if re.fullmatch(NAME, name)]


def mark_unfinished(folder: str) -> None:
    """Open a folder for new parts. The mark lists those of the model that is being replaced."""
    from hotdist import storage

    if not storage.exists(marker := storage.join(folder, UNFINISHED)):
        storage.write_bytes(marker, "\n".join(_part_names(folder)).encode())


def require_no_parts(model: Location, overwrite: bool) -> None:
    """Refuse a name whose parts were left behind when their model's file was moved."""
    from hotdist import storage

    if overwrite or not _part_names(folder := parts_folder(model)):
        return
    marker = storage.join(folder, UNFINISHED)
    if not storage.exists(marker) or storage.read_bytes(marker):
        raise InputError(
            f"{storage.redact(folder)} holds the parts of another model. If you moved that model, "
            "move this folder with it. Otherwise pass --overwrite."
        )


def remove_parts(folder: str, kept: Collection[str] = ()) -> None:
    """Remove all other parts, and what an unfinished fit has left among them."""
    from hotdist import storage

    with suppress(StorageError):  # the model is safe, which is what counts
        if not storage.exists(folder):
            return
        if os.path.islink(folder) and (shared := os.path.realpath(folder)).endswith(SUFFIX):
            kept = {*kept, *listed_parts(shared.removesuffix(SUFFIX))}  # another model's
        storage.remove_own(folder, UNFINISHED)  # first, so that a late task writes no more
        if HELD_OUT in storage.list_names(folder):
            remove_parts(storage.join(folder, HELD_OUT))
        storage.remove_drafts(folder)
        storage.remove_own(folder, NAME, kept)
