"""What a model remembers of its training rows: enough to recognise them, and no more."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

MOST_KEYS = 50_000


@dataclass(frozen=True, eq=False)
class TrainedRows:
    """The lowest keys of the rows. Keys are hashes, so those of a large dataset are a sample."""

    keys: np.ndarray  # uint64, ascending

    def __post_init__(self) -> None:
        if self.keys.dtype != np.uint64 or self.keys.ndim != 1 or not len(self.keys):
            raise ValueError("the keys of its training rows are no list of hashes")

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> Self:
        keys = np.zeros(0, np.uint64)
        for part in parts:
            keys = np.union1d(keys, part[_can_tell(keys, part)])[:MOST_KEYS]
        return cls(keys)

    def count(self, keys: np.ndarray) -> np.ndarray:
        """Return how many of these rows were trained on, and of how many that can be told."""
        told = keys[_can_tell(self.keys, keys)]
        found = self.keys.take(np.searchsorted(self.keys, told), mode="clip") == told
        return np.array([np.count_nonzero(found), len(told)])


def _can_tell(lowest: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return keys <= lowest[-1] if len(lowest) >= MOST_KEYS else np.ones(len(keys), bool)
