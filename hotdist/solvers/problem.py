"""The problem that the dual solver and RDA solve, and what they have in common.

    minimise   J(W) = Σ cost · ξ(W) + Ψ(W)

for any margin's slacks ξ (objective/margins.py) and any penalty Ψ (objective/penalties.py).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hotdist.execution import Blocks
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.objective.penalties import Penalty
from hotdist.solvers.jobs import Repair
from hotdist.solvers.loss import Loss, Totals
from hotdist.solvers.rounds import Bounds
from hotdist.solvers.survey import DataStatistics
from hotdist.solvers.sweeps import Signs, Sweeper

MISFIT = "The checkpoint does not fit these rows. Start afresh with --overwrite."
_ROUNDING_PER_GAP = 0.01  # the most of the gap that sending V as float32 may cost


@dataclass(frozen=True)
class Problem:
    loss: Loss
    penalty: Penalty
    statistics: DataStatistics
    threads: int | None
    seed: int
    most_passes: int = 12  # of a block over its unsettled rows, in a round of the dual solver

    @cached_property
    def sweeper(self) -> Sweeper:
        return Sweeper(self.loss, self.threads)

    def first_bounds(self) -> Bounds:
        start = self.statistics.loss_at_zero(self.loss)
        return Bounds(start, upper=start, lower=0.0)

    def may_round(self, bounds: Bounds) -> bool:
        """Tell whether V may travel as float32.

        That costs the lower bound about 10⁻⁶ of itself, times the root of K's condition number.
        """
        allowed = _ROUNDING_PER_GAP * min(bounds.gap, 1)
        return bool(1e-12 * self.penalty.diagonal.max() < allowed**2 * self.penalty.modulus)

    def before_rounding(self, quadratic: float, rounding: float) -> float:
        """Bound ⟨V, K(s)⁻¹V⟩ from above, given its value at sums within `rounding` of V."""
        if not rounding:
            return quadratic
        # The triangle inequality, in the norm of K(s)⁻¹.
        return (math.sqrt(quadratic) + rounding / math.sqrt(self.penalty.modulus)) ** 2


@dataclass(frozen=True)
class State:
    """A solver between rounds. Later rounds change none of its arrays, so keeping it is free."""

    bounds: Bounds
    best: PackedWeights  # J here is `bounds.upper`
    best_signs: np.ndarray  # whose factors imply the weights of `best` outside its panels
    multipliers: Mapping[int, Multipliers] = field(default_factory=dict)  # by shard
    own: Mapping[str, np.ndarray] = field(default_factory=dict)  # what only its solver reads


class Solver(ABC):
    """Holds the bounds, the best weights and the signs. A subclass says how a round is played."""

    def __init__(self, problem: Problem, blocks: Blocks) -> None:
        self.problem, self.blocks = problem, blocks
        self.bounds = problem.first_bounds()
        self.signs = Signs(problem.penalty)
        self.best, self.best_signs = PackedWeights.zeros(problem.loss.panels), self.signs.values
        self.multipliers: Mapping[int, Multipliers] = {}  # RDA keeps none

    def state(self) -> State:
        own = {"signs": self.signs.values, **self._own_state()}
        arrays = {name: np.asarray(value) for name, value in own.items()}
        return State(self.bounds.copy(), self.best, self.best_signs, self.multipliers, arrays)

    def restore(self, state: State) -> None:
        """Go on from a state of the very same problem. A subclass reads back its own part."""
        self.bounds, self.best, self.best_signs = state.bounds.copy(), state.best, state.best_signs
        self.signs = Signs(self.problem.penalty, state.own.get("signs"))

    @abstractmethod
    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        """Take hints from a like problem. However poor they are, the bounds stay true."""

    @abstractmethod
    def play_round(self) -> None:
        """Send out the *query*, the weights to try next; then update it and both bounds."""

    @abstractmethod
    def _own_state(self) -> Mapping[str, np.ndarray | float]:
        """Return what else a checkpoint needs, under the names that it is stored by."""

    def _repair(self, multipliers: Mapping[int, Multipliers]) -> Totals:
        return self.blocks.run(Repair(self.problem.loss, self.problem.threads), multipliers)
