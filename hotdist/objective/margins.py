"""Margins: which columns a row's true path must beat, and by how much."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from hotdist.kernels.layout import Constraints
from hotdist.objective.tree import TOP, ColumnTree

MarginKind = Literal["siblings", "siblings-by-level", "path-01", "path-loss"]


@dataclass(frozen=True, eq=False)
class Margin:
    """The slacks ξ of a row on a tree. Any kind goes with any penalty.

    siblings            ξ = max over v on the path and siblings u of 1 − w_v·x + w_u·x
    siblings-by-level   the same, with one slack for each v on the path
    path-01             ξ = max over other leaves u of 1 + s_u − s_y, where s sums w·x along a path
    path-loss           the same, with half the edges between u and y in place of the 1
    """

    kind: MarginKind
    tree: ColumnTree

    @property
    def among_leaves(self) -> bool:
        return self.kind in ("path-01", "path-loss")

    @cached_property
    def panel_starts(self) -> np.ndarray:
        """Columns that are scored together: each sibling group, or all of them."""
        if self.among_leaves:
            return np.array([0, len(self.tree)], np.int32)
        return self.tree.group_starts

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints(
            parents=self.tree.parents,
            depths=np.append(self.tree.depths, 0).astype(np.int32),
            leaves=self.tree.leaves,
            among_leaves=self.among_leaves,
            whole_path=self.kind == "siblings",
            by_distance=self.kind == "path-loss",
        )

    def example_columns(self, n_nodes: int) -> np.ndarray:
        """For each label, the true column of each of its slacks, or −1: (nodes × slacks)."""
        columns = self.tree.label_columns(n_nodes)
        if self.kind != "siblings-by-level":
            return columns[:, None]
        levels = [columns]
        for _ in range(self.tree.depths.max() - 1):
            levels.append(np.where(levels[-1] == TOP, TOP, self.tree.parents[levels[-1]]))
        return np.column_stack(levels)
