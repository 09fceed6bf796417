"""The mean, deviation and range of number columns, which a few wild cells do not move.

A cell is wild if a wide gap parts it from the bulk of its column, as with 999999 for "unknown". A
heavy tail has no such gap, and the ones of a rare 0/1 column are its bulk.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_GAP = 10  # times the distance from the median of the last ordinary cell
_MOST_WILD_SHARE = 0.1
_FEW_VALUES, _FEW_SHARE = 3, 0.01
_SAMPLED_CELLS, _SAMPLED_ROWS = 1_000_000, (1_000, 50_000)  # the fewest and the most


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
