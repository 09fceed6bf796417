"""How a solver stores W: one panel for each group of columns that are scored together.

A panel holds weights only for its support, the features of the rows that reach it. A support lies
within its parent's. A full panel holds every feature, and so needs no lookup.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from hotdist.kernels.compiling import inlined, inner, kernel, view
from hotdist.kernels.layout import aligned_zeros
from hotdist.kernels.vectors import MAX_LANES
from hotdist.lazy_sparse import SparseRows


class Panels(NamedTuple):
    """An array over the entries of W has panel p at `offsets[p]`, one column after another."""

    n_features: int
    starts: np.ndarray  # int32: each panel's first column, and last the number of columns
    of_column: np.ndarray  # int32
    full: np.ndarray  # bool
    heights: np.ndarray  # int64: how many features each panel holds
    offsets: np.ndarray  # int64
    support_starts: np.ndarray  # int64, into `features`; a full panel has none there
    features: np.ndarray  # int32, ascending in each panel
    slot_starts: np.ndarray  # int64, into `slots`
    slots: np.ndarray  # int32: a hash table a panel, of places in its support; −1 is empty

    @classmethod
    def dense(cls, n_features: int, starts: np.ndarray) -> Self:
        count = len(starts) - 1
        return cls.over(sp.csr_array((count, n_features), dtype=bool), starts, np.ones(count, bool))

    @classmethod
    def over(cls, supports: sp.csr_array, starts: np.ndarray, full: np.ndarray) -> Self:
        """Lay panels out over `supports`, (panels × features), whose full ones are not read."""
        supports = supports.sorted_indices()
        sizes, widths = np.diff(supports.indptr).astype(np.int64), np.diff(starts)
        features = supports.indices[np.repeat(~full, sizes)].astype(np.int32)
        sizes[full] = 0
        heights = np.where(full, supports.shape[1], sizes)
        slot_starts = _starts(np.where(full, 0, 2 * sizes + 1))
        panels = cls(
            int(supports.shape[1]),
            starts,
            np.repeat(np.arange(len(widths), dtype=np.int32), widths),
            full,
            heights,
            _starts(heights * widths),
            _starts(sizes),
            features,
            slot_starts,
            np.full(slot_starts[-1], -1, np.int32),
        )
        if len(features):
            _fill_slots(panels)
        return panels

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    def support(self, panel: int) -> np.ndarray:
        if self.full[panel]:
            return np.arange(self.n_features, dtype=np.int32)
        return self.features[self.support_starts[panel] : self.support_starts[panel + 1]]

    def split(self, entries: np.ndarray) -> list[np.ndarray]:
        """View an array over the entries as a (columns × support) matrix for each panel."""
        shapes = zip(np.diff(self.starts).tolist(), self.heights.tolist(), strict=True)
        spans = zip(pairwise(self.offsets.tolist()), shapes, strict=True)
        return [entries[first:stop].reshape(shape) for (first, stop), shape in spans]

    def to_csr(self, entries: np.ndarray) -> sp.csr_array:
        """Return the entries that are not zero, as columns × features."""
        values, indices, counts = [], [], []
        for panel, matrix in enumerate(self.split(entries)):
            kept = matrix != 0
            values.append(matrix[kept])
            indices.append(np.broadcast_to(self.support(panel), matrix.shape)[kept])
            counts.append(kept.sum(axis=1))
        starts = _starts(np.concatenate(counts))
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
        arrays = (np.concatenate(values), np.concatenate(indices), starts)
        return sp.csr_array(arrays, shape=(len(self.of_column), self.n_features))


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


class PackedWeights(NamedTuple):
    """W for scoring rows: each panel is (support × columns), so a feature's weights are adjacent.

    A row touches only the panels on its path, so frequent features' weights stay in the cache.
    """

    data: np.ndarray  # with room at the end for the widest vector load
    panels: Panels

    @classmethod
    def zeros(cls, panels: Panels, dtype: type = np.float32) -> Self:
        return cls(aligned_zeros(panels.size + MAX_LANES, dtype), panels)

    @classmethod
    def pack(cls, entries: np.ndarray, panels: Panels) -> Self:
        packed = cls.zeros(panels, entries.dtype.type)
        for source, target in zip(panels.split(entries), panels.split(packed.data), strict=True):
            target.reshape(source.shape[::-1])[:] = source.T
        return packed

    def unpack(self, dtype: type = np.float32) -> np.ndarray:
        entries: np.ndarray = np.empty(self.panels.size, dtype)
        matrices = zip(self.panels.split(self.data), self.panels.split(entries), strict=True)
        for source, target in matrices:
            target[:] = source.reshape(source.shape[::-1]).T
        return entries

    def scaled(self, factor: float) -> Self:
        """Return a float32 copy, times `factor`."""
        copy = self.zeros(self.panels)
        np.multiply(self.data, np.float32(factor), copy.data)
        return copy


@inlined
def column_start(panels: Panels, column: int) -> int:
    """Return where a column begins in an array over the entries."""
    panel = panels.of_column[column]
    return panels.offsets[panel] + (column - panels.starts[panel]) * panels.heights[panel]


@inner
def _first_slot(feature: int, n_slots: int) -> np.int64:
    mixed = (np.uint64(feature) * np.uint64(0x9E3779B1)) & np.uint64(0xFFFFFFFF)
    return np.int64((mixed * np.uint64(n_slots)) >> np.uint64(32))


@kernel
def _fill_slots(panels: Panels) -> None:
    for panel in range(len(panels.full)):
        slots = panels.slots[panels.slot_starts[panel] : panels.slot_starts[panel + 1]]
        first = panels.support_starts[panel]
        for place in range(panels.support_starts[panel + 1] - first):
            slot = _first_slot(panels.features[first + place], len(slots))
            while slots[slot] >= 0:
                slot = slot + 1 if slot + 1 < len(slots) else 0
            slots[slot] = place


@inner
def locate(panels: Panels, panel: int, features: np.ndarray, places: np.ndarray) -> None:
    """Find features in a panel that is not full. Each must be in its support."""
    slots = panels.slots[panels.slot_starts[panel] : panels.slot_starts[panel + 1]]
    support = panels.features[panels.support_starts[panel] :]
    for k in range(len(features)):
        slot = np.uint64(_first_slot(features[k], len(slots)))
        while slots[slot] >= 0 and support[np.uint32(slots[slot])] != features[k]:
            slot = slot + np.uint64(1) if slot + np.uint64(1) < len(slots) else np.uint64(0)
        places[k] = max(slots[slot], 0)


@view
def row_places(
    rows: SparseRows, row: int, panels: Panels, panel: int, scratch: np.ndarray
) -> np.ndarray:
    """Return where a row's features are in a panel. `scratch` is as long as the longest row."""
    features = rows.indices[np.uint64(rows.starts[row]) : np.uint64(rows.starts[row + 1])]
    if panels.full[panel]:
        return features
    locate(panels, panel, features, scratch)
    return scratch[: len(features)]
