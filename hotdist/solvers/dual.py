"""The dual solver. With V the sum of the rows under multipliers a, it solves

    max over a ≥ 0 and s in [−1, 1] of   Σ a·Δ − ½ ⟨V, K(s)⁻¹ V⟩,   where a row's Σ a ≤ its cost.

The method is distributed dual block ascent (CoCoA+: Ma et al., ICML 2015), inside an accelerated
proximal point method (Shalev-Shwartz and Zhang, ICML 2014). Blocks that ascend apart overshoot
together, most on the features that all of them use. So the weights sent out do not jump to
W(V) = K(s)⁻¹ V. They go part of the way from a moving centre, with momentum: a small part on
frequent features, whose proximal term is strong, and nearly all of it on rare ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from hotdist.execution import Block, Blocks
from hotdist.kernels.ascent import Slots, ascend, make_slots
from hotdist.kernels.layout import Examples, Multipliers, Steps, Worst
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import advance
from hotdist.solvers.jobs import Job, ShardBatch
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import Problem, Solver, State
from hotdist.solvers.rounds import StoppingRule

# An example whose scores may move this far is skipped. The margin halves with each pass. A wider
# one makes a pass longer, and a narrower one leaves examples for the next round.
_MARGIN, _HALVINGS = 0.2, 6
# Passes go on until this many visits have been made for each row. More visits save rounds on
# one block. Among several they do not, because each block then perfects a step against stale W.
_VISITS_ALONE, _VISITS_APART = 1.0, 0.3
_MANY_ROWS, _MOST_VISITS_AMONG_MANY = 100_000, 0.6  # many rows stand in for each other
_VISITS_BY_LEVEL = 1.5  # times as many, where each visit is to only one level of a row
_FEWEST_VISITS = 4_000  # these cost less than the rest of a round
# Longer parts and runs are faster to read, and shorter ones are better shuffled.
_EXAMPLES_PER_PART, _EXAMPLES_PER_RUN = 2048, 16

# The coordinator's constants took the fewest rounds on text and image corpora.
# The proximal term of a feature, for each unit of its curvature: with one block, and for each
# further block to the given power. A weaker term lets blocks overshoot; a stronger one makes W lag.
_PROXIMAL_ALONE, _PROXIMAL_APART, _PROXIMAL_GROWTH = 0.8, 32.0, 1.6
_MOMENTUM = 0.5  # more oscillates, and less adds rounds; one block does better without any
_CROWD = 4  # fewer blocks than this overshoot less, and get that share of both
_LEAST_LAG, _MOST_LAG = 0.1, 0.4  # shares of the gap between which the damping is left alone
# The log of the damping's change in a round. A faster pace finds its level sooner, but may cycle.
_PACE_ALONE, _PACE, _SLOWEST_PACE = 1.1, 0.4, 0.02
_DAMPING_RANGE = 1e-8, 1e4
_GRADES = 8  # columns share a row of steps with those whose mass is within a factor of 4
# Where the rows are nearly separable, slightly longer weights clear many small violations at once.
_SCALES = np.array([1, 0.97, *(1 + 3.0 ** -np.arange(1, 10))], np.float32).astype(float)


@dataclass(frozen=True)
class Ascent(Job):
    """A block's job: measure the loss at `weights`, then ascend against a copy of them."""

    weights: PackedWeights
    steps: Steps  # for one block; each of P blocks must act as if it moved W P times as far
    most_passes: int
    seed: tuple[int, int]
    at_zero: bool  # the weights are 0, where the caller knows the loss
    scales: np.ndarray  # the multiples of the weights at which to measure the loss
    enough: np.ndarray  # for each, a loss that ends the solve, and so the need to ascend
    may_round: bool  # see `Totals`

    def __call__(self, block: Block, states: Mapping[int, Multipliers]) -> Totals:
        totals = Totals.zero(self.loss)
        own_weights = cache(partial(self.weights.scaled, 1))  # one copy, for all the batches

        def ascend_batch(batch: ShardBatch) -> None:
            if self.at_zero:
                worst = batch.each(_worst_at_zero, batch.examples)
            else:
                _, worst = batch.scan(self.weights)
                losses = batch.each(self._scaled_losses, batch.examples, worst)
                totals.loss += np.sum(losses, axis=0)
                if block.count == 1 and not block.streamed and np.any(totals.loss <= self.enough):
                    return
            given = [states.get(number, Multipliers.none()) for number in batch.shards]
            slots = batch.each(make_slots, given, batch.examples, worst, [_MARGIN] * len(given))
            self._make_passes(batch, slots, own_weights(), block.count)
            multipliers = batch.each(_filled, slots)
            del slots  # before V takes up its memory
            if not block.streamed:
                own_weights.cache_clear()
            batch.add_multipliers(multipliers, totals)

        self.each_batch(block, ascend_batch)
        totals.may_round = self.may_round
        return totals

    def _scaled_losses(self, examples: Examples, worst: Worst) -> np.ndarray:
        """Return the loss at each multiple of W. Where Δ is always 1, the worst stay the worst."""
        near = np.flatnonzero(worst.gains > 1 - 1 / self.scales.min())
        margins, costs = 1 - worst.gains[near], examples.costs[near]
        return np.einsum("te,e->t", np.maximum(1 - self.scales[:, None] * margins, 0), costs)

    def _make_passes(
        self, batch: ShardBatch, slots: list[Slots], weights: PackedWeights, n_blocks: int
    ) -> None:
        """Make shuffled passes over the examples that are not settled, fewer of them in each."""
        steps = self.steps._replace(by_column=self.steps.by_column * n_blocks)
        random = np.random.default_rng([*self.seed, min(batch.shards)])

        def visit(part: tuple[int, np.ndarray]) -> None:
            at, order = part
            ascend(batch.examples[at], order, slots[at], weights, self.loss.constraints, steps)

        visits = _VISITS_ALONE if n_blocks == 1 else _VISITS_APART
        n_rows = sum(len(shard.labels) for shard in batch.shards.values())
        if n_rows > _MANY_ROWS:
            visits = min(visits, _MOST_VISITS_AMONG_MANY)
        if batch.examples[0].per_row > 1:
            visits *= _VISITS_BY_LEVEL
        visits_left = max(visits * n_rows, _FEWEST_VISITS)
        for turn in range(self.most_passes):
            margin = _MARGIN / 2 ** (turn % _HALVINGS)
            unsettled = [np.flatnonzero(each.margins < margin) for each in slots]
            batch.each(visit, _parts(unsettled, random))
            visited = sum(map(len, unsettled))
            visits_left -= visited
            if not visited or visits_left <= 0:
                break


