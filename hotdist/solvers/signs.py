"""The dual variables s of the absolute values in a penalty."""

from collections.abc import Callable

import numpy as np

from hotdist.kernels.penalty import Products, TreeMatrix
from hotdist.objective.penalties import Penalty

Measure = Callable[[TreeMatrix], tuple[float, Products]]

_MAX_TRIALS = 8


class Signs:
    """Keeps s near the minimum of ⟨V, K(s)⁻¹V⟩ over [−1, 1]. Any s gives a true lower bound."""

    def __init__(self, penalty: Penalty, start: np.ndarray | None = None) -> None:
        self.penalty, self.step = penalty, 1.0
        self.values = np.zeros(len(penalty.ancestors)) if start is None else np.clip(start, -1, 1)
        self.factors = self._factor(self.values)

    def _factor(self, signs: np.ndarray) -> TreeMatrix:
        factors = self.penalty.factor(self.penalty.diagonal, self.penalty.couplings(signs))
        assert factors is not None, "K(s) is positive definite wherever the penalty is convex"
        return factors

    def improve(self, measure: Measure, enough: Callable[[float], float]) -> float:
        """Take projected steps until s costs less than `enough(quadratic)` of the gap.

        `measure` gives the quadratic ⟨V, W⟩ and the products of W = K⁻¹V. Return the last one.
        """
        penalty = self.penalty
        quadratic, products = measure(self.factors)
        for _ in range(_MAX_TRIALS):
            if self.shortfall(products) <= enough(quadratic):
                break
            slopes = penalty.absolute * products.pairs
            lower, upper = penalty.descendants, penalty.ancestors
            curvatures = penalty.absolute**2 * (
                products.norms[lower] / penalty.diagonal[upper]
                + products.norms[upper] / penalty.diagonal[lower]
            )
            moves = np.divide(slopes, curvatures, np.zeros_like(slopes), where=curvatures > 0)
            signs = np.clip(self.values + self.step * moves, -1, 1)
            factors = self._factor(signs)
            tried = measure(factors)
            if tried[0] < quadratic:
                self.values, self.factors, (quadratic, products) = signs, factors, tried
                self.step = min(1.0, 1.2 * self.step)
            else:
                self.step = max(self.step / 2, 1e-3)
        return quadratic

    def shortfall(self, products: Products) -> float:
        """How far Σ k·s·t falls short of Σ k·|t|, over the products t of some weights."""
        slopes = self.penalty.absolute * products.pairs
        return float(np.sum(np.abs(slopes) - self.values * slopes))

    def curvature_room(self) -> float:
        """ρ with K(s) ⪰ ρ diag(K): the factor that makes a diagonal model of K(s)⁻¹ safe."""
        return self.penalty.room(self.penalty.couplings(self.values), self.penalty.diagonal)
