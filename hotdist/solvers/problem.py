"""What a solver is given, and what the rest of training may ask of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.objective.penalties import Penalty
from hotdist.solvers.loss import Loss
from hotdist.solvers.rounds import Bounds
from hotdist.solvers.statistics import DataStatistics
from hotdist.solvers.sweeps import Sweeper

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


class Solver(Protocol):
    bounds: Bounds

    def play_round(self) -> None: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None:
        """Go on from a state of the very same problem."""

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        """Take hints from a like problem. However poor they are, the bounds stay true."""
