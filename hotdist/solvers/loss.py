"""The loss side of a problem: loaded rows, their examples, and what a block sums from them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.kernels.layout import Constraints, Examples, Multipliers
from hotdist.kernels.panels import Panels
from hotdist.lazy_sparse import SparseRows

# Keys from here up are never held out. A row's own hash falls among them once in 2³² rows.
FIRST_TRAINING_ONLY_KEY = np.uint64(2**64 - 2**32)


@dataclass(frozen=True)
class LoadedShard:
    rows: SparseRows
    labels: np.ndarray  # int32 taxonomy nodes
    weights: np.ndarray
    keys: np.ndarray
    label_sets: sp.csr_array | None = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.rows, self.labels, self.weights, self.keys))

    def first(self, share: float) -> "LoadedShard":
        """Return a view of the first rows. Ingest has shuffled them, so they are a sample."""
        count = int(np.ceil(share * len(self.labels)))
        starts, indices, values = self.rows
        rows = SparseRows(starts[: count + 1], indices[: starts[count]], values[: starts[count]])
        return LoadedShard(rows, self.labels[:count], self.weights[:count], self.keys[:count])


def seeded_places(keys: np.ndarray, seed: int) -> np.ndarray:
    """Give each key a place in [0, 1) that depends on nothing but it and the seed."""
    mixed = keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(odd)
    return (mixed >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class HeldOut:
    """A seeded share of the rows. Copies of a row have one key, and so fall on the same side."""

    start: float
    stop: float
    seed: int

    def mask(self, keys: np.ndarray) -> np.ndarray:
        place = seeded_places(keys, self.seed)
        return (self.start <= place) & (place < self.stop) & (keys < FIRST_TRAINING_ONLY_KEY)


@dataclass(frozen=True)
class Loss:
    """Σ cost · ξ over the examples of every row that is not held out."""

    constraints: Constraints
    panels: Panels
    example_columns: np.ndarray  # (taxonomy nodes × slacks a row)
    label_costs: np.ndarray  # C times the class weight, for each taxonomy node
    held_out: HeldOut | None = None

    def examples(self, shard: LoadedShard) -> Examples:
        costs = self.label_costs[shard.labels] * shard.weights
        if self.held_out:
            costs[self.held_out.mask(shard.keys)] = 0
        columns = self.example_columns[shard.labels]
        costs = np.where(columns >= 0, costs[:, None], 0.0)
        longest = int(np.diff(shard.rows.starts).max(initial=0))
        return Examples(shard.rows, columns.ravel(), costs.ravel(), columns.shape[1], longest)


@dataclass
class Totals:
    """A block's result. `sums` and `linear` are always those of its feasible multipliers a:

    for every W, the loss is at least `linear − ⟨V, W⟩`, and ‖sums − V‖ is at most `rounding`.
    """

    loss: Any  # at the weights that were sent; or an array, at multiples of them
    linear: float  # Σ a·Δ
    sums: np.ndarray  # V, float64, over the panels' entries; kernels/hinge.py defines it
    mass: np.ndarray  # Σ a over the constraints that touch each column
    blocks: int = 1
    multipliers: dict[int, Multipliers] = field(default_factory=dict)
    may_round: bool = False  # then `sums` travels between processes as float32
    rounding: float = 0.0

    def __getstate__(self) -> dict[str, Any]:
        if not self.may_round:
            return vars(self)
        # An entry changes by at most 2⁻²⁴ of itself, or by 2⁻¹⁵⁰ where float32 underflows.
        error = 2.0**-23 * math.sqrt(self.sums @ self.sums) + 2.0**-149 * math.sqrt(len(self.sums))
        return vars(self) | {
            "sums": self.sums.astype(np.float32),
            "rounding": self.rounding + error,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sums=state["sums"].astype(np.float64, copy=False))

    @classmethod
    def zero(cls, loss: Loss) -> "Totals":
        return cls(0.0, 0.0, np.zeros(loss.panels.size), np.zeros(len(loss.panels.of_column)))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.loss + other.loss,
            self.linear + other.linear,
            self.sums + other.sums,
            self.mass + other.mass,
            self.blocks + other.blocks,
            self.multipliers | other.multipliers,
            self.may_round,
            self.rounding + other.rounding,
        )
