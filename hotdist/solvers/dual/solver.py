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

import numpy as np

from hotdist.execution import Blocks
from hotdist.kernels.layout import Multipliers, Steps
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import advance
from hotdist.solvers.dual.ascent import Ascent
from hotdist.solvers.jobs import Repair
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rounds import StoppingRule
from hotdist.solvers.signs import Signs

# The constants took the fewest rounds on text and image corpora.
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


@dataclass
class _Damping:
    """A factor on the proximal term, steered by how much of the gap is W's lag behind W(V)."""

    pace: float  # the log of the factor by which it changes in a round
    value: float = 1.0
    direction: int = 0

    def steer(self, lag_share: float) -> None:
        direction = int(lag_share < _LEAST_LAG) - int(lag_share > _MOST_LAG)
        if direction:
            # Turning back slows it down, or it would keep the solver in a cycle.
            if direction == -self.direction:
                self.pace = max(0.5 * self.pace, _SLOWEST_PACE)
            else:
                self.pace = max(self.pace, min(1.05 * self.pace, _PACE))
            self.value = float(np.clip(self.value * np.exp(direction * self.pace), *_DAMPING_RANGE))
            self.direction = direction


class DualSolver:
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        self.problem, self.blocks, self.rule = problem, blocks, rule
        loss = problem.loss
        self.bounds = problem.first_bounds()
        self.best = self.query = PackedWeights.zeros(loss.panels)
        self.at_zero, self.query_penalty, self.query_lag, self.dual = True, 0.0, 0.0, 0.0
        self.multipliers: Mapping[int, Multipliers] = {}
        # Without momentum these two are equal, so they share their memory until it sets in.
        self.centre = self.previous = np.zeros(loss.panels.size, np.float32)
        self.signs = Signs(problem.penalty)
        self.best_signs = self.signs.values
        self.damping = _Damping(_PACE_ALONE if problem.statistics.blocks == 1 else _PACE)
        self.steps = self._steps(self._first_mass(), problem.statistics.blocks)

    def state(self) -> State:
        own = {"signs": self.signs.values, "boost": np.array(self.damping.value)}
        return State(self.bounds.copy(), self.best, self.best_signs, self.multipliers, own)

    def restore(self, state: State) -> None:
        self.bounds, self.best, self.best_signs = state.bounds.copy(), state.best, state.best_signs
        self.signs = Signs(self.problem.penalty, state.own["signs"])
        self.damping = _Damping(_PACE, float(state.own["boost"]))
        self.start_near(state.best, state.multipliers)

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        if not multipliers:
            return
        if weights is not None:
            self.previous = self.centre = weights.unpack()
        totals = self.blocks.run(Repair(self.problem.loss, self.problem.threads), multipliers)
        self._absorb(totals, jump=weights is None)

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
            loss_at_zero=self.at_zero,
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
        by_column = 1 / (self.signs.curvature_room() * self.problem.penalty.diagonal)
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
        """Take the lower bound from the blocks' sums, and step to the next query."""
        self.multipliers, loss = totals.multipliers, self.problem.loss
        sweeper = self.problem.sweeper
        quadratic = self.signs.fit_to_sums(sweeper, totals, self.bounds)
        self.dual = totals.linear - self.problem.before_rounding(quadratic, totals.rounding) / 2
        self.bounds.offer_lower(self.dual)
        steps = self.steps = self._steps(totals.mass, totals.blocks)
        if jump:
            steps = steps._replace(by_feature=np.ones_like(steps.by_feature))
        self.query = PackedWeights.zeros(loss.panels)
        momentum = _MOMENTUM * min(1, totals.blocks / _CROWD) if totals.blocks > 1 else 0.0
        if not momentum:
            self.previous = self.centre
        elif self.previous is self.centre:
            self.previous = self.centre.copy()
        moving = (self.centre, self.previous, steps, momentum, self.query)
        distance, products = sweeper.run(advance, self.signs.factors, totals.sums, *moving)
        self.query_lag = distance / 2 + self.signs.shortfall(products)
        self.query_penalty, self.at_zero = self.problem.penalty.value(products), False
