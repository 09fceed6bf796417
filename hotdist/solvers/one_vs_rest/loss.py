"""From loaded rows to what the kernels take: each row's cost, and its y in each lane."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotdist.kernels.squared_hinge import Steps, Terms, add_squares, fill_row_steps, mark_signs
from hotdist.kernels.vectors import LANES
from hotdist.solvers.loss import HeldOut, LoadedShard
from hotdist.solvers.one_vs_rest.certificate import Sizes
from hotdist.taxonomy import Taxonomy


class Labels(NamedTuple):
    """The first arguments of `mark_signs`."""

    starts: np.ndarray  # int64
    labels: np.ndarray  # int32
    spans: np.ndarray  # int32

    def signs(self, spans: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the rows' signs for up to sixteen classifiers, and J(0)."""
        lanes, signs = np.zeros((2, LANES), np.float32), np.empty(len(costs), np.uint32)
        lanes[:, : len(spans)] = spans.T
        return signs, mark_signs(*self, lanes, costs, signs)


@dataclass(frozen=True, eq=False)
class SquaredHinge:
    """The loss of every classifier, for any rows."""

    width: int
    n_dense: int
    label_spans: np.ndarray  # for each taxonomy node, as `mark_signs` takes them
    label_costs: np.ndarray  # C times the class weight; the root's is for a row with no label
    held_out: HeldOut | None
    # Given where classes differ in cost: a row then costs the mean over its deepest labels.
    taxonomy: Taxonomy | None = None

    def terms(self, shard: LoadedShard) -> Terms:
        costs = self.label_costs[np.maximum(shard.labels, 0)]
        if self.taxonomy and shard.label_sets is not None:
            deepest = self.taxonomy.deepest(shard.label_sets)
            counts = np.diff(deepest.indptr)
            np.divide(deepest @ self.label_costs, counts, costs, where=counts > 0)
        costs *= shard.weights
        if self.held_out:
            costs[self.held_out.mask(shard.keys)] = 0
        return Terms(shard.rows, self.n_dense, costs)

    def labels(self, shard: LoadedShard) -> Labels:
        sets = shard.label_sets
        starts = np.arange(len(shard.labels) + 1) if sets is None else sets.indptr
        nodes = shard.labels if sets is None else sets.indices
        return Labels(starts.astype(np.int64), nodes.astype(np.int32), self.label_spans)


def sizes_of(terms: Terms, width: int) -> Sizes:
    squares = np.zeros(width)
    add_squares(terms, squares)
    return Sizes(squares, max(float(terms.costs.sum()), 1e-300), int(np.sum(terms.costs > 0)))


def make_steps(terms: Terms, by_feature: np.ndarray, slowed: np.ndarray) -> Steps:
    steps = Steps(
        by_feature.astype(np.float32), np.empty((len(terms.costs), 2), np.float32), slowed
    )
    fill_row_steps(terms, steps)
    return steps


def panels_of(spans: np.ndarray) -> list[np.ndarray]:
    """Cut the classifiers' spans into panels of sixteen."""
    return [spans[first : first + LANES] for first in range(0, len(spans), LANES)]
