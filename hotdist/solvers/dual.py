"""The dual solver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist.execution import Blocks, usable_cores
from hotdist.kernels.layout import Multipliers, PackedWeights, Steps
from hotdist.kernels.penalty import Products, TreeMatrix, advance, measure_solution
from hotdist.objective.penalties import Penalty
from hotdist.solvers.jobs import Ascent, Repair
from hotdist.solvers.loss import Loss, Totals, thread_map
from hotdist.solvers.rounds import Bounds, StoppingRule
from hotdist.solvers.signs import Signs
from hotdist.solvers.survey import Survey

D = dict(k0=2.0, kp=2.0, mom=0.5, lo=0.02, hi=0.2, up=1.5, down=1.5, r0=1.0, show=False, floor=0.0)
_GRADES = 8
_ENTRIES_A_THREAD = 250_000


@dataclass(frozen=True)
class Problem:
    loss: Loss
    penalty: Penalty
    survey: Survey
    threads: int | None
    seed: int


class DualSolver:
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        self.problem, self.blocks, self.rule = problem, blocks, rule
        loss = problem.loss
        start = problem.survey.loss_at_zero(loss)
        self.bounds = Bounds(start, upper=start, lower=0.0)
        self.best = self.query = PackedWeights.zeros(loss.n_features, loss.panel_starts)
        self.at_zero, self.query_penalty, self.query_distance, self.dual = True, 0.0, 0.0, 0.0
        self.multipliers: Mapping[int, Multipliers] = {}
        self.centre, self.previous = np.zeros(loss.shape, np.float32), np.zeros(loss.shape, np.float32)
        self.signs = Signs(problem.penalty)
        self.boost = 1.0
        self.steps = self._steps(self._first_mass(), problem.survey.blocks)

    def _first_mass(self) -> np.ndarray:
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
        grades = np.round(np.log(heaviest / np.maximum(mass, heaviest * 4.0**-_GRADES)) / np.log(4))
        grade_mass = heaviest / 4.0 ** np.arange(_GRADES + 1)
        pull = D["k0"] * blocks ** D["kp"] * grade_mass[:, None] * self.problem.survey.mean_squares
        inertia = np.sqrt(1 + self.boost * (D["r0"] * (blocks - 1) + D["floor"] + pull))
        return Steps(by_column, grades.astype(np.int32), (1 / inertia).astype(np.float32))

    def play_round(self) -> None:
        problem, bounds = self.problem, self.bounds
        job = Ascent(
            problem.loss,
            problem.threads,
            self.query,
            self.steps,
            seed=(problem.seed, len(bounds.history)),
            loss_at_zero=self.at_zero,
            enough=self.rule.sufficient_upper(bounds) - self.query_penalty,
        )
        totals = self.blocks.run(job, self.multipliers)
        if not self.at_zero:
            value = totals.loss + self.query_penalty
            if bounds.offer_upper(value):
                self.best = self.query
            share = self.query_distance / 2 / max(value - self.dual, 1e-300)
            if D["show"]:
                print(f"q={value:.1f} d={self.dual:.1f} share={share:.3f} boost={self.boost:.2f} rho={self.signs.curvature_room():.2f}")
            if share > D["hi"]:
                self.boost /= D["down"]
            elif share < D["lo"]:
                self.boost *= D["up"]
        self._absorb(totals)

    def _absorb(self, totals: Totals) -> None:
        self.multipliers, loss = totals.multipliers, self.problem.loss

        def measure(factors: TreeMatrix) -> tuple[float, Products]:
            return self._over_features(measure_solution, factors, totals.sums)

        def enough(quadratic: float) -> float:
            return 0.05 * (self.bounds.upper - max(self.bounds.lower, totals.linear - quadratic / 2))

        self.dual = totals.linear - self.signs.improve(measure, enough) / 2
        self.bounds.offer_lower(self.dual)
        self.steps = self._steps(totals.mass, totals.blocks)
        self.query = PackedWeights.zeros(loss.n_features, loss.panel_starts)
        state = (self.centre, self.previous, self.steps, D["mom"], loss.constraints, self.query)
        self.query_distance, products = self._over_features(
            advance, self.signs.factors, totals.sums, *state
        )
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
        return sum(totals), Products(*(sum(field) for field in zip(*parts, strict=True)))
