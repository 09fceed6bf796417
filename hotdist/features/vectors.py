"""Vectors that the user computed: sparse ones as in a LIBSVM file, or columns of dense ones."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import is_missing
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files
from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

_OCTAVES = 2.0 ** np.arange(-150, 150)  # the lengths that float32 can give
# A vector is wild if it is this many octaves longer than the bulk, which is this share of them.
_WILD_OCTAVES, _BULK = 4, 0.9


@dataclass
class SparseVectors(FeatureKind):
    """Entries outside the width are ignored. Parsing finds the width, so nothing is fitted."""

    source = "indices"

    width: int
    index_base: int = 0  # the id that the training files gave feature 0

    def name(self, index: int) -> str:
        return str(index + self.index_base)

    def transform(self, records: Records, index_base: int | np.ndarray = 0) -> SparseRows:
        """Number the features from 0. `index_base` is the files' own: one, or one a row."""
        from hotdist.io.records import unpack

        starts, indices = unpack(records["indices"], np.int32)
        values = unpack(records["values"], np.float32)[1]
        bases = np.asarray(index_base, np.int32)
        if bases.size and bases.min() == bases.max():
            indices = indices - bases.min()
        else:
            indices = indices - np.repeat(bases, np.diff(starts))
        inside = indices.view(np.uint32) < self.width
        return SparseRows(starts, indices, values).where(inside & (values != 0))

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        raise InputError("This model was trained on sparse vectors. Give it a matrix.")

    def stored(self) -> tuple[Entry, Files]:
        return {"width": self.width, "index_base": self.index_base}, {}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        return cls(entry["width"], int(entry["index_base"]))


@dataclass(frozen=True, eq=False)
class Lengths:
    """How long some vectors are, by the octave that ends their length. Zeros are in no octave."""

    filled: int  # how many cells hold a vector
    widths: frozenset[int]
    vectors: np.ndarray  # how many each octave has
    squares: np.ndarray  # and the sum of their squared lengths

    def __add__(self, other: Lengths) -> Lengths:
        by_octave = self.vectors + other.vectors, self.squares + other.squares
        return Lengths(self.filled + other.filled, self.widths | other.widths, *by_octave)


@dataclass
class Vectors(FeatureKind):
    """All rows are scaled by one factor, to a mean squared length of 1. An empty cell is zeros."""

    source = "vector"
    columns_option = "vector_columns"
    dense = True

    width: int
    factor: float
    longest: float | None = None  # before scaling; a longer vector is shortened to this

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> tuple[Lengths, int] | None:
        from hotdist.io.records import unpack

        if not settings.vector_columns:
            return None
        starts, values = unpack(records["vector"], np.float32)
        widths = np.diff(starts)[np.diff(starts) > 0]
        squares = np.bincount(np.arange(len(widths)).repeat(widths), values.astype(float) ** 2)
        squares = squares[squares > 0]
        octaves = np.searchsorted(_OCTAVES, np.sqrt(squares))
        by_octave = (np.bincount(octaves, each, len(_OCTAVES)) for each in (None, squares))
        lengths = Lengths(len(widths), frozenset(widths.tolist()), *by_octave)
        return lengths, len(records) * max(lengths.widths, default=0)

    @classmethod
    def fit(cls, counts: Lengths, settings: IngestSettings) -> Self:
        if len(counts.widths) != 1:
            lengths = " and ".join(map(str, sorted(counts.widths))) or "no"
            raise InputError(
                f"The vectors in {', '.join(map(repr, settings.vector_columns))} have {lengths} "
                "numbers. Give every file vectors of one length, or leave out --vector-column."
            )
        if not (settings.scale_numbers and counts.vectors.any()):
            return cls(max(counts.widths), 1.0)
        wild = (
            np.searchsorted(counts.vectors.cumsum(), _BULK * counts.vectors.sum()) + _WILD_OCTAVES
        )
        ordinary = counts.filled - counts.vectors[wild:].sum()
        factor = math.sqrt(ordinary / counts.squares[:wild].sum())
        longest = 2 * _OCTAVES[np.flatnonzero(counts.vectors[:wild])[-1]]
        return cls(max(counts.widths), factor, float(longest))

    def transform(self, records: Records) -> SparseRows:
        from hotdist.io.records import unpack

        starts, values = unpack(records["vector"], np.float32)
        return self._scaled(np.diff(starts), values)

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        try:
            rows = [
                np.concatenate(list(map(_floats, cells))) for cells in zip(*columns, strict=True)
            ]
            values = np.concatenate([np.zeros(0, np.float32), *rows])
        except (TypeError, ValueError) as error:
            raise InputError(f"Each vector should be a list of numbers: {error}.") from None
        return self._scaled(np.array([len(row) for row in rows], int), values)

    def _scaled(self, lengths: np.ndarray, values: np.ndarray) -> SparseRows:
        if len(wrong := lengths[(lengths > 0) & (lengths != self.width)]):
            raise InputError(f"A vector has {wrong[0]} numbers, where {self.width} are expected.")
        matrix = np.zeros((len(lengths), self.width), np.float32)
        vectors = values.reshape(-1, self.width).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.longest:
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1) / self.longest, 1)[:, None]
            matrix[lengths > 0] = vectors * self.factor
        if not np.isfinite(matrix).all():
            raise InputError("A vector holds NaN, infinity or a value past float32.")
        return SparseRows.dense(matrix)

    def stored(self) -> tuple[Entry, Files]:
        return {name: x for name, x in asdict(self).items() if x is not None}, {}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        if not all(0 < each < math.inf for each in (entry["factor"], entry.get("longest", 1))):
            raise ValueError("the vectors' factor is out of range")
        return cls(entry["width"], entry["factor"], entry.get("longest"))


def _floats(cell: object) -> np.ndarray:
    if isinstance(cell, str):
        cell = json.loads(cell.strip() or "[]")
    return np.asarray([] if is_missing(cell) else cell, np.float32)
