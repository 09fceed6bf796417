"""Number columns: standardised, and scaled so that a row has about unit length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import as_text
from hotdist.features.featurizer import About, Cells, FeatureRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column, its filled cells' count, mean and sum of squared deviations."""

    rows: int
    count: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @property
    def nonzeros(self) -> int:
        return self.rows * len(self.count)

    def __add__(self, other: Moments) -> Moments:
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        spread = self.spread + other.spread + step**2 * self.count * share
        return Moments(self.rows + other.rows, count, self.mean + step * share, spread)


@dataclass(frozen=True, eq=False)
class Numbers:
    """A feature is (cell − centre) × factor, and 0 for an empty cell."""

    source: ClassVar[str] = "numbers"
    columns_option: ClassVar[str] = "number_columns"
    dense: ClassVar[bool] = False

    columns: list[str]
    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> Moments | None:
        if not settings.number_columns:
            return None
        numbers = _matrix(records, len(settings.number_columns))
        count = np.isfinite(numbers).sum(axis=0)
        mean = np.nansum(numbers, axis=0) / np.maximum(count, 1)
        return Moments(len(numbers), count, mean, np.nansum((numbers - mean) ** 2, axis=0))

    @classmethod
    def fit(cls, tally: Moments, settings: IngestSettings) -> Self:
        columns, width = settings.number_columns, len(tally.mean)
        if not settings.scale_numbers:
            return cls(columns, np.zeros(width), np.ones(width))
        deviation = np.sqrt(tally.spread / np.maximum(tally.count, 1))
        varies = deviation > 1e-12 * np.abs(tally.mean)  # beyond the rounding of a constant
        factor = np.divide(1, deviation * np.sqrt(varies.sum()), np.zeros(width), where=varies)
        return cls(columns, tally.mean, factor)

    @property
    def width(self) -> int:
        return len(self.columns)

    def name(self, index: int) -> str:
        return self.columns[index]

    def transform(self, records: Records) -> FeatureRows:
        return self._scaled(_matrix(records, self.width))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        pairs = zip(self.columns, columns, strict=True)
        numbers = np.array([_floats(name, cells) for name, cells in pairs]).T
        for row, column in np.argwhere(np.isinf(numbers))[:1]:
            raise InputError(f"The row at index {row} has infinity in {self.columns[column]!r}.")
        return self._scaled(numbers)

    def _scaled(self, numbers: np.ndarray) -> FeatureRows:
        scaled = np.nan_to_num((numbers - self.centre) * self.factor).clip(-_LARGEST, _LARGEST)
        rows = FeatureRows.dense(scaled)
        return rows.where(rows.values != 0)

    def stored(self) -> tuple[About, dict[str, bytes]]:
        pair = np.stack([self.centre, self.factor]).astype("<f8")
        return {"columns": self.columns}, {"scaling.f64": pair.tobytes()}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        columns = [str(name) for name in about["columns"]]
        pair = np.frombuffer(members["scaling.f64"], "<f8").reshape(2, len(columns))
        if not np.isfinite(pair).all():
            raise ValueError("the scaling is not finite")
        return cls(columns, *pair)


def _matrix(records: Records, width: int) -> np.ndarray:
    from hotdist.io.records import unpack

    numbers = unpack(records["numbers"], np.float64)[1]
    if len(numbers) != len(records) * width:
        raise InputError(f"These rows lack the {width} number columns.")
    return numbers.reshape(-1, width)


def _floats(name: str, cells: Cells) -> np.ndarray:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    try:
        texts = (cell if isinstance(cell, int | float) else as_text(cell) for cell in cells)
        return np.array([np.nan if text == "" else float(text) for text in texts], np.float64)
    except ValueError as error:
        raise InputError(f"Column {name!r} should hold numbers: {error}.") from None
