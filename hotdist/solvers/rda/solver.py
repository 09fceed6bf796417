"""Minimise J(W) = loss + penalty by regularised dual averaging.

The method is Xiao's (JMLR 11, 2010), with the two bounds of Zhou, Xiao and Wu, "Hierarchical
Classification via Orthogonal Transfer" (2010). J is split into a ridge and a convex rest φ, whose
tangent planes are averaged. Blocks sum the loss and its subgradient.

Its variables are the panels' entries. For any signs s, the least of ½⟨W, K(s) W⟩ over the other
weights is a convex quadratic of them that lies under the penalty, so its tangent does too. Where
all panels are full, s is the sign of each product, and that is the paper's subgradient.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hotdist.execution import Block, Blocks
from hotdist.kernels.layout import Examples, Multipliers, Worst
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import RESIDUALS_TO_SUMS, WEIGHTS_TO_RESIDUALS
from hotdist.solvers.jobs import Job, ShardBatch
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import Problem, Solver, State
from hotdist.solvers.rda.averaging import Averaging, DualAverage, Plane, Ridge


@dataclass(frozen=True)
class Subgradient(Job):
    """Put each example's whole cost on its worst violated constraint: −V is then a subgradient."""

    weights: PackedWeights

    def __call__(self, block: Block, _: object) -> Totals:
        totals = Totals.zero(self.loss)

        def on_worst(examples: Examples, worst: Worst) -> Multipliers:
            violated = np.flatnonzero(worst.competitors >= 0).astype(np.int32)
            return Multipliers(violated, worst.competitors[violated], examples.costs[violated])

        def add_batch(batch: ShardBatch) -> None:
            loss, worst = batch.scan(self.weights)
            batch.add_multipliers(batch.each(on_worst, batch.examples, worst), totals)
            totals.loss += loss

        self.each_batch(block, add_batch)
        totals.multipliers.clear()  # RDA needs only their sums
        return totals


class RdaSolver(Solver):
    def __init__(self, problem: Problem, blocks: Blocks, averaging: Averaging) -> None:
        super().__init__(problem, blocks)
        panels, penalty = problem.loss.panels, problem.penalty
        # The paper takes one λ for all columns. One that follows k's diagonal is a larger ridge.
        shape = np.ones(len(penalty.diagonal)) if averaging == "uniform" else penalty.diagonal
        moduli = penalty.convex_share(shape) * shape
        heights = panels.heights[panels.of_column]
        self.ridge = Ridge(np.repeat(moduli, heights) if np.ptp(moduli) else moduli[0])
        self.average = DualAverage(self.ridge, averaging)
        if averaging == "line-search":
            self.average.set(Plane(0.0, np.zeros(panels.size)))
        self.best_entries = self.query = np.zeros(panels.size, np.float32)

    def _own_state(self) -> dict[str, np.ndarray | float]:
        plane = self.average.plane
        return {"count": self.average.count, **(plane._asdict() if plane else {})}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.best_entries = state.best.unpack()
        self.average.count, self.average.moved = int(state.own["count"]), True
        if "slope" in state.own:
            self.average.set(Plane(float(state.own["intercept"]), state.own["slope"].ravel()))
            self.query = self.average.next_query(self.best_entries).astype(np.float32)

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        if weights is not None:
            self.query = weights.unpack()
        if multipliers:
            self.average.add(self._plane(self._repair(multipliers))[1])
            self.bounds.offer_lower(self.average.lower)

    def play_round(self) -> None:
        loss = self.problem.loss
        weights = PackedWeights.pack(self.query, loss.panels)
        totals = self.blocks.run(Subgradient(loss, self.problem.threads, weights), {})
        penalty, plane = self._plane(totals)
        if self.bounds.offer_upper(totals.loss + penalty):
            self.best, self.best_entries, self.best_signs = weights, self.query, self.signs.values
        del totals
        self.average.add(plane)
        self.bounds.offer_lower(self.average.lower)
        self.query = self.average.next_query(self.best_entries).astype(np.float32)

    def _plane(self, totals: Totals) -> tuple[float, Plane]:
        """Return the penalty at the query, and the loss's plane with the penalty's added."""
        problem, slope = self.problem, self.query.astype(np.float64)
        quadratic, products = self.signs.fit_to_weights(problem.sweeper, slope, self.bounds)
        stages = WEIGHTS_TO_RESIDUALS | RESIDUALS_TO_SUMS
        problem.sweeper.sweep(self.signs.factors, slope, stages, in_place=True)
        slope -= totals.sums
        shrunk = np.multiply(self.ridge.modulus, self.query, dtype=float)
        slope -= shrunk
        # What the ridge leaves of the quadratic is of degree two, so its tangent meets W = 0 at
        # minus itself.
        rest = quadratic - float(np.einsum("j,j", shrunk, self.query)) / 2
        return problem.penalty.value(products), Plane(totals.linear - rest, slope)
