"""The dual solver: block ascent on the multipliers, with a proximal step on the coordinator.

Blocks that ascend apart overshoot together, most on the features that all of them use. So the
weights sent out do not jump to W(V). They go part of the way from a moving centre, with momentum:
a small part on frequent features and nearly all of it on rare ones. See docs/methods.md.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist.execution import Blocks, usable_cores
from hotdist.kernels.layout import Multipliers, PackedWeights, Steps
from hotdist.kernels.penalty import Products, TreeMatrix, advance, measure_solution
from hotdist.solvers.ascent import Ascent
from hotdist.solvers.jobs import Repair
from hotdist.solvers.loss import Totals, thread_map
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rounds import StoppingRule
from hotdist.solvers.signs import Signs

# The constants are measured: they took the fewest rounds on text and image corpora.
_PULL_ALONE, _PULL_APART, _PULL_GROWTH = 0.1, 32.0, 1.6
_MOMENTUM = 0.5  # among several blocks; one block does better without
_LEAST_LAG, _MOST_LAG = 0.1, 0.4  # shares of the gap between which the inertia is left alone
_PACE_ALONE, _PACE, _SLOWEST_PACE = 1.1, 0.4, 0.02
_BOOST_RANGE = 1e-8, 1e4
_GRADES = 8  # columns share a row of steps with those whose mass is within a factor of 4
_ENTRIES_A_THREAD = 250_000
# Where the rows are nearly separable, slightly longer weights clear many small violations at once.
_SCALES = np.array([1, 0.97, *(1 + 3.0 ** -np.arange(1, 10))], np.float32).astype(float)


@dataclass
class _Boost:
    """A factor on the inertia, steered by how much of the gap is the weights' lag behind W(V)."""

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
            self.value = float(np.clip(self.value * np.exp(direction * self.pace), *_BOOST_RANGE))
            self.direction = direction


class DualSolver:
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        self.problem, self.blocks, self.rule = problem, blocks, rule
        loss = problem.loss
        self.bounds = problem.first_bounds()
        self.best = self.query = PackedWeights.zeros(loss.n_features, loss.panel_starts)
        self.at_zero, self.query_penalty, self.query_lag, self.dual = True, 0.0, 0.0, 0.0
        self.multipliers: Mapping[int, Multipliers] = {}
        # Without momentum these two are equal, so they share their memory until it sets in.
        self.centre = self.previous = np.zeros(loss.shape, np.float32)
        self.signs = Signs(problem.penalty)
        self.boost = _Boost(_PACE_ALONE if problem.survey.blocks == 1 else _PACE)
        self.steps = self._steps(self._first_mass(), problem.survey.blocks)

    def state(self) -> State:
        own = {"signs": self.signs.values, "boost": np.array(self.boost.value)}
        return State(self.bounds.copy(), self.best, self.multipliers, own)

    def restore(self, state: State) -> None:
        self.bounds, self.best = state.bounds.copy(), state.best
        self.signs = Signs(self.problem.penalty, state.own["signs"])
        self.boost = _Boost(_PACE, float(state.own["boost"]))
        self.start_near(state.best, state.multipliers)

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        if not multipliers:
            return
        if weights is not None:
            weights.write_columns(self.centre)
            self.previous = self.centre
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
        )
        totals = self.blocks.run(job, self.multipliers)
        del job
        if not self.at_zero:
            values = totals.loss + penalties
            least = int(np.argmin(values))
            if bounds.offer_upper(float(values[least])):
                self.best = self.query.scaled(scales[least]) if least else self.query
            if self.rule.is_met(bounds):
                return
            self.boost.steer(self.query_lag / max(values[least] - self.dual, 1e-300))
        self._absorb(totals)

    def _first_mass(self) -> np.ndarray:
        """Guess the multipliers' mass on each column, before there are any."""
        loss, survey = self.problem.loss, self.problem.survey
        costs = survey.column_costs(loss)
        tree = loss.constraints
        if tree.whole_path or tree.among_leaves:
            for column in range(len(costs) - 1, -1, -1):
                if tree.parents[column] >= 0:
                    costs[tree.parents[column]] += costs[column]
        mean_cost = loss.label_costs @ survey.label_weights / survey.label_weights.sum()
        return costs / (2 * max(1.0, mean_cost * survey.mean_squares.sum()))

    def _steps(self, mass: np.ndarray, blocks: int) -> Steps:
        by_column = 1 / (self.signs.curvature_room() * self.problem.penalty.diagonal)
        mass = mass * by_column
        heaviest = max(mass.max(), 1e-300)
        lightness = heaviest / np.maximum(mass, heaviest * 4.0**-_GRADES)
        grades = np.fmin(np.round(np.log(lightness) / np.log(4)), _GRADES)  # an index, even if NaN
        grade_mass = heaviest / 4.0 ** np.arange(_GRADES + 1)
        overshoot = _PULL_ALONE + _PULL_APART * (blocks - 1) ** _PULL_GROWTH
        pull = overshoot * grade_mass[:, None] * self.problem.survey.mean_squares
        inertia = np.sqrt(1 + self.boost.value * (blocks - 1 + pull))
        return Steps(by_column, grades.astype(np.int32), (1 / inertia).astype(np.float32))

    def _absorb(self, totals: Totals, jump: bool = False) -> None:
        """Take the lower bound from the blocks' sums, and step to the next query."""
        self.multipliers, loss = totals.multipliers, self.problem.loss

        def measure(factors: TreeMatrix) -> tuple[float, Products]:
            return self._over_features(measure_solution, factors, totals.sums)

        def enough(quadratic: float) -> float:
            lower = max(self.bounds.lower, totals.linear - quadratic / 2)
            return 0.05 * (self.bounds.upper - lower)

        self.dual = totals.linear - self.signs.improve(measure, enough) / 2
        self.bounds.offer_lower(self.dual)
        steps = self.steps = self._steps(totals.mass, totals.blocks)
        if jump:
            steps = steps._replace(by_feature=np.ones_like(steps.by_feature))
        self.query = PackedWeights.zeros(loss.n_features, loss.panel_starts)
        momentum = _MOMENTUM if totals.blocks > 1 else 0.0
        if not momentum:
            self.previous = self.centre
        elif self.previous is self.centre:
            self.previous = self.centre.copy()
        moving = (self.centre, self.previous, steps, momentum, loss.constraints, self.query)
        distance, products = self._over_features(advance, self.signs.factors, totals.sums, *moving)
        self.query_lag = distance / 2 + self.signs.shortfall(products)
        self.query_penalty, self.at_zero = self.problem.penalty.value(products), False

    def _over_features(
        self, kernel: Callable[..., float], factors: TreeMatrix, sums: np.ndarray, *more: Any
    ) -> tuple[float, Products]:
        """Run a kernel on a range of features in each of the coordinator's threads, and sum."""
        threads = min(self.problem.threads or usable_cores(), sums.size // _ENTRIES_A_THREAD + 1)
        edges = np.linspace(0, sums.shape[1], threads + 1).astype(int).tolist()
        parts = [self.problem.penalty.no_products() for _ in range(threads)]
        with thread_map(threads) as each:
            totals = each(
                lambda i: kernel(factors, sums, edges[i], edges[i + 1], parts[i], *more),
                range(threads),
            )
        return sum(totals), Products(*(np.sum(field, axis=0) for field in zip(*parts, strict=True)))
