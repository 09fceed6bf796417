"""What a solver is given, and what the rest of training may ask of it."""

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
