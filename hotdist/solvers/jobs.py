"""What a block does in a round. Each job is a pure function of its shards and their multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.ascent import ascend, make_room
from hotdist.kernels.layout import Constraints, Examples, Multipliers, PackedWeights, Steps
from hotdist.solvers.loss import Batch, Loss, ShardWork, Totals, open_batch

States = Mapping[int, Multipliers]

TUNE = dict(margin=0.2, passes=6, effort=1.0, piece=2048, sort=False)


@dataclass(frozen=True)
class Job:
    loss: Loss
    threads: int | None

    def __call__(self, block: Block, states: States) -> Totals:
        totals = Totals.zero(self.loss)
        for shards in block.batches():
            with open_batch(self.loss, shards, self.threads or block.threads) as batch:
                totals.loss += self.set_multipliers(batch, block, states)
                batch.add_multipliers(totals)
            if self.returns_multipliers:
                totals.multipliers |= {work.number: work.multipliers for work in batch.shards}
            del shards, batch  # a streamed shard goes before the next one comes
        return totals

    @property
    def returns_multipliers(self) -> bool:
        return True

    def set_multipliers(self, batch: Batch, block: Block, states: States) -> float:
        """Give each shard of the batch its multipliers, and return the loss, if it was measured."""
        raise NotImplementedError


@dataclass(frozen=True)
class Subgradient(Job):
    """Put each example's whole cost on its worst violated constraint: −V is then a subgradient."""

    weights: PackedWeights

    @property
    def nbytes(self) -> int:
        return self.weights.data.nbytes

    @property
    def returns_multipliers(self) -> bool:
        return False

    def set_multipliers(self, batch: Batch, block: Block, states: States) -> float:
        loss = batch.scan(self.weights)
        for work in batch.shards:
            violated = np.flatnonzero(work.worst.rivals >= 0).astype(np.int32)
            costs = work.examples.costs[violated]
            work.multipliers = Multipliers(violated, work.worst.rivals[violated], costs)
        return loss


@dataclass(frozen=True)
class Repair(Job):
    """Make multipliers from another fit or a stored file feasible for this loss."""

    def set_multipliers(self, batch: Batch, block: Block, states: States) -> float:
        def repair(work: ShardWork) -> None:
            if work.number in states:
                work.multipliers = feasible(states[work.number], work.examples, tree)

        tree = self.loss.constraints
        batch.each(repair, batch.shards)
        return 0.0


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


@dataclass(frozen=True)
class Ascent(Job):
    """Measure the loss at `weights`, then improve the multipliers against a copy of them."""

    weights: PackedWeights
    steps: Steps  # for one block; each of P blocks must act as if it moved W P times as far
    seed: tuple[int, int]
    loss_at_zero: bool  # the weights are 0, where the caller knows the loss
    enough: float  # a loss that ends the solve, so that better multipliers are of no use

    @property
    def nbytes(self) -> int:
        return self.weights.data.nbytes + self.steps.by_feature.nbytes

    def __call__(self, block: Block, states: States) -> Totals:
        # Streamed shards and resident ones move the same copy, so it outlives a batch.
        return _AscentOfBlock(self.loss, self.threads, self, [])(block, states)


@dataclass(frozen=True)
class _AscentOfBlock(Job):
    job: Ascent
    copy: list[PackedWeights]

    def set_multipliers(self, batch: Batch, block: Block, states: States) -> float:
        job, loss = self.job, 0.0
        for work in batch.shards:
            work.multipliers = states.get(work.number, work.multipliers)
            if job.loss_at_zero:
                work.worst.leads[work.examples.costs > 0] = 1
        if not job.loss_at_zero:
            loss = batch.scan(job.weights)
            if loss <= job.enough and block.count == 1 and not block.streamed:
                return loss
        if not self.copy:
            self.copy.append(job.weights.copy())
        steps = job.steps._replace(by_column=job.steps.by_column * block.count)
        random = np.random.default_rng([*job.seed, batch.shards[0].number])
        _improve(batch, self.copy[0], steps, random)
        if not block.streamed:
            self.copy.clear()
        return loss


def _improve(batch: Batch, weights: PackedWeights, steps: Steps, random: np.random.Generator) -> None:
    """Make shuffled passes over the examples that are not settled, fewer of them in each."""
    tree, margin = batch.loss.constraints, TUNE["margin"]
    leeways = [np.empty_like(work.worst.leads) for work in batch.shards]

    def prepare(at: int) -> tuple[np.ndarray, Multipliers]:
        work = batch.shards[at]
        return make_room(work.multipliers, work.examples, work.worst, margin, leeways[at])

    def visit(piece: tuple[int, np.ndarray]) -> None:
        at, order = piece
        work = batch.shards[at]
        if TUNE["sort"]:
            order = order[np.argsort(work.examples.columns[order].astype(np.uint16), kind="stable")]
        ascend(work.rows, work.examples, order, *rooms[at], weights, tree, steps, leeways[at])

    rooms = batch.each(prepare, range(len(leeways)))
    visits_left = TUNE["effort"] * sum(map(len, leeways))
    for _ in range(TUNE["passes"]):
        orders = [random.permutation(np.flatnonzero(leeway < margin)) for leeway in leeways]
        total = sum(map(len, orders))
        size = min(TUNE["piece"], max(64, total // 64))
        pieces = [
            (at, order[first : first + size])
            for at, order in enumerate(orders)
            for first in range(0, len(order), size)
        ]
        batch.each(visit, [pieces[place] for place in random.permutation(len(pieces))])
        visits_left -= total
        TUNE["visits"] = TUNE.get("visits", 0) + total
        margin /= 2
        if visits_left <= 0 or not total:
            break
    for work, (_, slots) in zip(batch.shards, rooms, strict=True):
        work.multipliers = slots.where(slots.values > 0)
