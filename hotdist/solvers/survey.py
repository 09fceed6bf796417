"""What is read from the rows before the first round: their statistics, and the supports."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Block, Blocks
from hotdist.kernels.hinge import find_worst
from hotdist.kernels.layout import Examples, Worst, index_type
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.lazy_sparse import SparseRows
from hotdist.objective.margins import Margin
from hotdist.objective.tree import subtrees
from hotdist.solvers.loss import HeldOut, Loss

_NONZEROS_SAMPLED = 250_000  # a shard; the rows are shuffled

# A full panel spares its rows a lookup, and pays with entries that no row reads. It is chosen where
# those are few beside the panel's used entries, or beside the non-zeros of the rows that reach it.
_FULL_SHARE, _UNREAD_PER_NONZERO = 0.75, 0.125
_ALWAYS_DENSE = 2_000_000  # entries of W that cost less than finding the supports would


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
        """Return for each column the summed cost of the examples whose true column it is."""
        columns = loss.example_columns
        costs = np.broadcast_to((loss.label_costs * self.label_weights)[:, None], columns.shape)
        return np.bincount(columns[columns >= 0], costs[columns >= 0], len(loss.panels.of_column))

    def loss_at_zero(self, loss: Loss) -> float:
        """Return J(0), from one empty row a column: at W = 0 the features make no difference."""
        size, costs = len(loss.panels.of_column), self.column_costs(loss)
        indices = np.zeros(0, index_type(loss.panels.n_features))
        rows = SparseRows(np.zeros(size + 1, np.int64), indices, np.zeros(0, np.float32))
        examples = Examples(rows, np.arange(size, dtype=np.int32), costs, per_row=1, longest_row=0)
        weights = PackedWeights.zeros(Panels.dense(0, loss.panels.starts))
        order = np.flatnonzero(costs)
        return find_worst(examples, order, weights, loss.constraints, Worst.unknown(size))


@dataclass(frozen=True)
class GatherStatistics:
    n_nodes: int
    n_features: int
    held_out: HeldOut | None
    with_keys: bool  # they name multipliers, and are the only part that grows with the rows

    def __call__(self, block: Block, _: object) -> DataStatistics:
        total = DataStatistics(np.zeros(self.n_nodes), np.zeros(self.n_features), 0, 0, {}, 1)
        for batch in block.batches():
            for number, shard in batch.items():
                weights = shard.weights
                if self.held_out:
                    weights = np.where(self.held_out.mask(shard.keys), 0, weights)
                label_weights = np.bincount(shard.labels, weights, self.n_nodes)
                starts, indices, values = shard.rows
                sampled = min(int(np.searchsorted(starts, _NONZEROS_SAMPLED)), len(weights))
                indices, values = indices[: starts[sampled]], values[: starts[sampled]]
                squares = np.bincount(indices, values.astype(float) ** 2, self.n_features)
                keys = {number: shard.keys} if self.with_keys else {}
                total += DataStatistics(label_weights, squares, sampled, len(weights), keys)
        return total


@dataclass(frozen=True)
class _FindFeatures:
    """For each panel, mark the features of the rows whose path ends in it."""

    label_panels: np.ndarray  # for each taxonomy node; −1 where its rows need not be looked at
    shape: tuple[int, int]

    def __call__(self, block: Block, _: object) -> sp.csr_array:
        total = sp.csr_array(self.shape, dtype=bool)
        for shard in (shard for batch in block.batches() for shard in batch.values()):
            panels = self.label_panels[shard.labels]
            rows = shard.rows.take(np.flatnonzero(panels >= 0))
            cells = np.repeat(panels[panels >= 0], np.diff(rows.starts)), rows.indices
            total += sp.csr_array((np.ones(len(rows.indices), bool), cells), self.shape)
        return total


def find_panels(
    margin: Margin,
    blocks: Callable[[], Blocks],
    n_features: int,
    label_nonzeros: np.ndarray,
    full: np.ndarray | None = None,
) -> Panels:
    """Lay W out in panels. The rows are read only if some panel may not be full.

    `label_nonzeros` estimates the non-zeros of each taxonomy node's rows. `full` repeats an earlier
    choice of full panels.
    """
    starts, tree = margin.panel_starts, margin.tree
    dense = Panels.dense(n_features, starts)
    if len(starts) == 2 or (dense.size <= _ALWAYS_DENSE if full is None else full.all()):
        return dense
    columns = tree.label_columns(len(label_nonzeros))
    label_panels = np.where(columns < 0, -1, dense.of_column[columns])
    below = subtrees(np.append(-1, dense.of_column[tree.parents[starts[1:-1]]]))
    own = np.bincount(label_panels + 1, label_nonzeros, len(starts))[1:]
    affordable = _UNREAD_PER_NONZERO * (below @ own) / np.diff(starts)  # unread features

    def with_ancestors(chosen: np.ndarray) -> np.ndarray:
        """Keep the chosen panels whose ancestors are all chosen too."""
        return chosen & ~(below.T @ ~chosen)

    surely_full = with_ancestors(n_features <= affordable) if full is None else full
    if surely_full.all():
        return dense
    label_panels[surely_full[label_panels]] = -1
    found = blocks().run(_FindFeatures(label_panels, (len(own), n_features)), {})
    supports = below @ found
    if full is None:
        unread = n_features - np.diff(supports.indptr)
        nearly = unread <= np.maximum(affordable, (1 - _FULL_SHARE) * n_features)
        full = with_ancestors(surely_full | nearly)
    return Panels.over(supports, starts, full)
