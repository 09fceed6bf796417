"""A block's part in a round of the dual solver: coordinate ascent with shrinking."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from hotdist.execution import Block
from hotdist.kernels.ascent import ascend, make_room
from hotdist.kernels.layout import Multipliers, Steps
from hotdist.kernels.panels import PackedWeights
from hotdist.solvers.jobs import States, sum_batches
from hotdist.solvers.loss import Loss, ShardGroup, Totals

# An example whose scores may move this far is skipped. The margin halves with each pass. A wider
# one makes a pass longer, and a narrower one leaves examples for the next round.
_MARGIN, _HALVINGS = 0.2, 6
# Passes go on until this many visits have been made for each example. More visits save rounds on
# one block. Among several they do not, because each block then perfects a step against stale W.
_VISITS_ALONE, _VISITS_APART = 1.0, 0.3
_MANY_EXAMPLES, _MOST_VISITS_AMONG_MANY = 100_000, 0.6  # many examples stand in for each other
_FEWEST_VISITS = 4_000  # these cost less than the rest of a round
# Longer pieces and runs are faster to read, and shorter ones are better shuffled.
_EXAMPLES_PER_PIECE, _EXAMPLES_PER_RUN = 2048, 16


@dataclass(frozen=True)
class Ascent:
    """Measure the loss at `weights`, then improve the multipliers against a copy of them."""

    loss: Loss
    threads: int | None
    weights: PackedWeights
    steps: Steps  # for one block; each of P blocks must act as if it moved W P times as far
    most_passes: int
    seed: tuple[int, int]
    loss_at_zero: bool  # the weights are 0, where the caller knows the loss
    scales: np.ndarray  # the multiples of the weights at which to measure the loss
    enough: np.ndarray  # for each, a loss that ends the solve, and so the need to ascend
    may_round: bool  # see `Totals`

    @property
    def constants(self) -> tuple[object, ...]:
        return self.loss, self.loss.panels

    @property
    def nbytes(self) -> int:
        return self.weights.data.nbytes + self.steps.by_feature.nbytes

    def __call__(self, block: Block, states: States) -> Totals:
        own_weights = cache(self.weights.copy)  # streamed shards go on from the resident ones'
        steps = self.steps._replace(by_column=self.steps.by_column * block.count)
        alone = block.count == 1 and not block.streamed
        visits = _VISITS_ALONE if block.count == 1 else _VISITS_APART

        def set_multipliers(batch: ShardGroup) -> np.ndarray:
            loss = np.zeros(len(self.scales))
            if not self.loss_at_zero:
                batch.scan(self.weights)
                loss = batch.scaled_losses(self.scales)
                if alone and np.any(loss <= self.enough):
                    return loss
            for work in batch.shards:
                work.multipliers = states.get(work.number, work.multipliers)
                if self.loss_at_zero:
                    work.worst.gains[work.examples.costs > 0] = 1
            random = np.random.default_rng([*self.seed, batch.shards[0].number])
            _improve(batch, own_weights(), steps, self.most_passes, visits, random)
            if not block.streamed:
                own_weights.cache_clear()  # before V takes up its memory
            return loss

        totals = sum_batches(block, self.loss, self.threads, set_multipliers)
        return replace(totals, may_round=self.may_round)


def _improve(
    batch: ShardGroup,
    weights: PackedWeights,
    steps: Steps,
    passes: int,
    visits: float,
    random: np.random.Generator,
) -> None:
    """Make shuffled passes over the examples that are not settled, fewer of them in each."""
    tree = batch.loss.constraints
    shrinking_margins = [np.empty_like(work.worst.leads) for work in batch.shards]

    def prepare(at: int) -> tuple[np.ndarray, Multipliers]:
        work = batch.shards[at]
        return make_room(
            work.multipliers, work.examples, work.worst, _MARGIN, shrinking_margins[at]
        )

    def visit(piece: tuple[int, np.ndarray]) -> None:
        at, order = piece
        work = batch.shards[at]
        ascend(
            work.rows,
            work.examples,
            order,
            *rooms[at],
            weights,
            tree,
            steps,
            work.scratch(),
            shrinking_margins[at],
        )

    rooms = batch.each(prepare, range(len(shrinking_margins)))
    if (n_examples := sum(map(len, shrinking_margins))) > _MANY_EXAMPLES:
        visits = min(visits, _MOST_VISITS_AMONG_MANY)
    visits_left = max(visits * n_examples, _FEWEST_VISITS)
    for turn in range(passes):
        margin = _MARGIN / 2 ** (turn % _HALVINGS)
        unsettled = [
            np.flatnonzero(shrinking_margin < margin) for shrinking_margin in shrinking_margins
        ]
        if not (total := sum(map(len, unsettled))):
            break
        batch.each(visit, _pieces(unsettled, random))
        visits_left -= total
        if visits_left <= 0:
            break

    def keep_filled(at: int) -> None:
        slots = rooms[at][1]
        batch.shards[at].multipliers = slots.where(np.flatnonzero(slots.values > 0))

    batch.each(keep_filled, range(len(rooms)))


def _pieces(
    examples: list[np.ndarray], random: np.random.Generator
) -> list[tuple[int, np.ndarray]]:
    """Shuffle each shard's examples, and interleave the shards."""
    size = min(_EXAMPLES_PER_PIECE, max(64, sum(map(len, examples)) // 64))
    pieces = [
        (at, order[first : first + size])
        for at, order in enumerate(_shuffled(chosen, random) for chosen in examples)
        for first in range(0, len(order), size)
    ]
    return [pieces[place] for place in random.permutation(len(pieces))]


def _shuffled(examples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle a long list in runs, which are faster to read. Ingest has shuffled the rows."""
    run = min(_EXAMPLES_PER_RUN, 1 + len(examples) // 1024)
    places = (random.permutation(-(-len(examples) // run))[:, None] * run + np.arange(run)).ravel()
    return examples[places[places < len(examples)]]
