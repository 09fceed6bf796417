"""A block's part in a round of the dual solver."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.ascent import ascend, make_room
from hotdist.kernels.layout import Multipliers, PackedWeights, Steps
from hotdist.solvers.jobs import States, sum_batches
from hotdist.solvers.loss import Batch, Loss, Totals

TUNE = dict(margin=0.2, passes=6, effort=1.0, piece=2048, sort=False)


@dataclass(frozen=True)
class Ascent:
    """Measure the loss at `weights`, then improve the multipliers against a copy of them."""

    loss: Loss
    threads: int | None
    weights: PackedWeights
    steps: Steps  # for one block; each of P blocks must act as if it moved W P times as far
    seed: tuple[int, int]
    loss_at_zero: bool  # the weights are 0, where the caller knows the loss
    enough: float  # a loss that ends the solve, so that better multipliers are of no use

    @property
    def nbytes(self) -> int:
        return self.weights.data.nbytes + self.steps.by_feature.nbytes

    def __call__(self, block: Block, states: States) -> Totals:
        own_weights = cache(self.weights.copy)  # streamed shards go on from the resident ones'
        steps = self.steps._replace(by_column=self.steps.by_column * block.count)
        alone = block.count == 1 and not block.streamed

        def set_multipliers(batch: Batch) -> float:
            loss = 0.0 if self.loss_at_zero else batch.scan(self.weights)
            if alone and not self.loss_at_zero and loss <= self.enough:
                return loss
            for work in batch.shards:
                work.multipliers = states.get(work.number, work.multipliers)
                if self.loss_at_zero:
                    work.worst.leads[work.examples.costs > 0] = 1
            random = np.random.default_rng([*self.seed, batch.shards[0].number])
            _improve(batch, own_weights(), steps, random)
            if not block.streamed:
                own_weights.cache_clear()  # before V takes up its memory
            return loss

        return sum_batches(block, self.loss, self.threads, set_multipliers)


def _improve(
    batch: Batch, weights: PackedWeights, steps: Steps, random: np.random.Generator
) -> None:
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
        margin /= 2
        if visits_left <= 0 or not total:
            break
    for work, (_, slots) in zip(batch.shards, rooms, strict=True):
        work.multipliers = slots.where(slots.values > 0)
