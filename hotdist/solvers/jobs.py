"""What a block does in a round. Each job is a pure function of its shards and their multipliers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.layout import Constraints, Examples, Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.solvers.loss import Loss, ShardGroup, ShardWork, Totals, open_shard_group

States = Mapping[int, Multipliers]


def sum_batches(
    block: Block, loss: Loss, threads: int | None, set_multipliers: Callable[[ShardGroup], Any]
) -> Totals:
    """Sum V over a block. `set_multipliers` returns its batch's loss, or 0 if it measures none."""
    totals = Totals.zero(loss)
    for shards in block.batches():
        with open_shard_group(loss, shards, threads or block.threads) as batch:
            totals.loss += set_multipliers(batch)
            batch.add_multipliers(totals)
        totals.multipliers |= {work.number: work.multipliers for work in batch.shards}
        del shards, batch  # a streamed shard goes before the next one comes
    return totals


@dataclass(frozen=True)
class AtWeights:
    """A job that scores a block's rows under these weights."""

    loss: Loss
    threads: int | None
    weights: PackedWeights

    @property
    def constants(self) -> tuple[object, ...]:
        return self.loss, self.loss.panels

    @property
    def nbytes(self) -> int:
        return self.weights.data.nbytes


class Subgradient(AtWeights):
    """Put each example's whole cost on its worst violated constraint: −V is then a subgradient."""

    def __call__(self, block: Block, _: States) -> Totals:
        totals = sum_batches(block, self.loss, self.threads, self._set_multipliers)
        totals.multipliers.clear()
        return totals

    def _set_multipliers(self, batch: ShardGroup) -> float:
        loss = batch.scan(self.weights)
        for work in batch.shards:
            violated = np.flatnonzero(work.worst.rivals >= 0).astype(np.int32)
            costs = work.examples.costs[violated]
            work.multipliers = Multipliers(violated, work.worst.rivals[violated], costs)
        return loss


@dataclass(frozen=True)
class Repair:
    """Make multipliers from another fit or a stored file feasible for this loss."""

    loss: Loss
    threads: int | None

    def __call__(self, block: Block, states: States) -> Totals:
        def repair(work: ShardWork) -> None:
            if work.number in states:
                tree = self.loss.constraints
                work.multipliers = feasible(states[work.number], work.examples, tree)

        def repair_all(batch: ShardGroup) -> float:
            batch.each(repair, batch.shards)
            return 0.0

        return sum_batches(block, self.loss, self.threads, repair_all)


def feasible(given: Multipliers, examples: Examples, tree: Constraints) -> Multipliers:
    """Drop what is no constraint of its example, and scale down what passes the example's cost."""
    n_columns = len(tree.parents)
    known = (given.examples >= 0) & (given.examples < len(examples.costs))
    known &= (given.rivals >= 0) & (given.rivals < n_columns)
    given = given.where(known & (given.values > 0) & np.isfinite(given.values))
    places = given.examples.astype(np.int64) * n_columns + given.rivals
    given = given.where(np.unique(places, return_index=True)[1])
    truth, rivals = examples.columns[given.examples], given.rivals
    if tree.among_leaves:
        comparable = np.isin(rivals, tree.leaves)
    else:
        while tree.whole_path and (deeper := tree.depths[truth] > tree.depths[rivals]).any():
            truth = np.where(deeper, tree.parents[truth], truth)
        comparable = tree.parents[truth] == tree.parents[rivals]
    given = given.where(comparable & (truth != rivals) & (examples.costs[given.examples] > 0))
    spent = np.bincount(given.examples, given.values)[given.examples]
    shrink = np.minimum(1, examples.costs[given.examples] / spent)
    return given._replace(values=given.values * shrink)
