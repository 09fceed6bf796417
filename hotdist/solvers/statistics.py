"""What the coordinator needs to know about the rows before the first round."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.hinge import find_worst
from hotdist.kernels.layout import Examples, SparseRows, Worst, index_type
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.solvers.loss import HeldOut, Loss

_NONZEROS_SAMPLED = 250_000  # a shard; the rows are shuffled


@dataclass(frozen=True)
class DataStatistics:
    label_weights: np.ndarray  # summed row weights of each taxonomy node, without held-out rows
    squares: np.ndarray  # Σ x_j² over the sampled rows
    sampled: int
    rows: int
    keys: dict[int, np.ndarray]  # of every row, by shard; empty unless they were asked for
    blocks: int = 0

    def __add__(self, other: "DataStatistics") -> "DataStatistics":
        return DataStatistics(
            self.label_weights + other.label_weights,
            self.squares + other.squares,
            self.sampled + other.sampled,
            self.rows + other.rows,
            self.keys | other.keys,
            self.blocks + other.blocks,
        )

    @property
    def mean_squares(self) -> np.ndarray:
        return self.squares / max(self.sampled, 1)

    def column_costs(self, loss: Loss) -> np.ndarray:
        """The summed cost of the examples whose true column each one is."""
        columns = loss.example_columns
        costs = np.broadcast_to((loss.label_costs * self.label_weights)[:, None], columns.shape)
        return np.bincount(columns[columns >= 0], costs[columns >= 0], len(loss.panels.of_column))

    def loss_at_zero(self, loss: Loss) -> float:
        """J(0). At W = 0 the loss of an example depends on its column alone."""
        size = len(loss.panels.of_column)
        examples = Examples(np.arange(size, dtype=np.int32), self.column_costs(loss), 1)
        indices = np.zeros(0, index_type(loss.panels.n_features))
        rows = SparseRows(np.zeros(size + 1, np.int64), indices, np.zeros(0, np.float32))
        weights = PackedWeights.zeros(Panels.dense(0, loss.panels.starts))
        worst = Worst.unknown(size)
        order = np.flatnonzero(examples.costs)
        return find_worst(rows, examples, order, weights, loss.constraints, indices, worst)


@dataclass(frozen=True)
class GatherStatistics:
    n_nodes: int
    n_features: int
    held_out: HeldOut | None
    with_keys: bool  # they name multipliers, and are the only part that grows with the rows

    def __call__(self, block: Block, _: Mapping[int, Any]) -> DataStatistics:
        total = DataStatistics(
            np.zeros(self.n_nodes), np.zeros(self.n_features), 0, 0, {}, blocks=1
        )
        for batch in block.batches():
            for number, shard in batch.items():
                weights = shard.weights
                if self.held_out:
                    weights = weights * ~self.held_out.mask(shard.keys)
                starts, indices, values = shard.rows
                sampled = min(int(np.searchsorted(starts, _NONZEROS_SAMPLED)), len(weights))
                sample = slice(starts[sampled])
                total += DataStatistics(
                    np.bincount(shard.labels, weights, self.n_nodes),
                    np.bincount(
                        indices[sample], values[sample].astype(float) ** 2, self.n_features
                    ),
                    sampled,
                    len(weights),
                    {number: shard.keys} if self.with_keys else {},
                )
        return total
