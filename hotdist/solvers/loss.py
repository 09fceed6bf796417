"""The loss side of a round: what every block computes from its rows, under either solver."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.kernels.hinge import add_rows, find_worst, sort_by_column
from hotdist.kernels.layout import (
    Constraints,
    Examples,
    Multipliers,
    SparseRows,
    Worst,
)
from hotdist.kernels.panels import PackedWeights, Panels

Each = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

_NONZEROS_PER_THREAD = 200_000  # with less, starting a thread costs more than it saves
_EXAMPLES_PER_SCAN = 25_000  # more are sorted into longer runs of a class; fewer balance threads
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
        return self.rows.nbytes + self.labels.nbytes + self.weights.nbytes + self.keys.nbytes

    def first(self, share: float) -> "LoadedShard":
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
        return Examples(columns.ravel(), costs.ravel(), columns.shape[1])


@dataclass
class Totals:
    """A block's result. `sums` and `linear` are always those of its feasible multipliers a:

    for every W, the loss is at least `linear − ⟨V, W⟩`, and ‖sums − V‖ is at most `rounding`.
    """

    loss: Any  # at the weights that were sent; or an array, at multiples of them
    linear: float  # Σ a·Δ
    sums: np.ndarray  # V = Σ a · b xᵀ, float64, over the panels' entries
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

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + sum(part.nbytes for part in self.multipliers.values())


@dataclass
class ShardWork:
    """A shard during one round."""

    number: int
    rows: SparseRows
    examples: Examples
    worst: Worst
    multipliers: Multipliers
    longest_row: int

    def scratch(self) -> np.ndarray:
        """Room for a kernel to note where a row's features are in a panel."""
        return np.empty(self.longest_row, self.rows.indices.dtype)


class ShardGroup:
    """The shards that a block has in memory together, and the threads that work on them."""

    def __init__(
        self, loss: Loss, shards: dict[int, LoadedShard], threads: int, each: Each
    ) -> None:
        self.loss, self.threads, self.each = loss, threads, each
        self.shards: list[ShardWork] = each(self._prepare, sorted(shards.items()))

    def _prepare(self, numbered: tuple[int, LoadedShard]) -> ShardWork:
        number, shard = numbered
        examples = self.loss.examples(shard)
        worst = Worst.unknown(len(examples.costs))
        longest = int(np.diff(shard.rows.starts).max(initial=0))
        return ShardWork(number, shard.rows, examples, worst, Multipliers.none(), longest)

    def scan(self, weights: PackedWeights) -> float:
        """Find every example's worst rival at `weights`, and return the loss."""
        tree = self.loss.constraints

        def scan_part(part: tuple[ShardWork, int]) -> float:
            work, first = part
            order = by_class(work.examples, first, first + step)
            return find_worst(
                work.rows, work.examples, order, weights, tree, work.scratch(), work.worst
            )

        sizes = [len(work.examples.costs) for work in self.shards]
        step = min(_EXAMPLES_PER_SCAN, sum(sizes) // self.threads + 1)
        parts = [
            (work, first)
            for work, size in zip(self.shards, sizes, strict=True)
            for first in range(0, size, step)
        ]
        return sum(self.each(scan_part, parts))

    def scaled_losses(self, scales: np.ndarray) -> np.ndarray:
        """After a scan at W, return the loss at each t·W. Where Δ is always 1, no rival changes."""

        def of_shard(work: ShardWork) -> np.ndarray:
            near = np.flatnonzero(work.worst.gains > 1 - 1 / scales.min())
            margins, costs = 1 - work.worst.gains[near], work.examples.costs[near]
            return np.einsum("te,e->t", np.maximum(1 - scales[:, None] * margins, 0), costs)

        return np.sum(self.each(of_shard, self.shards), axis=0)

    def add_multipliers(self, totals: Totals) -> None:
        """Add the V and Σ a·Δ of the shards' multipliers. Each column has one thread: no race."""
        tree = self.loss.constraints
        terms = self.each(lambda w: sort_by_column(w.multipliers, w.examples, tree), self.shards)
        totals.linear += sum(linear for *_, linear in terms)
        totals.mass += sum(mass for *_, mass, _ in terms)
        counts = np.sum([np.diff(starts) for starts, *_ in terms], axis=0)
        # A few columns at a time stay in the cache while every shard adds to them.
        n_parts = min(len(counts), 8 * self.threads)
        heaviest_first = np.argsort(-counts, kind="stable")

        def add_part(part: int) -> None:
            columns = np.ascontiguousarray(heaviest_first[part::n_parts])
            for work, (*by_column, _, _) in zip(self.shards, terms, strict=True):
                add_rows(
                    work.rows, *by_column, columns, self.loss.panels, work.scratch(), totals.sums
                )

        self.each(add_part, range(n_parts))


def by_class(examples: Examples, first: int, stop: int) -> np.ndarray:
    """Sort the examples `first:stop` that have a cost, to keep a class's panels in the cache."""
    order = first + np.flatnonzero(examples.costs[first:stop])
    return order[np.argsort(examples.columns[order].astype(np.uint16), kind="stable")]


def threads_worth(shards: Iterable[LoadedShard], most: int) -> int:
    """Return how many threads these rows can keep busy, up to `most`."""
    nonzeros = sum(len(shard.rows.values) for shard in shards)
    return max(1, min(most, nonzeros // _NONZEROS_PER_THREAD))


@contextmanager
def thread_map(threads: int) -> Iterator[Each]:
    with ThreadPoolExecutor(threads, thread_name_prefix="hotdist") as pool:
        run = pool.map if threads > 1 else map
        yield lambda function, items: list(run(function, items))


@contextmanager
def open_shard_group(
    loss: Loss, shards: dict[int, LoadedShard], threads: int
) -> Iterator[ShardGroup]:
    threads = threads_worth(shards.values(), threads)
    with thread_map(threads) as each:
        yield ShardGroup(loss, shards, threads, each)
