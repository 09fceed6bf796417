"""Columns of dense vectors that the user computed, such as embeddings of images."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import is_missing
from hotdist.features.featurizer import About, Cells, FeatureRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

_OCTAVES = 2.0 ** np.arange(-150, 150)  # the lengths that float32 can give
# A vector is wild if it is this many octaves longer than the bulk, which is this share of them.
_WILD_OCTAVES, _BULK = 4, 0.9


@dataclass(frozen=True, eq=False)
class Lengths:
    rows: int
    filled: int
    widths: frozenset[int]
    counts: np.ndarray  # of the vectors that are not zero, by the octave that ends their length
    squares: np.ndarray

    @property
    def nonzeros(self) -> int:
        return self.rows * max(self.widths, default=0)

    def __add__(self, other: Lengths) -> Lengths:
        counts = self.rows + other.rows, self.filled + other.filled
        by_octave = self.counts + other.counts, self.squares + other.squares
        return Lengths(*counts, self.widths | other.widths, *by_octave)


@dataclass(frozen=True)
class Vectors:
    """All rows are scaled by one factor, to a mean squared length of 1. An empty cell is zeros."""

    source: ClassVar[str] = "vector"
    columns_option: ClassVar[str] = "vector_columns"
    dense: ClassVar[bool] = True

    width: int
    factor: float
    longest: float | None = None  # before scaling; a longer vector is shortened to this

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> Lengths | None:
        from hotdist.io.records import unpack

        if not settings.vector_columns:
            return None
        starts, values = unpack(records["vector"], np.float32)
        widths = np.diff(starts)[np.diff(starts) > 0]
        squares = np.bincount(np.arange(len(widths)).repeat(widths), values.astype(float) ** 2)
        squares = squares[squares > 0]
        octaves = np.searchsorted(_OCTAVES, np.sqrt(squares))
        by_octave = (np.bincount(octaves, each, len(_OCTAVES)) for each in (None, squares))
        return Lengths(len(records), len(widths), frozenset(widths.tolist()), *by_octave)

    @classmethod
    def fit(cls, tally: Lengths, settings: IngestSettings) -> Self:
        if len(tally.widths) != 1:
            lengths = " and ".join(map(str, sorted(tally.widths))) or "no"
            raise InputError(
                f"The vectors in {', '.join(map(repr, settings.vector_columns))} have {lengths} "
                "numbers. Give every file vectors of one length, or leave out --vector-column."
            )
        if not (settings.scale_numbers and tally.counts.any()):
            return cls(max(tally.widths), 1.0)
        wild = np.searchsorted(tally.counts.cumsum(), _BULK * tally.counts.sum()) + _WILD_OCTAVES
        factor = math.sqrt((tally.filled - tally.counts[wild:].sum()) / tally.squares[:wild].sum())
        longest = 2 * _OCTAVES[np.flatnonzero(tally.counts[:wild])[-1]]
        return cls(max(tally.widths), factor, float(longest))

    def name(self, index: int) -> str:
        return "(vector)"

    def transform(self, records: Records) -> FeatureRows:
        from hotdist.io.records import unpack

        starts, values = unpack(records["vector"], np.float32)
        return self._scaled(np.diff(starts), values)

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        try:
            rows = [
                np.concatenate(list(map(_floats, cells))) for cells in zip(*columns, strict=True)
            ]
            values = np.concatenate([np.zeros(0, np.float32), *rows])
        except (TypeError, ValueError) as error:
            raise InputError(f"Each vector should be a list of numbers: {error}.") from None
        return self._scaled(np.array([len(row) for row in rows], int), values)

    def _scaled(self, lengths: np.ndarray, values: np.ndarray) -> FeatureRows:
        for length in lengths[(lengths > 0) & (lengths != self.width)][:1]:
            raise InputError(f"A vector has {length} numbers, where {self.width} are expected.")
        matrix = np.zeros((len(lengths), self.width), np.float32)
        vectors = values.reshape(-1, self.width).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.longest:
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1) / self.longest, 1)[:, None]
            matrix[lengths > 0] = vectors * self.factor
        if not np.isfinite(matrix).all():
            raise InputError("A vector holds NaN, infinity or a value past float32.")
        return FeatureRows.dense(matrix)

    def stored(self) -> tuple[About, dict[str, bytes]]:
        return {name: x for name, x in asdict(self).items() if x is not None}, {}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        if not all(0 < each < math.inf for each in (about["factor"], about.get("longest", 1))):
            raise ValueError("the vectors' factor is out of range")
        return cls(about["width"], about["factor"], about.get("longest"))


def _floats(cell: object) -> np.ndarray:
    if isinstance(cell, str):
        cell = json.loads(cell.strip() or "[]")
    return np.asarray([] if is_missing(cell) else cell, np.float32)
