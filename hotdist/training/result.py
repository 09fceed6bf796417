"""What a fit gives, and the model that is made of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hotdist.model.calibration import Calibration
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.model.set_rule import SetRule
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import Bounds, Round
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.provenance import split_of, trained_rows
from hotdist.training.warm import keyed_multipliers

OnRound = Callable[[Round], bool | None]  # True ends the fit


class TaskRound(Round):
    """What `on_round` gets as each independent task ends: `round` of `tasks` are done."""

    tasks: int
    seconds_left: float

    def __str__(self) -> str:
        """The bounds say little until all are done."""
        done = f"{self.round:,} of {self.tasks:,} tasks done in {self.seconds:,.1f} s"
        left = self.seconds_left
        rough = f"{left:.0f} s" if left < 100 else f"{left / 60:,.0f} min"
        return f"{done}, about {rough} left" if self.round < self.tasks else done


@dataclass
class SummedBounds(Bounds):
    """Its history has an entry for each task, and the rule limits the rounds of each subproblem."""

    most_rounds: int = 0
    loading_seconds: float = 0.0  # before the first task had its rows, which is not solving

    @property
    def rounds(self) -> int:
        return self.most_rounds


@dataclass(frozen=True, eq=False)
class Fit:
    plan: FitPlan
    held_out: HeldOut | None
    scorer: Scorer
    bounds: Bounds  # `upper` is the objective of the scorer's weights
    seconds: float
    state: State | None = None  # lets a later fit of the same rows start warm
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # for the model, where no state is


def build_model(
    session: LoadedRows, fitted: Fit, calibration: Calibration | SetRule | None
) -> Model:
    data, plan, bounds = session.data, fitted.plan, fitted.bounds
    training = {
        "settings": plan.settings.model_dump(mode="json"),
        "alpha": plan.objective.transfer.alpha,
        "alpha_limit": plan.objective.transfer.alpha_limit,
        "upper": float(bounds.upper),
        "lower": float(bounds.lower),
        "gap": float(bounds.gap) if math.isfinite(bounds.gap) else None,
        "rounds": bounds.rounds,
        **({"tasks": len(bounds.history)} if isinstance(bounds, SummedBounds) else {}),
        "converged": bool(plan.rule.is_met(bounds)),
        "solve_seconds": fitted.seconds,
        "rows": session.n_rows,
        "dataset_fingerprint": data.fingerprint,
        "history": [
            {name: value for name, value in each._asdict().items() if name != "gap"}
            for each in bounds.history
        ],
        "label_counts": data.label_counts.tolist(),
        "split": split_of(data),
    }
    return Model(
        taxonomy=data.taxonomy,
        scorer=fitted.scorer,
        featurizer=data.featurizer,
        inner_labels=data.inner_labels,
        training=training,
        calibration=calibration if isinstance(calibration, Calibration) else None,
        set_rule=calibration if isinstance(calibration, SetRule) else None,
        trained_rows=trained_rows(data),
        extras=keyed_multipliers(session, plan, fitted.state.multipliers)
        if fitted.state
        else fitted.extras,
    )
