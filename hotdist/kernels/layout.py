"""The records of arrays that kernels work on."""

from typing import NamedTuple, Self

import numpy as np

from hotdist.lazy_sparse import SparseRows

_CACHE_LINE = 64


def index_type(width: int) -> np.dtype:
    """It widens where a model's supports do, or the search would compile for a mix of the two."""
    return np.dtype(np.uint16 if width < 2**16 else np.uint32)


class Constraints(NamedTuple):
    """What an example must satisfy, for its true column and each *competitor*: a competing column.

    With the true side v and the competitor u, the *gain* Δ + s(u) − s(v) should be at most 0, where
    s sums w·x along a column's path. Between siblings the shared part of the paths cancels.
    """

    parents: np.ndarray  # int32; −1 at the top
    depths: np.ndarray  # int32; 1 at the top, and a last entry 0, which the index −1 finds
    leaves: np.ndarray  # int32
    among_leaves: bool  # competitors are all other leaves, instead of siblings
    whole_path: bool  # competitors include the siblings of the true column's ancestors
    by_distance: bool  # Δ is half the edges between the two, instead of 1


class Examples(NamedTuple):
    """The terms of the loss, each with one slack. Example e is on row `e // per_row`."""

    rows: SparseRows
    columns: np.ndarray  # int32: the true column
    costs: np.ndarray  # float64: C times the weights; 0 where the example takes no part
    per_row: int
    longest_row: int  # in non-zeros


class Multipliers(NamedTuple):
    """Dual variables of a shard, sorted by example. An example's values sum to at most its cost."""

    examples: np.ndarray  # int32
    competitors: np.ndarray  # int32
    values: np.ndarray  # float64

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))

    def where(self, keep: np.ndarray) -> "Multipliers":
        return Multipliers(*(array[keep] for array in self))


class Steps(NamedTuple):
    """A unit change of V at (column, feature) moves a block's copy of W there by

    `by_column[column] * by_feature[grades[column], feature]`.
    """

    by_column: np.ndarray  # float64
    grades: np.ndarray  # int32
    by_feature: np.ndarray  # float32 (grades × features)


class Worst(NamedTuple):
    """Each example's most violated constraint."""

    competitors: np.ndarray  # int32; −1 where none is violated
    gains: np.ndarray  # float64
    leads: np.ndarray  # float32: its gain over the next worst's and 0, where it is violated

    @classmethod
    def unknown(cls, size: int) -> Self:
        return cls(np.full(size, -1, np.int32), np.full(size, -np.inf), np.zeros(size, np.float32))


def aligned_zeros(size: int, dtype: type = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line."""
    spare: np.ndarray = np.zeros(size + _CACHE_LINE, dtype)
    return spare[-spare.ctypes.data % _CACHE_LINE // spare.itemsize :][:size]
