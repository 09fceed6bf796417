"""What a method is asked to solve, and how it declares the parts that this falls into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hotdist.execution import Blocks
from hotdist.model.model import Model
from hotdist.solvers.loss import HeldOut, LoadedShard
from hotdist.solvers.rounds import Bounds
from hotdist.training.checkpoints import Progress
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.parts import PanelJoiner
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound, Solution


@dataclass(frozen=True)
class FitRequest:
    """The arguments of `fit`. They stay on the coordinator."""

    loaded: LoadedRows
    plan: FitPlan
    held_out: HeldOut | None
    warm_start: Fit | Model | None
    on_round: OnRound | None
    progress: Progress


@dataclass(frozen=True, eq=False)
class Subproblem:
    """A part of a fit that shares no variable with the rest. Its objective is never below 0."""

    name: str  # the same in every run on the same data and settings
    labels: np.ndarray | None  # it needs the rows that have one of these nodes; None means all
    work: float  # in non-zeros, of which a thread solves about 20 million a second
    at_zero: float  # at least its objective at zero weights, and so an upper bound
    detail: Any  # tells its solver which weights it has
    working_bytes: int  # the memory that solving takes, besides the rows
    round_bytes: int = 0  # the part of that which every worker needs, if it is solved in rounds


class SubproblemSolver(Protocol):
    """Solves any subproblem of a fit. It is sent to each worker once, whose threads share it."""

    def solve(self, subproblem: Subproblem, shard: LoadedShard, features: np.ndarray) -> Solution:
        """Solve on a worker. `shard` has the subproblem's rows, and must not be changed.

        Feature j of those rows is feature `features[j]` of the model.
        """

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        """Solve on the coordinator, with the subproblem's rows spread over the workers."""


@dataclass(frozen=True)
class Split:
    """A fit as subproblems. They depend on the data alone, so that any cluster can resume it."""

    subproblems: list[Subproblem]
    solver: SubproblemSolver
    # Builds the fit, and empties the dict to free memory. An unsolved subproblem has zero weights.
    join: Callable[[dict[Subproblem, Solution], Bounds], Fit]
    joiner: PanelJoiner | None = None  # may have the workers store their solutions
