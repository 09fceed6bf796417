"""Probabilities from scores, such that a parent's is the sum of its children's.

A choice among n options is a softmax of their scores times

    sharpness[level] · n^crowding / (the best score's lead over the mean)^damping

Under descent each sibling group is a choice, and a node's probability is the product along its
path. Under the leaf rule there is one choice, among the leaves that the search met. Neither changes
the order of the scores that the rule compares.
"""

import math
from dataclasses import dataclass

import numpy as np

# With nothing held out, a full margin of 1 over one rival stands for 98%.
DEFAULT_SHARPNESS = 4.0
SMALLEST_LEAD = 1e-30


@dataclass(frozen=True)
class Calibration:
    sharpness: tuple[float, ...] = (DEFAULT_SHARPNESS,)  # deeper levels use the last
    rows: int = 0  # how many rows it was fitted on
    damping: float = 0.0  # without it, rows with large scores are too sure and the rest too shy
    crowding: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sharpness", tuple(map(float, self.sharpness)))
        if not (
            self.sharpness
            and all(0 < each <= 1e60 for each in self.sharpness)
            and type(self.rows) is int
            and 0 <= self.rows < 2**53
            and 0 <= self.damping <= 1
            and math.fabs(self.crowding) <= 1
        ):
            raise ValueError("its calibration is out of range")

    def leaf_logs(self, scores: np.ndarray) -> np.ndarray:
        """Map rows × leaves of scores, padded with −∞, to log probabilities."""
        gaps, sizes, leads = gaps_to_best(scores)
        gaps *= self.factors(np.zeros(len(gaps), int), sizes, leads)[:, None]
        gaps -= np.log(np.exp(gaps).sum(axis=1, keepdims=True))
        return gaps

    def factors(self, levels: np.ndarray, sizes: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """Return what each choice's scores are multiplied by."""
        sharpness = np.take(self.sharpness, levels, mode="clip")
        damped = np.maximum(leads, SMALLEST_LEAD) ** self.damping
        return sharpness * sizes ** float(self.crowding) / damped


def gaps_to_best(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each score less its row's best, each row's number of scores, and its mean lead."""
    gaps = np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64)
    real = gaps > -np.inf
    sizes = real.sum(axis=1)
    return gaps, sizes, -gaps.sum(axis=1, where=real) / sizes
