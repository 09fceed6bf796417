"""The dual variables s of the absolute values in a penalty."""

from collections.abc import Callable

import numpy as np

from hotdist.kernels.penalty import (
    MEASURE,
    RESIDUALS_TO_WEIGHTS,
    SUMS_TO_RESIDUALS,
    Products,
    TreeMatrix,
)
from hotdist.objective.penalties import Penalty
from hotdist.solvers.loss import Totals
from hotdist.solvers.rounds import Bounds
from hotdist.solvers.sweeps import Sweeper

Measure = Callable[[np.ndarray, TreeMatrix], tuple[float, Products]]

_MAX_TRIALS = 8  # in a round; each is a sweep over W
_SHARE_OF_GAP = 0.05  # what poor signs may cost; less takes more sweeps in a round


class Signs:
    """Any s in [−1, 1] gives a true lower bound. This keeps s near the one that gives the best."""

    def __init__(self, penalty: Penalty, start: np.ndarray | None = None) -> None:
        self.penalty, self.step = penalty, 1.0
        self.values = np.zeros(len(penalty.ancestors)) if start is None else np.clip(start, -1, 1)
        self.factors = penalty.factors_at(self.values)

    def fit_to_sums(self, sweeper: Sweeper, totals: Totals, bounds: Bounds) -> float:
        """Raise the lower bound that some multipliers prove, and return its ⟨V, K(s)⁻¹V⟩."""

        def measure(_: np.ndarray, factors: TreeMatrix) -> tuple[float, Products]:
            stages = SUMS_TO_RESIDUALS | RESIDUALS_TO_WEIGHTS | MEASURE
            return sweeper.sweep(factors, totals.sums, stages)

        def enough(quadratic: float) -> float:
            lower = max(bounds.lower, totals.linear - quadratic / 2)
            return _SHARE_OF_GAP * (bounds.upper - lower)

        return self._improve(measure, self._curvatures, enough)[0]

    def fit_to_weights(
        self, sweeper: Sweeper, entries: np.ndarray, bounds: Bounds
    ) -> tuple[float, Products]:
        """Raise ½⟨W, K(s) W⟩ towards the penalty at `entries`. Return it, and W's products."""
        penalty, panels = self.penalty, sweeper.tiling.panels
        stored = panels.full[panels.of_column[penalty.descendants]]

        def measure(signs: np.ndarray, factors: TreeMatrix) -> tuple[float, Products]:
            products = sweeper.sweep(factors, entries, MEASURE)[1]
            return -penalty.value(products, signs), products

        def curvatures(products: Products) -> np.ndarray:
            """A sign moves only the implied weights, which follow the ancestor's."""
            implied = np.where(stored, 0, products.norms[penalty.ancestors] - products.covered)
            return penalty.absolute**2 * implied / penalty.diagonal[penalty.descendants]

        enough = 0.0 if stored.all() else _SHARE_OF_GAP * (bounds.upper - bounds.lower)
        self.step = 1.0  # so that a resumed run takes the same steps
        negated, products = self._improve(measure, curvatures, lambda _: enough)
        return -negated, products

    def ahead(self, products: Products, stride: float) -> np.ndarray:
        """Return the signs `stride` steps on, towards those of some weights' products."""
        return self._stepped(products, self._curvatures(products), stride)

    def _curvatures(self, products: Products) -> np.ndarray:
        """Estimate how fast each pair's term changes with its sign, once the weights follow."""
        lower, upper = self.penalty.descendants, self.penalty.ancestors
        norms, diagonal = products.norms, self.penalty.diagonal
        return self.penalty.absolute**2 * (
            norms[lower] / diagonal[upper] + norms[upper] / diagonal[lower]
        )

    def _stepped(self, products: Products, curvatures: np.ndarray, stride: float) -> np.ndarray:
        slopes = self.penalty.absolute * products.pairs
        # Where there is no curvature, the move is long enough to end on a bound.
        least = np.maximum(1e-6 * np.abs(slopes), 1e-300)
        return np.clip(self.values + stride * (slopes / np.maximum(curvatures, least)), -1, 1)

    def _improve(
        self,
        measure: Measure,
        curvatures: Callable[[Products], np.ndarray],
        enough: Callable[[float], float],
    ) -> tuple[float, Products]:
        """Take projected, scaled gradient steps until the shortfall is within `enough(value)`.

        `measure` gives the value to lower, and the products of the weights that go with it.
        Return its result at the signs that were kept.
        """
        value, products = measure(self.values, self.factors)
        for _ in range(_MAX_TRIALS):
            if self.shortfall(products) <= enough(value):
                break
            signs = self._stepped(products, curvatures(products), self.step)
            factors = self.penalty.factors_at(signs)
            tried = measure(signs, factors)
            if tried[0] < value:
                self.values, self.factors, (value, products) = signs, factors, tried
                self.step = min(1.0, 1.2 * self.step)
            else:
                self.step = max(self.step / 2, 1e-3)
        return value, products

    def shortfall(self, products: Products) -> float:
        """How far Σ k·s·t falls short of Σ k·|t|, over the products t of some weights."""
        slopes = self.penalty.absolute * products.pairs
        return float(np.sum(np.abs(slopes) - self.values * slopes))

    def curvature_room(self) -> float:
        """ρ with K(s) ⪰ ρ diag(K): the factor that makes a diagonal model of K(s)⁻¹ safe."""
        return self.penalty.room(self.penalty.couplings(self.values), self.penalty.diagonal)
