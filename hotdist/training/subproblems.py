"""What a method declares about a fit that falls into parts, and what it gives for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hotdist.execution import Blocks
from hotdist.model.scorer import Scorer
from hotdist.solvers.loss import LoadedShard
from hotdist.solvers.rounds import Bounds


@dataclass(frozen=True, eq=False)
class Subproblem:
    """A part of a fit that shares no variable with the rest. Its objective is never below 0."""

    name: str  # the same in every run on the same data and settings
    labels: np.ndarray | None  # it needs the rows that have one of these nodes; None means all
    cost: float  # in non-zeros, of which a thread solves about 20 million a second
    start: float  # at least its objective at zero weights, and so an upper bound
    detail: Any  # tells its solver which weights it has
    working_bytes: int  # the memory that solving takes, besides the rows
    round_bytes: int = 0  # the part of that which every worker needs, if it is solved in rounds


@dataclass(frozen=True, eq=False)
class Solution:
    """The weights of a subproblem's panels, and its bounds."""

    bounds: Bounds
    arrays: Mapping[str, np.ndarray]  # a checkpoint stores them as they are
    rounds: int = 0  # it took this many of the rule's `max_rounds`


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
    # Takes the weights out of the solutions. A subproblem that has none keeps zero weights.
    scorer_of: Callable[[dict[Subproblem, Solution]], Scorer]
