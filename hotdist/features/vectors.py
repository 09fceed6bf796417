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


@dataclass(frozen=True)
class Lengths:
    rows: int
    filled: int
    widths: frozenset[int]
    squares: float

    @property
    def nonzeros(self) -> int:
        return self.rows * max(self.widths, default=0)

    def __add__(self, other: Lengths) -> Lengths:
        counts = self.rows + other.rows, self.filled + other.filled
        return Lengths(*counts, self.widths | other.widths, self.squares + other.squares)


@dataclass(frozen=True)
class Vectors:
    """All rows are scaled by one factor, to a mean squared length of 1. An empty cell is zeros."""

    source: ClassVar[str] = "vector"
    columns_option: ClassVar[str] = "vector_columns"
    dense: ClassVar[bool] = True

    width: int
    factor: float

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> Lengths | None:
        from hotdist.io.records import unpack

        if not settings.vector_columns:
            return None
        starts, values = unpack(records["vector"], np.float32)
        widths = np.diff(starts)[np.diff(starts) > 0]
        squares = float(np.square(values, dtype=np.float64).sum())
        return Lengths(len(records), len(widths), frozenset(widths.tolist()), squares)

    @classmethod
    def fit(cls, tally: Lengths, settings: IngestSettings) -> Self:
        if len(tally.widths) != 1:
            lengths = " and ".join(map(str, sorted(tally.widths))) or "no"
            raise InputError(
                f"The vectors in {', '.join(map(repr, settings.vector_columns))} have {lengths} "
                "numbers. Give every file vectors of one length, or leave out --vector-column."
            )
        scaled = settings.scale_numbers and tally.squares > 0
        return cls(max(tally.widths), math.sqrt(tally.filled / tally.squares) if scaled else 1.0)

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
        with np.errstate(over="ignore"):
            matrix[lengths > 0] = values.reshape(-1, self.width) * np.float64(self.factor)
        if not np.isfinite(matrix).all():
            raise InputError("A vector holds NaN, infinity or a value past float32.")
        return FeatureRows.dense(matrix)

    def stored(self) -> tuple[About, dict[str, bytes]]:
        return asdict(self), {}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        if not 0 < about["factor"] < math.inf:
            raise ValueError("the vectors' factor is out of range")
        return cls(about["width"], about["factor"])


def _floats(cell: object) -> np.ndarray:
    if isinstance(cell, str):
        cell = json.loads(cell.strip() or "[]")
    return np.asarray([] if is_missing(cell) else cell, np.float32)
