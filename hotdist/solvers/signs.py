"""The dual variables s of the absolute values in a penalty."""

from collections.abc import Callable

import numpy as np

from hotdist.kernels.penalty import Products, TreeMatrix
from hotdist.objective.penalties import Penalty

Measure = Callable[[np.ndarray, TreeMatrix], tuple[float, Products]]

_MAX_TRIALS = 8  # in a round; each is a sweep over W


class Signs:
    """Any s in [−1, 1] gives a true lower bound. This keeps s near the one that gives the best."""

    def __init__(self, penalty: Penalty, start: np.ndarray | None = None) -> None:
        self.penalty, self.step = penalty, 1.0
        self.values = np.zeros(len(penalty.ancestors)) if start is None else np.clip(start, -1, 1)
        self.factors = penalty.factors_at(self.values)

    def improve(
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
            slopes = self.penalty.absolute * products.pairs
            # Where there is no curvature, the move is long enough to end on a bound.
            least = np.maximum(1e-6 * np.abs(slopes), 1e-300)
            moves = slopes / np.maximum(curvatures(products), least)
            signs = np.clip(self.values + self.step * moves, -1, 1)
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
