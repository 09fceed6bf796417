"""What a fit gives, and the model that is made of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hotdist.model.head import Head
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.model.training_record import TrainingRecord
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import Bounds, Round
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.provenance import split_of, trained_rows
from hotdist.training.subproblems import Solution, Subproblem

OnRound = Callable[[Round], bool | None]  # True ends the fit


class TaskRound(Round):
    """What `on_round` gets as each independent task ends: `round` of `tasks` are done."""

    tasks: int
    seconds_left: float

    def __str__(self) -> str:
        """Tell of the tasks, since the bounds say little until all are done."""
        done = f"{self.round:,} of {self.tasks:,} tasks done in {self.seconds:,.1f} s"
        left = self.seconds_left
        rough = f"{left:.0f} s" if left < 100 else f"{left / 60:,.0f} min"
        return f"{done}, about {rough} left" if self.round < self.tasks else done


class SummedBounds(Bounds):
    """The sum of subproblems' bounds, where an unsolved one has zero weights.

    Its history has an entry for each task, and a rule limits the rounds of each subproblem.
    """

    def __init__(self, subproblems: Sequence[Subproblem]) -> None:
        super().__init__(0, 0, 0)
        self._places = {each: place for place, each in enumerate(subproblems)}
        self._terms = np.array([(each.start, each.start, 0.0) for each in subproblems])
        self._most_rounds = 0

    def add(self, solved: Mapping[Subproblem, Solution]) -> None:
        for each, solution in solved.items():
            bounds = solution.bounds
            self._terms[self._places[each]] = bounds.start, bounds.upper, bounds.lower
            self._most_rounds = max(self._most_rounds, solution.rounds)
        self.start, self.upper, self.lower = self._terms.sum(axis=0).tolist()

    @property
    def rounds(self) -> int:
        return self._most_rounds


@dataclass(frozen=True, eq=False)
class Fit:
    plan: FitPlan
    scorer: Scorer
    bounds: Bounds  # `upper` is the objective of the scorer's weights
    multipliers: dict[str, np.ndarray]  # as a model stores them, for a warm start
    state: State | None = None  # lets a later fit of the same rows start warm
    seconds: float = 0.0  # without the loading of rows


def build_model(loaded: LoadedRows, fitted: Fit, head: Head) -> Model:
    """Make a model of a fit, with the record of how it was trained."""
    data, plan, bounds = loaded.data, fitted.plan, fitted.bounds
    training = TrainingRecord(
        settings=plan.settings.model_dump(mode="json"),
        alpha=plan.objective.transfer.alpha,
        alpha_limit=plan.objective.transfer.alpha_limit,
        upper=float(bounds.upper),
        lower=float(bounds.lower),
        gap=float(bounds.gap) if math.isfinite(bounds.gap) else None,
        rounds=bounds.rounds,
        converged=bool(plan.rule.is_met(bounds)),
        solve_seconds=fitted.seconds,
        rows=loaded.n_rows,
        dataset_fingerprint=data.fingerprint,
        history=[
            {"round": each.round, "upper": each.upper, "lower": each.lower, "seconds": each.seconds}
            for each in bounds.history
        ],
        label_counts=data.label_counts.tolist(),
        split=split_of(data),
    )
    if isinstance(bounds, SummedBounds):
        training["tasks"] = len(bounds.history)
    return Model(
        taxonomy=data.taxonomy,
        featurizer=data.featurizer,
        scorer=fitted.scorer,
        head=head,
        inner_labels=data.inner_labels,
        training=training,
        trained_rows=trained_rows(data),
        extras=fitted.multipliers,
    )
