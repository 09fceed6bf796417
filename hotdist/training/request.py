"""What a method is asked to solve."""

from dataclasses import dataclass

from hotdist.model.model import Model
from hotdist.solvers.loss import HeldOut
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.progress import Progress
from hotdist.training.result import Fit


@dataclass(frozen=True)
class FitRequest:
    """The arguments of `fit`. They stay on the coordinator."""

    loaded: LoadedRows
    plan: FitPlan
    held_out: HeldOut | None
    start: Fit | Model | None
    progress: Progress