def _worst_at_zero(examples: Examples) -> Worst:
    worst = Worst.unknown(len(examples.costs))
    worst.gains[examples.costs > 0] = 1
    return worst


def _filled(slots: Slots) -> Multipliers:
    return slots.multipliers.where(np.flatnonzero(slots.multipliers.values > 0))


def _parts(examples: list[np.ndarray], random: np.random.Generator) -> list[tuple[int, np.ndarray]]:
    """Shuffle each shard's examples, and interleave the shards."""
    size = min(_EXAMPLES_PER_PART, max(64, sum(map(len, examples)) // 64))
    parts = []
    for at, chosen in enumerate(examples):
        order = _shuffled(chosen, random)
        parts += [(at, order[first : first + size]) for first in range(0, len(order), size)]
    return [parts[place] for place in random.permutation(len(parts))]


def _shuffled(examples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle a long list in runs, which are faster to read. Ingest has shuffled the rows."""
    run = min(_EXAMPLES_PER_RUN, 1 + len(examples) // 1024)
    firsts = random.permutation(np.arange(0, len(examples), run))
    places = (firsts[:, None] + np.arange(run)).ravel()
    return examples[places[places < len(examples)]]


@dataclass
class _Damping:
    """A factor on the proximal term, steered by how much of the gap is W's lag behind W(V)."""

    pace: float  # the log of the factor by which it changes in a round
    value: float = 1.0
    direction: int = 0

    def steer(self, lag_share: float) -> None:
        if not (lag_share < _LEAST_LAG or lag_share > _MOST_LAG):
            return
        direction = 1 if lag_share < _LEAST_LAG else -1
        if direction == -self.direction:  # turning back slows it down, or the solver would cycle
            self.pace = max(0.5 * self.pace, _SLOWEST_PACE)
        else:
            self.pace = max(self.pace, min(1.05 * self.pace, _PACE))
        self.value = float(np.clip(self.value * np.exp(direction * self.pace), *_DAMPING_RANGE))
        self.direction = direction


class DualSolver(Solver):
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        super().__init__(problem, blocks)
        self.rule = rule
        self.query, self.at_zero = self.best, True
        self.query_penalty = self.query_lag = 0.0  # the lag is the part of the gap that W(V) lacks
        self.dual = 0.0  # the lower bound that the latest multipliers prove
        # Without momentum these two are equal, so they share their memory until it sets in.
        self.centre = self.previous = np.zeros(problem.loss.panels.size, np.float32)
        self.damping = _Damping(_PACE_ALONE if problem.statistics.blocks == 1 else _PACE)
        self.steps = self._steps(self._first_mass(), problem.statistics.blocks)

    def _own_state(self) -> dict[str, float]:
        return {"boost": self.damping.value}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.damping = _Damping(_PACE, float(state.own["boost"]))
        self.start_near(state.best, state.multipliers)

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        if not multipliers:
            return
        if weights is not None:
            self.previous = self.centre = weights.unpack()
        self._absorb(self._repair(multipliers), jump=weights is None)

    def play_round(self) -> None:
        problem, bounds = self.problem, self.bounds
        scales = np.ones(1) if problem.loss.constraints.by_distance else _SCALES
        penalties = scales**2 * self.query_penalty
        job = Ascent(
            problem.loss,
            problem.threads,
            self.query,
            self.steps,
            problem.most_passes,
            seed=(problem.seed, len(bounds.history)),
            at_zero=self.at_zero,
            scales=scales,
            enough=self.rule.sufficient_upper(bounds) - penalties,
            may_round=problem.may_round(bounds),
        )
        totals = self.blocks.run(job, self.multipliers)
        del job
        if not self.at_zero:
            values = totals.loss + penalties
            least = int(np.argmin(values))
            if bounds.offer_upper(float(values[least])):
                self.best = self.query.scaled(scales[least]) if least else self.query
                self.best_signs = self.signs.values
            if self.rule.is_met(bounds):
                return
            self.damping.steer(self.query_lag / max(values[least] - self.dual, 1e-300))
        self._absorb(totals)

    def _first_mass(self) -> np.ndarray:
        """Guess the multipliers' mass on each column, before there are any."""
        loss, statistics = self.problem.loss, self.problem.statistics
        costs = statistics.column_costs(loss)
        tree = loss.constraints
        if tree.whole_path or tree.among_leaves:
            for column in range(len(costs) - 1, -1, -1):
                if tree.parents[column] >= 0:
                    costs[tree.parents[column]] += costs[column]
        mean_cost = loss.label_costs @ statistics.label_weights / statistics.label_weights.sum()
        return costs / (2 * max(1.0, mean_cost * statistics.mean_squares.sum()))

    def _steps(self, mass: np.ndarray, blocks: int) -> Steps:
        """Choose the steps for the multipliers' `mass` on each column, and a number of blocks."""
        penalty = self.problem.penalty
        # K(s) ⪰ room · diag(K), so this diagonal is a safe model of K(s)⁻¹.
        room = penalty.room(penalty.couplings(self.signs.values), penalty.diagonal)
        by_column = 1 / (room * penalty.diagonal)
        mass = mass * by_column
        heaviest = max(mass.max(), 1e-300)
        lightness = heaviest / np.maximum(mass, heaviest * 4.0**-_GRADES)
        grades = np.fmin(np.round(np.log(lightness) / np.log(4)), _GRADES)  # an index, even if NaN
        grade_mass = heaviest / 4.0 ** np.arange(_GRADES + 1)
        apart = _PROXIMAL_APART * min(1, blocks / _CROWD) * (blocks - 1) ** _PROXIMAL_GROWTH
        overshoot = _PROXIMAL_ALONE + apart
        proximal = overshoot * grade_mass[:, None] * self.problem.statistics.mean_squares
        by_feature = 1 / np.sqrt(1 + self.damping.value * (blocks - 1 + proximal))
        return Steps(by_column, grades.astype(np.int32), by_feature.astype(np.float32))

    def _absorb(self, totals: Totals, jump: bool = False) -> None:
        """Take the lower bound from the blocks' sums, and step or `jump` towards W(V)."""
        self.multipliers = totals.multipliers
        sweeper = self.problem.sweeper
        quadratic = self.signs.fit_to_sums(sweeper, totals, self.bounds)
        self.dual = totals.linear - self.problem.before_rounding(quadratic, totals.rounding) / 2
        self.bounds.offer_lower(self.dual)
        steps = self.steps = self._steps(totals.mass, totals.blocks)
        if jump:
            steps = steps._replace(by_feature=np.ones_like(steps.by_feature))
        self.query = PackedWeights.zeros(sweeper.panels)
        momentum = _MOMENTUM * min(1, totals.blocks / _CROWD) if totals.blocks > 1 else 0.0
        if not momentum:
            self.previous = self.centre
        elif self.previous is self.centre:
            self.previous = self.centre.copy()
        moving = (self.centre, self.previous, steps, momentum, self.query)
        distance, products = sweeper.run(advance, self.signs.factors, totals.sums, *moving)
        self.query_lag = distance / 2 + self.signs.shortfall(products)
        self.query_penalty, self.at_zero = self.problem.penalty.value(products), False
