"""An estimate of the smoothed loss's curvature, which preconditions the steps of accelerated RDA.

The curvature on a column is Σ cost · x xᵀ / μ, over the rows on which its smoothed hinge bends. The
rows' mean is by far the steepest direction of that sum, so it gets a term of its own, and what is
left is taken to be diagonal.
"""

from typing import NamedTuple, Self

import numpy as np

from hotdist.kernels.acceleration import Metric
from hotdist.kernels.panels import Panels
from hotdist.kernels.smoothing import Moments
from hotdist.solvers.problem import Problem

_FLOOR = 0.1  # of a typical row's cost · ‖x‖², for the features that no bending row has yet
_CENTRING = 0.99  # a little of the mean stays on the diagonal, to cover its rounding
_MEAN_SHARE = 0.5  # of the mean's curvature; the estimate of L covers the rest


class Curvature(NamedTuple):
    variances: np.ndarray  # float32, over the panels' entries
    means: np.ndarray  # float32, over the panels' entries
    mass: np.ndarray  # of the multipliers on each column, when the others were measured

    @classmethod
    def of(cls, moments: Moments, mass: np.ndarray, panels: Panels) -> Self:
        """The moments are used up."""
        counts, means, variances = moments
        factors = 1 / np.sqrt(np.maximum(counts, 1e-30), dtype=np.float32)
        means *= np.repeat(factors, panels.heights[panels.of_column])
        variances -= _CENTRING * means * means
        return cls(np.maximum(variances, 0, out=variances), means, mass.copy())

    def blend_in(self, earlier: "Curvature") -> None:
        """Average with an earlier estimate. Few rows bend on a rare class, so each is noisy."""
        for ours, theirs in zip(self, earlier, strict=True):
            ours += theirs
            ours /= 2


class Preconditioner:
    """Makes a round's metric from the curvature, the smoothing and the penalty."""

    def __init__(self, problem: Problem) -> None:
        statistics, tree = problem.statistics, problem.loss.constraints
        mean_cost = problem.loss.label_costs @ statistics.label_weights / statistics.rows
        self.row_curvature = mean_cost * (statistics.mean_squares.sum() or 1.0)
        self.diagonal = problem.penalty.diagonal
        self.ridge_share = problem.penalty.convex_share(self.diagonal)
        self.ridge = self.ridge_share * self.diagonal
        self.groups = tree.parents + 1
        # Between leaves, only the top group is on every path.
        self.has_common_part = (tree.parents < 0) | (not tree.among_leaves)

    def stiffness(self, mu: float) -> float:
        """Return how many times the penalty's diagonal the metric is, at the least."""
        return float(1 + _FLOOR * self.row_curvature / mu / self.diagonal.max())

    def metric(self, curvature: Curvature, mass: np.ndarray, mu: float, weight: float) -> Metric:
        """`mass` is that of this round's multipliers, and `weight` that of all planes so far."""
        # A step that overshoots wakes many rows on a column, whose next step must be shorter.
        growth = (mass + self.row_curvature) / (curvature.mass + self.row_curvature)
        scales = np.maximum(growth, 1) / mu
        floors = _FLOOR * self.row_curvature * scales + self.diagonal + weight * self.ridge
        return Metric(
            curvature.variances,
            curvature.means,
            scales,
            _MEAN_SHARE * scales,
            floors,
            self.ridge,
            common_shares=self.has_common_part * self.ridge / self._group_sums(self.ridge),
            common_steps=self.has_common_part / self._group_sums(floors),
        )

    def _group_sums(self, per_column: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, per_column)[self.groups]
