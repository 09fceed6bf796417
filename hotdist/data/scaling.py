"""Number columns: standardised, and scaled so that a row has about unit length."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column, its filled cells' count, mean and sum of squared deviations."""

    rows: int
    count: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Moments":
        count = np.isfinite(numbers).sum(axis=0)
        mean = np.nansum(numbers, axis=0) / np.maximum(count, 1)
        return cls(len(numbers), count, mean, np.nansum((numbers - mean) ** 2, axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        spread = self.spread + other.spread + step**2 * self.count * share
        return Moments(self.rows + other.rows, count, self.mean + step * share, spread)


@dataclass(frozen=True, eq=False)
class Scaling:
    """A feature is (cell − centre) × factor, and 0 for an empty cell."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, moments: Moments, standardise: bool) -> "Scaling":
        width = len(moments.mean)
        if not standardise:
            return cls(np.zeros(width), np.ones(width))
        deviation = np.sqrt(moments.spread / np.maximum(moments.count, 1))
        varies = deviation > 1e-12 * np.abs(moments.mean)  # beyond the rounding of a constant
        factor = np.divide(1, deviation * np.sqrt(varies.sum()), np.zeros(width), where=varies)
        return cls(moments.mean, factor)

    def __len__(self) -> int:
        return len(self.centre)

    def transform(self, numbers: np.ndarray) -> sp.csr_array:
        scaled = np.nan_to_num((numbers - self.centre) * self.factor).clip(-_LARGEST, _LARGEST)
        return sp.csr_array(scaled.astype(np.float32))
