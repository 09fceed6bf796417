"""Minimise J(W) = loss + penalty by regularised dual averaging.

The method is Xiao's (JMLR 11, 2010), with the two bounds of Zhou, Xiao and Wu, "Hierarchical
Classification via Orthogonal Transfer" (2010). J is split into a ridge and a convex rest φ, whose
tangent planes are averaged. Blocks sum the loss and its subgradient.

Its variables are the panels' entries. For any signs s, the least of ½⟨W, K(s) W⟩ over the other
weights is a convex quadratic of them that lies under the penalty, so its tangent does too. Where
all panels are full, s is the sign of each product, and that is the paper's subgradient.
"""

from collections.abc import Mapping

import numpy as np

from hotdist.execution import Blocks
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import RESIDUALS_TO_SUMS, WEIGHTS_TO_RESIDUALS
from hotdist.solvers.jobs import Repair, Subgradient
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rda.averaging import Averaging, DualAverage, Plane, Ridge
from hotdist.solvers.signs import Signs


class RdaSolver:
    def __init__(self, problem: Problem, blocks: Blocks, averaging: Averaging) -> None:
        self.problem, self.blocks = problem, blocks
        panels, penalty = problem.loss.panels, problem.penalty
        # The paper takes one λ for all columns. One that follows k's diagonal is a larger ridge.
        shape = np.ones(len(penalty.diagonal)) if averaging == "uniform" else penalty.diagonal
        moduli = penalty.convex_share(shape) * shape
        heights = panels.heights[panels.of_column]
        self.ridge = Ridge(np.repeat(moduli, heights) if np.ptp(moduli) else moduli[0])
        self.average = DualAverage(self.ridge, averaging)
        if averaging == "line-search":
            self.average.set(Plane(0.0, np.zeros(panels.size)))
        self.bounds, self.signs = problem.first_bounds(), Signs(penalty)
        self.best, self.best_signs = PackedWeights.zeros(panels), self.signs.values
        self.best_entries = self.query = np.zeros(panels.size, np.float32)

    def state(self) -> State:
        plane = self.average.plane
        own = {"count": np.array(self.average.count), "signs": self.signs.values}
        if plane is not None:
            own |= {"intercept": np.array(plane.intercept), "slope": plane.slope}
        return State(self.bounds.copy(), self.best, self.best_signs, own=own)

    def restore(self, state: State) -> None:
        self.bounds, self.best, self.best_signs = state.bounds.copy(), state.best, state.best_signs
        self.best_entries = state.best.unpack()
        self.signs = Signs(self.problem.penalty, state.own.get("signs"))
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
            totals = self.blocks.run(Repair(self.problem.loss, self.problem.threads), multipliers)
            self.average.add(self._plane(totals)[1])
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
