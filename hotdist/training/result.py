"""What a fit gives, and what each of its subproblems does."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotdist.model.parts import StoredPanel
from hotdist.model.scorer import Scorer
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import Bounds, Round
from hotdist.training.plan import FitPlan

OnRound = Callable[[Round], bool | None]  # True ends the fit


@dataclass(frozen=True, eq=False)
class Fit:
    plan: FitPlan
    scorer: Scorer
    bounds: Bounds  # `upper` is the objective of the scorer's weights
    multipliers: dict[str, np.ndarray]  # as a model stores them, for a warm start
    state: State | None = None  # lets a later fit of the same rows start warm
    seconds: float = 0.0  # without the loading of rows


@dataclass(frozen=True, eq=False)
class Solution:
    """The weights of a subproblem's panels, and its bounds."""

    bounds: Bounds
    arrays: dict[str, np.ndarray]  # a checkpoint stores them as they are
    rounds: int = 0  # it took this many of the rule's `max_rounds`
    stored: StoredPanel | None = None  # in place of the arrays, if a worker has written them

    @property
    def nbytes(self) -> int:
        if self.stored:
            return self.stored.stop - self.stored.start
        return sum(array.nbytes for array in self.arrays.values())
