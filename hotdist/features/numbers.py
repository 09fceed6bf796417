"""Number columns: clipped, standardised, and scaled so that a row has about unit length."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import as_text
from hotdist.features.featurizer import Cells, Entry, FeatureKind, FeatureRows, Files, Tally
from hotdist.features.moments import Moments
from hotdist.wording import counted

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

logger = logging.getLogger(__name__)

_LARGEST = np.finfo(np.float32).max
# The limits lie this share of a column's range beyond it. So a wild cell stays apart from all the
# ordinary ones, but cannot outweigh the rest of its row.
_LEEWAY = 0.25


@dataclass(eq=False)
class Numbers(FeatureKind):
    """A feature is (cell − centre) × factor, for the cell within its limits. An empty one is 0."""

    source = "numbers"
    columns_option = "number_columns"

    columns: list[str]
    centre: np.ndarray
    factor: np.ndarray
    limits: np.ndarray | None = None  # the least of each column, and then the most

    def __post_init__(self) -> None:
        self.width = len(self.columns)

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> Tally | None:
        if not settings.number_columns:
            return None
        numbers = _matrix(records, len(settings.number_columns))
        return Tally(Moments.of(numbers), numbers.size)

    @classmethod
    def fit(cls, counts: Moments, settings: IngestSettings) -> Self:
        columns, width = settings.number_columns, len(counts.mean)
        if not settings.scale_numbers:
            return cls(columns, np.zeros(width), np.ones(width))
        mean, deviation, least, most = counts.without_wild_cells()
        varies = deviation > 1e-12 * np.abs(mean)  # beyond the rounding of a constant
        factor = np.divide(1, deviation * np.sqrt(varies.sum()), np.zeros(width), where=varies)
        leeway = _LEEWAY * (most - least)
        limits = np.stack([least - leeway, most + leeway])
        clipped = np.flatnonzero((counts.least < limits[0]) | (counts.most > limits[1]))
        if len(clipped):
            message = "Cells far from all the others are clipped in %s, such as %r."
            logger.info(message, counted(len(clipped), "number column"), columns[clipped[0]])
        return cls(columns, mean, factor, limits)

    def name(self, index: int) -> str:
        return self.columns[index]

    def transform(self, records: Records) -> FeatureRows:
        return self._scaled(_matrix(records, self.width))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        pairs = zip(self.columns, columns, strict=True)
        numbers = np.array([_floats(name, cells) for name, cells in pairs]).T
        if np.isinf(numbers).any():
            row, column = np.argwhere(np.isinf(numbers))[0]
            raise InputError(f"The row at index {row} has infinity in {self.columns[column]!r}.")
        return self._scaled(numbers)

    def _scaled(self, numbers: np.ndarray) -> FeatureRows:
        if self.limits is not None:
            numbers = numbers.clip(*self.limits)
        scaled = np.nan_to_num((numbers - self.centre) * self.factor).clip(-_LARGEST, _LARGEST)
        rows = FeatureRows.dense(scaled)
        return rows.where(rows.values != 0)

    def stored(self) -> tuple[Entry, Files]:
        files = {"scaling.f64": np.stack([self.centre, self.factor]).astype("<f8").tobytes()}
        if self.limits is not None:
            files["limits.f64"] = self.limits.astype("<f8").tobytes()
        return {"columns": self.columns}, files

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        columns = [str(name) for name in entry["columns"]]
        centre, factor = _pair(files["scaling.f64"], len(columns))
        limits = _pair(files["limits.f64"], len(columns)) if "limits.f64" in files else None
        return cls(columns, centre, factor, limits)


def _pair(content: bytes, width: int) -> np.ndarray:
    pair = np.frombuffer(content, "<f8").reshape(2, width)
    if not np.isfinite(pair).all():
        raise ValueError("the scaling is not finite")
    return pair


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
