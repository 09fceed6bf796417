"""The paper's solver: dual averaging, with the loss and its subgradient summed over blocks."""

from collections.abc import Mapping

import numpy as np

from hotdist.execution import Blocks
from hotdist.kernels.layout import Multipliers, PackedWeights
from hotdist.solvers.jobs import Repair, Subgradient
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.rda import Averaging, DualAverage, Plane, Ridge


class RdaSolver:
    """J = φ + Ψ, where Ψ is a ridge that leaves the rest of the penalty convex."""

    def __init__(self, problem: Problem, blocks: Blocks, averaging: Averaging) -> None:
        self.problem, self.blocks = problem, blocks
        loss, penalty = problem.loss, problem.penalty
        # The paper takes one λ for all columns. One that follows k's diagonal is a larger ridge.
        shape = np.ones(loss.shape[0]) if averaging == "uniform" else penalty.diagonal
        self.moduli = penalty.convex_share(shape) * shape
        self.average = DualAverage(Ridge(self.moduli[:, None]), averaging)
        if averaging == "line-search":
            self.average.set(Plane(0.0, np.zeros(loss.shape)))
        self.bounds = problem.first_bounds()
        self.best = PackedWeights.zeros(loss.n_features, loss.panel_starts)
        self.best_columns = self.query = np.zeros(loss.shape, np.float32)

    def state(self) -> State:
        plane, own = self.average.plane, {"count": np.array(self.average.count)}
        if plane is not None:
            own |= {"intercept": np.array(plane.intercept), "slope": plane.slope}
        return State(self.bounds.copy(), self.best, own=own)

    def restore(self, state: State) -> None:
        self.bounds, self.best = state.bounds.copy(), state.best
        self.best_columns = self._columns(state.best)
        self.average.count, self.average.moved = int(state.own["count"]), True
        if "slope" in state.own:
            self.average.set(Plane(float(state.own["intercept"]), state.own["slope"]))
            self.query = self.average.next_query(self.best_columns).astype(np.float32)

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        if weights is not None:
            self.query = self._columns(weights)
        if multipliers:
            totals = self.blocks.run(Repair(self.problem.loss, self.problem.threads), multipliers)
            self.average.add(self._plane(totals.linear, totals.sums)[1])
            self.bounds.offer_lower(self.average.lower)

    def play_round(self) -> None:
        loss = self.problem.loss
        weights = PackedWeights.pack(self.query.T, loss.panel_starts)
        totals = self.blocks.run(Subgradient(loss, self.problem.threads, weights), {})
        penalty, plane = self._plane(totals.linear, totals.sums)
        if self.bounds.offer_upper(totals.loss + penalty):
            self.best, self.best_columns = weights, self.query
        del totals
        self.average.add(plane)
        self.bounds.offer_lower(self.average.lower)
        self.query = self.average.next_query(self.best_columns).astype(np.float32)

    def _plane(self, linear: float, sums: np.ndarray) -> tuple[float, Plane]:
        """Return the penalty at the query, and the loss's plane with the penalty's added."""
        penalty, columns = self.problem.penalty, self.query.astype(np.float64)
        products = penalty.products(columns)
        value = penalty.value(products)
        slope = penalty.slope(products, less=self.moduli) @ columns
        slope -= sums
        # What Ψ leaves of the penalty is of degree two, so its tangent meets W = 0 at minus itself.
        return value, Plane(linear - (value - self.moduli @ products.norms / 2), slope)

    def _columns(self, weights: PackedWeights) -> np.ndarray:
        columns = np.empty(self.problem.loss.shape, np.float32)
        weights.write_columns(columns)
        return columns
