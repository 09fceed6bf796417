"""Find which features each sibling group needs weights for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Block, Blocks
from hotdist.kernels.panels import Panels
from hotdist.objective.branches import subtrees
from hotdist.objective.margins import Margin

# A full panel spares its rows a lookup, and pays with entries that no row reads. It is chosen where
# those are few beside the panel's used entries, or beside the non-zeros of the rows that reach it.
_FULL_SHARE, _UNREAD_PER_NONZERO = 0.75, 0.125
_ALWAYS_DENSE = 2_000_000  # entries of W that cost less than finding the supports would


@dataclass(frozen=True)
class _FindFeatures:
    """For each panel, mark the features of the rows whose path ends in it."""

    label_panels: np.ndarray  # for each taxonomy node; −1 where its rows need not be looked at
    shape: tuple[int, int]

    def __call__(self, block: Block, _: Mapping[int, Any]) -> sp.csr_array:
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
    """`label_nonzeros` estimates each taxonomy node's. `full` repeats an earlier choice."""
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
