"""Number columns: clipped, standardised, and scaled so that a row has about unit length.

A few wild cells do not move the scaling. A cell is wild if a wide gap parts it from the bulk of its
column, as with 999999 for "unknown". A heavy tail has no such gap, and the ones of a rare 0/1
column are its bulk.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import as_text
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files
from hotdist.lazy_sparse import SparseRows
from hotdist.wording import counted

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

logger = logging.getLogger(__name__)

_GAP = 10  # times the distance from the median of the last ordinary cell
_MOST_WILD_SHARE = 0.1
_FEW_VALUES, _FEW_SHARE = 3, 0.01
_SAMPLED_CELLS, _SAMPLED_ROWS = 1_000_000, (1_000, 50_000)  # the fewest and the most
_LARGEST = np.finfo(np.float32).max
# The limits lie this share of a column's range beyond it. So a wild cell stays apart from all the
# ordinary ones, but cannot outweigh the rest of its row.
_LEEWAY = 0.25


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column, its filled cells' count, mean, sum of squared deviations and range."""

    rows: int
    count: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    least: np.ndarray  # NaN where no cell is filled
    most: np.ndarray
    sample: np.ndarray  # the rows with the lowest draws
    draws: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> Moments:
        count = np.isfinite(numbers).sum(axis=0)
        mean = np.nansum(numbers, axis=0) / np.maximum(count, 1)
        spread = np.nansum((numbers - mean) ** 2, axis=0)
        ends = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        draws = np.random.default_rng(len(numbers)).random(len(numbers))
        return cls(len(numbers), count, mean, spread, *ends, *_sampled(numbers, draws))

    @property
    def empty_cells(self) -> int:
        return int((self.rows - self.count).sum())

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        step = other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        spread = self.spread + other.spread + step**2 * self.count * share
        ends = np.fmin(self.least, other.least), np.fmax(self.most, other.most)
        sample = _sampled(
            np.vstack([self.sample, other.sample]), np.append(self.draws, other.draws)
        )
        mean = self.mean + step * share
        return Moments(self.rows + other.rows, count, mean, spread, *ends, *sample)

    def without_wild_cells(self) -> np.ndarray:
        """Return the columns' means, deviations, least and most. With wild cells, the sample's."""
        deviation = np.sqrt(self.spread / np.maximum(self.count, 1))
        found = np.nan_to_num([self.mean, deviation, self.least, self.most])
        for column, sampled in enumerate(self.sample.T):
            ends = [self.least[column], self.most[column]]
            cells = sampled[~np.isnan(sampled)]
            if len(cells):
                median = np.median(cells)
                reach = _reach(np.abs(cells - median))
                if np.abs(ends - median).max() > _GAP * reach > 0:
                    cells = cells[np.abs(cells - median) <= reach]
                    found[:, column] = cells.mean(), cells.std(), cells.min(), cells.max()
        return found


def _sampled(numbers: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = np.clip(_SAMPLED_CELLS // numbers.shape[1], *_SAMPLED_ROWS)
    kept = np.argsort(draws, kind="stable")[:size]
    return numbers[kept], draws[kept]


def _reach(distances: np.ndarray) -> float:
    """Return the distance from the median of the farthest cell that is not wild."""
    apart = np.sort(distances[distances > 0])
    # Wild cells are few, and fewer than the others that differ from the median.
    most_wild = min(int(_MOST_WILD_SHARE * len(distances)), (len(apart) - 1) // 2)
    tail = apart[len(apart) - most_wild - 1 :]
    for gap in np.flatnonzero(tail[1:] > _GAP * tail[:-1]):
        # Many different values beyond a gap are real ones, such as pallets among parcels.
        if len(np.unique(tail[gap + 1 :])) <= max(_FEW_VALUES, _FEW_SHARE * len(distances)):
            return float(tail[gap])
    return float(apart.max(initial=0))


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
    def tally(cls, records: Records, settings: IngestSettings) -> tuple[Moments, int] | None:
        if not settings.number_columns:
            return None
        numbers = _matrix(records, len(settings.number_columns))
        return Moments.of(numbers), numbers.size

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

    def transform(self, records: Records) -> SparseRows:
        return self._scaled(_matrix(records, self.width))

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        pairs = zip(self.columns, columns, strict=True)
        numbers = np.array([_floats(name, cells) for name, cells in pairs]).T
        if np.isinf(numbers).any():
            row, column = np.argwhere(np.isinf(numbers))[0]
            raise InputError(f"The row at index {row} has infinity in {self.columns[column]!r}.")
        return self._scaled(numbers)

    def _scaled(self, numbers: np.ndarray) -> SparseRows:
        if self.limits is not None:
            numbers = numbers.clip(*self.limits)
        scaled = np.nan_to_num((numbers - self.centre) * self.factor).clip(-_LARGEST, _LARGEST)
        rows = SparseRows.dense(scaled)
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
